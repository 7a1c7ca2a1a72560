"""One step of a tile that an instruction computes whole.

Each operand is first gathered in a small buffer, in the instruction's layout and a word at a time. The update is then
one vector loop over all the results. Its APPLY names each buffer by a read of its first element, and then the lane.
"""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.ir import ZERO, Expr, Op, Substitution, all_of, arith, const, index, substitute, unravel, words
from tilewright.ir import dtype as dt
from tilewright.ir.expr import make
from tilewright.lower.long_sums import BlockedSum
from tilewright.lower.loops import Allocate, Block, Buffer, For, loop, store
from tilewright.lower.nests import Loop, Nest
from tilewright.lower.statements import Builder, Context, weaken
from tilewright.schedule import tiles

#: The kind of a loop that gathers an operand which is passed by its address. A device may point at the source instead.
ROWS = "rows"


def by_instruction(
    builder: Builder, nest: Nest, sums: BlockedSum, loops: Sequence[Loop], here: Context, total: Expr
) -> Block:
    """The `loops` of a tile in registers, which add to `total`."""
    assert nest.tile and nest.stage.tensorized
    tile, instruction, taken = nest.tile, nest.tile.instruction, nest.stage.tensorized
    inner = {each.var: ZERO for each in tile.loops}
    tests = (*nest.reduce_guards, *nest.filters)
    read = tiles.term_reader(taken.loops, all_of(test for test in tests if not test.vars.isdisjoint(inner)))
    buffers = [_buffer(f"{nest.stage.name}.operand{n}", load) for n, load in enumerate(instruction.operands)]

    def element(number: int, position: Expr, first_term: int) -> Expr:
        load, op = instruction.operands[number], instruction.formula
        at = dict(zip(load.args, unravel(position, load.value.shape), strict=True))
        term = index.row_major((at.get(axis.var, ZERO), axis.extent) for axis in op.reduce_axis)
        places: dict[Expr, Expr] = {}
        for axis, own in zip(op.axis, tile.spatial, strict=True):
            digits = unravel(at.get(axis.var, ZERO), [int(each.extent) for each in own])
            places.update(zip((each.var for each in own), digits, strict=True))
        return read(Substitution(places)(tile.operands[number]), index.add(term, first_term))

    def gather(number: int, first_term: int, at: Context) -> Block:
        load, buffer = instruction.operands[number], buffers[number]
        row, lane = Loop.over("row", const(buffer.shape[0])), Loop.over("lane", const(buffer.shape[1]))
        position, parts = index.row_major((x.position, x.extent) for x in (row, lane)), _parts(load)
        value = words.word([element(number, index.linear([(position, parts)], n), first_term) for n in range(parts)])
        block: Block = (store(buffer, position, builder.lower(value, at.facts)),)
        block = block if lane.is_unit else loop(lane.var, lane.extent, block, "vectorize")
        kind = ROWS if instruction.is_by_address(load) else "unroll"
        return block if row.is_unit else loop(row.var, row.extent, block, kind)

    def steps(at: Context) -> Block:
        lane = Loop.over("lane", const(instruction.results))
        place = index.add(substitute(total.args[0], inner), lane.position)
        made = make(Op.APPLY, total.dtype, (*(each.read(ZERO) for each in buffers), lane.position), instruction)
        update: Block = (store(total.value, place, arith.combine(Op.ADD, total.value.read(place), made)),)
        update = update if lane.is_unit else (For(lane.var, lane.extent, update, "vectorize"),)
        block: Block = ()
        for first_term in range(0, tiles.repeats(taken) * instruction.depth, instruction.depth):
            block += (*(stmt for n in range(len(buffers)) for stmt in gather(n, first_term, at)), *update)
        return block

    def guarded_steps(at: Context) -> Block:
        return builder.enter(nest, (), replace(at, guards=tuple(weaken(test, inner) for test in at.guards)), steps)

    guards = [*nest.reduce_guards, *(test for test in nest.filters if test.vars.isdisjoint(inner))]
    return (*map(Allocate, buffers), *sums.enter(loops, here.adding(guards), guarded_steps, len(loops) - len(inner)))


def _row_length(load: Expr) -> int:
    return int(load.value.size // load.value.shape[0] if load.value.ndim > 1 else load.value.size)


def _parts(load: Expr) -> int:
    """The elements in a word of the operand, if its rows are whole words."""
    count = max(dt.UINT32.bits // load.dtype.bits, 1)
    return 1 if _row_length(load) % count else count


def _buffer(name: str, load: Expr) -> Buffer:
    parts, length = _parts(load), _row_length(load)
    return Buffer(name, load.dtype if parts == 1 else dt.UINT32, (load.value.size // length, length // parts), "local")
