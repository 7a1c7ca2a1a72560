"""Data sets of measured configurations, and the predictors that learn from them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilewright.dataset.arrays import graph_arrays
    from tilewright.dataset.collecting import Collected, collect
    from tilewright.dataset.exporting import export_npz
    from tilewright.dataset.rows import Row
    from tilewright.dataset.sources import Source
    from tilewright.dataset.store import Dataset, GraphEntry
    from tilewright.dataset.summary import info

__all__ = ["Collected", "Dataset", "GraphEntry", "Row", "Source", "collect", "export_npz", "graph_arrays", "info"]

# Each name is imported at its first use, so that the other commands need neither PyArrow nor the time to load it.
_HOMES = {
    "Collected": "collecting",
    "Dataset": "store",
    "GraphEntry": "store",
    "Row": "rows",
    "Source": "sources",
    "collect": "collecting",
    "export_npz": "exporting",
    "graph_arrays": "arrays",
    "info": "summary",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
