"""The typed way in which operators make stages."""

from collections.abc import Callable, Sequence
from typing import Any

from tilewright import te
from tilewright.ir import Axis, Tensor


def stage(
    shape: Any, formula: Callable[..., Any], name: str, axes: Sequence[str] | None = None, tag: str = ""
) -> Tensor:
    """`te.compute` with one output."""
    result: Tensor = te.compute(shape, formula, name, tag, varargs_names=axes)
    return result


def ranges(sizes: Sequence[Any], names: Sequence[str]) -> list[Axis]:
    return [te.reduce_axis((0, size), name) for size, name in zip(sizes, names, strict=True)]
