"""A data set in the folders and files of TpuGraphs."""

import os
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tilewright.dataset.arrays import graph_arrays
from tilewright.dataset.rows import Row
from tilewright.dataset.store import Dataset, GraphEntry
from tilewright.files import Role
from tilewright.files.writing import make_folder, replacing

SPLITS = ("train",) * 8 + ("valid", "test")
_NAME_LENGTH = 60


def export_npz(dataset: str | os.PathLike[str], folder: str | os.PathLike[str]) -> list[Path]:
    """Write a data set's timed rows under `folder/npz` in the format of TpuGraphs, and return the files."""
    dataset, written = Dataset(dataset), []
    for graph in dataset.graphs():
        for place, rows in _places(graph, [row for row in dataset.rows(graph) if row.ok]):
            split = SPLITS[zlib.crc32(graph.key.encode()) % len(SPLITS)]
            file = Path(folder, "npz", place, split, _file_name(graph))
            make_folder(file.parent)
            with replacing(file, Role.GRAPH) as stream:
                np.savez_compressed(stream, allow_pickle=False, **graph_arrays(rows))
            written.append(file)
    return written


def _places(graph: GraphEntry, rows: Sequence[Row]) -> Iterator[tuple[str, Sequence[Row]]]:
    """The folders keep XLA's name, so that programs written for TpuGraphs find them."""
    if graph.collection == "tile" and rows:
        yield "tile/xla", rows
    elif graph.collection == "layout":
        for sampling in ("default", "random"):
            if chosen := [row for row in rows if row.sampling == sampling]:
                yield f"layout/xla/{sampling}", chosen


def _file_name(graph: GraphEntry) -> str:
    """As in TpuGraphs, what comes before the hash is what related graphs share."""
    label = "_".join(re.findall("[A-Za-z0-9]+", graph.family))[:_NAME_LENGTH]
    return f"{label or 'graph'}_{zlib.crc32(f'{graph.key} {graph.machine} {graph.threads}'.encode()):08x}.npz"
