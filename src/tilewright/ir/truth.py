"""When Python may ask whether a symbolic value is true.

`==` has two meanings. In a formula it compares values, which are not known until the kernel runs. Elsewhere, as in
`axis in loops` or `shape == (3, 4)`, it asks whether two things are the same thing, and that has an answer now.
"""

import enum
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tilewright.errors import DefinitionError


class Symbols(enum.Flag):
    NONE = 0
    INDICES = enum.auto()
    SIZES = enum.auto()
    TENSORS = enum.auto()
    ALL = INDICES | SIZES | TENSORS


_values = ContextVar("values", default=Symbols.NONE)


@contextmanager
def as_values(symbols: Symbols) -> Iterator[None]:
    """While a user's function runs, these stand for values, and so have no identity to compare."""
    token = _values.set(_values.get() | symbols)
    try:
        yield
    finally:
        _values.reset(token)


def has_identity(symbols: Symbols) -> bool:
    """For a `__bool__` method to call. An operator of `ops` may compare shapes even when a formula has called it."""
    if symbols not in _values.get():
        return True
    return is_own(sys._getframe(2).f_globals.get("__name__"))


def is_own(module: object) -> bool:
    return isinstance(module, str) and module.startswith("tilewright.")


def is_own_lookup() -> bool:
    """For a `__hash__` method to call. A container that is written in Python asks on behalf of its caller."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in ("collections", "collections.abc"):
        frame = frame.f_back
    asker = frame.f_globals.get("__name__")
    return is_own(asker) or asker == "weakref"  # The table of nodes drops its dead entries from any frame.


def not_a_key(subject: str) -> DefinitionError:
    return DefinitionError(
        f"{subject} has no value until the kernel runs, so a set, a dictionary or a cache cannot look it up; "
        "write te.if_then_else or te.any, or read a placeholder. To go by identity, use id() as the key"
    )


def unknown(subject: str, whole_tensor: bool = False) -> DefinitionError:
    advice = "te.if_then_else, te.all, te.any, te.min, te.max or ~"
    if whole_tensor:
        advice = "ops.where, or te.if_then_else in a formula; to tell tensors apart, or from None, use `is`"
    return DefinitionError(
        f"{subject} has no truth value until the kernel runs, so Python's `if`, `and`, `or`, `not`, `in`, "
        f"`a < b < c`, min, max, any and all cannot use it; write {advice}"
    )


class NotAPythonValue(DefinitionError, TypeError):
    """Python and NumPy find out what an object cannot do by catching TypeError."""


def needs_numbers(subject: str) -> NotAPythonValue:
    return NotAPythonValue(
        f"{subject} needs numbers, but these have no values until the kernel runs; "
        "use the functions of ops on whole tensors, and those of te in a formula"
    )
