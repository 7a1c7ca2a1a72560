"""Convolutions in any number of dimensions. As in PyTorch and ONNX, the filter is not flipped."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright import te
from tilewright.errors import DefinitionError
from tilewright.ir import Expr, Tensor, is_open
from tilewright.ir import dtype as dt
from tilewright.ir.define import check_sizes
from tilewright.ops.arguments import check_shape, edge_pairs, is_integer, is_negative, per_dimension
from tilewright.ops.shapes import reshape
from tilewright.ops.stages import ranges, stage
from tilewright.ops.windows import Image, Window, fitting, slide, space_names
from tilewright.te.products import Products
from tilewright.te.tensors import check_tensors


@dataclass(frozen=True)
class _Groups:
    """Channels in `count` groups, each with its own inputs and outputs.

    The group is an axis of its own in the summing stage, so that no operand is read through a division.
    """

    image: Image
    count: int
    inputs: Any
    outputs: Any

    @property
    def axes(self) -> dict[str, Any]:
        if self.count == 1:
            return {"f": self.outputs}
        return {"g": self.count} if self.outputs == 1 else {"g": self.count, "f": self.outputs}

    def pack(self, channel: Expr) -> list[Any]:
        return [channel] if len(self.axes) == 1 else [channel // self.outputs, channel % self.outputs]

    def sums(
        self, space: Mapping[str, Any], taps: Sequence[int], products: Products, term: Callable[..., Any], name: str
    ) -> Tensor:
        """A stage that adds up `term(sample, group, output, input, position in space, taps)`.

        The output and the input are counted within the group. The sum is in the data's order, less ranges of one.
        """
        image = self.image
        names = image.join(None, ["rc"], [f"r{axis}" for axis in space_names(len(taps))])[1:]

        def element(*i: Expr) -> Any:
            sample, channel, position = image.split(i, len(self.axes))
            at = dict(zip(self.axes, channel, strict=True))
            summed = ranges(image.join(None, [self.inputs], taps)[1:], names)
            long = [axis for axis in summed if axis.dom.extent != 1]
            _, (source,), offsets = image.split([None, *(axis.var if axis in long else 0 for axis in summed)])
            return products.total(term(sample, at.get("g", 0), at.get("f", 0), source, position, offsets), long)

        shape = image.join(image.batch, list(self.axes.values()), list(space.values()))
        return stage(shape, element, name, image.join("n", list(self.axes), list(space)))


def _filter_parts(name: str, image: Image, weight: Tensor) -> tuple[Any, Any, Sequence[Any]]:
    """The sizes that come first and second in a channels-first filter, and the taps."""
    check_tensors(name, weight)
    if weight.ndim != (rank := image.tensor.ndim):
        raise DefinitionError(f"{name!r} needs a filter with the {rank} dimensions of its input, not {weight.shape}")
    if image.channels_last:
        return weight.shape[-1], weight.shape[-2], weight.shape[:-2]
    return weight.shape[0], weight.shape[1], weight.shape[2:]


def _products(x: Tensor, weight: Tensor, terms: Any, dtype: Any) -> Products:
    """A filter of whole numbers, such as a stencil, does not make a float32 image float64."""
    products = Products.of([x, weight], terms, dtype)
    mixed = x.dtype.is_float != weight.dtype.is_float and dt.FLOAT64 not in (x.dtype, weight.dtype)
    return Products(dt.FLOAT32) if dtype is None and mixed and products.dtype == dt.FLOAT64 else products


def _finished(result: Tensor, bias: Tensor | None, products: Products, image: Image, name: str) -> Tensor:
    if bias is None:
        return products.rounded(result)
    check_shape(name, "bias", bias, image.split(result.shape)[1])
    return stage(result.shape, lambda *i: products.plus(result(*i), bias(*image.split(i)[1])), name)


def _geometry(
    name: str, image: Image, weight: Tensor, groups: int, stride: Any, padding: Any, dilation: Any
) -> tuple[_Groups, list[Window]]:
    channels, (outputs, inputs, taps) = image.channels, _filter_parts(name, image, weight)
    misfit = (
        f"{name!r} has {channels} input channels in {groups} groups, which does not fit a filter of shape "
        f"{weight.shape} that makes {outputs} outputs from {inputs} inputs each"
    )
    if not is_integer(groups) or groups < 1 or outputs % groups != 0:
        raise DefinitionError(misfit)
    check_sizes([channels], [inputs * groups], lambda: misfit)
    return _Groups(image, groups, inputs, outputs // groups), slide(name, image.space, taps, stride, padding, dilation)


def conv_result(
    x: Tensor, weight: Tensor, bias: Tensor | None, *, channels_last: bool, dtype: Any, name: str, **sliding: Any
) -> Tensor:
    """A placeholder with the shape and type that `conv` gives. It takes a tenth of the time that the formula does."""
    image = Image(name, x, channels_last)
    grouping, windows = _geometry(name, image, weight, **sliding)
    outputs = grouping.count * grouping.outputs
    check_shape(name, "bias", bias, [outputs])
    summed = _products(x, weight, grouping.inputs * math.prod(window.taps for window in windows), dtype).dtype
    shape = image.join(x.shape[0], [outputs], [window.positions for window in windows])
    dtype = summed if bias is None else dt.promote(summed, bias.dtype)
    return fitting(te.placeholder(shape, dtype, name), windows, name)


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
    _, inputs, taps = _filter_parts(name, Image(name, x, channels_last), weight)
    products = _products(x, weight, inputs * math.prod(taps), dtype)
    return convolve(x, weight, bias, (groups, stride, padding, dilation), channels_last, products, 0, name)


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    sliding: Sequence[Any],
    channels_last: bool,
    products: Products,
    fill: Any,
    name: str,
) -> Tensor:
    """`sliding` is the groups, the stride, the padding and the dilation. The padding holds `fill`."""
    image = Image(name, x, channels_last)
    grouping, windows = _geometry(name, image, weight, *sliding)
    outputs, inputs, taps = _filter_parts(name, image, weight)
    padded = image.padded([(window.before, window.after) for window in windows], fill, name)

    def term(sample: Expr, group: Any, output: Any, source: Any, position: Sequence[Expr], offsets: Any) -> Any:
        at = [window.read_at(p, r) for window, p, r in zip(windows, position, offsets, strict=True)]
        made = group * grouping.outputs + output
        factor = weight(*offsets, source, made) if channels_last else weight(made, source, *offsets)
        return products.times(padded(*image.join(sample, [group * inputs + source], at)), factor)

    space = {axis: window.positions for axis, window in zip(space_names(len(taps)), windows, strict=True)}
    merged = name if bias is None else f"{name}.sum"
    if len(grouping.axes) == 1:
        sums = grouping.sums(space, taps, products, term, merged)
    else:
        by_group = grouping.sums(space, taps, products, term, f"{name}.groups")
        sums = reshape(by_group, image.join(image.batch, [outputs], list(space.values())), name=merged)
    return _finished(fitting(sums, windows, name), bias, products, image, name)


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
    image = Image(name, x, channels_last)
    channels, space = image.channels, image.space
    inputs, outputs, taps = _filter_parts(name, image, weight)
    misfit = (
        f"{name!r} has {channels} input channels in {groups} groups, which does not fit a filter of shape "
        f"{weight.shape} for {inputs} inputs"
    )
    check_sizes([channels], [inputs], lambda: misfit)
    if not is_integer(groups) or groups < 1 or channels % groups != 0:
        raise DefinitionError(misfit)
    grouping, count = _Groups(image, groups, channels // groups, outputs), len(space)
    settings = (("window", taps), ("stride", stride), ("dilation", dilation))
    columns = [per_dimension(name, what, value, count) for what, value in settings]
    edges, extras = edge_pairs(name, padding, count), per_dimension(name, "output_padding", output_padding, count, 0)
    if any(is_open(edge) for pair in edges for edge in pair):
        raise DefinitionError(f"the padding of {name!r} must be constant, not {padding}")
    dims = [
        _Phases(size, length, step, gap, before, (length - 1) * gap + 1 - before - after + extra)
        for size, length, step, gap, (before, after), extra in zip(space, *columns, edges, extras, strict=True)
    ]
    sizes = [(dim.size - 1) * dim.stride + dim.surplus for dim in dims]
    if any(map(is_negative, sizes)):
        raise DefinitionError(f"the padding {padding} of {name!r} crops more than its whole result")
    padded = image.padded([dim.margins for dim in dims], 0, name)
    products = _products(x, weight, grouping.inputs * math.prod(taps), dtype)

    def phase_sums(runs: Sequence[tuple[range, int]]) -> Tensor:
        def term(sample: Expr, group: Any, output: Any, source: Any, rest: Sequence[Expr], steps: Any) -> Any:
            at, tap = [], []
            for axis, (dim, (phases, _), step) in enumerate(zip(dims, runs, steps, strict=True)):
                phase, position = phases.start + rest[axis], rest[count + axis]
                at.append(dim.first(phase) + dim.margins[0] + position - step * dim.shift)
                tap.append(phase + step * dim.period)
            read = group * grouping.inputs + source
            factor = weight(*tap, output, read) if channels_last else weight(read, output, *tap)
            product = products.times(padded(*image.join(sample, [read], at)), factor)
            # The padding is ours, so it may make no NaN. Schedules drop this guard, and test the filter instead.
            inside = [dim.holds(position) for dim, position in zip(dims, at, strict=True)]
            return te.if_then_else(te.all(*inside), product, te.const(0, product.dtype))

        names = [f"{kind}{axis}" for kind in "pq" for axis in space_names(count)]
        extents = [*(len(phases) for phases, _ in runs), *(dim.positions for dim in dims)]
        lengths = [length for _, length in runs]
        return grouping.sums(dict(zip(names, extents, strict=True)), lengths, products, term, f"{name}.phases")

    pieces = [(runs, phase_sums(runs)) for runs in itertools.product(*(dim.runs for dim in dims))]

    def interleave(*i: Expr) -> Expr:
        n, (channel,), position = image.split(i)
        located = [dim.locate(p) for dim, p in zip(dims, position, strict=True)]
        result = te.const(0, pieces[0][1].dtype)
        for runs, piece in pieces:
            at = [phase - phases.start for (_, phase), (phases, _) in zip(located, runs, strict=True)]
            inside = [(v >= 0) & (v < len(phases)) for v, (phases, _) in zip(at, runs, strict=True)]
            at += [p // dim.stride for p, dim in zip(position, dims, strict=True)]
            element = piece(*image.join(n, grouping.pack(channel), at))
            result = te.if_then_else(te.all(*(reached for reached, _ in located), *inside), element, result)
        return result

    shape = image.join(image.batch, [outputs * groups], sizes)
    result = stage(shape, interleave, name if bias is None else f"{name}.sum")
    return _finished(result, bias, products, image, name)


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
    image = Image(name, x, channels_last)
    channels = image.channels
    first, second, taps = _filter_parts(name, image, weight)
    if (second if channels_last else first) != channels:
        raise DefinitionError(f"{name!r} has {channels} channels, which does not fit a filter of shape {weight.shape}")
    shape = (*taps, 1, first * second) if channels_last else (first * second, 1, *taps)
    filters = weight if shape == weight.shape else reshape(weight, shape, name=f"{name}.filters")
    return conv(x, filters, bias, stride, padding, dilation, channels, channels_last, dtype, name=name)


depthwise_conv1d, depthwise_conv2d, depthwise_conv3d = (_of_rank(depthwise_conv, n) for n in (1, 2, 3))
