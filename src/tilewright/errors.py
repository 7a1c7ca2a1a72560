"""Every error that a user can cause. Anything else that escapes is a bug in Tilewright."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Error(RuntimeError):
    """The base of all errors that a user can cause."""


class DefinitionError(Error):
    """A computation is ill-formed."""


class ScheduleError(Error):
    """A schedule step is illegal, or the steps do not fit together."""


class ModelImportError(Error):
    """A model file cannot be read, or uses something unsupported."""


class CallError(Error):
    """A function or a kernel was given the wrong arguments."""


class SizeError(CallError):
    """A kernel cannot take a call's shapes. If they agree with each other, `requirement` may say what they break."""

    def __init__(self, message: str, requirement: Any = None) -> None:
        super().__init__(message)
        self.requirement = requirement

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args  # Expressions mean nothing in another process.


class ExcusedError(CallError):
    """A kernel took sizes to be equal that it found to differ. The call may be valid, for code that broadcasts them."""


class TargetError(Error):
    """A target is unknown, or this machine cannot run it."""


class StorageError(Error):
    """A database, log or saved kernel cannot be read or written."""


class TuningError(Error):
    """A tuning run cannot go on."""


class OutOfMemoryError(Error, MemoryError):
    """The machine or the device lacks the memory for something."""


class TooLargeError(CallError, OutOfMemoryError):
    """A call's sizes need more memory than there is."""


@contextmanager
def needing_memory(purpose: str) -> Iterator[None]:
    """Says what the memory was for, if it runs out. As a decorator, it covers a public function."""
    try:
        yield
    except OutOfMemoryError:
        raise
    except MemoryError as error:
        detail = f": {error}" if str(error) else ""
        raise OutOfMemoryError(f"there is not enough memory {purpose}{detail}") from error
