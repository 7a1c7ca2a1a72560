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
from tilewright.lower.nests import Loop, Nest, Tile
from tilewright.lower.statements import Body, Builder, Context, weaken
from tilewright.schedule import tiles

#: The kind of a loop that gathers an operand which is passed by its address. A device may point at the source instead.
ROWS = "rows"


def operand_element(nest: Nest, number: int, position: Expr, first_term: int) -> Expr:
    """What lies at a position in an operand's layout, for the run of the instruction that begins with that term."""
    assert nest.tile and nest.stage.tensorized
    tile, inner = nest.tile, {each.var for each in nest.tile.loops}
    tests = (test for test in (*nest.reduce_guards, *nest.filters) if not test.vars.isdisjoint(inner))
    load, op = tile.instruction.operands[number], tile.instruction.formula
    at = dict(zip(load.args, unravel(position, load.value.shape), strict=True))
    term = index.row_major((at.get(axis.var, ZERO), axis.extent) for axis in op.reduce_axis)
    operand = at_result(tile, [at.get(axis.var, ZERO) for axis in op.axis])(tile.operands[number])
    return tiles.term_reader(nest.stage.tensorized.loops, all_of(tests))(operand, index.add(term, first_term))


def at_result(tile: Tile, place: Sequence[Expr]) -> Substitution:
    """Gives the tile's spatial loops the values that they have at a place along the instruction's axes."""
    values: dict[Expr, Expr] = {}
    for position, own in zip(place, tile.spatial, strict=True):
        values.update(zip((each.var for each in own), unravel(position, [int(x.extent) for x in own]), strict=True))
    return Substitution(values)


def first_terms(nest: Nest) -> range:
    """Of each run of the instruction in one step."""
    taken = nest.stage.tensorized
    assert taken
    return range(0, tiles.repeats(taken) * taken.instruction.depth, taken.instruction.depth)


def each_step(
    builder: Builder, nest: Nest, sums: BlockedSum, loops: Sequence[Loop], here: Context, body: Body, inside: int = 0
) -> Block:
    """`body` wherever the tile has a term. It takes the place of the tile's loops, and of so many more `inside`."""
    assert nest.tile
    inner = {each.var for each in nest.tile.loops}

    def guarded(at: Context) -> Block:
        return builder.enter(nest, (), replace(at, guards=tuple(weaken(test, inner) for test in at.guards)), body)

    guards = [*nest.reduce_guards, *(test for test in nest.filters if test.vars.isdisjoint(inner))]
    return sums.enter(loops, here.adding(guards), guarded, len(loops) - len(inner) - inside)


def by_instruction(
    builder: Builder, nest: Nest, sums: BlockedSum, loops: Sequence[Loop], here: Context, total: Expr
) -> Block:
    """The `loops` of a tile in registers, which add to `total`."""
    assert nest.tile
    instruction, inner = nest.tile.instruction, {each.var: ZERO for each in nest.tile.loops}
    if instruction.fragments:
        raise nest.stage.refuse(f"use the instruction {instruction.name!r}", "it needs a GPU target")
    buffers = [_buffer(f"{nest.stage.name}.operand{n}", load) for n, load in enumerate(instruction.operands)]

    def gather(number: int, first_term: int, at: Context) -> Block:
        load, buffer = instruction.operands[number], buffers[number]
        row, lane = Loop.over("row", const(buffer.shape[0])), Loop.over("lane", const(buffer.shape[1]))
        position, parts = index.row_major((x.position, x.extent) for x in (row, lane)), _parts(load)
        places = (index.linear([(position, parts)], n) for n in range(parts))
        value = words.word([operand_element(nest, number, place, first_term) for place in places])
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
        for first_term in first_terms(nest):
            block += (*(stmt for n in range(len(buffers)) for stmt in gather(n, first_term, at)), *update)
        return block

    return (*map(Allocate, buffers), *each_step(builder, nest, sums, loops, here, steps))


def _row_length(load: Expr) -> int:
    return int(load.value.size // load.value.shape[0] if load.value.ndim > 1 else load.value.size)


def _parts(load: Expr) -> int:
    """The elements in a word of the operand, if its rows are whole words."""
    count = max(dt.UINT32.bits // load.dtype.bits, 1)
    return 1 if _row_length(load) % count else count


def _buffer(name: str, load: Expr) -> Buffer:
    parts, length = _parts(load), _row_length(load)
    return Buffer(name, load.dtype if parts == 1 else dt.UINT32, (load.value.size // length, length // parts), "local")
