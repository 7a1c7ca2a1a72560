"""A reduction whose tile a warp computes with one instruction.

The stage is written for one warp. Loops over its lanes go round the reduction, and each thread keeps its fragment of
the totals. The other passes then see ordinary threads, so a reader that takes the same elements finds them in its
registers, and any other gets them through shared memory.

Where the target lacks the instruction, a *stand-in* does its work. Each thread still fetches just its own fragments.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from tilewright.devices.gpu import assembly
from tilewright.devices.gpu.assembly import CHUNK_BYTES, LINE_BYTES, PATTERN_BYTES, Ptx, Register
from tilewright.devices.gpu.copies import is_block_tile
from tilewright.devices.gpu.passes.walk import THREAD_TAGS, counter, repeat
from tilewright.errors import ScheduleError
from tilewright.instructions import Fragment
from tilewright.instructions.fragments import LANES
from tilewright.instructions.instruction import OPERAND_NAMES, SHARED_DEPTH
from tilewright.ir import TRUE, ZERO, Expr, Op, arith, const, index, ravel, reads, rewriting_reads, substitute, unravel
from tilewright.ir import dtype as dt
from tilewright.lower import tiles
from tilewright.lower.long_sums import BlockedSum
from tilewright.lower.loops import Allocate, Block, Buffer, Store, Write, store
from tilewright.lower.nests import Loop, Nest
from tilewright.lower.reduction import Reduction
from tilewright.lower.statements import Builder, Context
from tilewright.machine.description import EXACT

LOADED_TOGETHER = 4  # Registers, as `ldmatrix` fills them.
_SWIZZLE_128 = 1 << 62


@dataclass(frozen=True)
class _Registers:
    """In an instruction's PTX, `{a}` is all of them as a vector, `{a:0:2}` is some, and `{a:3}` is one."""

    numbers: range

    def __format__(self, part: str) -> str:
        if part.isdigit():
            return f"%{self.numbers[int(part)]}"
        numbers = self.numbers[slice(*map(int, part.split(":")))] if part else self.numbers
        return "{" + ", ".join(f"%{number}" for number in numbers) + "}"


@dataclass(frozen=True)
class _Matrix:
    """There, `{b}` is the descriptor of an operand in shared memory. Adding `{b.step}` moves it on by 16 terms."""

    number: int
    turned: int  # 1 if its rows, and not its terms, are neighbours.

    @property
    def step(self) -> int:
        return 16 * (LINE_BYTES if self.turned else 2) // CHUNK_BYTES

    def __format__(self, _: str) -> str:
        return f"%{self.number}"


def _register(parts: Sequence[Expr]) -> Expr:
    """One instruction rounds two floats into it."""
    if all(each.op is Op.CAST and each.dtype.is_narrow_float and each.args[0].dtype == dt.FLOAT32 for each in parts):
        code = Ptx(f"cvt.rn.{'f16' if parts[0].dtype == dt.FLOAT16 else 'bf16'}x2.f32 %0, %2, %1;", 1)
        return assembly.results(code, dt.UINT32, [each.args[0] for each in parts])[0]
    return assembly.node(Register(), dt.UINT32, *parts)


class WarpReduction(Reduction):
    def __init__(self, builder: Builder, nest: Nest) -> None:
        assert nest.tile
        self._whole, self._instruction = nest, nest.tile.instruction
        self._x, self._y = (Loop.over("lane", const(n), tag) for n, tag in zip(LANES, THREAD_TAGS, strict=False))
        self._lanes_at = next(position for position, loop in enumerate(nest.loops) if loop.reduces)
        self._exchanges: list[Buffer] = []
        if any(loop.kind in THREAD_TAGS[:2] for loop in (*nest.outer, *nest.loops)):
            raise self._refuse("a warp takes threadIdx.x and threadIdx.y, so bind the loops around it to threadIdx.z")
        if any("Idx" in loop.kind for loop in nest.loops[self._lanes_at :]):
            raise self._refuse("no loop of the reduction, or inside it, may be bound")
        if self._instruction.rounds_operands and builder.target.precision == EXACT:
            raise self._refuse("it rounds float32, which needs precision='tf32'")
        super().__init__(builder, self._for_one_thread(nest))

    def _refuse(self, reason: str) -> ScheduleError:
        return self._whole.stage.refuse(f"use the instruction {self._instruction.name!r}", reason)

    def _for_one_thread(self, nest: Nest) -> Nest:
        totals, tile = self._instruction.fragments[0], nest.tile
        assert totals and tile
        self._element = Loop.over("element", const(totals.length), "unroll")
        self._result = unravel(self._position(totals, self._element.position), self._instruction.formula.output().shape)
        place, kept = tiles.at_result(tile, self._result), nest.loops[: -sum(map(len, tile.spatial))]
        return replace(
            nest,
            loops=[*kept[: self._lanes_at], self._y, self._x, *kept[self._lanes_at :], self._element],
            subscripts=tuple(map(place, nest.subscripts)),
            start=tuple(map(place, nest.start)),
            tile=replace(tile, spatial=[[self._element]]),
        )

    def _position(self, fragment: Fragment, element: Expr) -> Expr:
        return fragment.position(self._x.var, self._y.var, element)

    def build(self, here: Context) -> Block:
        nest, builder, lanes = self._nest, self._builder, self._lanes_at
        assert self._whole.tile

        def in_warp(at: Context) -> Block:
            block = builder.enter(nest, nest.loops[lanes:], at, self._from_first_round, self._first - lanes)
            return (*map(Allocate, self._exchanges), *block)

        guards = tuple(map(tiles.at_result(self._whole.tile, self._result), here.guards))
        return builder.enter(nest, nest.loops, replace(here, guards=guards), in_warp, lanes)

    def _by_instruction(self, sums: BlockedSum, loops: Sequence[Loop], here: Context, total: Expr) -> Block:
        """The *copies* of the tile in a warp's registers share each fragment that they can."""
        nest = self._nest
        assert nest.tile
        tested = {variable for test in (*nest.reduce_guards, *nest.filters) for variable in test.vars}
        outside = reversed(loops[: -len(nest.tile.loops)])
        copies = [*takewhile(lambda x: not (x.reduces or x.attached or x.var in tested), outside)][::-1]
        step = self._in_hardware if self._instruction.runs_on(self._builder.target) else self._by_stand_in

        def steps(at: Context) -> Block:
            return tuple(stmt for first in tiles.first_terms(nest) for stmt in step(copies, at, total, first))

        # A lane whose results nobody wants still brings its share of the operands.
        return tiles.each_step(self._builder, nest, sums, loops, replace(here, guards=()), steps, len(copies))

    def _operand(self, number: int, position: Expr, first: int, at: Context) -> Expr:
        return self._builder.lower(tiles.operand_element(self._whole, number, position, first), at.facts)

    def _inside(self, loops: Sequence[Loop], at: Context, block: Block) -> Block:
        return self._builder.enter(self._nest, loops, at, lambda _: block, visit=False)

    def _holder(
        self, number: int, copies: Sequence[Loop], dtype: dt.DType, size: int
    ) -> tuple[Buffer, list[Loop], Expr]:
        """A buffer of `size` places for each copy with its own operand, their loops, and where this one starts."""
        assert self._whole.tile
        own = [loop for loop in copies if loop.var in self._whole.tile.operands[number].vars]
        shape = (*(loop.extent.value for loop in own), size)
        start = index.row_major(zip((*(loop.position for loop in own), ZERO), shape, strict=True))
        return Buffer(f"{self._nest.stage.name}.{OPERAND_NAMES[number]}", dtype, shape, "local"), own, start

    def _in_hardware(self, copies: Sequence[Loop], at: Context, total: Expr, first: int) -> Block:
        instruction, count = self._instruction, self._element.extent.value
        slots = [substitute(total.args[0], {self._element.var: const(n)}) for n in range(count)]
        operands, block = list(map(total.value.read, slots)), Block()
        fields: dict[str, object] = {"total": _Registers(range(count))}
        for number, fragment in enumerate(instruction.fragments[1:]):
            if fragment is None:
                descriptor, turned = self._describe(number, first, at)
                fields[OPERAND_NAMES[number]] = _Matrix(len(operands), turned)
                operands.append(descriptor)
            else:
                loads, registers = self._load(number, fragment, copies, first, at)
                fields[OPERAND_NAMES[number]] = _Registers(range(len(operands), len(operands) + len(registers)))
                operands, block = operands + registers, block + loads
        try:
            text = instruction.ptx.format_map(fields)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise self._refuse(f"its PTX names a register that it lacks, or has a lone brace: {error!r}") from None
        code = Ptx(text, count, updates=True, warps=instruction.warps, needs=instruction.features)
        made = assembly.results(code, total.dtype, operands)
        update = Store(tuple(Write(total.value, slot, value) for slot, value in zip(slots, made, strict=True)))
        return block + self._inside(copies, at, (update,))

    def _load(
        self, number: int, fragment: Fragment, copies: Sequence[Loop], first: int, at: Context
    ) -> tuple[Block, list[Expr]]:
        parts = dt.UINT32.bits // self._instruction.operands[number].dtype.bits
        buffer, own, start = self._holder(number, copies, dt.UINT32, count := fragment.length // parts)
        elements = [
            self._operand(number, self._position(fragment, const(n)), first, at) for n in range(fragment.length)
        ]
        registers = [_register(elements[n * parts :][:parts]) for n in range(count)]
        writes = [Write(buffer, index.add(start, n), value) for n, value in enumerate(registers)]
        stores = tuple(Store(tuple(writes[n : n + LOADED_TOGETHER])) for n in range(0, count, LOADED_TOGETHER))
        return (Allocate(buffer), *self._inside(own, at, stores)), [buffer.read(write.offset) for write in writes]

    def _describe(self, number: int, first: int, at: Context) -> tuple[Expr, int]:
        """The descriptor of a matrix in shared memory, and whether it is turned."""
        assert self._whole.tile
        load, width = self._instruction.operands[number], SHARED_DEPTH
        panel, row, term = (
            counter("panel", -(-load.value.shape[0] // width)),
            counter("row", width),
            counter("k", width),
        )
        read = self._operand(
            number, index.linear([(panel, width * width * bool(panel.hi)), (row, width), (term, 1)]), first, at
        )
        sources = [self._whole.stage.schedule[each.value] for each in reads([self._whole.tile.operands[number]])]
        if read.op is Op.READ and read.args[1] is TRUE and all(map(is_block_tile, sources)):
            apart, *strides = (index.stride_along(read.args[0], each) for each in (panel, row, term))
            pitch = (apart or 0) * load.dtype.bytes
            turned = strides == [1, width] and apart is not None and pitch >= 0 and pitch % PATTERN_BYTES == 0
            if turned or (strides == [width, 1] and (apart == width * width or not panel.hi)):
                start = substitute(read.args[0], dict.fromkeys((panel, row, term), ZERO))
                place = arith.cast(dt.UINT64, assembly.address(read.value, start, swizzles=True, is_matrix=True))
                leading = max(pitch // CHUNK_BYTES * turned, 1)
                fixed = leading << 16 | PATTERN_BYTES // CHUNK_BYTES << 32 | _SWIZZLE_128
                return (place & 0x3FFFF) >> 4 | const(fixed, dt.UINT64), int(turned)
        raise self._refuse(f"`{load}` must be read from a whole tile in shared memory, packed in rows of {width}")

    def _by_stand_in(self, copies: Sequence[Loop], at: Context, total: Expr, first: int) -> Block:
        """Each thread shows its fragments to the warp, and then works out its own totals from the formula."""
        instruction, op = self._instruction, self._instruction.formula
        copies = [replace(loop, kind="serial") for loop in copies]
        block, readers = Block(), dict[object, Callable[[Expr], Expr]]()
        for number, (load, fragment) in enumerate(zip(instruction.operands, instruction.fragments[1:], strict=True)):
            shown, readers[load.value] = self._show(number, fragment, copies, first, at)
            block += shown
        part = Buffer(f"{self._nest.stage.name}.part", total.dtype, (1,), "local")

        def add(term: Expr) -> Block:
            place = [*self._result, *unravel(term, [int(axis.extent) for axis in op.reduce_axis])]
            axes = dict(zip((axis.var for axis in (*op.axis, *op.reduce_axis)), place, strict=True))
            value = rewriting_reads(lambda x: readers[x.value](ravel(x.args, x.value.shape)))(
                substitute(op.body[0], axes)
            )
            return (store(part, ZERO, arith.combine(Op.ADD, part.read(ZERO), value)),)

        summing = (
            Allocate(part),
            store(part, ZERO, const(0, total.dtype)),
            *repeat("term", instruction.depth, add, "serial"),
            store(total.value, total.args[0], arith.combine(Op.ADD, total, part.read(ZERO))),
        )
        return block + self._inside([*copies, replace(self._element, kind="serial")], at, summing)

    def _show(
        self, number: int, fragment: Fragment | None, copies: Sequence[Loop], first: int, at: Context
    ) -> tuple[Block, Callable[[Expr], Expr]]:
        """What a thread does for that, and how the operand is then read at a position."""
        if fragment is None:
            self._describe(number, first, at)  # It refuses what the instruction itself could not read.
            return (), lambda position: self._operand(number, position, first, at)
        load = self._instruction.operands[number]
        buffer, own, start = self._holder(number, copies, load.dtype, int(load.value.size))
        self._exchanges.append(buffer)

        def show(element: Expr) -> Block:
            position = self._position(fragment, element)
            return (store(buffer, index.add(start, position), self._operand(number, position, first, at)),)

        block = self._inside(own, at, repeat("element", fragment.length, show, "serial"))
        return block, lambda position: buffer.read(index.add(start, position))
