"""A line of progress on standard error."""

import time
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tilewright.ir.printer import label

REDRAW_SECONDS = 0.1
LOG_SECONDS = 5.0
NOTEBOOK_WIDTH = 100


class StatusLine:
    """It is redrawn between timings, never by a thread that would disturb them. A log gets a line now and then.

    If `wanted` is None, it shows only in a terminal or a notebook.
    """

    def __init__(self, wanted: bool | None) -> None:
        self._console = Console(stderr=True)
        in_place = self._console.is_interactive or self._console.is_jupyter
        self._shown = in_place if wanted is None else wanted
        self._interval, self._due = REDRAW_SECONDS if in_place else LOG_SECONDS, 0.0
        self._live = None
        if self._shown and in_place and not self._console.is_jupyter:  # There, a live display needs ipywidgets.
            self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()
        elif self._shown and self._console.is_jupyter:
            self._overwrite("")

    def draw(self, done: float, facts: str, activity: str, always: bool = False) -> None:
        """`done` is a fraction. A line that follows the last too soon is dropped, unless it is to show `always`."""
        if not self._shown or (time.monotonic() < self._due and not always):
            return
        if not always:
            self._due = time.monotonic() + self._interval
        line = Text.assemble(facts, (f"  {label(activity)}", "dim"))
        if self._live:
            line.truncate(max(self._console.width - 22, 10), overflow="ellipsis")
            row = Table.grid(padding=(0, 1))
            row.add_row(ProgressBar(1.0, done, width=20), line)
            self._live.update(row, refresh=True)
        elif self._console.is_jupyter:
            self._overwrite(line.plain)
        else:
            self._console.print(line, soft_wrap=True)

    def _overwrite(self, text: str) -> None:
        print(f"\r{text:{NOTEBOOK_WIDTH}.{NOTEBOOK_WIDTH}}", end="", file=self._console.file, flush=True)
