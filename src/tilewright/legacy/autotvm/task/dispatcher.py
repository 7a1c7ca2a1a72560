"""Where a template's config comes from: a stack of contexts, with the fallbacks at the bottom."""

from __future__ import annotations

import os
import statistics
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self

from tilewright.legacy.autotvm.task.space import ConfigSpace, FallbackConfigEntity
from tilewright.legacy.target import chosen_target


class DispatchContext:
    current: ClassVar[DispatchContext]

    def __init__(self) -> None:
        self._outer = DispatchContext.current

    def query(self, target: Any, workload: Any) -> ConfigSpace:
        config = self._query_inside(target, workload)
        return self._outer.query(target, workload) if config is None else config

    def _query_inside(self, target: Any, workload: Any) -> ConfigSpace | None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        self._outer, DispatchContext.current = DispatchContext.current, self
        return self

    def __exit__(self, *_: object) -> None:
        DispatchContext.current = self._outer


class ApplyConfig(DispatchContext):
    def __init__(self, config: ConfigSpace) -> None:
        super().__init__()
        self.config = config

    def _query_inside(self, target: Any, workload: Any) -> ConfigSpace:
        return self.config


class FallbackContext(DispatchContext):
    """Keeps each fallback, so that a schedule function sees what its compute function set."""

    def __init__(self) -> None:
        self.memory: dict[object, FallbackConfigEntity] = {}

    def _query_inside(self, target: Any, workload: Any) -> ConfigSpace:
        return self.memory.setdefault((str(target), workload), FallbackConfigEntity())

    def clear_cache(self, target: Any, workload: Any) -> None:
        self.memory.pop((str(target), workload), None)


DispatchContext.current = FallbackContext()


def best_records(records: Iterable[Any]) -> dict[object, Any]:
    """The fastest valid record of each workload, for each target model and each target key."""
    best: dict[object, Any] = {}
    for inp, result in records:
        for place in _places(inp.target, inp.task.workload) if result.error_no == 0 else ():
            if place not in best or statistics.fmean(result.costs) < statistics.fmean(best[place][1].costs):
                best[place] = (inp, result)
    return best


def _places(target: Any, workload: Any) -> list[object]:
    models = [] if target.model == "unknown" else [("model", target.model, workload)]
    return [*models, *(("key", key, workload) for key in target.keys)]


def _pairs(records: Any) -> Iterator[Any]:
    from tilewright.legacy.autotvm.record import load_from_buffer, load_from_file

    if isinstance(records, str | os.PathLike):
        yield from load_from_file(records)
    elif hasattr(records, "readline"):
        yield from load_from_buffer(records)
    elif isinstance(records, tuple) and len(records) == 2 and hasattr(records[1], "costs"):
        yield records
    else:
        for entry in records or ():
            yield from _pairs(entry)


class ApplyHistoryBest(DispatchContext):
    def __init__(self, records: Any) -> None:
        super().__init__()
        self._best = best_records(_pairs(records))

    def load(self, records: Any) -> None:
        self._best = best_records([*self._best.values(), *_pairs(records)])

    def _query_inside(self, target: Any, workload: Any) -> ConfigSpace | None:
        found = [self._best[place] for place in _places(chosen_target(target), workload) if place in self._best]
        return found[0][0].config if found else None
