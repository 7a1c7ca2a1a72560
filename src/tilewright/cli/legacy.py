"""`tilewright legacy` and `tilewright db import`: scripts and logs written for TVM."""

import contextlib
import dataclasses
import json
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from tilewright.cli.options import Db, Json
from tilewright.cli.tuning import warnings_shown
from tilewright.display import printable
from tilewright.errors import Error
from tilewright.records import Database, format_seconds

#: Everything after the script's name is the script's own, even --help.
PASS_THROUGH = {"allow_interspersed_args": False}
_LAUNCHERS = ("contextlib", "runpy", "pkgutil", "tilewright.legacy.importing")


def legacy(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT.py")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARGS]...")] = None,
) -> None:
    """Run a script written for TVM's te, topi, auto_scheduler or autotvm, with `import tvm` served by Tilewright."""
    from tilewright.legacy.importing import run_script

    with _as_python_would():
        run_script(script, arguments or ())


@contextlib.contextmanager
def _as_python_would() -> Iterator[None]:
    """An exception in the user's file is shown with its traceback, from that file on."""
    try:
        yield
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, *_LAUNCHERS):
            frames = frames.tb_next
        if frames is None and isinstance(error, Error):
            raise
        traceback.print_exception(type(error), error, frames)
        raise typer.Exit(1) from error


def import_logs(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...")],
    workloads: Annotated[
        list[Path] | None,
        typer.Option("--workloads", metavar="FILE.py", help="Registers the workloads or templates. May be repeated."),
    ] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Bring in Ansor and AutoTVM logs as starting points for tuning, and list their times."""
    from tilewright.legacy.conversion import import_log
    from tilewright.legacy.importing import run_script

    for file in workloads or ():
        with contextlib.redirect_stdout(sys.stderr), _as_python_would():
            run_script(file, name=file.stem)
    with warnings_shown("notice"), Database(db) as database:
        results = {str(log): import_log(log, database) for log in logs}
    if as_json:
        print(json.dumps({log: list(map(dataclasses.asdict, rows)) for log, rows in results.items()}, indent=1))
        return
    for log, rows in results.items():
        print(f"{printable(log)}: {sum(row.records for row in rows)} records, {sum(row.added for row in rows)} added")
        for reason in dict.fromkeys(row.reason for row in rows):
            print(f"  Not replayed: {printable(reason)}" if reason else "  Replayed:")
            for row in (row for row in rows if row.reason == reason):
                best = "no valid time" if row.best_s is None else format_seconds(row.best_s)
                counts = f"{row.records} records, {row.failed} failed, {row.added} added"
                print(f"  {best:>13}  {printable(row.target)}  {printable(row.workload)}  ({counts})")
