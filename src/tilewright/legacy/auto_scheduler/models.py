"""Ansor on whole models, with a model from `tilewright.load_onnx` in place of Relay's."""

import itertools
import json
from contextlib import ExitStack
from typing import Any, Self

import tilewright as tw
from tilewright.adapter import Workload, preferring
from tilewright.legacy.auto_scheduler.compute_dag import ComputeDAG
from tilewright.legacy.auto_scheduler.measure_record import READER, Record
from tilewright.legacy.auto_scheduler.search_task import SearchTask
from tilewright.legacy.auto_scheduler.workload_registry import register_workload_tensors
from tilewright.legacy.logs import fastest_by
from tilewright.legacy.unsupported import refuse
from tilewright.records import Candidate
from tilewright.te import ComputeOp


def _key(workload: Workload) -> str:
    return json.dumps([f"tilewright.{workload.key}", *(list(tensor.shape) for tensor in workload.dag.arguments)])


def _dag(workload: Workload) -> ComputeDAG:
    dag = ComputeDAG(workload.dag.arguments)
    dag.workload = workload
    return dag


def extract_tasks(
    mod: Any,
    params: Any = None,
    target: Any = "llvm",
    target_host: Any = None,
    hardware_params: Any = None,
    include_simple_tasks: bool = False,
    *_: Any,
    **__: Any,
) -> tuple[list[SearchTask], list[int]]:
    """A task for each distinct fused group that has a reduction, and how often each occurs."""
    if not isinstance(mod, tw.Model):
        refuse("relay")
    tasks, counts = [], []
    for workload, name, count in Workload.tasks_of(mod):
        if include_simple_tasks or any(isinstance(op, ComputeOp) and op.reducer for op in workload.dag.ops):
            key = register_workload_tensors(_key(workload), workload.dag.arguments)
            task = SearchTask(None, None, _dag(workload), key, target, target_host, hardware_params, 0, desc=name)
            tasks.append(task)
            counts.append(count)
    return tasks, counts


class ApplyHistoryBest:
    """Inside it, `tilewright.build(model)` takes each task's best from these records before its own database's."""

    def __init__(self, records: Any, n_lines: int | None = None, include_compatible: bool = False) -> None:
        self._fastest: dict[object, Record] = {}  # By workload key and kind of target.
        self._entered: list[ExitStack] = []
        self.load(records, n_lines)

    def load(self, records: Any, n_lines: int | None = None) -> None:
        rivals = [*self._fastest.values(), *itertools.islice(READER.records_in(records), n_lines)]
        self._fastest = fastest_by(rivals, lambda inp: [(inp.task.workload_key, inp.task.target.kind.name)])

    def _best(self, workload: Workload, target: tw.Target) -> Candidate | None:
        record = self._fastest.get((_key(workload), target.kind))
        return _dag(workload).candidates_of(record[0].state)[0] if record else None

    def __enter__(self) -> Self:
        self._entered.append(ExitStack())
        self._entered[-1].enter_context(preferring(self._best))
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.pop().close()
