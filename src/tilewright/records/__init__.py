"""What was measured, and the SQLite file that keeps it."""

from typing import TYPE_CHECKING

from tilewright.lazy import lazy_names

if TYPE_CHECKING:  # A kernel from the cache needs only `queries`, and none of the compiler.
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

_HOMES = {
    "connection": ["default_path"],
    "database": ["Database", "Hint"],
    "evidence": ["APART_SECONDS"],
    "rows": ["StoredTask", "versions"],
    "timing": ["Timing", "format_seconds", "ratios"],
    "trial": ["Candidate", "Status", "Trial"],
}
__getattr__ = lazy_names(__name__, _HOMES)
