"""A report as a table in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tilewright.records import Timing, format_seconds
from tilewright.report.data import Report, Row, Times

HEADINGS = {"naive": "naive", "default": "default", "best": "tuned"}
NODES_SHOWN = 3


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def plain(text: object, style: str = "") -> Text:
    """A user's text on one line, with neither markup nor control codes taking effect."""
    return Text(printable(str(text)), style)


def node_names(row: Row, most: int = NODES_SHOWN) -> str:
    return ", ".join(row.nodes[:most]) + (f" and {len(row.nodes) - most} more" if len(row.nodes) > most else "")


def print_report(report: Report, console: Console | None = None) -> None:
    console = console or Console()
    console.print(plain(f"{report.name} on {report.target}", "bold"))
    console.print(_kernel_table(report) if report.is_single_kernel else _task_table(report))
    gains = f"{report.times.speedup:.2f}x the default schedule"
    if report.times.naive:
        gains += f" and {report.times.naive.median / report.times.best.median:.1f}x the naive loops"
    console.print(plain(f"{report.trials} trials in {report.seconds:.1f} s: {gains}"))


def _table(*figures: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("", overflow="fold")
    for heading in figures:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _kernel_table(report: Report) -> Table:
    table = _table("time", "spread", "GFLOP/s")
    for kind in report.kinds:
        if timing := report.times.of(kind):
            gflops = report.tasks[0].flops / timing.median / 1e9
            table.add_row(HEADINGS[kind], format_seconds(timing.median), _spread(timing), f"{gflops:.1f}")
    return table


def _task_table(report: Report) -> Table:
    table = _table("count", *(HEADINGS[kind] for kind in report.kinds), "GFLOP/s", "share")
    for number, row in enumerate(report.tasks, 1):
        lines = [plain(f"{number} {row.name}", "bold"), plain(row.shapes, "dim"), plain(node_names(row), "dim")]
        label = Text("\n").join(line for line in lines if line)
        figures = f"{row.gflops:.1f}", f"{report.share(row):.1%}"
        table.add_row(label, str(row.count), *_cells(row.times, report.kinds), *figures)
    table.add_row()
    sums = [report.sum_of_parts(kind) for kind in report.kinds]
    table.add_row("sum of the tasks", "", *(format_seconds(total) if total else "" for total in sums))
    table.add_row("whole, measured", "", *_cells(report.times, report.kinds), f"{report.gflops:.1f}", style="bold")
    return table


def _cells(times: Times, kinds: tuple[str, ...]) -> list[Text]:
    return [
        Text.assemble(format_seconds(timing.median), "\n", (_spread(timing), "dim")) if timing else Text()
        for timing in map(times.of, kinds)
    ]


def _spread(timing: Timing) -> str:
    return f"± {timing.spread:.1%}" if len(timing.samples) > 1 else ""
