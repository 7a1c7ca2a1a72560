"""`tilewright doctor`: try each thing that tuning depends on, and say which works."""

import importlib
import platform
from collections.abc import Callable

import numpy as np
import typer
from rich.console import Console
from rich.table import Table

import tilewright as tw
from tilewright import te
from tilewright.cli.options import Db, TargetName
from tilewright.cost.learned import shipped_ranker
from tilewright.cost.trees import load_lightgbm
from tilewright.devices import device_of
from tilewright.errors import Error, TargetError
from tilewright.ir import Dag, Tensor
from tilewright.measure import Measurer, measure_ceilings
from tilewright.records import Database, versions
from tilewright.records.connection import is_read_only
from tilewright.report import plain
from tilewright.target import resolve_target
from tilewright.task import Task


def doctor(db: Db = None, target: TargetName = None) -> None:
    """Check that this machine can compile, measure and keep records."""
    checks: dict[str, Callable[[], str]] = {
        "software": _software,
        "processor": _processor,
        "speed": _speed,
        "compiling": lambda: _compiling(target),
        "measuring": lambda: _measuring(target),
        "cost model": lambda: _cost_model(target),
        "models": _onnx,
        "records": lambda: _records(Database(db)),
    }
    table, healthy = Table.grid(padding=(0, 2)), True
    for name, check in checks.items():
        try:
            table.add_row(plain("ok", "green"), name, plain(check()))
        except (Error, ImportError, OSError) as error:
            healthy = False
            table.add_row(plain("FAILED", "bold red"), name, plain(error))
    table.columns[-1].overflow = "fold"
    Console().print(table)
    raise typer.Exit(0 if healthy else 1)


def _software() -> str:
    ours, llvm = versions()
    return f"Tilewright {ours}, LLVM {llvm}, Python {platform.python_version()}, NumPy {np.__version__}"


def _processor() -> str:
    host = resolve_target()
    return f"{host}, caches of {host.l1_bytes >> 10}, {host.l2_bytes >> 10} and {host.l3_bytes >> 10} KB"


def _speed() -> str:
    ceilings = measure_ceilings(resolve_target())
    assert ceilings
    narrow = "".join(f"{rate / 1e9:.0f} in {name}, " for name, rate in ceilings.narrow.items())
    return (
        f"{ceilings.flops / 1e9:.0f} GFLOP/s in float32, {narrow}{ceilings.memory_bandwidth / 1e9:.0f} GB/s from memory"
    )


def _row_sums() -> list[Tensor]:
    x, k = te.placeholder((64, 64), name="X"), te.reduce_axis((0, 64), name="k")
    return [x, te.compute((64,), lambda i: te.sum(x[i, k], axis=k), name="sums")]


def _compiling(target: str | None) -> str:
    x = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
    kernel = tw.build(_row_sums(), schedule="default", target=target)
    if not np.array_equal(kernel(x), x.sum(axis=1)):
        raise TargetError(f"a kernel for {kernel.target} computes wrong values")
    return f"a kernel for {kernel.target} gives the right answer"


def _measuring(target: str | None) -> str:
    task = Task(Dag(_row_sums()), resolve_target(target))
    with Measurer(task.target) as measurer:
        return f"a worker process checked a kernel and timed it at {measurer.open(task).baseline.timing}"


def _cost_model(target: str | None) -> str:
    if device_of(resolve_target(target)).describes_nests:
        return f"the shipped ranker has {len(shipped_ranker().trees.roots)} trees"
    return f"lightgbm {load_lightgbm().__version__}"


def _onnx() -> str:
    return f"onnx {importlib.import_module('onnx').__version__}"


def _records(database: Database) -> str:
    with database:
        if database.path.exists() and is_read_only(database.path):
            return f"{database.path} is read-only and holds {len(database.tasks())} tasks; to tune, name another file"
        database.create()
        return f"{database.path} is writable and holds {len(database.tasks())} tasks"
