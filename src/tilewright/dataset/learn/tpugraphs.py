"""A graph in one of TpuGraphs' .npz files. Any width of features and any type of integer will do."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tilewright.caching import cached_property
from tilewright.dataset.learn.graphs import OPCODES, ConfigurableGraph, Structure, digests_of
from tilewright.dataset.learn.npz import Npz
from tilewright.errors import CallError

MAX_CONFIGURATIONS = 10_000_000
MAX_WIDTH = 1024
_CONFIGURATIONS = {"tile": "config_feat", "layout": "node_config_feat"}
_SPLITS = ("train", "valid", "test")


class FileGraph(ConfigurableGraph):
    source = "tpugraphs"

    def __init__(self, path: Path, prefix: str | None = None) -> None:
        """`prefix` starts its ID, as in "layout:xla:random". By default the file's folders say."""
        self._file, self._prefix = Npz(path), prefix
        found = [collection for collection, array in _CONFIGURATIONS.items() if array in self._file.names]
        if len(found) != 1:
            raise self._file.error("a TpuGraphs file has either config_feat or node_config_feat")
        self.collection, self._array = found[0], _CONFIGURATIONS[found[0]]
        self.name = path.stem
        self.family = re.sub(r"_-?[0-9a-f]{8,16}$", "", self.name)  # A kernel is named after its model, plus a hash.
        self._nodes, node_width = self._shape("node_feat", "nodes", "width")
        self._shape("node_opcode", self._nodes)
        self._shape("edge_index", None, 2)
        configurable = self._shape("node_config_ids", "configurable nodes") if self.collection == "layout" else ()
        shape = self._shape(self._array, "configurations", *configurable, "width")
        self.count, self.widths = shape[0], (node_width, shape[-1])
        if self.count > MAX_CONFIGURATIONS:
            raise self._file.error(f"it has {self.count:,} configurations, and the limit is {MAX_CONFIGURATIONS:,}")
        if max(self.widths) > MAX_WIDTH:
            raise self._file.error(f"it has {max(self.widths):,} features in a row, and the limit is {MAX_WIDTH:,}")

    @cached_property
    def key(self) -> str:  # type: ignore[override]
        digest = hashlib.sha256()
        for array in self.structure():
            digest.update(repr(array.shape).encode() + array.tobytes())
        return digest.hexdigest()[:32]

    def identifier(self) -> str:
        if self._prefix is not None:
            return f"{self._prefix}:{self.name}"
        folders = self._file.path.absolute().parent.parts
        folders = folders[:-1] if folders[-1] in _SPLITS else folders
        prefix = folders[-2:] if self.collection == "tile" else folders[-3:]
        if prefix[:1] == (self.collection,):
            return ":".join((*prefix, self.name))
        if self.collection == "tile":
            return f"tile:xla:{self.name}"  # TpuGraphs has no other.
        raise CallError(
            f"{self._file.path} is not in a folder layout/SOURCE/SEARCH/SPLIT, so its ID is unknown; "
            "give its start, such as --prefix layout:xla:random"
        )

    def structure(self) -> Structure:
        layout = self.collection == "layout"
        return Structure(
            self._finite("node_feat", self._file.whole("node_feat")),
            self._indices("node_opcode", OPCODES),
            self._indices("edge_index", self._nodes),
            self._indices("node_config_ids", self._nodes) if layout else np.zeros(0, np.int64),
        )

    def times(self) -> np.ndarray:
        """Unlabelled files keep the array, filled with zeros."""
        times = self._times("config_runtime") if "config_runtime" in self._file.names else np.full(self.count, np.nan)
        if self.collection == "tile" and not np.isnan(times).all():
            times /= self._times("config_runtime_normalizers")
        return times

    def digests(self) -> np.ndarray:
        chunks = (self._finite(self._array, chunk) for chunk in self._file.chunks(self._array))
        return digests_of(row.tobytes() for chunk in chunks for row in chunk)

    def configurations(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        start = 0
        for chunk in self._file.chunks(self._array):
            first, last = np.searchsorted(rows, (start, start + len(chunk)))
            if first < last:
                yield self._finite(self._array, chunk[rows[first:last] - start])
            if last == len(rows):
                return
            start += len(chunk)

    def _shape(self, name: str, *expected: int | str | None) -> tuple[int, ...]:
        """A number must match, a word stands for any size but 0, and None for any size."""
        shape = self._file.header(name).shape
        if len(shape) != len(expected) or not all(
            size > 0 if isinstance(wanted, str) else wanted in (size, None)
            for size, wanted in zip(shape, expected, strict=True)
        ):
            described = ", ".join("any" if wanted is None else str(wanted) for wanted in expected)
            raise self._file.error(f"{name} has the shape {shape}, not ({described})")
        return shape

    def _indices(self, name: str, limit: int) -> np.ndarray:
        array = self._file.whole(name)
        if array.size and (array.dtype.kind not in "iu" or array.min() < 0 or int(array.max()) >= limit):
            raise self._file.error(f"{name} must hold integers from 0 to {limit - 1}")
        return array.astype(np.int64)

    def _finite(self, name: str, array: np.ndarray) -> np.ndarray:
        if not (np.abs(array) <= np.finfo(np.float32).max).all():
            raise self._file.error(f"{name} holds a number that is not a finite float32")
        return array.astype(np.float32) + np.float32(0)  # Adding zero turns -0.0 into 0.0, for the digests.

    def _times(self, name: str) -> np.ndarray:
        self._shape(name, self.count)
        times = self._file.whole(name).astype(np.float64)
        if not (np.isfinite(times) & (times >= 0)).all():
            raise self._file.error(f"{name} holds a time that is negative or not finite")
        return np.where(times > 0, times, np.nan)
