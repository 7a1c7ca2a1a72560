"""Live progress on standard error."""

import time
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tilewright.ir.printer import label
from tilewright.program.budget import Budget
from tilewright.records.timing import format_seconds

REDRAW_SECONDS = 0.1
LOG_SECONDS = 5.0


class Progress:
    """One line that is redrawn between trials, never by a thread that would disturb them. A log gets a few lines.

    If `wanted` is None, it shows only in a terminal or a notebook.
    """

    def __init__(self, wanted: bool | None, budget: Budget) -> None:
        self._console, self._budget = Console(stderr=True), budget
        live = self._console.is_interactive or self._console.is_jupyter
        self._shown = live if wanted is None else wanted
        self._live = None
        if live and self._shown:
            self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._due = 0.0

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def show(self, activity: str, times: tuple[float, float] | None = None) -> None:
        """`times` are the default's and the best's."""
        if not self._shown or (times and time.monotonic() < self._due):
            return
        facts = [f"{self._budget.trials_spent} trials"]
        if times:
            facts.insert(0, f"best {format_seconds(times[1])} ({times[0] / times[1]:.2f}x the default)")
            self._due = time.monotonic() + (REDRAW_SECONDS if self._live else LOG_SECONDS)
        if (left := self._budget.seconds_left) is not None:
            facts.append(f"{left:.0f} s left")
        line = Text.assemble(", ".join(facts), (f"  {label(activity)}", "dim"))
        if self._live:
            line.truncate(max(self._console.width - 22, 10), overflow="ellipsis")
            row = Table.grid(padding=(0, 1))
            row.add_row(ProgressBar(1.0, self._budget.fraction, width=20), line)
            self._live.update(row, refresh=True)
        else:
            self._console.print(line, soft_wrap=True)
