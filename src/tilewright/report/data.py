"""The facts in a report, apart from how they are shown. Their JSON form holds all of them."""

import dataclasses
import json
import statistics
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from tilewright.decoding import check_version, decoded, from_fields, reading
from tilewright.display import assignments
from tilewright.measure import Ceilings
from tilewright.records import Timing, format_seconds

FORMAT_VERSION = 5  # 2 adds open sizes, 3 narrow arithmetic, 4 modules, room and the peer, and 5 each cache.
LITTLE_ROOM = 0.1
WELL_TRIED = 32  # Trials, after which a task seldom gains much more.
TASKS_NAMED = 3
NOISY_SPREAD = 0.3
KINDS = ("naive", "default", "best")
HEADINGS = {"naive": "naive", "default": "default", "best": "tuned"}
_ADDED_TO_TASKS = {
    "sizes": [],
    "arithmetic": "float32",
    "module": "",
    "computes": "",
    "cold_bytes": 0,
    "earlier_trials": 0,
}


@dataclass(frozen=True)
class Times:
    """Of one call. `naive` is None if it was skipped."""

    naive: Timing | None
    default: Timing
    best: Timing

    def of(self, kind: str) -> Timing | None:
        return {"naive": self.naive, "default": self.default, "best": self.best}[kind]

    @property
    def speedup(self) -> float:
        """Of the tuned schedule over the default one."""
        return self.default.median / self.best.median


@dataclass(frozen=True)
class SizeRow:
    """The whole, at one value for each of its open sizes."""

    sizes: dict[str, int]
    times: Times

    @property
    def at(self) -> str:
        return assignments(self.sizes)


@dataclass(frozen=True)
class TaskRow:
    """A task, which the whole runs `count` times. `bytes` is the size of its arguments.

    With open sizes, a task has several rows. Each is for the whole's `sizes` at which the task does the same work.
    """

    name: str
    nodes: tuple[str, ...]
    count: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    flops: int
    bytes: int
    trials: int
    times: Times
    schedule: str
    sizes: tuple[dict[str, int], ...] = ()
    arithmetic: str = "float32"  # Or "int8" or "bfloat16", if its schedule has an instruction for those.
    module: str = ""
    computes: str = ""
    cold_bytes: int = 0  # Of `bytes`, the weights that come from memory at each call.
    earlier_trials: int = 0

    @property
    def title(self) -> str:
        place = self.module or self.name
        return place if self.computes in ("", place) else f"{place}: {self.computes}"

    @property
    def at(self) -> str:
        return assignments(*self.sizes)

    @property
    def calls(self) -> int:
        """In one call of the whole at each of its sizes."""
        return self.count * max(len(self.sizes), 1)

    @property
    def shapes(self) -> str:
        return f"{', '.join(self.inputs)} → {', '.join(self.outputs)}"

    @property
    def gflops(self) -> float:
        return self.flops / self.times.best.median / 1e9


@dataclass(frozen=True)
class Peer:
    """Another runtime's time for the same calls, and ours in turns with it. Or else why it could not make them."""

    name: str
    seconds: float | None = None
    own_seconds: float | None = None
    difference: float | None = None  # The largest between two outputs, over the largest element.
    refusal: str = ""

    def __str__(self) -> str:
        if not (self.seconds and self.own_seconds):
            return f"{self.name} could not run the model: {self.refusal}"
        times = f"{format_seconds(self.seconds)}, beside {format_seconds(self.own_seconds)} for the tuned model"
        return (
            f"{self.name} takes {times}, which is {self.seconds / self.own_seconds:.2f}x its speed. "
            f"The outputs differ by up to {self.difference or 0:.2g} of their largest element."
        )


@dataclass(frozen=True)
class Report:
    """`history` is the tuning curve: pairs of the seconds since the start and the whole's time.

    With open sizes, the whole's figures are for one call at each of `sizes`, added up.
    """

    name: str
    target: str
    versions: dict[str, str]
    trials: int
    seconds: float
    times: Times
    tasks: tuple[TaskRow, ...]
    history: tuple[tuple[float, float], ...]
    ceilings: Ceilings | None
    rejected: Timing | None = None  # The whole with its tasks' records, if that did not beat the default.
    sizes: tuple[SizeRow, ...] = ()
    error: float | None = None  # See `TuneResult.error`.
    peer: Peer | None = None

    @property
    def numbered(self) -> list[tuple[int, TaskRow]]:
        """Each row with its task's number, from 1. The rows for one task's sizes share it."""
        tasks = groupby(self.tasks, lambda row: row.name if row.sizes else object())
        return [(number, row) for number, (_, rows) in enumerate(tasks, 1) for row in rows]

    @property
    def kinds(self) -> tuple[str, ...]:
        return KINDS if self.times.naive else KINDS[1:]

    @property
    def gflops(self) -> float:
        return sum(row.flops * row.calls for row in self.tasks) / self.times.best.median / 1e9

    def gflops_at(self, size: SizeRow) -> float:
        flops = sum(row.flops * row.count for row in self.tasks if size.sizes in row.sizes)
        return flops / size.times.best.median / 1e9

    @property
    def is_single_kernel(self) -> bool:
        """Whether the only task is the whole."""
        wholes = [size.times for size in self.sizes] or [self.times]
        return all(number == 1 and row.times in wholes for number, row in self.numbered) and bool(self.tasks)

    @property
    def caution(self) -> str:
        """Empty unless the samples scatter too widely to trust."""
        timings = [self.times.best, *(row.times.best for row in self.tasks)]
        spread = statistics.median([timing.spread for timing in timings if len(timing.samples) > 1] or [0.0])
        if spread <= NOISY_SPREAD:
            return ""
        return f"The timings scatter by {spread:.0%}: the machine was probably busy. Tune again when it is idle."

    @property
    def rejection(self) -> str:
        """Empty unless the default schedules were kept in place of the tasks' records."""
        if self.rejected is None:
            return ""
        return (
            f"With its tasks' records the whole took {self.rejected}, against {self.times.default}. "
            "That is no sure gain, so it keeps the default schedules."
        )

    @property
    def rounding(self) -> str:
        """Empty unless a precision was asked for."""
        if self.error is None:
            return ""
        return f"Rounding the products' operands moves an output by up to {self.error:.2g} of its largest element."

    @property
    def outlook(self) -> str:
        """Whether more tuning is worth it. Empty if the machine has no known ceilings."""
        if not (self.ceilings and self.tasks):
            return ""
        room, untried = sum(map(self.room, self.tasks)), dict[int, float]()
        for number, row in self.numbered:
            if row.trials + row.earlier_trials < WELL_TRIED and self.room(row):
                untried[number] = untried.get(number, 0) + self.room(row)
        text = f"{room:.0%} of the time is above what the machine's arithmetic and bandwidth need"
        if room < LITTLE_ROOM:
            return f"{text}, so more tuning can gain little."
        if (fresh := sum(untried.values())) < LITTLE_ROOM:
            return f"{text}. The tasks where it lies are well tried, so more tuning is unlikely to pay."
        if self.is_single_kernel:
            return f"{text}, and few schedules have been tried. More tuning may pay."
        largest = ", ".join(map(str, sorted(untried, key=lambda number: -untried[number])[:TASKS_NAMED]))
        return f"{text}, and {fresh:.0%} is in tasks with few trials (most in {largest}). More tuning may pay."

    @property
    def remarks(self) -> list[str]:
        return list(filter(None, (str(self.peer or ""), self.rounding, self.rejection, self.outlook)))

    def room(self, row: TaskRow) -> float:
        """The part of the sum of the tuned tasks that this one spends above its ceiling."""
        if not self.ceilings:
            return 0.0
        least = self.ceilings.least_seconds(row.flops, row.arithmetic, row.bytes, row.cold_bytes)
        return self.share(row) * max(1 - least / row.times.best.median, 0)

    def sum_of_parts(self, kind: str) -> float | None:
        timings = [(row.calls, row.times.of(kind)) for row in self.tasks]
        parts = [count * timing.median for count, timing in timings if timing]
        return sum(parts) if len(parts) == len(timings) else None

    def share(self, row: TaskRow) -> float:
        """Of the sum of the tuned parts."""
        return row.calls * row.times.best.median / (self.sum_of_parts("best") or 1.0)

    def to_dict(self) -> dict[str, Any]:
        tasks = [{**_fields(x), "gflops": x.gflops, "share": self.share(x), "room": self.room(x)} for x in self.tasks]
        return {
            "format": FORMAT_VERSION,
            **_fields(self),
            **_figures("rejected", self.rejected),
            "gflops": self.gflops,
            **{f"{kind}_sum_s": self.sum_of_parts(kind) for kind in KINDS},
            "ceilings": self.ceilings and dataclasses.asdict(self.ceilings),
            "peer": self.peer and dataclasses.asdict(self.peer),
            "room": sum(task["room"] for task in tasks),
            "tasks": tasks,
            "sizes": [{**_fields(size), "gflops": self.gflops_at(size)} for size in self.sizes],
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1) + "\n"

    @staticmethod
    def from_json(text: str | bytes) -> "Report":
        with reading("a report cannot be read", damage="this is not a report written by `tilewright tune --json`"):
            facts = json.loads(text)
            check_version(facts["format"], FORMAT_VERSION)
            tasks = tuple(
                from_fields(TaskRow, _ADDED_TO_TASKS | task, times=_read_times(task)) for task in facts["tasks"]
            )
            sizes = tuple(from_fields(SizeRow, size, times=_read_times(size)) for size in facts.get("sizes", ()))
            rejected = _read_timing(facts, "rejected") if facts.get("rejected_samples") else None
            return from_fields(
                Report,
                {"error": None, "peer": None} | facts,
                times=_read_times(facts),
                tasks=tasks,
                rejected=rejected,
                sizes=sizes,
            )


def _fields(part: Report | SizeRow | TaskRow) -> dict[str, Any]:
    fields = {name: value for name, value in vars(part).items() if name not in ("times", "rejected")}
    for kind in KINDS:
        fields |= _figures(kind, part.times.of(kind))
    return fields


def _figures(kind: str, timing: Timing | None) -> dict[str, Any]:
    return {
        f"{kind}_s": timing and timing.median,
        f"{kind}_spread": timing and timing.spread,
        f"{kind}_samples": timing and timing.samples,
    }


def _read_timing(facts: dict[str, Any], kind: str) -> Timing:
    samples = decoded(tuple[float, ...], facts[f"{kind}_samples"], "samples")
    if not samples or not all(0 < sample < 1e9 for sample in samples):
        raise ValueError(f"{kind}_samples are not times")
    return Timing(samples)


def _read_times(facts: dict[str, Any]) -> Times:
    naive = _read_timing(facts, "naive") if facts["naive_samples"] else None
    return Times(naive, _read_timing(facts, "default"), _read_timing(facts, "best"))
