"""Ansor on whole models, with a model from `tilewright.load_onnx` in place of Relay's."""

from __future__ import annotations

import itertools
import json
import os
from collections import defaultdict
from contextlib import ExitStack
from typing import Any, Self

import tilewright as tw
from tilewright.api.preference import preferring
from tilewright.ir import ComputeOp
from tilewright.legacy.auto_scheduler.compute_dag import ComputeDAG
from tilewright.legacy.auto_scheduler.measure_record import Record, best_of, load_records
from tilewright.legacy.auto_scheduler.search_task import SearchTask
from tilewright.legacy.auto_scheduler.workload_registry import register_workload_tensors
from tilewright.legacy.programs import part_key
from tilewright.legacy.unsupported import refuse
from tilewright.machine import Target
from tilewright.program import Part, Program
from tilewright.records import Candidate


def _key(part: Part) -> str:
    return json.dumps([f"tilewright.{part_key(part)}", *(list(tensor.shape) for tensor in part.dag.arguments)])


def _dag(part: Part) -> ComputeDAG:
    dag = ComputeDAG(part.dag.arguments)
    dag.program = Program(dag.dag, part.constants, ())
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
    parts = [
        part
        for part in tw.partition(mod).program.tunable
        if include_simple_tasks or any(isinstance(op, ComputeOp) and op.reducer for op in part.dag.ops)
    ]
    keys = [register_workload_tensors(_key(part), part.dag.arguments) for part in parts]
    tasks = [
        SearchTask(None, None, _dag(part), key, target, target_host, hardware_params, 0, desc=part.name)
        for part, key in zip(parts, keys, strict=True)
    ]
    return tasks, [part.count for part in parts]


class ApplyHistoryBest:
    """Inside it, `tilewright.build(model)` takes each task's best from these records before its own database's."""

    def __init__(self, records: Any, n_lines: int | None = None, include_compatible: bool = False) -> None:
        self._records: dict[str, list[Record]] = defaultdict(list)
        self._entered: list[ExitStack] = []
        self.load(records, n_lines)

    def load(self, records: Any, n_lines: int | None = None) -> None:
        sources = [records] if isinstance(records, str | os.PathLike) else records or ()
        pairs = (load_records(entry) if isinstance(entry, str | os.PathLike) else [entry] for entry in sources)
        for inp, result in itertools.islice(itertools.chain.from_iterable(pairs), n_lines):
            self._records[inp.task.workload_key].append((inp, result))

    def _best(self, part: Part, target: Target) -> Candidate | None:
        best, _ = best_of(self._records.get(_key(part), ()), None, target.kind, False)
        return _dag(part).candidates_of(best.state)[0] if best else None

    def __enter__(self) -> Self:
        self._entered.append(ExitStack())
        self._entered[-1].enter_context(preferring(self._best))
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.pop().close()
