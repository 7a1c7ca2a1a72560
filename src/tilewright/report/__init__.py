"""Where the time went before and after tuning, for the terminal, as JSON or CSV, or as one HTML page."""

from tilewright.report.collect import make_report
from tilewright.report.data import Peer, Report, SizeRow, TaskRow, Times
from tilewright.report.formats import check_destination, write_report
from tilewright.report.terminal import plain, print_report

__all__ = [
    "Peer",
    "Report",
    "SizeRow",
    "TaskRow",
    "Times",
    "check_destination",
    "make_report",
    "plain",
    "print_report",
    "write_report",
]
