"""`tilewright cache`: looking into the cache of compiled code, and emptying it."""

import time

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from tilewright.cache import Cache, open_cache
from tilewright.errors import StorageError
from tilewright.report import plain

app = typer.Typer(help="List or remove what the cache of compiled code holds. With no command, list it.")


@app.callback(invoke_without_command=True)
def _default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_entries()


@app.command("list")
def list_entries() -> None:
    """List the entries, from the one that was used last."""
    cache = _cache()
    holdings = cache.holdings()
    table = Table("last used", "size", "what", box=box.SIMPLE_HEAD)
    table.columns[1].justify, table.columns[2].overflow = "right", "fold"
    for holding in holdings:
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(holding.used_ns / 1e9))
        table.add_row(used, _megabytes(holding.size), plain(holding.label()))
    total = f"{_megabytes(sum(holding.size for holding in holdings))} of {cache.most_bytes >> 20:,} MB"
    console = Console()
    console.print(plain(f"{cache.folder}: {total}"), soft_wrap=True)
    if holdings:
        console.print(table)


@app.command()
def clear() -> None:
    """Remove every entry. Processes that are running are not disturbed, and other files in the folder stay."""
    holdings = _cache().holdings()
    for holding in holdings:
        try:
            holding.path.unlink(missing_ok=True)
        except OSError as error:
            raise StorageError(f"cannot remove {holding.path}: {error.strerror}") from error
    print(f"Removed {_megabytes(sum(holding.size for holding in holdings))}")


@app.command()
def path() -> None:
    """Print where the folder is."""
    print(_cache().folder)


def _cache() -> Cache:
    if (cache := open_cache()) is None:
        raise StorageError("there is no cache: TILEWRIGHT_CACHE is 'off', or its folder cannot be used")
    return cache


def _megabytes(size: int) -> str:
    return f"{size / 2**20:,.2f} MB"
