"""The page's three charts, as SVG."""

import base64
import io
import warnings
from collections.abc import Callable

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from tilewright.display import printable
from tilewright.records import format_seconds
from tilewright.report.data import HEADINGS, Report, TaskRow

COLOURS = {"naive": "#c9ced6", "default": "#7c8898", "best": "#1464c8"}
MOST_BARS = 20
MOST_LABELS = 8
LABEL_LENGTH = 44

_SECONDS = FuncFormatter(lambda value, _: format_seconds(value) if value > 0 else "0")


def images(report: Report) -> dict[str, str]:
    """By the name of each chart, an address that holds it."""
    bars = min(len(report.tasks), MOST_BARS)
    first = tuning_curve if report.is_single_kernel else whole_times
    sizes = {first: (5.6, 3.6), roofline: (5.6, 3.6), before_and_after: (11.4, 1 + bars / 3)}
    return {chart.__name__: _drawn(chart, report, size) for chart, size in sizes.items()}


def _drawn(chart: Callable[[Axes, Report], None], report: Report, size: tuple[float, float]) -> str:
    style = {"font.size": 9, "text.parse_math": False, "text.usetex": False, "legend.frameon": False}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # names are also in the table, in the browser's fonts
        figure = Figure(size, layout="constrained")
        axes = figure.add_subplot()
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
        axes.grid(color="#e8eaee")
        chart(axes, report)
        figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def tuning_curve(axes: Axes, report: Report) -> None:
    history = report.history or ((0.0, report.times.best.median),)
    moments, times = zip(*history, (max(report.seconds, history[-1][0]), history[-1][1]), strict=True)
    axes.axhline(times[0], color=COLOURS["default"], linestyle="--", linewidth=1, label="at the start")
    axes.step(moments, times, where="post", color=COLOURS["best"], linewidth=2, label="best so far")
    axes.set(xlabel="seconds of tuning", ylabel="time of one call")
    axes.set_xlim(left=0)
    axes.set_ylim(0, 1.1 * max(times))
    axes.yaxis.set_major_formatter(_SECONDS)
    axes.legend(loc="lower left")


def whole_times(axes: Axes, report: Report) -> None:
    """A program is timed whole only at the end of a run, so it has no curve."""
    times = {"default": report.times.default.median, "tuned": report.times.best.median}
    if report.rejected:
        times["rejected"] = report.rejected.median
    if report.peer and report.peer.seconds:
        times[printable(report.peer.name)] = report.peer.seconds
    seconds, colours = list(times.values()), [COLOURS[kind] for kind in ("default", "best", "naive", "naive")]
    axes.bar_label(axes.bar(list(times), seconds, 0.5, color=colours), list(map(format_seconds, seconds)), padding=3)
    axes.grid(False, axis="x")
    axes.yaxis.set_major_formatter(_SECONDS)


def before_and_after(axes: Axes, report: Report) -> None:
    """Naive times would dwarf the rest on a linear scale, so they stay in the table."""
    rows = sorted(report.numbered, key=lambda pair: -pair[1].calls * pair[1].times.default.median)
    rows = rows[:MOST_BARS]
    places = np.arange(len(rows))
    before = [row.calls * row.times.default.median for _, row in rows]
    after = [row.calls * row.times.best.median for _, row in rows]
    for kind, offset, totals in (("default", -0.2, before), ("best", 0.2, after)):
        bars = axes.barh(places + offset, totals, 0.38, color=COLOURS[kind], label=HEADINGS[kind])
        axes.bar_label(bars, [format_seconds(total) for total in totals], padding=3, fontsize=7.5)
    labels = [f"{number}  {_label(row)}" for number, row in rows]
    axes.set_yticks(places, labels)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.margins(x=0.08)
    axes.grid(False, axis="y")
    axes.xaxis.set_major_formatter(_SECONDS)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)


def roofline(axes: Axes, report: Report) -> None:
    rows = [(number, row) for number, row in report.numbered if row.flops and row.bytes]
    intensities = [row.flops / row.bytes for _, row in rows]
    span = np.geomspace(min([0.1, *intensities]) / 2, max([100, *intensities]) * 2, 200)
    if roofs := report.ceilings:
        peaks = {"float32": roofs.flops, **roofs.narrow}
        for name, rate, line in (("cache", roofs.cache_bandwidth, ":"), ("memory", roofs.memory_bandwidth, "-")):
            label = f"{name} {rate / 1e9:.0f} GB/s"
            axes.plot(
                span, np.minimum(span * rate, max(peaks.values())) / 1e9, line, color="#333", linewidth=1, label=label
            )
        for name, peak in peaks.items():
            axes.hlines(peak / 1e9, peak / roofs.cache_bandwidth, span[-1], color="#333", linewidth=0.5)
            label = f"{name} peak {peak / 1e9:.0f} GFLOP/s"
            axes.annotate(label, (span[-1], peak / 1e9), (0, 7), textcoords="offset points", ha="right")
    sizes = [20 + 160 * report.share(row) ** 0.75 for _, row in rows]
    before = [row.gflops / row.times.speedup for _, row in rows]
    axes.scatter(intensities, before, sizes, facecolors="none", edgecolors=COLOURS["default"], label="default")
    axes.scatter(intensities, [row.gflops for _, row in rows], sizes, color=COLOURS["best"], alpha=0.65, label="tuned")
    labelled: list[tuple[float, float]] = []
    for number, row in sorted(rows, key=lambda pair: -report.share(pair[1]))[:MOST_LABELS]:
        place = row.flops / row.bytes, row.gflops
        if all(np.abs(np.log(np.divide(place, other))).max() > 0.35 for other in labelled):
            axes.annotate(str(number), place, (0, -17), textcoords="offset points", ha="center")
            labelled.append(place)
    axes.set(xscale="log", yscale="log", xlabel="operations per byte of arguments", ylabel="GFLOP/s")
    axes.set_xlim(span[0], span[-1])
    axes.set_ylim(top=1.4 * axes.get_ylim()[1])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 3)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())
    axes.legend(loc="lower right")


def _label(row: TaskRow) -> str:
    at = f" at {'x'.join(map(str, row.sizes[0].values()))}" if row.sizes else ""
    return _shortened(row.title + at) + f" ×{row.calls}" * (row.calls > 1)


def _shortened(name: str) -> str:
    name = printable(name)
    return name if len(name) <= LABEL_LENGTH else f"…{name[1 - LABEL_LENGTH :]}"
