"""Convolutions in any number of dimensions. As in PyTorch and ONNX, the filter is not flipped."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright import te
from tilewright.errors import DefinitionError
from tilewright.ir import Expr, Tensor
from tilewright.ir import dtype as dt
from tilewright.ops.arguments import check_shape, edge_pairs, is_integer, is_negative, per_dimension
from tilewright.ops.shapes import reshape
from tilewright.ops.stages import ranges, stage
from tilewright.ops.windows import ImageOrder, Window, image_parts, slide, space_names
from tilewright.te.products import Products
from tilewright.te.tensors import check_tensors


@dataclass(frozen=True)
class _Groups:
    """Channels in `count` groups, each with its own inputs and outputs.

    The group is an axis of its own in the summing stage, so that no operand is read through a division.
    """

    count: int
    inputs: Any
    outputs: Any

    @property
    def axes(self) -> dict[str, Any]:
        if self.count == 1:
            return {"f": self.outputs}
        return {"g": self.count} if self.outputs == 1 else {"g": self.count, "f": self.outputs}

    def unpack(self, subscripts: Sequence[Expr]) -> tuple[Any, Any]:
        at = dict(zip(self.axes, subscripts, strict=True))
        return at.get("g", 0), at.get("f", 0)

    def pack(self, channel: Expr) -> list[Any]:
        return [channel] if len(self.axes) == 1 else [channel // self.outputs, channel % self.outputs]

    def total(self, order: ImageOrder, taps: Sequence[int], products: Products, term: Callable[..., Any]) -> Any:
        """The sum of `term(input of the group, taps)`, in the order of the data. Ranges of one are left out."""
        names = order.join(None, ["rc"], [f"r{name}" for name in space_names(len(taps))])[1:]
        axes = ranges(order.join(None, [self.inputs], taps)[1:], names)
        long = [axis for axis in axes if axis.dom.extent != 1]
        _, (channel,), offsets = order.split([None, *(axis.var if axis in long else 0 for axis in axes)])
        return products.total(term(channel, offsets), long)


def _filter_parts(name: str, x: Tensor, weight: Tensor, order: ImageOrder) -> tuple[Any, Any, Sequence[Any]]:
    """The sizes that come first and second in a channels-first filter, and the taps."""
    check_tensors(name, weight)
    if weight.ndim != x.ndim:
        raise DefinitionError(f"{name!r} needs a filter with the {x.ndim} dimensions of its input, not {weight.shape}")
    if order.channels_last:
        return weight.shape[-1], weight.shape[-2], weight.shape[:-2]
    return weight.shape[0], weight.shape[1], weight.shape[2:]


def _products(x: Tensor, weight: Tensor, terms: Any, dtype: Any) -> Products:
    """A filter of whole numbers, such as a stencil, does not make a float32 image float64."""
    products = Products.of([x, weight], terms, dtype)
    mixed = x.dtype.is_float != weight.dtype.is_float and dt.FLOAT64 not in (x.dtype, weight.dtype)
    return Products(dt.FLOAT32) if dtype is None and mixed and products.dtype == dt.FLOAT64 else products


def _finished(result: Tensor, bias: Tensor | None, products: Products, order: ImageOrder, name: str) -> Tensor:
    if bias is None:
        return products.rounded(result)
    check_shape(name, "bias", bias, order.split(result.shape)[1])
    return stage(result.shape, lambda *i: products.plus(result(*i), bias(*order.split(i)[1])), name)


def _geometry(
    name: str, x: Tensor, weight: Tensor, order: ImageOrder, groups: int, stride: Any, padding: Any, dilation: Any
) -> tuple[_Groups, list[Window]]:
    _, channels, space = image_parts(name, x, order)
    outputs, inputs, taps = _filter_parts(name, x, weight, order)
    if not is_integer(groups) or groups < 1 or channels != inputs * groups or outputs % groups != 0:
        raise DefinitionError(
            f"{name!r} has {channels} input channels in {groups} groups, which does not fit a filter of shape "
            f"{weight.shape} that makes {outputs} outputs from {inputs} inputs each"
        )
    return _Groups(groups, inputs, outputs // groups), slide(name, space, taps, stride, padding, dilation)


def conv_result(
    x: Tensor, weight: Tensor, bias: Tensor | None, *, channels_last: bool, dtype: Any, name: str, **sliding: Any
) -> Tensor:
    """A placeholder with the shape and type that `conv` gives. It takes a tenth of the time that the formula does."""
    order = ImageOrder(channels_last)
    grouping, windows = _geometry(name, x, weight, order, **sliding)
    outputs = grouping.count * grouping.outputs
    check_shape(name, "bias", bias, [outputs])
    summed = _products(x, weight, grouping.inputs * math.prod(window.taps for window in windows), dtype).dtype
    shape = order.join(x.shape[0], [outputs], [window.positions for window in windows])
    return te.placeholder(shape, summed if bias is None else dt.promote(summed, bias.dtype), name)


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    channels_last: bool = False,
    dtype: Any = None,
    *,
    name: str = "conv",
) -> Tensor:
    """Slides a filter over `x`, which is `(batch, channels, *space)`.

    `weight` is `(outputs, channels / groups, *taps)`. With `channels_last`, the two are `(batch, *space, channels)` and
    `(*taps, channels / groups, outputs)`.
    """
    order = ImageOrder(channels_last)
    grouping, windows = _geometry(name, x, weight, order, groups, stride, padding, dilation)
    batch, (outputs, inputs, taps) = x.shape[0], _filter_parts(name, x, weight, order)
    padded = order.padded(x, [(window.before, window.after) for window in windows], 0, name)
    products = _products(x, weight, inputs * math.prod(taps), dtype)

    def element(*i: Expr) -> Any:
        n, channel, position = order.split(i, len(grouping.axes))
        group, output = grouping.unpack(channel)

        def term(source: Any, offsets: Sequence[Any]) -> Any:
            at = [window.read_at(p, r) for window, p, r in zip(windows, position, offsets, strict=True)]
            made = group * grouping.outputs + output
            factor = weight(*offsets, source, made) if channels_last else weight(made, source, *offsets)
            return products.times(padded(*order.join(n, [group * inputs + source], at)), factor)

        return grouping.total(order, taps, products, term)

    positions = [window.positions for window in windows]
    merged = name if bias is None else f"{name}.sum"
    shape = order.join(batch, list(grouping.axes.values()), positions)
    axes = order.join("n", list(grouping.axes), space_names(len(taps)))
    if len(grouping.axes) == 1:
        sums = stage(shape, element, merged, axes)
    else:
        by_group = stage(shape, element, f"{name}.groups", axes)
        sums = reshape(by_group, order.join(batch, [outputs], positions), name=merged)
    return _finished(sums, bias, products, order, name)


@dataclass(frozen=True)
class _Phases:
    """One dimension of a transposed convolution, which adds x[i] * w[k] to position i * stride + k * dilation.

    Taps k = phase + t * period land on the same positions, q * stride + phase * dilation, from x[q - t * shift].
    So each phase is a plain convolution, and nothing is multiplied by the zeros between strides.
    """

    size: Any
    taps: int
    stride: int
    dilation: int
    cropped: int  # Positions cut from the start.
    surplus: int  # The result's size, less (size - 1) * stride.

    @property
    def period(self) -> int:
        return self.stride // math.gcd(self.stride, self.dilation)

    @property
    def shift(self) -> int:
        return self.dilation // math.gcd(self.stride, self.dilation)

    @property
    def runs(self) -> list[tuple[range, int]]:
        """Phases, and how many taps they have: the first few may have one more than the others."""
        fewer, longer = divmod(self.taps, self.period)
        runs = [(range(longer), fewer + 1), (range(longer, self.period), fewer)]
        return [(phases, count) for phases, count in runs if phases and count]

    @property
    def positions(self) -> Any:
        """How many of the result's positions each phase has, at most."""
        return self.size - 1 - (-self.surplus // self.stride)

    def first(self, phase: Any) -> Any:
        """The q of a phase's first position that is not cropped."""
        return (self.cropped - phase * self.dilation + self.stride - 1) // self.stride

    @property
    def margins(self) -> tuple[int, int]:
        """The zeros that the input needs on each side."""
        before = (self.runs[0][1] - 1) * self.shift - self.first(self.period - 1)
        return max(before, 0), max(self.first(0) - 1 - (-self.surplus // self.stride), 0)

    def holds(self, position: Expr) -> Any:
        """Whether a position in the padded input has one of the input's own elements."""
        return (position >= self.margins[0]) & (position < self.margins[0] + self.size)

    def locate(self, position: Expr) -> tuple[Expr, Expr]:
        """Whether any tap can land on a position of the result, and its phase."""
        common, uncropped = self.stride // self.period, position + self.cropped
        return uncropped % common == 0, uncropped // common * pow(self.shift, -1, self.period) % self.period


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    channels_last: bool = False,
    dtype: Any = None,
    *,
    name: str = "conv_transpose",
) -> Tensor:
    """The adjoint of `conv` with the same filter, which is thus `(channels, outputs / groups, *taps)`.

    With `channels_last` it is `(*taps, outputs / groups, channels)`. `padding` crops the result and
    `output_padding` extends its end.
    """
    order = ImageOrder(channels_last)
    batch, channels, space = image_parts(name, x, order)
    inputs, outputs, taps = _filter_parts(name, x, weight, order)
    if not is_integer(groups) or groups < 1 or channels != inputs or channels % groups != 0:
        raise DefinitionError(
            f"{name!r} has {channels} input channels in {groups} groups, which does not fit a filter of shape "
            f"{weight.shape} for {inputs} inputs"
        )
    grouping, count = _Groups(groups, channels // groups, outputs), len(space)
    settings = (("window", taps), ("stride", stride), ("dilation", dilation))
    columns = [per_dimension(name, what, value, count) for what, value in settings]
    edges, extras = edge_pairs(name, padding, count), per_dimension(name, "output_padding", output_padding, count, 0)
    dims = [
        _Phases(size, length, step, gap, before, (length - 1) * gap + 1 - before - after + extra)
        for size, length, step, gap, (before, after), extra in zip(space, *columns, edges, extras, strict=True)
    ]
    sizes = [(dim.size - 1) * dim.stride + dim.surplus for dim in dims]
    if any(map(is_negative, sizes)):
        raise DefinitionError(f"the padding {padding} of {name!r} crops more than its whole result")
    padded = order.padded(x, [dim.margins for dim in dims], 0, name)
    products = _products(x, weight, grouping.inputs * math.prod(taps), dtype)

    def phase_sums(runs: Sequence[tuple[range, int]]) -> Tensor:
        def element(*i: Expr) -> Any:
            n, channel, rest = order.split(i, len(grouping.axes))
            group, output = grouping.unpack(channel)

            def term(source: Any, steps: Sequence[Any]) -> Any:
                at, tap = [], []
                for axis, (dim, (phases, _), step) in enumerate(zip(dims, runs, steps, strict=True)):
                    phase, position = phases.start + rest[axis], rest[count + axis]
                    at.append(dim.first(phase) + dim.margins[0] + position - step * dim.shift)
                    tap.append(phase + step * dim.period)
                read = group * grouping.inputs + source
                factor = weight(*tap, output, read) if channels_last else weight(read, output, *tap)
                product = products.times(padded(*order.join(n, [read], at)), factor)
                # The padding is ours, so it may make no NaN. Schedules drop this guard, and test the filter instead.
                inside = [dim.holds(position) for dim, position in zip(dims, at, strict=True)]
                return te.if_then_else(te.all(*inside), product, te.const(0, product.dtype))

            return grouping.total(order, [length for _, length in runs], products, term)

        extents = [dim.positions for dim in dims]
        shape = order.join(batch, list(grouping.axes.values()), [*(len(phases) for phases, _ in runs), *extents])
        axes = order.join("n", list(grouping.axes), [f"{kind}{axis}" for kind in "pq" for axis in space_names(count)])
        return stage(shape, element, f"{name}.phases", axes)

    pieces = [(runs, phase_sums(runs)) for runs in itertools.product(*(dim.runs for dim in dims))]

    def interleave(*i: Expr) -> Expr:
        n, (channel,), position = order.split(i)
        located = [dim.locate(p) for dim, p in zip(dims, position, strict=True)]
        result = te.const(0, pieces[0][1].dtype)
        for runs, piece in pieces:
            at = [phase - phases.start for (_, phase), (phases, _) in zip(located, runs, strict=True)]
            inside = [(v >= 0) & (v < len(phases)) for v, (phases, _) in zip(at, runs, strict=True)]
            at += [p // dim.stride for p, dim in zip(position, dims, strict=True)]
            element = piece(*order.join(n, grouping.pack(channel), at))
            result = te.if_then_else(te.all(*(reached for reached, _ in located), *inside), element, result)
        return result

    result = stage(order.join(batch, [outputs * groups], sizes), interleave, name if bias is None else f"{name}.sum")
    return _finished(result, bias, products, order, name)


def _of_rank(function: Callable[..., Tensor], dimensions: int) -> Callable[..., Tensor]:
    default = f"{function.__name__}{dimensions}d"

    def operator(x: Tensor, *arguments: Any, name: str = default, **options: Any) -> Tensor:
        check_tensors(name, x)
        if x.ndim != dimensions + 2:
            raise DefinitionError(f"{name!r} needs a batch, channels and {dimensions} more dimensions, not {x.shape}")
        return function(x, *arguments, name=name, **options)

    operator.__name__ = operator.__qualname__ = default
    operator.__doc__ = f"`{function.__name__}` in {dimensions} dimensions."
    return operator


conv1d, conv2d, conv3d = (_of_rank(conv, n) for n in (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = (_of_rank(conv_transpose, n) for n in (1, 2, 3))


def depthwise_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    channels_last: bool = False,
    dtype: Any = None,
    *,
    name: str = "depthwise_conv",
) -> Tensor:
    """`conv` with one group a channel.

    `weight` is `(channels, multiplier, *taps)`, or with `channels_last` `(*taps, channels, multiplier)`.
    """
    order = ImageOrder(channels_last)
    channels = image_parts(name, x, order)[1]
    first, second, taps = _filter_parts(name, x, weight, order)
    if (second if channels_last else first) != channels:
        raise DefinitionError(f"{name!r} has {channels} channels, which does not fit a filter of shape {weight.shape}")
    shape = (*taps, 1, first * second) if channels_last else (first * second, 1, *taps)
    filters = weight if shape == weight.shape else reshape(weight, shape, name=f"{name}.filters")
    return conv(x, filters, bias, stride, padding, dilation, channels, channels_last, dtype, name=name)


depthwise_conv1d, depthwise_conv2d, depthwise_conv3d = (_of_rank(depthwise_conv, n) for n in (1, 2, 3))
