"""A kernel tied to its arrays."""

import numbers
from collections.abc import Callable
from typing import NamedTuple

from tilewright.errors import CallError
from tilewright.runtime.staging import Staging


class DenseCalls(NamedTuple):
    """What a back end can do with a set of dense arrays."""

    run: Callable[[], object]
    repeat: Callable[[int], float]  # the seconds that so many calls take
    upload: Callable[[], None] = lambda: None  # brings the inputs to where `repeat` reads them
    glimpse: Callable[[], float] | None = None  # the seconds of a call, estimated from a part of its work


class Bound:
    """A kernel tied to its arrays by `Kernel.bind`, which checks them once. Each call reads what they hold then."""

    def __init__(self, calls: DenseCalls, staging: Staging, check_indices: Callable[[], None]) -> None:
        self._calls, self._staging, self._check_indices = calls, staging, check_indices

    def run(self) -> None:
        """Call the kernel once, and leave its results in the outputs."""
        self._staging.copy_in()
        self._calls.run()
        self._check_indices()
        self._staging.copy_out()

    def time(self, number: int = 1) -> float:
        """Seconds per call, over `number` calls with no Python between them. Copies are not timed."""
        self._staging.copy_in(outputs_too=True)  # Timing on a GPU leaves the outputs as they were.
        self._calls.upload()
        seconds = self.time_again(number)
        self._staging.copy_out()
        return seconds

    def glimpse(self) -> float | None:
        """Seconds for a call, from running only some of it, which leaves the outputs wrong. None if it cannot."""
        return self._calls.glimpse() if self._calls.glimpse else None

    def time_again(self, number: int = 1) -> float:
        """As `time`, without the copies: for taking many samples while the arrays do not change."""
        if not isinstance(number, numbers.Integral) or number < 1:
            raise CallError(f"the number of calls to time must be a whole number from 1 up, not {number!r}")
        return self._calls.repeat(int(number)) / number
