"""Caches that never make one thread wait for another's unrelated work."""

import itertools
import os
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

Value = TypeVar("Value")

if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property:
        """Python 3.11's has one lock for all instances, which blocks other threads and stays locked after a fork."""

        def __init__(self, function):
            self._function, self._name, self.__doc__ = function, function.__name__, function.__doc__

        def __get__(self, instance, owner=None):
            return self if instance is None else instance.__dict__.setdefault(self._name, self._function(instance))


@dataclass(slots=True)
class _Entry(Generic[Value]):
    value: Value
    last_use: int


class Recent(Generic[Value]):
    """The values that were used last. A thread waits only for one that is making the very value it wants."""

    def __init__(self, size: int) -> None:
        self._size, self._clock = size, itertools.count()
        self._entries: dict[Hashable, _Entry[Value]] = {}
        self._makers: dict[Hashable, threading.RLock] = {}

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        entry = self._entries.get(key) or self._made(key, make)
        entry.last_use = next(self._clock)
        return entry.value

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def latest(self) -> list[Value]:
        """The values, from the one that was used last."""
        return [entry.value for entry in sorted(self._entries.copy().values(), key=lambda entry: -entry.last_use)]

    def _made(self, key: Hashable, make: Callable[[], Value]) -> _Entry[Value]:
        job = os.getpid(), key  # The child of a fork must not wait for its parent's threads.
        with self._makers.setdefault(job, threading.RLock()):
            try:
                entry = self._entries[key] = self._entries.get(key) or _Entry(make(), next(self._clock))
            finally:
                self._makers.pop(job, None)
        entries = self._entries.copy()
        for old in sorted(entries, key=lambda each: entries[each].last_use)[: -self._size]:
            self._entries.pop(old, None)
        return entry
