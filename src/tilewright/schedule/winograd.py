"""Rewrites a convolution with 3-tap windows into Winograd's form, which multiplies less and rounds more.

For each window, F(m, 3) makes m outputs from m + 2 inputs with m + 2 products. The data and the filter are each
transformed, multiplied point by point (a batch of plain matrix products), and transformed back.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from tilewright.ir import Axis, ComputeOp, Expr, Op, arith, index, ravel, unravel
from tilewright.ir import dtype as dt
from tilewright.ir.structure import AT_EACH_CALL
from tilewright.schedule.rewrites import by_case, is_plain_sum, is_widening

Transform = Callable[..., Sequence[Any]]


def _data_4(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Sequence[Any]:
    even, odd, near, far = e - 4 * c, d - 4 * b, e - c, d - b
    return near + 4 * (a - c), even + odd, even - odd, near + 2 * far, near - 2 * far, f - d - 4 * far


def _filter_4(a: Any, b: Any, c: Any) -> Sequence[Any]:
    ends, scaled = a + c, a / 24 + c / 6
    return a / 4, (ends + b) / -6, (ends - b) / -6, scaled + b / 12, scaled - b / 12, c


def _result_4(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Sequence[Any]:
    near_sum, near_gap, far_sum, far_gap = b + c, b - c, d + e, d - e
    return a + near_sum + far_sum, near_gap + 2 * far_gap, near_sum + 4 * far_sum, near_gap + 8 * far_gap + f


# By outputs in a tile: the transforms of data, filter and result. They interpolate at 0, ±1, (±2,) and infinity.
TRANSFORMS: dict[int, tuple[Transform, Transform, Transform]] = {
    2: (
        lambda a, b, c, d: (a - c, b + c, c - b, b - d),
        lambda a, b, c: (a, (a + c + b) / 2, (a + c - b) / 2, c),
        lambda a, b, c, d: (a + b + c, b - c - d),
    ),
    4: (_data_4, _filter_4, _result_4),
}


@dataclass(frozen=True, eq=False)
class Window:
    position: Axis
    tap: Axis
    data_dimension: int
    filter_dimension: int


@dataclass(frozen=True, eq=False)
class Convolution:
    data: Expr  # The two loads that are multiplied.
    filter: Expr
    windows: tuple[Window, ...]
    dtype: dt.DType  # Of the products.

    def widened(self, load: Expr) -> Expr:
        return arith.cast(self.dtype, load)


def find_convolution(op: ComputeOp) -> Convolution | None:
    """Matches sum(data[.., y + r, ..] * filter[.., r, ..]), with 3 taps r and some other axis to sum over."""
    value = op.body[0]
    if not is_plain_sum(op) or value.op is not Op.MUL or value.dtype not in (dt.FLOAT32, dt.FLOAT64):
        return None
    loads = [side.args[0] if is_widening(side) else side for side in value.args]
    if any(side.op is not Op.LOAD or any(x.reads_data for x in side.args) for side in loads):
        return None
    for data, weights in (loads, loads[::-1]):
        found = (_window(data, weights, position, tap) for position in op.axis for tap in op.reduce_axis)
        windows = tuple(window for window in found if window)[-2:]
        if 0 < len(windows) < len(op.reduce_axis):
            return Convolution(data, weights, windows, value.dtype)
    return None


def _window(data: Expr, weights: Expr, position: Axis, tap: Axis) -> Window | None:
    pair = {position.var, tap.var}
    in_data, in_filter = ([n for n, x in enumerate(load.args) if x.vars & pair] for load in (data, weights))
    if tap.extent.value != 3 or position.extent.hi < 2 or len(in_data) != 1 or len(in_filter) != 1:
        return None
    slides = data.args[in_data[0]] is index.add(position.var, tap.var) and weights.args[in_filter[0]] is tap.var
    return Window(position, tap, in_data[0], in_filter[0]) if slides else None


@lru_cache(maxsize=16)  # A search asks again for each candidate.
def winograd_stages(op: ComputeOp, size: int, name: str) -> tuple[ComputeOp, ...]:
    """The transformed filter, the transformed data, their products, and what is left of `op`; if it fits."""
    if size not in TRANSFORMS or (match := find_convolution(op)) is None:
        return ()
    windows, (of_data, of_filter, of_result) = match.windows, TRANSFORMS[size]
    counts = [index.ceildiv(window.position.extent, size) for window in windows]
    points = tuple(Axis(f"p{n}", size + 2) for n in range(len(windows)))
    at_points = [point.var for point in points]
    tile = Axis("tile", index.product(counts))

    kept = _other_dimensions(match.filter, [window.filter_dimension for window in windows])

    def weight(taps: Sequence[int]) -> Expr:
        places = {w.filter_dimension: index.as_index(n) for w, n in zip(windows, taps, strict=True)}
        return match.widened(_load(match.filter, kept, places))

    # Weights of 16 bits stay small, so each call transforms them.
    attrs = {AT_EACH_CALL: True} if match.filter.dtype.is_narrow_float else {}
    transformed = _transform(of_filter, 3, weight, at_points)
    filters = ComputeOp(f"{name}.filter", (*points, *kept.values()), (transformed,), attrs=attrs)
    filter_read = filters.output().load([*at_points, *(match.filter.args[n] for n in kept)])

    # Channels go last, where vectors run, whatever the data's own layout.
    others = _other_dimensions(match.data, [window.data_dimension for window in windows])
    channels = [n for n in others if match.data.args[n].vars and match.data.args[n].vars <= match.filter.vars]
    leading = [n for n in others if n not in channels]
    corners = unravel(tile.var, list(map(index.promised_positive, counts)))

    def element(offsets: Sequence[int]) -> Expr:
        places = [index.linear([(corner, size)], offset) for corner, offset in zip(corners, offsets, strict=True)]
        inside = (index.less(x, index.add(w.position.extent, 2)) for x, w in zip(places, windows, strict=True))
        value = _load(match.data, others, {w.data_dimension: x for w, x in zip(windows, places, strict=True)})
        return arith.select(arith.all_of(inside), match.widened(value), 0)

    axes = (*points, *(others[n] for n in leading), tile, *(others[n] for n in channels))
    data = ComputeOp(f"{name}.data", axes, (_transform(of_data, size + 2, element, at_points),))
    subscripts = [*at_points, *(match.data.args[n] for n in leading), tile.var, *(match.data.args[n] for n in channels)]

    rest = [axis for axis in op.axis if all(axis is not window.position for window in windows)]
    before, after = ([axis for axis in rest if (axis.var in match.filter.vars) == late] for late in (False, True))
    products = ComputeOp(
        f"{name}.products",
        (*points, *before, tile, *after),
        (arith.combine(Op.MUL, data.output().load(subscripts), filter_read),),
        op.reducer,
        tuple(axis for axis in op.reduce_axis if all(axis is not window.tap for window in windows)),
    )
    which = ravel([index.floordiv(window.position.var, size) for window in windows], counts)

    def product(point: Sequence[int]) -> Expr:
        return products.output()(*point, *before, which, *after)

    result = _transform(of_result, size + 2, product, [index.floormod(w.position.var, size) for w in windows])
    return filters, data, products, replace(op, body=(result,), reducer=None, reduce_axis=())


def _other_dimensions(load: Expr, dimensions: Sequence[int]) -> dict[int, Axis]:
    return {n: Axis(f"ax{n}", size) for n, size in enumerate(load.value.shape) if n not in dimensions}


def _load(like: Expr, axes: dict[int, Axis], places: dict[int, Expr]) -> Expr:
    result: Expr = like.value.load([places[n] if n in places else axes[n].var for n in range(len(like.args))])
    return result


def _transform(transform: Transform, length: int, element: Callable[[Sequence[int]], Expr], at: Sequence[Expr]) -> Expr:
    """One entry of the transform along every window. Unrolling the loops in `at` leaves plain arithmetic."""
    values = {point: element(point) for point in itertools.product(range(length), repeat=len(at))}
    for selector in at:
        remaining = dict.fromkeys(point[1:] for point in values)
        values = {rest: by_case(selector, transform(*(values[n, *rest] for n in range(length)))) for rest in remaining}
    return values[()]
