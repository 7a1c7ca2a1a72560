"""The standard corpus: seeded tasks of many operator families, from which the shipped ranker is trained.

Each family draws shapes until its work falls in a range, so that sizes are varied and often awkward.
"""

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce
from random import Random
from typing import TypeVar

from tilewright import ops, te
from tilewright.dataset.sources import Source
from tilewright.ir import Dag, DType, Expr, Tensor
from tilewright.ir import dtype as dt

TASKS_IN_A_FAMILY = 9
ONE_THREAD_EVERY = 4
# Flops, counting `FLOPS_PER_BYTE` for each byte of the arguments. A family's tasks take these ranges in turn.
WORK = ((4e6, 1.5e7), (1.5e7, 4e7), (1e6, 4e6), (6e6, 2.5e7), (4e7, 1e8), (1e8, 5e8))
FLOPS_PER_BYTE = 6

Option = TypeVar("Option")


class _Drawing:
    """Makes one kernel's sizes and placeholders."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self.inputs: list[Tensor] = []
        self.weights: list[Tensor] = []

    def size(self, least: int, most: int) -> int:
        """Log-uniform. Most are rounded to a multiple of 8 or 16, as layers' sizes tend to be."""
        size = round(math.exp(self._random.uniform(math.log(least), math.log(most))))
        unit = self.pick(1, 1, 8, 16, 16)
        return unit * round(size / unit) if size >= 2 * unit else size

    def pick(self, *options: Option) -> Option:
        return self._random.choice(options)

    def one_in(self, count: int) -> bool:
        return self._random.randrange(count) == 0

    def flip(self) -> bool:
        return self._random.random() < 0.5

    def input(self, *shape: int, dtype: DType = dt.FLOAT32) -> Tensor:
        self.inputs.append(te.placeholder(shape, dtype, name=f"x{len(self.inputs)}"))
        return self.inputs[-1]

    def weight(self, *shape: int, dtype: DType = dt.FLOAT32) -> Tensor:
        self.weights.append(self.input(*shape, dtype=dtype))
        return self.weights[-1]

    def image(self, channels: int, space: list[int], channels_last: bool) -> Tensor:
        batch = self.pick(1, 1, 1, 2, 3)
        return self.input(batch, *space, channels) if channels_last else self.input(batch, channels, *space)

    def epilogue(self, x: Tensor) -> Tensor:
        return self.pick(lambda x: x, lambda x: ops.relu(x + self.input(*x.shape)), *_ACTIVATIONS)(x)


_ACTIVATIONS: tuple[Callable[[Tensor], Tensor], ...] = (ops.relu, ops.gelu, ops.silu)


def _matmul(draw: _Drawing) -> Tensor:
    m, n, k = (draw.size(12, 900) for _ in range(3))
    flip_a, flip_b = draw.one_in(4), draw.one_in(3)
    dtype = dt.FLOAT64 if draw.one_in(6) else dt.FLOAT32
    a = draw.input(*((k, m) if flip_a else (m, k)), dtype=dtype)
    return ops.matmul(a, draw.input(*((n, k) if flip_b else (k, n)), dtype=dtype), flip_a, flip_b)


def _batch_matmul(draw: _Drawing) -> Tensor:
    batch, (m, n, k), flip = draw.size(2, 48), (draw.size(7, 200) for _ in range(3)), draw.flip()
    return ops.batch_matmul(draw.input(batch, m, k), draw.input(batch, *((n, k) if flip else (k, n))), False, flip)


def _matvec(draw: _Drawing) -> Tensor:
    vectors, n, k = draw.pick(1, 1, 2, 3, 4), draw.size(60, 4000), draw.size(60, 4000)
    matrix, flip = draw.weight if draw.flip() else draw.input, draw.flip()
    return ops.matmul(draw.input(vectors, k), matrix(*((n, k) if flip else (k, n))), False, flip)


def _dense(draw: _Drawing) -> Tensor:
    m, n, k = draw.size(5, 300), draw.size(24, 1600), draw.size(24, 1600)
    return draw.epilogue(ops.dense(draw.input(m, k), draw.weight(n, k), draw.weight(n)))


def _contraction(draw: _Drawing) -> Tensor:
    equation = draw.pick("abk,kc->acb", "aij,bji->ab", "aki,bk->iab", "aibk,ajbk->abij", "ika,kb->iba")
    sizes = {letter: draw.size(5, 120) for letter in "abcijk"}
    operands = equation.partition("->")[0].split(",")
    return ops.einsum(equation, *(draw.input(*(sizes[letter] for letter in each)) for each in operands))


def _conv(
    draw: _Drawing, rank: int, taps: tuple[int, ...], groups: tuple[int, ...] = (1,), dilated: bool = False
) -> Tensor:
    last, window, group_count = draw.flip(), [draw.pick(*taps)] * rank, draw.pick(*groups)
    inputs, outputs = draw.size(3, 320 // group_count), group_count * draw.size(6, 320 // group_count)
    side = draw.size(*{1: (20, 1500), 2: (6, 90), 3: (5, 24)}[rank])
    x = draw.image(inputs * group_count, [side + draw.pick(0, 0, 1, 5) for _ in range(rank)], last)
    weight = draw.weight(*((*window, inputs, outputs) if last else (outputs, inputs, *window)))
    bias, dilation = draw.weight(outputs) if draw.flip() else None, draw.pick(2, 3) if dilated else 1
    is_padded = not draw.one_in(4) or side <= dilation * window[0]
    padding = dilation * (window[0] // 2) if is_padded else 0
    y = ops.conv(x, weight, bias, draw.pick(1, 1, 2), padding, dilation, group_count, last)
    return y if bias is None else draw.epilogue(y)


def _depthwise(draw: _Drawing) -> Tensor:
    last, channels, taps, side = draw.flip(), draw.size(8, 700), draw.pick(3, 3, 5, 7), draw.size(7, 130)
    x = draw.image(channels, [side, side + draw.pick(0, 0, 3)], last)
    weight = draw.weight(*((taps, taps, channels, 1) if last else (channels, 1, taps, taps)))
    y = ops.depthwise_conv(x, weight, draw.weight(channels), draw.pick(1, 1, 2), taps // 2, channels_last=last)
    return ops.clip(y, 0.0, 6.0) if draw.flip() else y


def _transposed(draw: _Drawing) -> Tensor:
    last, inputs, outputs, taps = draw.flip(), draw.size(6, 200), draw.size(3, 120), draw.pick(2, 3, 4)
    x = draw.image(inputs, [draw.size(5, 40)] * 2, last)
    weight = draw.weight(*((taps, taps, outputs, inputs) if last else (inputs, outputs, taps, taps)))
    return ops.conv_transpose(x, weight, None, 2, (taps - 1) // 2, channels_last=last)


def _pooling(draw: _Drawing) -> Tensor:
    last, window = draw.flip(), draw.pick(2, 3, 3, 5)
    x = draw.image(draw.size(6, 400), [draw.size(9, 150)] * 2, last)
    pool = ops.max_pool if draw.flip() else ops.avg_pool
    return pool(x, window, draw.pick(1, 2, 2), draw.pick(0, window // 2), channels_last=last)


def _softmax(draw: _Drawing) -> Tensor:
    x = draw.input(draw.size(1, 16), draw.size(10, 700), draw.size(10, 3000))
    scores = x * 0.125 + draw.input(x.shape[-1]) if draw.flip() else x
    return (ops.log_softmax if draw.one_in(3) else ops.softmax)(scores, draw.pick(-1, -1, 1))


def _norm(draw: _Drawing) -> Tensor:
    kind = draw.pick("layer", "layer", "rms", "group", "instance")
    if kind in ("layer", "rms"):
        x = draw.input(draw.size(8, 2000), width := draw.size(40, 3000))
        x = x + draw.input(*x.shape) if draw.flip() else x
        scale = draw.weight(width)
        return ops.rms_norm(x, scale) if kind == "rms" else ops.layer_norm(x, scale, draw.weight(width))
    x = draw.image(channels := 4 * draw.size(2, 60), [draw.size(7, 90)] * 2, False)
    scale, shift = draw.weight(channels), draw.weight(channels)
    return ops.group_norm(x, 4, scale, shift) if kind == "group" else ops.instance_norm(x, scale, shift)


def _reduction(draw: _Drawing) -> Tensor:
    x = draw.input(draw.size(3, 200), draw.size(6, 400), draw.size(6, 900))
    axes = draw.pick((0,), (1,), (2,), (0, 2), (1, 2), (0, 1))
    fold = draw.pick(ops.sum, ops.max, ops.mean, ops.var)
    return fold(x * draw.input(*x.shape) if draw.flip() else x, axes)


def _attention(draw: _Drawing) -> Tensor:
    heads, queries, width = draw.size(1, 16), draw.size(12, 300), draw.size(16, 100)
    keys = queries if draw.flip() else draw.size(20, 500)
    query, key, value = (draw.input(heads, length, width) for length in (queries, keys, keys))
    return ops.attention(query, key, value, causal=queries == keys and draw.flip())


def _elementwise(draw: _Drawing) -> Tensor:
    x = draw.input(draw.size(2, 40), rows := draw.size(8, 300), columns := draw.size(10, 1200))
    for _ in range(draw.pick(1, 2, 3)):
        other = draw.input(*draw.pick((rows, 1), (columns,), x.shape))
        x = draw.pick(*_ACTIVATIONS, ops.tanh, ops.abs)(x * other if draw.flip() else x + other)
    return x


def _transpose(draw: _Drawing) -> Tensor:
    order = draw.pick((1, 0), (0, 2, 1), (2, 0, 1), (0, 2, 3, 1), (0, 3, 1, 2), (0, 2, 1, 3))
    y = ops.transpose(draw.input(*(draw.size(5, 4000 // len(order) ** 2) for _ in order)), order)
    return y + draw.input(*y.shape) if draw.flip() else y


def _stencil(draw: _Drawing) -> Tensor:
    rank, radius = draw.pick(2, 2, 3), draw.pick(1, 1, 2)
    grid = draw.input(*(draw.size(*((60, 1500) if rank == 2 else (20, 130))) for _ in range(rank)))
    for _ in range(draw.pick(1, 2, 3)):
        grid = _sweep(grid, radius)
    return grid


def _sweep(grid: Tensor, radius: int) -> Tensor:
    """A star-shaped average, which drops the border."""
    steps = [step for step in range(-radius, radius + 1) if step]
    star = [(0, 0), *((axis, step) for axis in range(grid.ndim) for step in steps)]

    def average(*at: int) -> object:
        values = [grid[[i + radius + step * (n == axis) for n, i in enumerate(at)]] for axis, step in star]
        return sum(values[1:], values[0]) * (1 / len(star))

    swept: Tensor = te.compute([size - 2 * radius for size in grid.shape], average, name="sweep")
    return swept


def _semiring(draw: _Drawing) -> Tensor:
    """Products with other operators: shortest paths, widest paths, and two kinds of distance."""
    m, n, depth, kind = draw.size(16, 600), draw.size(16, 600), draw.size(8, 400), draw.pick(0, 1, 2, 3)
    a, b = draw.input(m, depth), draw.input(*((depth, n) if kind < 2 else (n, depth)))
    k = te.reduce_axis((0, depth), "k")
    formulas = (
        lambda i, j: te.min(a[i, k] + b[k, j], axis=k),
        lambda i, j: te.max(te.min(a[i, k], b[k, j]), axis=k),
        lambda i, j: te.sum(te.abs(a[i, k] - b[j, k]), axis=k),
        lambda i, j: te.sum((a[i, k] - b[j, k]) * (a[i, k] - b[j, k]), axis=k),
    )
    product: Tensor = te.compute((m, n), formulas[kind], name="product")
    return product


def _pipeline(draw: _Drawing) -> Tensor:
    """An image through several filters along its columns and rows, and perhaps then compared with its former self."""
    image = x = draw.input(draw.size(200, 3000), draw.size(200, 3000))
    for number in range(draw.pick(3, 4, 6)):
        x = _filtered(x, number % 2, draw.pick(3, 3, 5), draw.pick(operator.add, operator.add, te.max))
    compared: Tensor = te.compute(x.shape, lambda i, j: 2 * image[i, j] - x[i, j], name="compared")
    return compared if draw.flip() else x


def _filtered(x: Tensor, axis: int, taps: int, combine: Callable[[Expr, Expr], Expr]) -> Tensor:
    def window(i: Expr, j: Expr) -> object:
        return reduce(combine, (x[i + n * (axis == 0), j + n * (axis == 1)] for n in range(taps))) * 0.5

    shape = [size - (taps - 1) * (n == axis) for n, size in enumerate(x.shape)]
    filtered: Tensor = te.compute(shape, window, name="filter")
    return filtered


def _narrow(draw: _Drawing) -> Tensor:
    """A dense layer with weights of 8 or 16 bits."""
    m, n, k = draw.size(1, 300), draw.size(32, 1600), draw.size(32, 1600)
    if draw.flip():
        sums = ops.integer_matmul(draw.input(m, k, dtype=dt.UINT8), draw.weight(k, n, dtype=dt.INT8))
        return draw.epilogue(sums.astype(dt.FLOAT32) * draw.weight(n))
    weights = draw.weight(k, n, dtype=draw.pick(dt.FLOAT16, dt.BFLOAT16, dt.INT8))
    return draw.epilogue(ops.matmul(draw.input(m, k), weights.astype(dt.FLOAT32)))


# With each family's share of rows: those whose kernels take longest to compile get the fewest.
FAMILIES: dict[str, tuple[Callable[[_Drawing], Tensor], float]] = {
    "matmul": (_matmul, 1.8),
    "conv2d": (partial(_conv, rank=2, taps=(3, 3, 3, 5, 7)), 0.6),
    "softmax": (_softmax, 0.5),
    "depthwise_conv": (_depthwise, 0.5),
    "dense": (_dense, 1.2),
    "reduction": (_reduction, 1.8),
    "pointwise_conv": (partial(_conv, rank=2, taps=(1,)), 1.5),
    "pooling": (_pooling, 0.7),
    "batch_matmul": (_batch_matmul, 1.8),
    "norm": (_norm, 1.6),
    "attention": (_attention, 0.4),
    "conv1d": (partial(_conv, rank=1, taps=(3, 5, 9)), 0.8),
    "stencil": (_stencil, 0.8),
    "matvec": (_matvec, 2.0),
    "grouped_conv": (partial(_conv, rank=2, taps=(1, 3, 3), groups=(2, 3, 4, 8)), 0.5),
    "semiring": (_semiring, 2.0),
    "transpose": (_transpose, 2.0),
    "transposed_conv": (_transposed, 0.6),
    "contraction": (_contraction, 1.8),
    "elementwise": (_elementwise, 2.0),
    "dilated_conv": (partial(_conv, rank=2, taps=(3,), dilated=True), 0.5),
    "conv3d": (partial(_conv, rank=3, taps=(2, 3, 3)), 0.5),
    "pipeline": (_pipeline, 0.8),
    "narrow": (_narrow, 1.2),
}


def standard_corpus() -> Iterator[Source]:
    """The families take turns, so that a collection that stops early has tasks of each."""
    for number in range(TASKS_IN_A_FAMILY):
        for place, (family, (_, share)) in enumerate(FAMILIES.items()):
            tensors, weights = drawn_kernel(family, Random(f"{family} {number}"), *WORK[number % len(WORK)])
            threads = 1 if (number + place) % ONE_THREAD_EVERY == ONE_THREAD_EVERY - 1 else None
            yield Source(f"{family}-{number}", tensors, family, weights, threads, share)


def drawn_kernel(family: str, random: Random, least: float, most: float) -> tuple[list[Tensor], list[Tensor]]:
    """Its tensors, and those of them that are weights."""
    make, _ = FAMILIES[family]
    while True:
        output = make(draw := _Drawing(random))
        tensors = [*draw.inputs, output]
        moved = sum(tensor.size * tensor.dtype.bytes for tensor in tensors)
        if least <= Dag(tensors).flops + FLOPS_PER_BYTE * moved <= most:
            return tensors, draw.weights
