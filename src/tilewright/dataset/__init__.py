"""Data sets of measured configurations, and the predictors that learn from them."""

from tilewright.dataset.arrays import graph_arrays
from tilewright.dataset.collecting import Collected, collect
from tilewright.dataset.exporting import export_npz
from tilewright.dataset.rows import Row
from tilewright.dataset.sources import Source
from tilewright.dataset.store import Dataset, GraphEntry
from tilewright.dataset.summary import info

__all__ = ["Collected", "Dataset", "GraphEntry", "Row", "Source", "collect", "export_npz", "graph_arrays", "info"]
