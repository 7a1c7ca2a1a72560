"""`tvm.transform.PassContext`. Of its settings only tir.disable_vectorize changes the code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from tilewright.legacy.unsupported import refuse


class PassContext:
    _stack: ClassVar[list[PassContext]] = []

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Any = None,
        disabled_pass: Any = None,
        instruments: Any = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.opt_level, self.config = opt_level, dict(config or {})
        if self.config.get("tir.add_lower_pass") or instruments:
            refuse("tir.add_lower_pass")

    @classmethod
    def current(cls) -> PassContext:
        return cls._stack[-1] if cls._stack else cls()

    def __enter__(self) -> Self:
        self._stack.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.pop()
