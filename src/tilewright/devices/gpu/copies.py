"""Stages that only copy, and those of them that Hopper's copy engine (TMA) can fetch as boxes."""

import math
from collections.abc import Sequence

from tilewright.devices.gpu import assembly
from tilewright.devices.gpu.assembly import CHUNK_BYTES, LINE_BYTES, PATTERN_BYTES, Box, TensorMap
from tilewright.devices.gpu.passes.walk import counter
from tilewright.ir import ZERO, ComputeOp, Expr, Facts, Op, Substitution, all_of, const, index, within
from tilewright.ir import dtype as dt
from tilewright.lower.loops import Block, For, store
from tilewright.lower.nests import Nest
from tilewright.lower.statements import Builder
from tilewright.schedule import Formulas
from tilewright.schedule.state import StageState

_MAX_RANK, _MAX_BOX, _MAX_SIZE = 5, 256, 2**31 - 1

Coordinates = list[tuple[Expr, Expr]]  # A position and a size for each dimension, the outermost first.


def as_read(value: Expr) -> tuple[Expr, Expr] | None:
    """A read and a condition, if the value is that read where the condition holds, and zero elsewhere."""
    dtype, conditions = value.dtype, []
    while value.op not in (Op.LOAD, Op.READ):
        if not value.dtype.holds(dtype) or value.dtype.is_float != dtype.is_float:
            return None
        if value.op is Op.SELECT and is_zero(value.args[2]):
            conditions.append(value.args[0])
        elif value.op is not Op.CAST:
            return None
        value = value.args[value.op is Op.SELECT]
    return (value, all_of(conditions)) if value.dtype == dtype else None


def is_zero(value: Expr) -> bool:
    """With no sign, so that all its bits are. A narrow constant is a cast."""
    while value.op is Op.CAST:
        value = value.args[0]
    return value is const(0, value.dtype)


def in_boxes(builder: Builder, nest: Nest) -> Block | None:
    """A pipelined tile whose rows are lines of 128 bytes, fetched by one thread. The stage's own loops play no part."""
    stage, op = nest.stage, nest.stage.op
    if not isinstance(op, ComputeOp) or op.reducer or op.num_outputs > 1 or not is_block_tile(stage) or stage.attached:
        return None
    formulas, sizes = Formulas(stage.schedule), [span.size for span in nest.region]
    found = as_read(formulas.expand(formulas.own(stage, op.body[0])))
    if found is None or not all(size.is_const and size.value for size in sizes) or not _is_dense(builder, found[0]):
        return None
    long = [dimension for dimension, size in enumerate(sizes) if size.value > 1]
    tries = (_boxes(builder, nest, *found, rows, fast) for fast in long for rows in long if rows != fast)
    return next(filter(None, tries), None)


def is_block_tile(stage: StageState) -> bool:
    """Whether its buffer will lie in shared memory just as it is laid out now."""
    return stage.scope == "shared" and not any(kind.startswith("blockIdx") for kind in stage.marks.values())


def _is_dense(builder: Builder, load: Expr) -> bool:
    tensor, storage = load.value, builder.storages[load.value]
    is_whole = storage.buffer.scope == "global" and storage.buffer.size is index.product(tensor.shape)
    is_plain = storage.offset(load.args) is index.row_major(zip(load.args, tensor.shape, strict=True))
    return is_whole and is_plain and not any(each.reads_data for each in load.args)


def _boxes(builder: Builder, nest: Nest, load: Expr, condition: Expr, rows: int, fast: int) -> Block | None:
    assert isinstance(op := nest.stage.op, ComputeOp)
    width, tile = LINE_BYTES // load.dtype.bytes, builder.storages[nest.tensors[0]]
    extents = [span.size.value for span in nest.region]
    extents[fast] = -(-extents[fast] // width)
    counters, column = [counter("box", extent) for extent in extents], counter("column", width)
    row, place = counters[rows], [each if each.hi else ZERO for each in counters]
    place[fast] = index.linear([(place[fast], width), (column, 1)])
    place = [index.add(span.start, each) for span, each in zip(nest.region, place, strict=True)]
    start = index.linear([(tile.offset(place), 1), (row, -width), (column, -1)])
    is_aligned = index.floormod(start, PATTERN_BYTES // load.dtype.bytes) is ZERO
    if not start.vars.isdisjoint((row, column)) or not is_aligned or extents[rows] > _MAX_BOX:
        return None

    bind = Substitution(dict(zip((axis.var for axis in op.axis), place, strict=True)))
    coordinates = _straightened(list(zip(map(bind, load.args), load.value.shape, strict=True)), (row, column))
    if not _moves_as_box(coordinates, row, column, CHUNK_BYTES // load.dtype.bytes):
        return None
    # Outside the tensor the engine writes zeros, and inside it never does.
    if not Facts().assuming([within(*each) for each in coordinates]).prove(bind(condition)):
        return None

    positions, sizes = zip(*reversed(coordinates), strict=True)
    box = tuple(width if column in each.vars else extents[rows] if row in each.vars else 1 for each in positions)
    source = builder.storages[load.value].buffer.read(ZERO)
    corner = map(Substitution({row: ZERO, column: ZERO}), positions)
    tensor_map = assembly.node(TensorMap(box), dt.UINT64, source, *sizes)
    value = assembly.node(Box(math.prod(box) * load.dtype.bytes), load.dtype, tensor_map, *corner)
    block: Block = (store(tile.buffer, start, value),)
    for each in counters:
        block = (For(each, const(each.hi + 1), block, "unroll"),) if each.hi and each is not row else block
    return block


def _straightened(given: Sequence[tuple[Expr, index.Index]], variables: Sequence[Expr]) -> Coordinates:
    """A dimension in which the variables wrap round joins the one outside it, as they do under a reshape."""
    found: Coordinates = []
    for position, size in reversed(given):
        wraps = found and any(index.stride_along(found[0][0], each) is None for each in variables)
        if wraps and Facts().prove(within(*found[0])):
            found[0] = index.row_major([(position, size), found[0]]), index.mul(size, found[0][1])
        elif position is not ZERO or index.as_index(size).hi != 1:
            found.insert(0, (position, index.as_index(size)))
    return found


def _moves_as_box(coordinates: Coordinates, row: Expr, column: Expr, chunk: int) -> bool:
    if not 1 < len(coordinates) <= _MAX_RANK or any(size.lo > _MAX_SIZE for _, size in coordinates):
        return False
    *outer, last = [tuple(index.stride_along(position, each) for each in (row, column)) for position, _ in coordinates]
    position, size = coordinates[-1]
    is_aligned = all(index.floormod(each, chunk) is ZERO for each in (index.sub(position, column), size))
    return is_aligned and last == (0, 1) and [each for each in outer if each != (0, 0)] == [(1, 0)]
