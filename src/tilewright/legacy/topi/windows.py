"""The geometry that topi's operators share: layouts, strides, paddings, and the windows that slide over an image."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilewright import ops, te
from tilewright.adapter import Expr, formula_of
from tilewright.legacy.error import ArgumentError
from tilewright.legacy.te.operation import compute
from tilewright.te import Tensor


def per_dimension(value: Any, count: int) -> list[Any]:
    values = list(value) if isinstance(value, Sequence) else [value] * count
    if len(values) != count:
        raise ArgumentError(f"expected one number or {count} of them, not {value!r}")
    return values


def space_axes(layout: str) -> list[int]:
    return [layout.index(letter) for letter in "DHW" if letter in layout]


def with_values(values: Sequence[Any], axes: Sequence[int], new: Sequence[Any]) -> list[Any]:
    changes = dict(zip(axes, new, strict=True))
    return [changes.get(n, value) for n, value in enumerate(values)]


def flipped(pair: Sequence[Any], is_flipped: bool) -> Sequence[Any]:
    return pair[::-1] if is_flipped else pair


def get_pad_tuple(padding: Any, kernel: Sequence[Any]) -> tuple[Any, ...]:
    """All the leading paddings, then all the trailing ones. "SAME" ignores the stride and pads more in front."""
    if padding == "SAME":
        return (*(size // 2 for size in kernel), *((size - 1) // 2 for size in kernel))
    if isinstance(padding, str) and padding != "VALID":
        raise ArgumentError(f'a padding is numbers, "SAME" or "VALID", not {padding!r}')
    if isinstance(padding, tuple | list) and len(padding) == 2 * len(kernel):
        return tuple(padding)
    return tuple(per_dimension(0 if padding == "VALID" else padding, len(kernel))) * 2


def pad(
    data: Tensor,
    pad_before: Sequence[Any],
    pad_after: Sequence[Any] | None = None,
    pad_value: Any = 0.0,
    name: str = "PadInput",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    widths = list(zip(pad_before, pad_after or pad_before, strict=True))
    padded = ops.pad(data, widths, pad_value, name=name)
    return compute(padded.shape, formula_of(padded), name, "injective,pad", attrs)


def dilate(data: Tensor, strides: Sequence[int], dilation_value: Any = 0.0, name: str = "DilatedInput") -> Any:
    def element(*i: Expr) -> Expr:
        pairs = list(zip(i, strides, strict=True))
        value = data(*(position // stride for position, stride in pairs))
        on_grid = te.all(*(position % stride == 0 for position, stride in pairs))
        return te.if_then_else(on_grid, value, te.cast(dilation_value, data.dtype))

    shape = [(size - 1) * stride + 1 for size, stride in zip(data.shape, strides, strict=True)]
    return compute(shape, element, name, "injective,dilate")


class Sliding:
    """The padded input of a convolution, and the window that slides over it."""

    def __init__(
        self, data: Tensor, layout: str, taps: Mapping[str, Any], stride: Any, padding: Any, dilation: Any, name: str
    ) -> None:
        if data.ndim != len(layout):
            raise ArgumentError(f"the layout {layout} does not fit {data}")
        space = [letter for letter in layout if letter in taps]
        self._layout = layout
        self._strides = dict(zip(space, per_dimension(stride, len(space)), strict=True))
        self._dilations = dict(zip(space, per_dimension(dilation, len(space)), strict=True))
        reach = {d: (taps[d] - 1) * self._dilations[d] + 1 for d in space}
        edges = get_pad_tuple(padding, list(reach.values()))
        before, after = (dict(zip(space, side, strict=False)) for side in (edges, edges[len(space) :]))
        self._padded = pad(data, [before.get(d, 0) for d in layout], [after.get(d, 0) for d in layout], name=name)
        self.sizes = dict(zip(layout, self._padded.shape, strict=True))
        self.sizes |= {d: (self.sizes[d] - reach[d]) // self._strides[d] + 1 for d in space}

    def read(self, at: Mapping[str, Any], taps: Mapping[str, Any]) -> Any:
        moved = {d: at[d] * stride + taps[d] * self._dilations[d] for d, stride in self._strides.items()}
        return self._padded(*(moved.get(d, at[d]) for d in self._layout))
