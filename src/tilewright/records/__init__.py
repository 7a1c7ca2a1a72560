"""What was measured, and the SQLite file that keeps it."""

from tilewright.records.connection import default_path
from tilewright.records.database import Database, Hint
from tilewright.records.evidence import APART_SECONDS
from tilewright.records.rows import StoredTask, versions
from tilewright.records.timing import Timing, format_seconds, ratios
from tilewright.records.trial import Candidate, Status, Trial

__all__ = [
    "APART_SECONDS",
    "Candidate",
    "Database",
    "Hint",
    "Status",
    "StoredTask",
    "Timing",
    "Trial",
    "default_path",
    "format_seconds",
    "ratios",
    "versions",
]
