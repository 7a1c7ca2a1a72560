"""Old logs as starting points in the native records."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.adapter import Workload, import_trials
from tilewright.errors import Error
from tilewright.legacy.auto_scheduler import measure_record
from tilewright.legacy.auto_scheduler.compute_dag import ComputeDAG
from tilewright.legacy.auto_scheduler.workload_registry import ONLY_A_HASH, is_hash
from tilewright.legacy.autotvm import record
from tilewright.legacy.autotvm.measure import MeasureInput, scheduled
from tilewright.legacy.autotvm.space import ConfigSpace
from tilewright.legacy.error import RegistryError, UnsupportedError
from tilewright.legacy.logs import FileName, LogReader, mean_cost
from tilewright.legacy.target import Target
from tilewright.records import Candidate, Database


@dataclass
class Imported:
    """What became of one workload's records for one kind of target."""

    workload: str
    target: str
    records: int
    failed: int
    best_s: float | None
    added: int = 0
    reason: str = ""  # Why some or all of the valid records were left out.


def _decode(data: Any) -> Any:
    is_ansor = "i" in data and len(data["i"]) == 2
    return measure_record.decode_record(data) if is_ansor else record.decode_record(data)


def import_log(path: FileName, db: Database) -> list[Imported]:
    """Add the valid records of every workload that is registered. Importing a log twice adds nothing."""
    groups: dict[tuple[str, str], list[Any]] = defaultdict(list)
    for inp, result in LogReader(_decode).read(path):
        if isinstance(inp, MeasureInput):
            groups[f"{inp.task.name}{inp.task.args}", inp.target.kind.name].append((inp, result))
        else:
            groups[inp.task.workload_key, inp.task.target.kind.name].append((inp, result))
    return [_import(name, kind, records, db) for (name, kind), records in groups.items()]


def _import(name: str, kind: str, records: Sequence[Any], db: Database) -> Imported:
    valid = sorted((each for each in records if not each[1].error_no), key=lambda each: mean_cost(each[1]))
    summary = Imported(name, kind, len(records), len(records) - len(valid), mean_cost(valid[0][1]) if valid else None)
    if is_hash(name):
        summary.reason = ONLY_A_HASH
        return summary
    timed, dag_of, target = [], functools.cache(ComputeDAG), None
    for inp, result in valid:
        try:
            target = target or Target(kind).to_native()
            workload, candidates = _of_config(inp) if isinstance(inp, MeasureInput) else _of_state(inp, dag_of)
            timed.append((workload, candidates, tuple(map(float, result.costs))))
        except RegistryError as error:
            summary.reason = f"{str(error).rpartition(': ')[2]}; name the file that defines it with --workloads"
            break
        except Error as error:
            summary.reason = summary.reason or str(error)
        except (TypeError, ValueError, LookupError, ArithmeticError) as error:
            # The user's function has just been given a log's arguments and knobs, which may be for an older one.
            summary.reason = summary.reason or f"its function fails on the record: {error!r}"
    summary.added = import_trials(db, target, timed) if target else 0
    return summary


def _of_config(inp: MeasureInput) -> tuple[Workload, list[Candidate]]:
    inp.task.target = inp.target
    inp.task.instantiate(space := ConfigSpace())
    if any(name not in space for name, _, _ in inp.config.to_json_dict()["entity"]):
        raise UnsupportedError("its knobs are those of a template that is not here, such as one of TVM's own")
    schedule = scheduled(inp.task, inp.config)
    return Workload(tw.Dag(schedule.arguments or ())), [Candidate(schedule.steps)]


def _of_state(inp: Any, dag_of: Callable[[str], ComputeDAG]) -> tuple[Workload, list[Candidate]]:
    dag = dag_of(inp.task.workload_key)
    if not (candidates := dag.candidates_of(inp.state, inp.task.layout_rewrite_option)):
        raise UnsupportedError(
            "its steps are for the whole of a DAG so deep that it is tuned in parts; apply_best takes them"
        )
    return dag.workload, candidates
