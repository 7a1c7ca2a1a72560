"""The graphs of one of Tilewright's own data sets."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import accumulate

import numpy as np

from tilewright.caching import cached_property
from tilewright.cost.provenance import Provenance
from tilewright.dataset.arrays import graph_arrays
from tilewright.dataset.learn.estimates import estimates
from tilewright.dataset.learn.graphs import ConfigurableGraph, Structure, digests_of
from tilewright.dataset.rows import Row
from tilewright.dataset.store import Dataset
from tilewright.space import Estimate

_CHUNK = 256


def stored_graphs(dataset: Dataset, collection: str | None) -> list[ConfigurableGraph]:
    """Those that have a timed row. A graph's configurations are its timed rows, in order."""
    groups = (dataset.rows(graph) for graph in dataset.graphs() if collection in (None, graph.collection))
    timed = [rows for group in groups if (rows := [row for row in group if row.ok])]
    tiles = [rows for rows in timed if rows[0].collection == "tile"]
    # Worked out when first needed, and then for all graphs at once, which keeps every core busy.
    all_estimates = cache(partial(estimates, [row for rows in tiles for row in rows]))
    starts = accumulate(map(len, tiles), initial=0)
    schedules: list[ConfigurableGraph] = [TileGraph(rows, all_estimates, next(starts)) for rows in tiles]
    return schedules + [StoredGraph(rows) for rows in timed if rows[0].collection == "layout"]


class StoredGraph(ConfigurableGraph):
    source = "tilewright"

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows, self.count, self.key = rows, len(rows), rows[0].key
        self.name, self.family, self.collection = rows[0].name, rows[0].family, rows[0].collection
        self.provenance = Provenance.of(row.origin for row in rows)

    @cached_property
    def widths(self) -> tuple[int, int]:  # type: ignore[override]
        return self._arrays["node_feat"].shape[-1], self._features(np.arange(1)).shape[-1]

    def identifier(self) -> str:
        place = zlib.crc32(f"{self.key} {self._rows[0].machine}".encode())
        return f"{self.collection}:tilewright:{self.name}:{place:08x}:{self._rows[0].threads}"

    def structure(self) -> Structure:
        arrays = self._arrays
        indices = arrays["node_opcode"], arrays["edge_index"], arrays.get("node_config_ids", np.zeros(0))
        return Structure(arrays["node_feat"], *(each.astype(np.int64) for each in indices))

    def times(self) -> np.ndarray:
        return np.array([row.relative for row in self._rows])

    def digests(self) -> np.ndarray:
        """Schedules that compile to the same code are one configuration, named so that other machines agree."""
        names = [repr(row.identity) for row in self._rows]
        codes = [row.binary or name for row, name in zip(self._rows, names, strict=True)]
        least_name = dict(sorted(zip(codes, names, strict=True), reverse=True))  # The last of a code's names stays.
        return digests_of(least_name[code].encode() for code in codes)

    def configurations(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        return (self._features(rows[start : start + _CHUNK]) for start in range(0, len(rows), _CHUNK))

    def formula(self, rows: np.ndarray) -> np.ndarray:
        return np.array([self._rows[row].formula_seconds for row in rows])

    def _features(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._arrays["node_config_feat"][rows], np.float32)

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return graph_arrays(self._rows)


class TileGraph(StoredGraph):
    """A schedule has far more to it than tile sizes, so the formula's terms join them."""

    def __init__(self, rows: Sequence[Row], all_estimates: Callable[[], list[Estimate]], start: int) -> None:
        super().__init__(rows)
        self._all_estimates, self._start = all_estimates, start

    def estimates(self, rows: np.ndarray) -> list[Estimate]:
        return [self._all_estimates()[self._start + row] for row in rows]

    def formula(self, rows: np.ndarray) -> np.ndarray:
        return np.array([each.seconds for each in self.estimates(rows)])

    def _features(self, rows: np.ndarray) -> np.ndarray:
        terms = np.nan_to_num([each.features for each in self.estimates(rows)])
        return np.hstack([self._arrays["config_feat"][rows], terms]).astype(np.float32)
