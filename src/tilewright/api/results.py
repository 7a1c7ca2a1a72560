"""What a tuning run returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilewright import display
from tilewright.caching import cached_property
from tilewright.errors import needing_memory
from tilewright.machine import Target
from tilewright.measure import Ceilings
from tilewright.measure.stopwatch import Stopwatch
from tilewright.program import ProgramSchedule
from tilewright.records import Timing
from tilewright.schedule import Schedule
from tilewright.task import Task


@dataclass(frozen=True, eq=False, repr=False)
class TaskResult:
    """One distinct task, which the whole runs `count` times. Its timings are of one call.

    Those that the run did not take are measured when first asked for.
    """

    name: str
    nodes: tuple[str, ...]  # The model's own nodes, or else the stages, that it computes.
    count: int
    task: Task
    schedule: Schedule
    trials: int
    _time_naive: Callable[[], Timing]
    _time_default_and_best: Callable[[], tuple[Timing, Timing]]
    _from_run: tuple[Timing, Timing] | None = None  # The default's and the best's, if the run took them.

    @cached_property
    @needing_memory("to time the naive schedule")
    def naive(self) -> Timing:
        return self._time_naive()

    @property
    def default(self) -> Timing:
        return self._compared[0]

    @property
    def best(self) -> Timing:
        return self._compared[1]

    @cached_property
    def _compared(self) -> tuple[Timing, Timing]:
        return self._from_run or self._time_default_and_best()

    @property
    def _known(self) -> tuple[Timing, Timing] | None:
        """Showing a result measures nothing."""
        return self._from_run or vars(self).get("_compared")

    def __repr__(self) -> str:
        return f"<TaskResult {self.name!r}: {self.count}x, {self.trials} trials>"

    def _repr_html_(self) -> str:
        return display.panel("Task", _task_table([self]), display.listing("schedule", self.schedule.to_python()))


@dataclass(frozen=True, eq=False, repr=False)
class TuneResult:
    """`default` and `best` are of the whole, timed in turns at the end of the run. `best` is the time of `kernel`."""

    kernel: Any
    schedule: Schedule | ProgramSchedule
    trials: int  # How many this call measured.
    seconds: float
    target: Target
    default: Timing
    best: Timing
    tasks: Sequence[TaskResult]
    history: Sequence[tuple[float, float]]  # The seconds since the start, and the whole's estimated time by then.
    interrupted: bool  # Whether Ctrl-C ended the search.
    rejected: Timing | None = None  # The whole with its tasks' records, if that did not beat the default.
    _time_naive: Callable[[], Timing] = field(kw_only=True)
    _stopwatch: Stopwatch = field(kw_only=True, default_factory=Stopwatch)

    @cached_property
    @needing_memory("to time the naive schedule")
    def naive(self) -> Timing:
        """The plain serial loops. They can take seconds, so they are measured when first asked for."""
        return self._time_naive()

    @cached_property
    def ceilings(self) -> Ceilings | None:
        """Of the CPU that the timings were taken on, measured when first asked for. None for a GPU."""
        return self._stopwatch.ceilings(self.target)

    def __repr__(self) -> str:
        return (
            f"<TuneResult: {self.best}, from {self.default} by default; {self.trials} trials in {self.seconds:.1f} s>"
        )

    def _repr_html_(self) -> str:
        title = f"{display.counted(self.trials, 'trial')} in {self.seconds:.1f} s on {self.target}"
        timings = {"naive": vars(self).get("naive"), "default": self.default, "best": self.best}
        timings["rejected"] = self.rejected
        rows = [(kind, timing, _speedup(self.default, timing)) for kind, timing in timings.items() if timing]
        pieces = [display.table(("schedule", "time", "over the default"), rows)]
        if len(self.tasks) > 1:
            pieces.append(_task_table(self.tasks))
        pieces.append(display.listing("schedule", self.schedule.to_python()))
        return display.panel(title + ", interrupted" * self.interrupted, *pieces)


def _task_table(tasks: Sequence[TaskResult]) -> str:
    rows = [
        (task.name, task.count, task.trials, *((*known, _speedup(*known)) if (known := task._known) else ("",) * 3))
        for task in tasks
    ]
    return display.table(("task", "calls", "trials", "default", "best", "gain"), rows)


def _speedup(default: Timing, other: Timing) -> str:
    return f"{default.median / other.median:.2f}x"
