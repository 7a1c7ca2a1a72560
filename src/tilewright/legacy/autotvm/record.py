"""AutoTVM's logs, of versions 0.1 and 0.2, and the best configs in them."""

import json
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tilewright.adapter import Role, check_output
from tilewright.legacy.autotvm.measure import MeasureInput, MeasureResult, Record
from tilewright.legacy.autotvm.space import ConfigEntity
from tilewright.legacy.autotvm.templates import DispatchContext, Task
from tilewright.legacy.error import UnsupportedError
from tilewright.legacy.logs import FileName, LogReader, check_costs, fastest_by, mean_cost, rewrite_lines
from tilewright.legacy.target import Target, chosen_target

_FAILED_COST = 1e9
_WRITER = f"tilewright {version('tilewright')}"


def check_protocol(protocol: str) -> None:
    if protocol != "json":
        raise UnsupportedError(f'the log protocol {protocol!r} is not supported, as a pickle can run code; use "json"')


def decode_record(data: Any) -> Record:
    if "input" in data:
        (target, name, args, _), config, result = data["input"], data["config"], data["result"]
    elif isinstance(data.get("v"), str):
        raise ValueError("it is Ansor's, which auto_scheduler.load_records reads")
    else:
        (target, name, args, _, _, old), result = data["i"], data["r"]
        config = {"index": old["i"], "code_hash": old["c"], "entity": old["e"]}
    costs, error_no, all_cost, timestamp = result
    check_costs(costs, error_no)
    inp = MeasureInput(Target(target, from_log=True), Task(str(name), list(args)), ConfigEntity.from_json_dict(config))
    measured = MeasureResult(tuple(costs), int(error_no), float(all_cost), float(timestamp))
    inp.config.cost = mean_cost(measured)
    return inp, measured


READER = LogReader(decode_record)


def decode(row: str, protocol: str = "json") -> Record:
    check_protocol(protocol)
    return READER.parse(row)


def encode(inp: MeasureInput, result: MeasureResult, protocol: str = "json") -> str:
    check_protocol(protocol)
    record = {
        "input": [str(inp.target), inp.task.name, inp.task.args, {}],
        "config": inp.config.to_json_dict(),
        "result": [[_FAILED_COST] if result.error_no else result.costs, *result[1:]],
    }
    return json.dumps(record | {"version": 0.2, "tvm_version": _WRITER}, default=lambda number: number.item())


def load_from_file(filepath: FileName) -> Iterator[Record]:
    return READER.read(filepath)


def load_from_buffer(file: Iterable[str]) -> Iterator[Record]:
    return READER.parse_lines(file)


def pick_best(in_file: FileName, out_file: Any) -> None:
    is_open = hasattr(out_file, "write")
    if not is_open:
        check_output(out_file, Role.LOG, [in_file])
    kept = load_from_file(out_file) if not is_open and Path(out_file).is_file() else ()
    lines = dict.fromkeys(encode(*record) for record in _fastest([*load_from_file(in_file), *kept]).values())
    if is_open:
        out_file.writelines(f"{line}\n" for line in lines)
    else:
        rewrite_lines(out_file, lines)


def _fastest(records: Iterable[Record]) -> dict[object, Record]:
    """For each workload, by each target model and each target key."""
    return fastest_by(records, lambda inp: _places(inp.target, inp.task.workload))


def _places(target: Target, workload: Any) -> list[object]:
    models = [] if target.model == "unknown" else [("model", target.model, workload)]
    return [*models, *(("key", key, workload) for key in target.keys)]


class ApplyHistoryBest(DispatchContext):
    def __init__(self, records: Any) -> None:
        super().__init__()
        self._best = _fastest(READER.records_in(records))

    def load(self, records: Any) -> None:
        self._best = _fastest([*self._best.values(), *READER.records_in(records)])

    def _query_inside(self, target: Any, workload: Any) -> ConfigEntity | None:
        found = [self._best[place] for place in _places(chosen_target(target), workload) if place in self._best]
        return found[0][0].config if found else None
