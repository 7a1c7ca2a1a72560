"""The one setting that reaches `tw.build` other than as an argument.

It is read once, when a build is asked for, and travels as a value from there. So code that is made at a later call, or
in another thread, has the preference of the place where its kernel was built.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tilewright.program.choose import Preference, no_preference

_current: ContextVar[Preference] = ContextVar("preference", default=no_preference)


@contextmanager
def preferring(preference: Preference) -> Iterator[None]:
    """Inside it, a build with no `schedule=` asks `preference` for each task's schedule before it reads the records."""
    token = _current.set(preference)
    try:
        yield
    finally:
        _current.reset(token)


def current_preference() -> Preference:
    return _current.get()
