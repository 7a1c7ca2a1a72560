"""The stages that keep Winograd's form to tame data: a test of each tile, and the plain sum for those that fail.

The transforms mix all the data of a tile, so each output's error follows the tile's largest value, read or not.
A tile is *tame* if it is finite, and every output's window holds something not much smaller than that value.

Sizes are taken over *cells*, which are one or two positions a side and offset so that each window holds a whole
one. Channels count by their shares of each feature's weights, so that a heavy feature hides nothing from the others.

The transforms mix a filter's taps too, so a large one spoils an output at which it meets only a zero, as in padding.
No tile is tame unless each feature's taps are of like size.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from tilewright.ir import Axis, ComputeOp, Expr, Op, arith, builtin_reducer, const, index, substitute
from tilewright.schedule.rewrites import summed_over
from tilewright.schedule.winograd import Convolution, Window

TAME_RATIO = 16  # An output's error may be this many times what its own window would cause.
_TAP_RATIO = 64  # Between a feature's heaviest tap and its lightest, each summed over the channels.
_LIGHTEST = 2.0**-100  # A feature whose weights add up to less has no say.
_HEADROOM = 2.0**14  # Above all that the transforms can multiply by, so the test overflows before they do.


@dataclass(frozen=True, eq=False)
class Fallback:
    tests: tuple[ComputeOp, ...]  # Producers first.
    plain: ComputeOp  # Its axes are the tile, a position in it, and then those that only the filter uses.
    needed: Expr  # Where `plain` must be computed, in its axes.
    is_tame: Expr  # These two are in the convolution's axes.
    plain_value: Expr


@dataclass(frozen=True, eq=False)
class _Line:
    """The data along one window, in cells and in tiles."""

    window: Window
    size: int  # Outputs in a tile.
    width: int  # Positions in a cell.

    @property
    def outputs(self) -> Expr:
        return self.window.position.extent

    @property
    def cell_count(self) -> Expr:
        """None without outputs, as the data may then be shorter than a window."""
        count = index.add(self.cell_of(self.outputs + 1), 1)
        return count if self.outputs.lo > 0 else index.minimum(count, index.mul(self.outputs, 3))

    def cell_of(self, position: index.Index) -> Expr:
        return index.floordiv(index.add(position, self.width - 1), self.width)

    def positions(self, cell: Expr) -> list[Expr]:
        unclamped = (index.linear([(cell, self.width)], -n) for n in range(self.width))
        return [index.clamp(position, 0, self.outputs + 1) for position in unclamped]

    def cells(self, tile: Expr, margin: int) -> list[Expr]:
        """Those at the centres of a tile's windows, and `margin` more positions on each side."""
        offsets = range(1 - margin, self.size + 1 + margin)
        cells = (self.cell_of(index.linear([(tile, self.size)], offset)) for offset in offsets)
        return list(dict.fromkeys(index.minimum(cell, self.cell_of(self.outputs + margin)) for cell in cells))


def winograd_fallback(op: ComputeOp, match: Convolution, size: int, name: str) -> Fallback:
    last_dimension = len(match.data.args) - 1  # Vectors run along it, which pairs of positions would spoil.
    lines = [_Line(window, size, 1 if window.data_dimension == last_dimension else 2) for window in match.windows]
    places = [axis for axis in op.axis if axis.var in match.data.vars]
    features = [axis for axis in op.axis if axis.var not in match.data.vars]

    walked = [axis for axis in (*places, *op.reduce_axis) if axis.var in match.filter.vars]
    order = [*features[:-1], *walked, *features[-1:]]
    copy, copied = summed_over(f"{name}.weights", order, (), match.filter)
    is_in_order = [*map(id, copied.args)] == [*map(id, match.filter.args)]
    weight = match.widened(match.filter if is_in_order else copied)
    filter_tests, strength, gain = _filter_facts(op, match, weight, name)
    levels = _levels(op, match, lines, places, strength, name)

    tiles = {line.window.position: Axis("tile", index.ceildiv(line.outputs, size)) for line in lines}
    tile_axes = tuple(tiles.get(axis, axis) for axis in places)

    def levels_in_tile(margin: int) -> Iterable[Expr]:
        cells = {line.window.position: line.cells(tiles[line.window.position].var, margin) for line in lines}
        return map(levels.output().load, itertools.product(*(cells.get(axis, [axis.var]) for axis in places)))

    largest, least = _folded(Op.MAX, levels_in_tile(1)), _folded(Op.MIN, levels_in_tile(0))
    conditions = [largest * gain < math.inf, largest * (1 / TAME_RATIO) <= least]
    tame = ComputeOp(f"{name}.tame", tile_axes, (arith.all_of(conditions),))

    within = {line.window.position: Axis("within", size) for line in lines}
    positions = {
        axis.var: index.minimum(index.linear([(tiles[axis].var, size), (inner.var, 1)]), index.sub(axis.extent, 1))
        for axis, inner in within.items()
    }
    term = arith.combine(Op.MUL, match.widened(substitute(match.data, positions)), weight)
    plain = ComputeOp(f"{name}.plain", (*tile_axes, *within.values(), *features), (term,), op.reducer, op.reduce_axis)

    tile = [index.floordiv(axis.var, size) if axis in tiles else axis.var for axis in places]
    in_tile = [index.floormod(axis.var, size) for axis in within]
    return Fallback(
        tests=(*([] if is_in_order else [copy]), *filter_tests, levels, tame),
        plain=plain,
        needed=arith.logical_not(tame.output().load([axis.var for axis in tile_axes])),
        is_tame=tame.output().load(tile),
        plain_value=plain.output().load([*tile, *in_tile, *(axis.var for axis in features)]),
    )


def _levels(
    op: ComputeOp, match: Convolution, lines: Sequence[_Line], places: Sequence[Axis], strength: Expr, name: str
) -> ComputeOp:
    """How large each cell's weighted data is."""
    taps = {line.window.tap for line in lines}
    channels = tuple(axis for axis in op.reduce_axis if axis not in taps)
    cells = {line.window.position: Axis("cell", line.cell_count) for line in lines}
    magnitudes = []
    for point in itertools.product(*(line.positions(cells[line.window.position].var) for line in lines)):
        subscripts = list(match.data.args)
        for line, position in zip(lines, point, strict=True):
            subscripts[line.window.data_dimension] = position
        magnitudes.append(abs(match.widened(match.data.value.load(subscripts))))
    level = _folded(Op.ADD, magnitudes) * const(_HEADROOM, strength.dtype) * strength
    axes = tuple(cells.get(axis, axis) for axis in places)
    return ComputeOp(f"{name}.levels", axes, (level,), builtin_reducer(Op.MAX, level.dtype), channels)


def _filter_facts(op: ComputeOp, match: Convolution, weight: Expr, name: str) -> tuple[list[ComputeOp], Expr, Expr]:
    """Stages, producers first, and two reads of them: how much a channel counts; and the filter's gain.

    The gain is the sum of all weights' magnitudes, or infinity if some feature's taps are not of like size.
    """
    taps = dict.fromkeys(window.tap for window in match.windows)
    channels = [axis for axis in op.reduce_axis if axis not in taps and axis.var in weight.vars]
    features = [axis for axis in op.axis if axis.var in weight.vars]
    groups = [axis for axis in features if axis.var in match.data.vars]
    within_group = [axis for axis in features if axis.var not in match.data.vars]

    tap_sums, _ = summed_over(f"{name}.taps", [*taps, *features], channels, abs(weight))
    feature = [axis.var for axis in features]
    points = itertools.product(range(3), repeat=len(taps))
    sizes = [tap_sums.output().load([*map(const, point), *feature]) for point in points]
    heaviness, zero = _folded(Op.ADD, sizes), const(0, weight.dtype)
    excess = arith.combine(Op.MAX, _folded(Op.MAX, sizes) * (1 / _TAP_RATIO) - _folded(Op.MIN, sizes), zero)

    totals, total = summed_over(f"{name}.total", (), features, heaviness)
    excesses, total_excess = summed_over(f"{name}.unevenness", (), features, excess)
    at_least = arith.combine(Op.MAX, heaviness, const(_LIGHTEST, weight.dtype))
    scales, scale = summed_over(f"{name}.scales", features, (), 1 / at_least)
    share = abs(weight) * scale
    strengths, strength = summed_over(f"{name}.strengths", [*groups, *channels], [*taps, *within_group], share)
    # A cold timing fills what is prepared from constants with an ordinary number, which must pass for a tame filter.
    gains, gain = summed_over(f"{name}.gain", (), (), arith.select(total_excess <= 0, total, math.inf))
    return [tap_sums, totals, excesses, gains, scales, strengths], strength, gain


def _folded(op: Op, values: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: arith.combine(op, a, b), values)
