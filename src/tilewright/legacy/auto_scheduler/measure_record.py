"""Ansor's logs, of every version."""

import functools
import itertools
import json
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tilewright.adapter import Role, check_output
from tilewright.legacy.auto_scheduler.compute_dag import LayoutRewriteOption
from tilewright.legacy.auto_scheduler.entries import (
    HardwareParams,
    LoggedTask,
    MeasureCallback,
    MeasureInput,
    MeasureResult,
    Record,
)
from tilewright.legacy.auto_scheduler.loop_state import StateObject
from tilewright.legacy.auto_scheduler.steps import parse_step
from tilewright.legacy.auto_scheduler.workload_registry import decode_workload_key
from tilewright.legacy.logs import (
    FileName,
    append_lines,
    check_costs,
    fastest_by,
    mean_cost,
    parse_line,
    read_log,
    rewrite_lines,
)
from tilewright.legacy.target import Target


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


def load_record_from_string(record: str) -> Record:
    return parse_line(record, decode_record)


def dump_record_to_string(inp: MeasureInput, res: MeasureResult) -> str:
    task = inp.task
    hardware, host = task.hardware_params or HardwareParams(), str(task.target_host or "")
    fields = [task.workload_key, str(task.target), hardware, host, task.layout_rewrite_option, task.task_input_names]
    costs = [float(f"{cost:.6g}") for cost in res.costs]
    result = [costs, res.error_no, float(f"{res.all_cost:.6g}"), int(res.timestamp)]
    return json.dumps({"i": [fields, [[], inp.state.transform_steps]], "r": result, "v": "v0.6"}) + "\n"


def load_records(filename: FileName) -> Iterator[Record]:
    if not Path(filename).exists():
        warnings.warn(f"{os.fspath(filename)} does not exist, so it has no records", stacklevel=2)
        return iter(())
    return read_log(filename, decode_record)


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


def best_of(records: Iterable[Record], workload_key: str | None, target: Any, include_compatible: bool) -> Any:
    best: Any = None, None
    lowest, kind = math.inf, target and Target(target, from_log=True).kind
    for inp, result in records:
        if not target or inp.task.target.kind == kind:
            scale = _scale(workload_key, inp.task.workload_key, include_compatible) if workload_key else 1.0
            if (cost := scale * mean_cost(result)) < lowest:
                best, lowest = (inp, result), cost
    return best


def load_best_record(
    filename: FileName, workload_key: str | None = None, target: Any = None, include_compatible: bool = False
) -> Any:
    return best_of(load_records(filename), workload_key, target, include_compatible)


def distill_record_file(in_file: FileName, out_file: FileName) -> None:
    def places_of(inp: MeasureInput) -> list[object]:
        return [(key, decode_workload_key(inp.task.workload_key)) for key in inp.task.target.keys]

    check_output(out_file, Role.LOG, [in_file], make_folder=True)
    kept = load_records(out_file) if Path(out_file).exists() else ()
    best = fastest_by([*load_records(in_file), *kept], places_of)
    rewrite_lines(out_file, dict.fromkeys(itertools.starmap(dump_record_to_string, best.values())))
