"""The geometry that convolutions and pooling share: where the channels are, and how a window slides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.errors import DefinitionError
from tilewright.ir import TRUE, Expr, Tensor, is_open
from tilewright.ir.sizes import requiring
from tilewright.ops.arguments import edge_pairs, is_negative, per_dimension
from tilewright.ops.extents import larger, none_negative, smaller
from tilewright.ops.shapes import pad
from tilewright.te.tensors import check_tensors


class Image:
    """The operand of the operator `name`. It is (batch, channels, *space) or (batch, *space, channels)."""

    def __init__(self, name: str, x: Tensor, channels_last: bool) -> None:
        check_tensors(name, x, min_rank=3)
        self.tensor, self.channels_last = x, channels_last
        self.batch, (self.channels,), self.space = self.split(x.shape)
        self.space_axes = self.split(range(x.ndim))[2]

    def join(self, batch: Any, channels: Sequence[Any], space: Sequence[Any]) -> tuple[Any, ...]:
        return (batch, *space, *channels) if self.channels_last else (batch, *channels, *space)

    def split(self, entries: Sequence[Any], channel_axes: int = 1) -> tuple[Any, Sequence[Any], Sequence[Any]]:
        if self.channels_last:
            return entries[0], entries[-channel_axes:], entries[1:-channel_axes]
        return entries[0], entries[1 : 1 + channel_axes], entries[1 + channel_axes :]

    def padded(self, edges: Sequence[tuple[Any, Any]], value: Any, name: str) -> Tensor:
        if all(pair == (0, 0) for pair in edges):
            return self.tensor
        return pad(self.tensor, self.join(0, [0], edges), value, name=f"{name}.pad")


def space_names(count: int) -> list[str]:
    return list("zyx"[-count:]) if count <= 3 else [f"x{n}" for n in range(count)]


@dataclass(frozen=True)
class Window:
    """A window along one dimension of `size` elements."""

    size: Any
    taps: int
    stride: int
    dilation: int
    before: Any
    after: Any
    positions: Any
    fits: Expr  # The condition on open sizes under which there is room for it.

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def overhang(self) -> Any:
        """How far the last window passes the input's end. Under `ceil_mode` that can be beyond the padding."""
        return (self.positions - 1) * self.stride + self.reach - self.before - self.size

    def read_at(self, position: Any, tap: Any) -> Any:
        """An index into the padded input."""
        return position * self.stride + tap * self.dilation


def slide(
    name: str, space: Sequence[Any], window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool = False
) -> list[Window]:
    """`padding` may also be "valid", or "same": size / stride positions rounded up, the odd element after."""
    count = len(space)
    taps, strides = per_dimension(name, "window", window, count), per_dimension(name, "stride", stride, count)
    dilations = per_dimension(name, "dilation", dilation, count)
    reaches = [(k - 1) * d + 1 for k, d in zip(taps, dilations, strict=True)]
    if isinstance(padding, str) and padding in ("same", "valid"):
        totals = [same_padding(*each) if padding == "same" else 0 for each in zip(space, reaches, strides, strict=True)]
        padding = [(total // 2, total - total // 2) for total in totals]
    windows = []
    for n, (before, after) in enumerate(edge_pairs(name, padding, count)):
        if is_negative(before) or is_negative(after):
            raise DefinitionError(f"the padding of {name!r} cannot be negative: {padding}")
        size, stride = space[n], strides[n]
        room = size + before + after - reaches[n] + (stride - 1 if ceil_mode else 0)
        if is_negative(room):
            raise DefinitionError(_too_small(name, reaches[n], size + before + after))
        positions = room // stride + 1
        if is_open(before + after) and before + after is same_padding(size, reaches[n], stride) and not ceil_mode:
            positions = (size - 1) // stride + 1  # The same number, in the form that other sizes will have.
        if ceil_mode:  # No window starts beyond the input.
            positions = _without_a_late_window(positions, (size + before - 1) // stride + 1, reaches[n] - after, stride)
        fits = none_negative([room, before, after])
        windows.append(Window(size, taps[n], stride, dilations[n], before, after, positions, fits))
    return windows


def _without_a_late_window(positions: Any, starting_inside: Any, inner_reach: Any, stride: int) -> Any:
    if not is_open(inner_reach) and inner_reach >= stride:  # Then the last one cannot start so late.
        return positions
    return larger(positions - 1, smaller(positions, starting_inside))


def _too_small(name: str, reach: int, padded: Any) -> str:
    return f"the window of {name!r} spans {reach} elements, but the padded input has only {padded}"


def fitting(result: Tensor, windows: Sequence[Window], name: str) -> Tensor:
    """Marks the stage that slides these windows as needing room for them."""
    for each in windows:
        if each.fits is not TRUE:
            requiring(result, each.fits, _too_small(name, each.reach, each.size + each.before + each.after))
    return result


def same_padding(size: Any, reach: int, stride: int) -> Any:
    return larger(reach - 1 - (size - 1) % stride, 0)
