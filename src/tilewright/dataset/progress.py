"""A collection's progress on standard error."""

import time
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tilewright.ir.printer import label

LOG_SECONDS = 10.0


class Progress:
    """One line, redrawn between timings and never by a thread that would disturb them. A log gets a line now and then.

    If `wanted` is None, it shows only in a terminal or a notebook.
    """

    def __init__(self, wanted: bool | None) -> None:
        self._console, self._start, self._due = Console(stderr=True), time.monotonic(), 0.0
        live = self._console.is_interactive or self._console.is_jupyter
        self._shown = live if wanted is None else wanted
        self._live = None
        if live and self._shown:
            self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def show(self, done: float, graph: str, rows: int, failed: int, noisy: int) -> None:
        now = time.monotonic()
        facts = f"{done:.0%}, {rows} rows ({failed} failed, {noisy} noisy) in {now - self._start:.0f} s"
        line = Text.assemble(facts, (f"  {label(graph)}", "dim"))
        if self._live:
            line.truncate(max(self._console.width - 22, 10), overflow="ellipsis")
            row = Table.grid(padding=(0, 1))
            row.add_row(ProgressBar(1.0, done, width=20), line)
            self._live.update(row, refresh=True)
        elif self._shown and now >= self._due:
            self._console.print(line, soft_wrap=True)
            self._due = now + LOG_SECONDS
