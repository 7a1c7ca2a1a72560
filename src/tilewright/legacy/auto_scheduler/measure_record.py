"""Ansor's records, each of a task, a state and a result, and its logs of every version."""

import functools
import itertools
import json
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from tilewright.adapter import Role, check_output
from tilewright.legacy.auto_scheduler.compute_dag import LayoutRewriteOption
from tilewright.legacy.auto_scheduler.loop_state import State, StateObject
from tilewright.legacy.auto_scheduler.steps import parse_step
from tilewright.legacy.auto_scheduler.workload_registry import decode_workload_key
from tilewright.legacy.containers import box
from tilewright.legacy.logs import FileName, LogReader, append_lines, check_costs, fastest_by, mean_cost, rewrite_lines
from tilewright.legacy.target import Target

MAX_FLOAT = 1e10  # The cost of a failure.


class _Hardware(NamedTuple):
    num_cores: int
    vector_unit_bytes: int
    cache_line_bytes: int
    max_shared_memory_per_block: int
    max_local_memory_per_block: int
    max_threads_per_block: int
    max_vthread_extent: int
    warp_size: int


def HardwareParams(*values: int | None, target: Any = None, target_host: Any = None, **named: int | None) -> _Hardware:
    """Written to logs. The search itself goes by the native description of the machine."""
    listed = dict(zip(_Hardware._fields, values, strict=False)) | named
    given = {name: value for name, value in listed.items() if value is not None}
    if len(given) == len(_Hardware._fields):
        return _Hardware(**given)
    machine = Target(target or "llvm").to_native()
    if gpu := machine.device:
        usual = _Hardware(-1, 16, 64, gpu.shared_bytes, 2**31 - 1, gpu.max_threads, gpu.warp_size // 4, gpu.warp_size)
        return usual._replace(**given)
    return _Hardware(machine.threads, 64, 64, 0, 0, 0, 0, 0)._replace(**given)


@dataclass
class LoggedTask:
    """What a log says of a task."""

    workload_key: str
    target: Target
    hardware_params: Any
    target_host: Target | None
    layout_rewrite_option: int
    task_input_names: list[str]
    compute_dag: Any = None


class MeasureInput:
    def __init__(self, task: Any, state: State | StateObject) -> None:
        self.task = task
        self.state = state.state_object if isinstance(state, State) else state

    def __repr__(self) -> str:
        return f"MeasureInput({self.task.workload_key}, {len(self.state.transform_steps)} steps)"


@dataclass
class MeasureResult:
    costs: Sequence[Any]
    error_no: int
    error_msg: str | None
    all_cost: float
    timestamp: float

    def __post_init__(self) -> None:
        self.costs, self.error_msg = box([float(cost) for cost in self.costs]), self.error_msg or ""

    @classmethod
    def now(cls, costs: Sequence[float], error_no: int, error_msg: str | None = "", all_cost: float = 0.0) -> Self:
        """For a measurement that has just ended. The cost of a failure may be given as infinite."""
        return cls([min(cost, MAX_FLOAT) for cost in costs], error_no, error_msg, all_cost, time.time())


class PythonBasedMeasureCallback:
    def callback(self, policy: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        raise NotImplementedError


MeasureCallback = PythonBasedMeasureCallback
Record = tuple[MeasureInput, MeasureResult]


@functools.lru_cache
def _target(text: str) -> Target:
    return Target(text, from_log=True)


def decode_record(data: Any) -> Record:
    """Versions differ only in how many fields the task has."""
    if "input" in data or isinstance(data.get("v"), float):
        raise ValueError("it is AutoTVM's, which autotvm.record reads")
    (fields, (_, steps)), (costs, error_no, all_cost, timestamp) = data["i"], data["r"]
    if not 2 <= len(fields) <= 6 or not all(isinstance(field, str) for field in fields[:2]):
        raise ValueError("its task must be a workload key, a target and up to four more fields")
    target = _target(fields[1])
    defaults: list[Any] = [None, "", LayoutRewriteOption.get_target_default(target), []]
    key, _, hardware, host, layout, names = fields + defaults[len(fields) - 2 :]
    hardware = HardwareParams(*hardware) if hardware else None
    task = LoggedTask(key, target, hardware, _target(host) if host else None, int(layout), list(names))
    result = MeasureResult(costs, int(error_no), "", float(all_cost), float(timestamp))
    check_costs(result.costs, result.error_no)
    if not math.isfinite(result.timestamp):
        raise ValueError(f"its timestamp is {timestamp}")
    return MeasureInput(task, StateObject(tuple(map(parse_step, steps)))), result


READER = LogReader(decode_record, may_be_missing=True)


def load_record_from_string(record: str) -> Record:
    return READER.parse(record)


def dump_record_to_string(inp: MeasureInput, res: MeasureResult) -> str:
    task = inp.task
    hardware, host = task.hardware_params or HardwareParams(), str(task.target_host or "")
    fields = [task.workload_key, str(task.target), hardware, host, task.layout_rewrite_option, task.task_input_names]
    costs = [float(f"{cost:.6g}") for cost in res.costs]
    result = [costs, res.error_no, float(f"{res.all_cost:.6g}"), int(res.timestamp)]
    return json.dumps({"i": [fields, [[], inp.state.transform_steps]], "r": result, "v": "v0.6"}) + "\n"


def load_records(filename: FileName) -> Iterator[Record]:
    return READER.read(filename)


def save_records(filename: FileName, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
    append_lines(filename, itertools.starmap(dump_record_to_string, zip(inputs, results, strict=True)))


class RecordToFile(MeasureCallback):
    def __init__(self, filename: FileName) -> None:
        self.filename = filename

    def callback(self, policy: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        save_records(self.filename, inputs, results)


class RecordReader:
    def __init__(self, filename: FileName) -> None:
        self.filename, self._records = filename, load_records(filename)

    def __iter__(self) -> Iterator[Record]:
        return self._records

    def read_lines(self, max_lines: int | None = None, skip_lines: int = 0) -> tuple[list[Any], list[Any]]:
        end = skip_lines + max_lines if max_lines and max_lines > 0 else None
        records = list(itertools.islice(self, skip_lines, end))
        return [inp for inp, _ in records], [result for _, result in records]


def _scale(wanted: str, logged: str, include_compatible: bool) -> float:
    """How many times more work `wanted` is than `logged`; infinite if the record does not serve it."""
    if wanted == logged:
        return 1.0
    (name, ours), (other, theirs) = decode_workload_key(wanted), decode_workload_key(logged)
    if name != other or len(ours) != len(theirs):
        return math.inf
    scale = 1.0
    for size, smaller in zip(ours, theirs, strict=True):
        if size != smaller:
            are_sizes = type(size) is type(smaller) is int and size and smaller
            if not (include_compatible and are_sizes and size % smaller == 0):
                return math.inf
            scale *= size // smaller
    return scale


def load_best_record(
    filename: FileName, workload_key: str | None = None, target: Any = None, include_compatible: bool = False
) -> Any:
    best: Any = None, None
    lowest, kind = math.inf, target and Target(target, from_log=True).kind
    for inp, result in load_records(filename):
        if not target or inp.task.target.kind == kind:
            scale = _scale(workload_key, inp.task.workload_key, include_compatible) if workload_key else 1.0
            if (cost := scale * mean_cost(result)) < lowest:
                best, lowest = (inp, result), cost
    return best


def distill_record_file(in_file: FileName, out_file: FileName) -> None:
    def places_of(inp: MeasureInput) -> list[object]:
        return [(key, decode_workload_key(inp.task.workload_key)) for key in inp.task.target.keys]

    check_output(out_file, Role.LOG, [in_file], make_folder=True)
    kept = load_records(out_file) if Path(out_file).exists() else ()
    best = fastest_by([*load_records(in_file), *kept], places_of)
    rewrite_lines(out_file, dict.fromkeys(itertools.starmap(dump_record_to_string, best.values())))
