"""The formula's view of tile rows, worked out afresh from their steps so that features can improve without new data."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import Any

import numpy as np

from tilewright.dataset.rows import Row
from tilewright.errors import Error, StorageError
from tilewright.machine.affinity import unpinned
from tilewright.machine.host import available_threads
from tilewright.records import Candidate
from tilewright.schedule import steps_from_json
from tilewright.search import estimate
from tilewright.space import NEST_FEATURES, Estimate
from tilewright.task import Task

ROWS_FOR_A_PROCESS = 200  # Fewer do not repay its start.
_Batch = tuple[str, str, list[tuple[str, str | None]]]  # A task's name and definition; each row's steps and variant.
# Not multiprocessing, which would run the caller's script again in each process.
_WORKER = (sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()")


def estimates(rows: Sequence[Row]) -> list[Estimate]:
    """One for each row, in order, on all cores. The rows may belong to any number of tasks."""
    processes = min(available_threads(), len(rows) // ROWS_FOR_A_PROCESS)
    if processes < 2:
        return list(_estimated(_batches(rows)))
    dealt = [_batches(rows[first::processes]) for first in range(processes)]
    with unpinned(), ThreadPoolExecutor(processes) as pool:
        shares = list(pool.map(_in_another_process, dealt))
    return [shares[position % processes][position // processes] for position in range(len(rows))]


def _batches(rows: Sequence[Row]) -> list[_Batch]:
    tasks = groupby(rows, lambda row: (row.name, row.definition))
    return [(*task, [(row.schedules[0], row.variant) for row in group]) for task, group in tasks]


def _estimated(batches: list[_Batch]) -> Iterator[Estimate]:
    for name, definition, candidates in batches:
        try:
            task = Task.from_json(definition)
            for steps, variant in candidates:
                yield estimate(*Candidate(steps_from_json(steps), variant).apply(task))
        except Error as error:
            raise StorageError(f"a schedule of {name} cannot be replayed: {error}") from error


def _in_another_process(batches: list[_Batch]) -> list[Estimate]:
    done = subprocess.run(_WORKER, input=json.dumps(batches), stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise Error(f"a process that computes features ended with status {done.returncode}; memory may have run out")
    reply = json.loads(done.stdout)
    if "error" in reply:
        raise StorageError(reply["error"])
    return [_from_json(*each) for each in reply["estimates"]]


def _to_json(each: Estimate) -> tuple[Any, ...]:
    return each.seconds, each.features, None if each.nests is None else each.nests.tolist()


def _from_json(seconds: float, features: list[float], nests: list[list[float]] | None) -> Estimate:
    table = None if nests is None else np.array(nests, np.float32).reshape(-1, len(NEST_FEATURES))
    return Estimate(seconds, tuple(features), table)


def _serve() -> None:
    try:
        print(json.dumps({"estimates": [_to_json(each) for each in _estimated(json.load(sys.stdin))]}))
    except StorageError as error:
        print(json.dumps({"error": str(error)}))
    except KeyboardInterrupt:
        sys.exit(130)  # The parent got it too, and reports it.
