"""What a tuning run returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright import display
from tilewright.api.workload import SampleCall
from tilewright.caching import cached_property
from tilewright.display import assignments
from tilewright.errors import needing_memory
from tilewright.machine import Target
from tilewright.measure import Ceilings, Stopwatch
from tilewright.program import ProgramSchedule
from tilewright.records import Timing
from tilewright.schedule import Schedule
from tilewright.task import Task


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TaskResult:
    """What tuning found for one distinct task, at one size if its sizes are open: an entry of `TuneResult.tasks`.

    Its timings are of one call. Those that the run did not take are measured when they are first asked for.
    """

    name: str  #: As `tw.tune(only=...)` takes it.
    nodes: tuple[str, ...]  #: The model's own nodes, or else the stages, that it computes.
    count: int  #: How many times the whole calls it.
    sizes: Sequence[Mapping[str, int]]  #: The typical sizes at which it does the same work. Empty if none is open.
    task: Task  #: Its definition, as `task.dag`, with its target. Records are kept for this.
    schedule: Schedule  #: The one that the result's kernel uses at those sizes.
    trials: int  #: How many of the run's trials it got.
    _earlier_trials: int
    _cold_bytes: int
    _known: tuple[Timing, Timing] | None  # The default's time and the best's, if the run took them.
    _time_both: Callable[[], tuple[Timing, Timing]]
    _time_naive: Callable[[], Timing]

    @cached_property
    @needing_memory("to time the naive schedule")
    def naive(self) -> Timing:
        """The time of its plain serial loops."""
        return self._time_naive()

    @property
    def default(self) -> Timing:
        """The time of its default schedule, taken in turns with `best`."""
        return self._both[0]

    @property
    def best(self) -> Timing:
        """The time of `schedule`."""
        return self._both[1]

    @cached_property
    def _both(self) -> tuple[Timing, Timing]:
        return self._known or self._time_both()

    def __repr__(self) -> str:
        at = f" at {assignments(*self.sizes)}" if self.sizes else ""
        return f"<TaskResult {self.name!r}{at}: {self.count}x, {self.trials} trials>"

    def _repr_html_(self) -> str:
        return display.panel("Task", _task_table([self]), display.listing("schedule", self.schedule.to_python()))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SizeResult:
    """The times of the whole computation at one combination of typical sizes: an entry of `TuneResult.sizes`."""

    sizes: Mapping[str, int]  #: The value of each open size, by its name.
    default: Timing  #: The time of the default schedules.
    best: Timing  #: The time of the result's kernel, taken in turns with `default`.
    _time_naive: Callable[[], Timing]

    @cached_property
    @needing_memory("to time the naive schedule")
    def naive(self) -> Timing:
        """The time of the plain serial loops, measured when first asked for."""
        return self._time_naive()

    def __repr__(self) -> str:
        return f"<SizeResult at {assignments(self.sizes)}: {self.best}, from {self.default} by default>"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TuneResult:
    """What `tw.tune` returns. Its timings are of the whole computation, taken in turns at the end of the run.

    With open sizes, they are for one call at each of the typical ones, added up.
    """

    kernel: Any  #: The winner, compiled. It takes what `tw.build`'s kernel would.
    schedule: Schedule | ProgramSchedule  #: The winner's schedule, which `tw.build` accepts.
    trials: int  #: How many schedules this call measured.
    seconds: float  #: How long this call took.
    target: Target  #: The machine that it tuned for.
    default: Timing  #: The time of the default schedule.
    best: Timing  #: The time of `kernel`. It is `default`, unless a schedule has beaten that repeatedly.
    sizes: Sequence[SizeResult]  #: The times at each of the typical sizes. Empty if no size is open.
    tasks: Sequence[TaskResult]  #: One for each distinct task, and each of its sizes. A single fixed kernel has one.
    history: Sequence[tuple[float, float]]  #: The seconds since the start, and the whole's time by then.
    interrupted: bool  #: Whether Ctrl-C ended the search.
    rejected: Timing | None  #: The time of the whole with its tasks' records, if that did not beat the default.
    _time_naive: Callable[[], Timing]
    _stopwatch: Stopwatch
    _measure_error: Callable[[], float | None]
    _calls: Callable[[], Sequence[SampleCall]]

    @cached_property
    @needing_memory("to time the naive schedule")
    def naive(self) -> Timing:
        """The time of the plain serial loops. They can take seconds, so they are measured when first asked for."""
        return self._time_naive()

    @cached_property
    def error(self) -> float | None:
        """What `precision=` costs, on the samples or on random inputs, measured when first asked for.

        It is the largest difference from the code without it, over the largest element, in the output where that is
        worst. It is None if nothing may be rounded, or if this machine cannot run the code.
        """
        return self._measure_error()

    @cached_property
    def ceilings(self) -> Ceilings | None:
        """The most arithmetic and bandwidth that the CPU delivers, measured when first asked for. None for a GPU."""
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
        if self.sizes:
            by_size = [(assignments(x.sizes), x.default, x.best, _speedup(x.default, x.best)) for x in self.sizes]
            pieces.append(display.table(("sizes", "default", "best", "gain"), by_size))
        if len({task.name for task in self.tasks}) > 1:
            pieces.append(_task_table(self.tasks))
        pieces.append(display.listing("schedule", self.schedule.to_python()))
        return display.panel(f"{title}, interrupted" if self.interrupted else title, *pieces)


def _task_table(tasks: Sequence[TaskResult]) -> str:
    """Showing a result measures nothing, so a time that is not known yet is left blank."""
    rows = []
    for task in tasks:
        known = vars(task).get("_both", task._known)
        times = (*known, _speedup(*known)) if known else ("", "", "")
        name = f"{task.name} at {assignments(*task.sizes)}" if task.sizes else task.name
        rows.append((name, task.count, task.trials, *times))
    return display.table(("task", "calls", "trials", "default", "best", "gain"), rows)


def _speedup(default: Timing, other: Timing) -> str:
    return f"{default.median / other.median:.2f}x"
