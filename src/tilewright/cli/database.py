"""`tilewright db`: looking into the records, and tidying them."""

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table

from tilewright.cli.options import Db, Json
from tilewright.display import counted
from tilewright.errors import CallError, ScheduleError
from tilewright.program.recorded import best_record
from tilewright.records import Database, StoredTask, Trial
from tilewright.report import plain
from tilewright.report.names import sizes_text

app = typer.Typer(help="List, inspect, merge, import and forget tuning records. With no command, list them.")


@app.callback(invoke_without_command=True)
def _default(context: typer.Context, db: Db = None, as_json: Json = False) -> None:
    if context.invoked_subcommand is None:
        list_tasks(db, as_json)
    elif db or as_json:
        raise CallError(f"options go after the command: tilewright db {context.invoked_subcommand} --db FILE")


@app.command("list")
def list_tasks(db: Db = None, as_json: Json = False) -> None:
    """List the tasks that have records."""
    with Database(db) as database:
        listed = [(task, database.count(task), database.best(task)) for task in database.tasks()]
    if as_json:
        print(json.dumps({"path": str(database.path), "tasks": [_facts(*each) for each in listed]}, indent=1))
        return
    console = Console()
    console.print(plain(f"{database.path}: {counted(len(listed), 'task') if listed else 'no tasks'}"), soft_wrap=True)
    for machine in dict.fromkeys(task.machine for task, _, _ in listed):
        table = Table("id", "task", "threads", "trials", "best", "gain", box=box.SIMPLE_HEAD)
        for column in table.columns:
            column.justify = "left" if column.header == "task" else "right"
            column.overflow = "fold"
        for task, trials, best in listed:
            if task.machine == machine:
                table.add_row(*_cells(task, trials, best))
        console.print(plain(machine, "bold"), table)


def _facts(task: StoredTask, trials: int, best: Trial | None) -> dict[str, object]:
    facts = {field: getattr(task, field) for field in ("id", "name", "shapes", "key", "machine", "threads")}
    seconds = best.timing.median if best and best.samples else None
    return facts | {"trials": trials, "relative": best and best.relative, "best_s": seconds}


def _cells(task: StoredTask, trials: int, best: Trial | None) -> list[RenderableType]:
    label = plain(task.name) + plain(f"  {' '.join(map(sizes_text, task.shapes))}", "dim")
    figures = [str(best.timing), f"{1 / best.relative:.2f}x"] if best and best.relative and best.samples else []
    return [str(task.id), label, str(task.threads), str(trials), *figures]


@app.command()
def show(number: Annotated[int, typer.Argument(metavar="ID")], db: Db = None) -> None:
    """Print a task's definition, how its trials ended, and its best schedule."""
    with Database(db) as database:
        stored = _numbered(database, number)
        task, trials = stored.load(), database.trials(stored)
        best, stored_best = best_record(task, database), database.best(stored)
    print(f"{task.dag}\n\n{len(trials)} trials on {task.target}")
    for status, count in Counter(trial.status for trial in trials).most_common():
        latest = [trial.error for trial in trials if trial.status == status][-1].splitlines()
        print(f"{count:8} {status}" + (f", latest: {plain(latest[-1])}" if latest else ""))
    if best:
        print(f"\nBest: {best.timing}, {best.comparison.ratio:.3f} of the default schedule's time\n")
        print(best.apply(task)[1].to_python())
    else:
        print("\nBest: the default schedule, which no other has been shown to beat\n")
        if stored_best and stored_best.is_default:
            with suppress(ScheduleError):  # Another release's default may no longer apply.
                print(stored_best.apply(task)[1].to_python())


@app.command()
def merge(sources: Annotated[list[Path], typer.Argument(metavar="FILE...")], db: Db = None) -> None:
    """Copy in the records of other databases. Merging a file twice adds nothing."""
    with Database(db) as database:
        for source in sources:
            print(f"{source}: {database.merge(source)} new trials")


@app.command()
def forget(numbers: Annotated[list[int], typer.Argument(metavar="ID...")], db: Db = None) -> None:
    """Delete tasks with all their trials."""
    with Database(db) as database:
        for task in [_numbered(database, number) for number in dict.fromkeys(numbers)]:
            count = database.count(task)
            database.forget(task)
            print(f"Forgot task {task.id} and its {count} trials")


@app.command()
def path(db: Db = None) -> None:
    """Print where the records are kept."""
    print(Database(db).path)


def _numbered(database: Database, number: int) -> StoredTask:
    for task in database.tasks():
        if task.id == number:
            return task
    raise CallError(f"{database.path} has no task {number}; `tilewright db list` shows the numbers")
