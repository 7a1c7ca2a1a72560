"""A report as a table in the terminal."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from rich.console import Console
from rich.text import Text

from tilewright.display import printable
from tilewright.records import Timing
from tilewright.report.data import HEADINGS, Report, Times
from tilewright.report.names import node_list


def plain(text: object, style: str = "") -> Text:
    """A user's text on one line, with neither markup nor control codes taking effect."""
    return Text(printable(str(text)), style)


def print_report(report: Report, console: Console | None = None) -> None:
    """Print a report as a table, on standard output or on a Rich console of your own."""
    console = console or Console()
    lines = _kernel_lines(report) if report.is_single_kernel and not report.sizes else _task_lines(report)
    gains = f"{report.times.speedup:.2f}x the default schedule"
    if report.times.naive:
        gains += f" and {report.times.naive.median / report.times.best.median:.1f}x the naive loops"
    title = plain(f"{report.name} on {report.target}", "bold")
    summary = Text(f"{report.trials} trials in {report.seconds:.1f} s: {gains}")
    console.print(Text("\n").join([title, Text(), *lines, Text(), summary]), soft_wrap=True)
    for remark in report.remarks:
        console.print(plain(remark))
    if report.caution:
        console.print(Text(report.caution, "yellow"))


def _kernel_lines(report: Report) -> Iterator[Text]:
    yield Text(f"{'time':>18}{'GFLOP/s':>18}", "bold")
    for kind in report.kinds:
        if timing := report.times.of(kind):
            yield Text(f"{HEADINGS[kind]:9}{_cell(timing)}{report.tasks[0].flops / timing.median / 1e9:9.1f}")


def _task_lines(report: Report) -> Iterator[Text]:
    """A model's node names are too long for a column, so each task's figures go on a line below them."""
    headings = "".join(f"{HEADINGS[kind]:>9}{'':9}" for kind in report.kinds)
    count, share = (
        ("", "") if report.is_single_kernel else ("count", f"{'share':>8}" + f"{'room':>8}" * bool(report.ceilings))
    )
    yield Text(f"{count:>9}{headings}{'GFLOP/s':>8}{share}", "bold")
    if not report.is_single_kernel:
        yield from _part_lines(report)
    for size in report.sizes:
        yield plain(f"whole at {size.at}: {size.times.speedup:.2f}x")
        yield Text(f"{'':9}{_cells(report, size.times)}{report.gflops_at(size):8.1f}")
    if len(report.sizes) != 1:
        yield Text("whole, one call at each size" if report.sizes else "whole, measured", "bold")
        yield Text(f"{'':9}{_cells(report, report.times)}{report.gflops:8.1f}", "bold")


def _part_lines(report: Report) -> Iterator[Text]:
    for number, rows in groupby(report.numbered, itemgetter(0)):
        for position, (_, row) in enumerate(rows):
            if not position:
                yield plain(f"{number:3} {row.title}", "cyan")
                if nodes := node_list(row):
                    yield plain(f"    {nodes}", "dim")
            yield plain(f"    {row.shapes}" + (f" at {row.at}" if row.sizes else ""), "dim")
            parts = f"{report.share(row):8.1%}" + f"{report.room(row):8.1%}" * bool(report.ceilings)
            yield Text(f"{row.count:9}{_cells(report, row.times)}{row.gflops:8.1f}{parts}")
    sums = [report.sum_of_parts(kind) for kind in report.kinds]
    yield Text()
    yield Text("sum of the tasks")
    yield Text(" " * 9 + "".join(_cell(Timing((total,)) if total else None) for total in sums))


def _cells(report: Report, times: Times) -> str:
    return "".join(_cell(times.of(kind)) for kind in report.kinds)


def _cell(timing: Timing | None) -> str:
    time, _, spread = str(timing or "").partition(" ± ")
    return f"{time:>9} ± {spread:6}" if spread else f"{time:>9}{'':9}"
