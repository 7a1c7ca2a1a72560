"""The table of commands, and how their errors reach the user."""

import functools
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from tilewright.cli import building, cache, database, doctor, legacy, tuning
from tilewright.display import printable
from tilewright.errors import Error, needing_memory
from tilewright.files.protection import Role, protect, protecting_afresh
from tilewright.records import default_path

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(tuning.tune)
app.command()(tuning.report)
app.command()(building.show)
app.command()(building.export)
app.command()(doctor.doctor)
app.command(context_settings=legacy.PASS_THROUGH)(legacy.legacy)
database.app.command("import")(legacy.import_logs)
app.add_typer(database.app, name="db")
app.add_typer(cache.app, name="cache")
_dataset = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(_dataset, name="dataset", help="Collect measurements, and learn to predict them.")


@functools.cache
def add_dataset_commands() -> None:
    """Only where they may be wanted, since their imports would slow the start of every other command."""
    from tilewright.cli import dataset, learning

    for command in dataset.collect, dataset.info, dataset.export, learning.train, learning.evaluate, learning.predict:
        _dataset.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tilewright {version('tilewright')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version and stop.")] = False,
) -> None:
    """Find the fastest way to run a tensor computation or an ONNX model on this machine."""
    context.with_resource(protecting_afresh())
    protect(os.path.expanduser(default_path()), Role.DATABASE)


def main(arguments: Sequence[str] | None = None) -> None:
    if "dataset" in (sys.argv if arguments is None else arguments):
        add_dataset_commands()
    try:
        with needing_memory("for this command"):
            app(arguments, prog_name="tilewright")
    except Error as error:
        print("error:", "\n".join(map(printable, str(error).splitlines())), file=sys.stderr)
        sys.exit(1)
