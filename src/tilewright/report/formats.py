"""Reports as files."""

import csv
import io
import os
from collections.abc import Callable
from pathlib import Path

from tilewright.errors import CallError
from tilewright.extras import require
from tilewright.files import check_output, checked_path, write_text
from tilewright.records import format_seconds
from tilewright.report.data import HEADINGS, KINDS, Report
from tilewright.report.names import node_list, other_nodes

COLUMNS = (
    *("number", "name", "nodes", "count", "shapes", "trials"),
    *(f"{kind}_{figure}" for kind in KINDS for figure in ("s", "spread")),
    *("gflops", "share", "sizes", "module", "computes", "room"),
)


def to_csv(report: Report) -> str:
    """A line for each task, then the sum of those, then the whole as it was measured, at each size and in all."""
    facts = report.to_dict()
    lines = [
        {**task, "number": number, "nodes": "; ".join(row.nodes), "shapes": row.shapes, "sizes": row.at}
        for (number, row), task in zip(report.numbered, facts["tasks"], strict=True)
    ]
    lines.append({"name": "sum of the tasks", **{f"{kind}_s": report.sum_of_parts(kind) for kind in KINDS}})
    for size, figures in zip(report.sizes, facts["sizes"], strict=True):
        lines.append({**figures, "name": "whole at one size", "sizes": size.at})
    lines.append({**facts, "name": "whole, measured", "sizes": None})
    if report.rejected:
        rejected = {"best_s": report.rejected.median, "best_spread": report.rejected.spread}
        lines.append({"name": "whole with the tasks' records, rejected", **rejected})
    if report.peer and report.peer.seconds:
        lines.append({"name": report.peer.name, "best_s": report.peer.seconds})
    text = io.StringIO()
    csv.writer(text).writerows([COLUMNS, *([_inert(line.get(column)) for column in COLUMNS] for line in lines)])
    return text.getvalue()


def _inert(cell: object) -> object:
    """Spreadsheets run text that starts like a formula, unless an apostrophe leads."""
    if isinstance(cell, str) and (cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))):
        return f"'{cell}"
    return cell


def to_html(report: Report) -> str:
    """One page that needs no other file, no network and no script."""
    import jinja2

    from tilewright.report.charts import MOST_BARS, images  # Matplotlib takes a while to load

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tilewright.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        seconds=format_seconds, other_nodes=other_nodes, node_list=node_list, percent="{:.1%}".format
    )
    page = templates.get_template("page.html")
    return page.render(report=report, images=images(report), headings=HEADINGS, bars=MOST_BARS)


_WRITERS: dict[str, Callable[[Report], str]] = {".html": to_html, ".json": Report.to_json, ".csv": to_csv}


def check_destination(path: str | os.PathLike[str]) -> None:
    """Refuse now what `write_report` would refuse after a long run."""
    file = checked_path(path)
    if file.suffix.lower() not in _WRITERS:
        raise CallError(f"cannot tell the format of the report {file}: its name must end in {' or '.join(_WRITERS)}")
    if file.suffix.lower() == ".html":
        require("matplotlib", "an HTML report")
        require("jinja2", "an HTML report")
    check_output(file)


def write_report(report: Report, path: str | os.PathLike[str]) -> None:
    """Write a report as HTML, JSON or CSV, by the extension of `path`. HTML needs the `report` extra."""
    check_destination(path)
    write_text(path, _WRITERS[Path(path).suffix.lower()](report))
