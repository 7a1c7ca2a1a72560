"""Finds the graphs in data sets, .npz files and folders of them."""

import os
from collections.abc import Iterable
from pathlib import Path

from tilewright.dataset.learn.graphs import ConfigurableGraph
from tilewright.dataset.learn.stored import stored_graphs
from tilewright.dataset.learn.tpugraphs import FileGraph
from tilewright.dataset.rows import COLLECTIONS, check_collection
from tilewright.dataset.store import Dataset
from tilewright.errors import CallError, StorageError
from tilewright.files import checked_path

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def read(paths: Paths, collection: str | None = None, prefix: str | None = None) -> list[ConfigurableGraph]:
    """Find the graphs in `paths`. Each is a data set, an .npz file, or a folder with such files at any depth.

    `collection` keeps only "tile" or only "layout" graphs. `prefix` starts the IDs of the files in a submission.
    """
    if collection is not None:
        check_collection(collection)
    several = paths if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    listed = [checked_path(path) for path in several]
    graphs: list[ConfigurableGraph] = []
    files: dict[str, Path] = {}
    for path in {os.path.realpath(path): path for path in listed}.values():
        if not os.path.isdir(path):
            files.setdefault(os.path.realpath(path), path)
        elif any(any((path / each).glob("*.parquet")) for each in COLLECTIONS):
            graphs += stored_graphs(Dataset(path), collection)
        elif found := sorted(path.rglob("[!.]*.npz")):
            files |= {os.path.realpath(file): file for file in found}
        else:
            raise StorageError(f"{path} holds neither a data set nor .npz files")
    file_graphs = [FileGraph(file, prefix) for file in files.values()]
    graphs += [graph for graph in file_graphs if collection in (None, graph.collection)]
    if not graphs:
        raise CallError(f"there is no {collection or 'timed'} graph in {', '.join(map(str, listed)) or 'no files'}")
    return graphs
