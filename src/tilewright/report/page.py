"""A report as one HTML page that needs no other file, no network and no script."""

import base64

import jinja2

from tilewright.records import format_seconds
from tilewright.report import charts
from tilewright.report.data import Report
from tilewright.report.names import other_nodes
from tilewright.report.terminal import HEADINGS


def render_page(report: Report) -> str:
    bars = min(len(report.tasks), charts.MOST_BARS)
    sizes = {
        charts.tuning_curve: (5.6, 3.6),
        charts.roofline: (5.6, 3.6),
        charts.before_and_after: (11.4, 1 + bars / 3),
    }
    images = {
        chart.__name__: "data:image/svg+xml;base64," + base64.b64encode(charts.draw(chart, report, size)).decode()
        for chart, size in sizes.items()
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tilewright.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(seconds=format_seconds, other_nodes=other_nodes, percent="{:.1%}".format)
    return templates.get_template("page.html").render(report=report, images=images, headings=HEADINGS, bars=bars)
