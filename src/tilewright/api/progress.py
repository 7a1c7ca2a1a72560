"""The progress of a tuning run."""

from tilewright.api.status_line import StatusLine
from tilewright.display import counted
from tilewright.program.budget import Budget
from tilewright.records.timing import format_seconds


class Progress(StatusLine):
    def __init__(self, wanted: bool | None, budget: Budget) -> None:
        super().__init__(wanted)
        self._budget = budget

    def show(self, activity: str, times: tuple[float, float] | None = None) -> None:
        """`times` are the default's and the best's."""
        facts = [counted(self._budget.trials_spent, "trial")]
        if times:
            facts.insert(0, f"best {format_seconds(times[1])} ({times[0] / times[1]:.2f}x the default)")
        if (left := self._budget.seconds_left) is not None:
            facts.append(f"{left:.0f} s left")
        self.draw(self._budget.fraction, ", ".join(facts), activity, always=times is None)
