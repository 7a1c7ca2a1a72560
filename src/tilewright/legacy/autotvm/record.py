"""AutoTVM's logs, of versions 0.1 and 0.2."""

import json
import math
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tilewright.files.protection import refuse_same
from tilewright.legacy.autotvm.measure import MeasureInput, MeasureResult, Record
from tilewright.legacy.autotvm.task.dispatcher import best_records
from tilewright.legacy.autotvm.task.space import ConfigEntity
from tilewright.legacy.autotvm.task.task import Task
from tilewright.legacy.error import UnsupportedError
from tilewright.legacy.logs import FileName, parse_line, parse_lines, read_log, rewrite_lines
from tilewright.legacy.target import Target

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
    if not error_no and not (costs and all(0 <= cost < math.inf for cost in costs)):
        raise ValueError(f"its times are {costs}")
    inp = MeasureInput(Target(target, from_log=True), Task(str(name), list(args)), ConfigEntity.from_json_dict(config))
    inp.config.cost = math.inf if error_no else sum(costs) / len(costs)
    return inp, MeasureResult(tuple(costs), int(error_no), float(all_cost), float(timestamp))


def decode(row: str, protocol: str = "json") -> Record:
    check_protocol(protocol)
    return parse_line(row, decode_record)


def encode(inp: MeasureInput, result: MeasureResult, protocol: str = "json") -> str:
    check_protocol(protocol)
    record = {
        "input": [str(inp.target), inp.task.name, inp.task.args, {}],
        "config": inp.config.to_json_dict(),
        "result": [[_FAILED_COST] if result.error_no else result.costs, *result[1:]],
    }
    return json.dumps(record | {"version": 0.2, "tvm_version": _WRITER}, default=lambda number: number.item())


def load_from_file(filepath: FileName) -> Iterator[Record]:
    return read_log(filepath, decode_record)


def load_from_buffer(file: Iterable[str]) -> Iterator[Record]:
    return parse_lines(file, decode_record, getattr(file, "name", "the log"))


def pick_best(in_file: FileName, out_file: Any) -> None:
    is_open = hasattr(out_file, "write")
    if not is_open:
        refuse_same(out_file, in_file)
    kept = load_from_file(out_file) if not is_open and Path(out_file).is_file() else ()
    lines = dict.fromkeys(encode(*record) for record in best_records([*load_from_file(in_file), *kept]).values())
    if is_open:
        out_file.writelines(f"{line}\n" for line in lines)
    else:
        rewrite_lines(out_file, lines)
