"""Old logs as starting points in the native records."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.errors import Error
from tilewright.ir import Dag
from tilewright.legacy.auto_scheduler import measure_record
from tilewright.legacy.auto_scheduler.compute_dag import ComputeDAG
from tilewright.legacy.auto_scheduler.workload_registry import ONLY_A_HASH, is_hash
from tilewright.legacy.autotvm import record
from tilewright.legacy.autotvm.measure import MeasureInput, scheduled
from tilewright.legacy.autotvm.task.space import ConfigSpace
from tilewright.legacy.error import RegistryError, UnsupportedError
from tilewright.legacy.logs import FileName, read_log
from tilewright.legacy.target import Target
from tilewright.records import Candidate, Database, Trial
from tilewright.task import Task

_ALL = 1 << 30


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
    for inp, result in read_log(path, _decode):
        if isinstance(inp, MeasureInput):
            groups[f"{inp.task.name}{inp.task.args}", inp.target.kind.name].append((inp, result))
        else:
            groups[inp.task.workload_key, inp.task.target.kind.name].append((inp, result))
    return [_import(name, kind, records, db) for (name, kind), records in groups.items()]


def _import(name: str, kind: str, records: Sequence[Any], db: Database) -> Imported:
    valid = [(inp, tuple(map(float, result.costs))) for inp, result in records if not result.error_no]
    valid.sort(key=lambda entry: statistics.fmean(entry[1]))
    summary = Imported(
        name, kind, len(records), len(records) - len(valid), statistics.fmean(valid[0][1]) if valid else None
    )
    if is_hash(name):
        summary.reason = ONLY_A_HASH
        return summary
    tasks: dict[str, tuple[Task, dict[object, Trial | None]]] = {}
    dags: dict[str, ComputeDAG] = {}
    for inp, costs in valid:
        try:
            converted = list(_candidates(inp, Target(kind), dags))
        except RegistryError as error:
            summary.reason = f"{str(error).rpartition(': ')[2]}; name the file that defines it with --workloads"
            break
        except Error as error:
            summary.reason = summary.reason or str(error)
            continue
        except (TypeError, ValueError, LookupError, ArithmeticError) as error:
            # The user's function has just been given a log's arguments and knobs, which may be for an older one.
            summary.reason = summary.reason or f"its function fails on the record: {error!r}"
            continue
        for task, candidate in converted:
            if task.key not in tasks:
                tasks[task.key] = (
                    task,
                    {x.trial.identity: None for x in db.hints(task, _ALL) if x.source.key == task.key},
                )
            trial = Trial(candidate.steps, candidate.variant, status="imported", samples=costs)
            tasks[task.key][1].setdefault(candidate.identity, trial)
    for task, trials in tasks.values():
        db.add(task, *(new := [trial for trial in trials.values() if trial]))
        summary.added += len(new)
    return summary


def _candidates(inp: Any, target: Target, dags: dict[str, ComputeDAG]) -> Iterator[tuple[Task, Candidate]]:
    machine = target.to_native()
    if isinstance(inp, MeasureInput):
        inp.task.target = inp.target
        inp.task.instantiate(space := ConfigSpace())
        if any(name not in space for name, _, _ in inp.config.to_json_dict()["entity"]):
            raise UnsupportedError("its knobs are those of a template that is not here, such as one of TVM's own")
        schedule = scheduled(inp.task, inp.config)
        yield Task(Dag(schedule.arguments or ()), machine), Candidate(schedule.steps)
        return
    if (key := inp.task.workload_key) not in dags:
        dags[key] = ComputeDAG(key)
    if not (candidates := dags[key].candidates_of(inp.state, inp.task.layout_rewrite_option)):
        raise UnsupportedError(
            "its steps are for the whole of a DAG so deep that it is tuned in parts; apply_best takes them"
        )
    yield from zip((part.task(machine) for part in dags[key].program.parts), candidates, strict=True)
