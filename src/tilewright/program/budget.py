"""What a tuning run may spend."""

import math
import numbers
import time

from tilewright.errors import CallError
from tilewright.records import APART_SECONDS

USUAL_SECONDS = 30.0
USUAL_TRIAL_SECONDS = 0.1
PAUSE_SHARE = 0.04
PAUSE_SECONDS = (APART_SECONDS, 5.0)


class Budget:
    """Seconds from now, trials, or both: whichever runs out first."""

    def __init__(self, seconds: float | None, trials: int | None) -> None:
        if seconds is not None and not (_is_number(seconds, numbers.Real) and 0 <= seconds < math.inf):
            raise CallError(f"seconds must be a finite number from 0 up, not {seconds!r}")
        if trials is not None and not (_is_number(trials, numbers.Integral) and trials >= 0):
            raise CallError(f"trials must be a whole number from 0 up, not {trials!r}")
        if seconds is None:
            seconds = USUAL_SECONDS if trials is None else math.inf
        self.seconds = float(seconds)
        self.trials = math.inf if trials is None else int(trials)
        self.trials_spent = 0
        self.reserved = 0.0  # Seconds that the work after the search is expected to take.
        self._start = time.monotonic()

    def share(self, fraction: float, least: float, most: float) -> float:
        """Seconds in proportion to the length of the run, within limits."""
        return min(max(fraction * min(self.seconds, self.trials * USUAL_TRIAL_SECONDS), least), most)

    @property
    def pause(self) -> float:
        """The seconds to let pass before a timing is repeated, so that the host may have changed its state."""
        return min(max(PAUSE_SHARE * self.elapsed, PAUSE_SECONDS[0]), PAUSE_SECONDS[1])

    @property
    def last_pause(self) -> float:
        """What `pause` will have grown to when the budget is spent."""
        return max(self.share(PAUSE_SHARE, *PAUSE_SECONDS), self.pause)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def deadline(self) -> float:
        """When the search must stop, by `time.monotonic`."""
        return self._start + self.seconds - self.reserved

    @property
    def went_unused(self) -> bool:
        """Whether it allowed a search, and yet no trial was made."""
        return self.seconds > 0 and self.trials > 0 and not self.trials_spent

    @property
    def fraction(self) -> float:
        """How much of the search is over."""
        by_time = self.elapsed / max(self.seconds - self.reserved, 1e-9)
        by_trials = self.trials_spent / self.trials if self.trials else 1.0
        return min(max(by_time, by_trials), 1.0)

    @property
    def seconds_left(self) -> float | None:
        """Until the run ends, if that can be told yet."""
        left = max(self.seconds - self.elapsed, 0.0)
        if self.trials_spent and self.trials < math.inf:
            left = min(left, self.elapsed * (self.trials / self.trials_spent - 1) + self.reserved)
        return left if left < math.inf else None


def _is_number(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)
