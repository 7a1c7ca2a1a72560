"""`tilewright tune` and `tilewright report`."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from typer import Argument, Option

import tilewright as tw
from tilewright.cli.options import (
    Arguments,
    Cluster,
    Db,
    Json,
    LayoutNames,
    Precision,
    Shapes,
    Sizes,
    TargetName,
    Threads,
    WorkloadName,
)
from tilewright.cli.workload import load_workload, model_file, typical_sizes
from tilewright.decoding import reading
from tilewright.display import printable
from tilewright.files import Role, protect
from tilewright.report import Report, check_destination, make_report, print_report, write_report

Reports = Annotated[
    list[Path] | None,
    Option("--report", "-o", metavar="FILE", help="Write the report as .html, .json or .csv. May be repeated."),
]
Only = Annotated[
    str | None, Option("--task", metavar="NAME|NUMBER", help="Only this task of a model, by name, node or number.")
]
Naive = Annotated[bool, Option(help="Time the naive code too, after the budget is spent.")]
PeerToo = Annotated[bool, Option("--peer/--no-peer", help="Time an ONNX file on ONNX Runtime too, if it is installed.")]


def tune(
    workload: WorkloadName,
    args: Arguments = "",
    shape: Shapes = None,
    size: Sizes = None,
    seconds: Annotated[float | None, Option(min=0, metavar="S", help="The budget; 30 s if none is given.")] = None,
    trials: Annotated[int | None, Option(min=0, metavar="N", help="The most candidates to measure.")] = None,
    db: Db = None,
    target: TargetName = None,
    threads: Threads = None,
    precision: Precision = "float32",
    cluster: Cluster = None,
    layouts: LayoutNames = "auto",
    seed: Annotated[int, Option(metavar="N", help="Of the search's random choices.")] = 0,
    cost_model: Annotated[
        Path | None, Option(metavar="FILE", help="A ranker from `dataset train`, in place of the shipped one.")
    ] = None,
    task: Only = None,
    naive: Naive = True,
    peer: PeerToo = True,
    files: Reports = None,
    as_json: Json = False,
) -> None:
    """Search for the fastest schedule, record it, and report the times.

    Ctrl-C ends the search with the best so far. Running again resumes.
    """
    options: dict[str, Any] = {"db": db, "target": target, "threads": threads, "cluster": cluster, "layouts": layouts}
    options["precision"] = precision
    options |= {"seconds": seconds, "trials": trials, "seed": seed, "cost_model": cost_model, "only": task}
    with warnings_shown(), contextlib.redirect_stdout(sys.stderr):  # a user's template may print
        name, definition = load_workload(workload, args, shape)
        if cost_model:
            protect(cost_model, Role.PREDICTOR)
        _check_reports(files, db)
        result = tw.tune(definition, sizes=typical_sizes(size), **options)
        naive = naive and not result.interrupted  # whoever pressed Ctrl-C is done waiting
        # One frame a second, so that drawing it does not disturb the timing.
        waiting = Console(stderr=True).status("Timing the naive code", refresh_per_second=1)
        with waiting if naive else contextlib.nullcontext():
            found = make_report(
                result, name, naive, model_file(workload), peer and task is None and not result.interrupted
            )
    _deliver(found, files, as_json)


def report(
    workload: Annotated[str, Argument(metavar="WORKLOAD", help="model.onnx, file.py:function or a saved run.json.")],
    args: Arguments = "",
    shape: Shapes = None,
    size: Sizes = None,
    db: Db = None,
    target: TargetName = None,
    threads: Threads = None,
    precision: Precision = "float32",
    cluster: Cluster = None,
    layouts: LayoutNames = "auto",
    task: Only = None,
    naive: Naive = True,
    peer: PeerToo = True,
    files: Reports = None,
    as_json: Json = False,
) -> None:
    """Time the best recorded schedules without tuning, or show a saved run again."""
    if workload.lower().endswith(".json"):
        saved = _read(Path(workload))
        _check_reports(files, db)
        _deliver(saved, files, as_json)
        return
    options: dict[str, Any] = {"db": db, "target": target, "threads": threads, "cluster": cluster, "layouts": layouts}
    options |= {"precision": precision, "peer": peer}
    tune(workload, args, shape, size, trials=0, task=task, naive=naive, files=files, as_json=as_json, **options)


@contextlib.contextmanager
def warnings_shown(label: str = "warning") -> Iterator[None]:
    """Each once, and without Python's file and line."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        yield
    for message in dict.fromkeys(str(each.message) for each in caught):
        print(f"{label}: {printable(message)}", file=sys.stderr)


def _check_reports(files: list[Path] | None, db: Path | None) -> None:
    """Once the inputs are known, and before the long run."""
    if db:
        protect(db.expanduser(), Role.DATABASE)
    for file in files or ():
        check_destination(file)


def _read(file: Path) -> Report:
    protect(file, Role.REPORT)
    with reading(f"cannot read {file}"):
        return Report.from_json(file.read_bytes())


def _deliver(found: Report, files: list[Path] | None, as_json: bool) -> None:
    try:
        if as_json:
            sys.stdout.write(found.to_json())
        else:
            print_report(found)
    finally:  # A reader that stops early, as `head` does, must not cost a long run its files.
        for file in files or ():
            write_report(found, file)
            print(f"Wrote {file}", file=sys.stderr)
