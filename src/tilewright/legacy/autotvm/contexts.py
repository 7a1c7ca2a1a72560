"""Where a template's config comes from: a stack of contexts, with the fallbacks at the bottom."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from tilewright.legacy.autotvm.space import ConfigSpace, FallbackConfigEntity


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
