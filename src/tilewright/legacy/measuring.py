"""What Ansor's and AutoTVM's measurements share: error numbers, and the time that a record accounts for."""

import time

from tilewright.adapter import Outcome


class MeasureErrorNo:
    NO_ERROR, INSTANTIATION_ERROR, COMPILE_HOST, COMPILE_DEVICE, RUNTIME_DEVICE = range(5)
    WRONG_ANSWER, BUILD_TIMEOUT, RUN_TIMEOUT, UNKNOWN_ERROR = range(5, 9)


def error_number(outcome: Outcome) -> int:
    building = outcome.failed_to_compile
    return {
        "ok": MeasureErrorNo.NO_ERROR,
        "illegal": MeasureErrorNo.INSTANTIATION_ERROR,
        "wrong": MeasureErrorNo.WRONG_ANSWER,
        "timeout": MeasureErrorNo.BUILD_TIMEOUT if building else MeasureErrorNo.RUN_TIMEOUT,
        "error": MeasureErrorNo.UNKNOWN_ERROR,
    }.get(outcome.status, MeasureErrorNo.COMPILE_HOST if building else MeasureErrorNo.RUNTIME_DEVICE)


class LapTimer:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def lap(self) -> float:
        """The seconds since the lap before."""
        before, self._last = self._last, time.monotonic()
        return self._last - before
