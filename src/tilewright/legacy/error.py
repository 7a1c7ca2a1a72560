"""Errors. Where TVM raised a built-in type that scripts catch, ours is that type too."""

from tilewright.errors import CallError, Error

TVMError = InternalError = Error


class UnsupportedError(Error, NotImplementedError):
    """A part of TVM that has no counterpart here. The message names what to use instead."""


class ArgumentError(CallError, ValueError):
    """What TVM reported as a ValueError."""


class RegistryError(CallError):
    """A name or a record is missing, or a name is taken."""
