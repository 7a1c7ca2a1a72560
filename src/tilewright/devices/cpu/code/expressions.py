"""Evaluates expressions, each once and in the outermost scope where it can be.

Expressions are total, so arithmetic may move anywhere its variables are known. A read moves out of a loop
that surely runs and does not write its buffer. Inside a vector loop, what depends on the lane is a vector.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from tilewright.devices.cpu.code.arithmetic import apply_operator
from tilewright.devices.cpu.code.instructions import call_in_lanes, call_instruction
from tilewright.devices.cpu.code.memory import Memory, linear_address, near_places
from tilewright.devices.cpu.code.transposing import SIDE, Squares, column_of
from tilewright.devices.cpu.code.words import parts_in_place
from tilewright.devices.cpu.code.writer import Value, Writer, constant, constant_vector, element_type
from tilewright.ir import TRUE, Expr, Op, Substitution, const, index, is_open, postorder, variable, words
from tilewright.ir import dtype as dt
from tilewright.ir.expr import make
from tilewright.lower.loops import Buffer
from tilewright.machine import Target

_INT32 = 2**31 - 1
_MOST_REPEATED_STEPS = 16
_MOST_MASKED_LANES = 16  # With more, a test for each lane is code that one function had better hold for all.
# A 1.0 that LLVM cannot see through, or it would turn a * 1 + b back into a sum.
_OPAQUE_ONE = {dtype: variable("one", dtype) for dtype in (dt.FLOAT32, dt.FLOAT64)}


class Known(NamedTuple):
    value: Value
    level: int  # The scope that computes it.
    valid: int  # The scope whose end makes it stale: deeper, if it reads memory that will change.


class _Row(NamedTuple):
    """The value of a node that stands for a pointer into a buffer."""

    pointer: str
    dtype: dt.DType


@dataclass(eq=False)
class Scope:
    writes: set[Buffer]
    always_runs: bool
    lines: list[str] = field(default_factory=list)
    known: list[Expr] = field(default_factory=list)

    def lets_out(self, buffer: Buffer) -> bool:
        return self.always_runs and buffer not in self.writes


Recipe = tuple[Sequence[Expr], Callable[..., Value]]  # Operands, and how to make the result from their values.


class Evaluator:
    def __init__(self, out: Writer, target: Target, writes: set[Buffer], hasty: bool) -> None:
        """It is `hasty` in a first attempt, whose minima and maxima only report NaN."""
        self._out, self._target, self._hasty = out, target, hasty
        self._known: dict[Expr, Known] = {}
        self._fleeting: list[Expr] = []  # Known until the next store.
        self.scopes = [Scope(writes, always_runs=True, lines=out.lines)]
        self.pointers: dict[Buffer, Value] = {}
        #: Operands of an instruction that stay where they are, as `rows_of` gives them.
        self.elsewhere: dict[Buffer, tuple[Value, Value]] = {}
        self.lane: Expr | None = None
        self.squares = Squares(())  # Those of the block that holds the vector loop.

    @property
    def lanes(self) -> int:
        return 1 if self.lane is None else int(self.lane.hi) + 1

    def open_scope(self, writes: set[Buffer], always_runs: bool) -> None:
        self.forget_memory()
        self.scopes.append(Scope(writes, always_runs))
        self._out.lines = self.scopes[-1].lines

    def close_scope(self) -> list[str]:
        """The scope's instructions, which the caller places after whatever was hoisted out of it."""
        self.forget_memory()
        scope = self.scopes.pop()
        for node in scope.known:
            del self._known[node]
        self._out.lines = self.scopes[-1].lines
        return scope.lines

    def forget_memory(self) -> None:
        for node in self._fleeting:
            del self._known[node]
        self._fleeting.clear()

    def forget_reads(self) -> None:
        """Those of the innermost scope, and what was computed from them. Squares stay, as they are dear to turn."""
        scope = self.scopes[-1]
        stale = {node for node in scope.known if node.reads_data and not (node.op is Op.READ and len(node.args) > 2)}
        scope.known = [node for node in scope.known if node not in stale]
        for node in stale:
            del self._known[node]

    def define(self, node: Expr, value: Value) -> None:
        level = len(self.scopes) - 1
        self._remember(node, Known(value, level, level))

    def _remember(self, node: Expr, known: Known) -> None:
        self._known[node] = known
        (self.scopes[known.valid].known if known.valid < len(self.scopes) else self._fleeting).append(node)

    def __call__(self, root: Expr) -> Value:
        known, recipes = self._known, {}
        stack = [root]
        while stack:
            node = stack[-1]
            if node in known:
                stack.pop()
            elif node not in recipes:
                recipes[node] = self._recipe(node)
                stack += [operand for operand in reversed(recipes[node][0]) if operand not in known]
            else:
                self._compute(stack.pop(), *recipes[node])
        self._out.lines = self.scopes[-1].lines
        return known[root].value

    def _compute(self, node: Expr, operands: Sequence[Expr], make: Callable[..., Value]) -> None:
        parts = [self._known[operand] for operand in operands]
        level = max([part.level for part in parts], default=0)
        valid = max([part.valid for part in parts], default=0)
        if node.op is Op.READ:
            outermost = len(self.scopes) - 1
            while outermost > level and self.scopes[outermost].lets_out(node.value):
                outermost -= 1
            level, valid = outermost, max(valid, outermost + (node.value in self.scopes[outermost].writes))
        self._out.lines = self.scopes[level].lines
        self._remember(node, Known(make(*(part.value for part in parts)), level, valid))

    def _element(self, node: Expr) -> str:
        """Vectors of indices are 32 bits wide where that is enough."""
        narrow = node.dtype == dt.INDEX and self.lane in node.vars and node.lo >= -_INT32 and node.hi <= _INT32
        return "i32" if narrow else element_type(node.dtype)

    def _recipe(self, node: Expr) -> Recipe:
        if node.op is Op.CONST:
            return (), lambda: constant(node.value, element_type(node.dtype))
        if node is self.lane:
            return (), lambda: constant_vector(range(self.lanes), "i32")
        if node is _OPAQUE_ONE.get(node.dtype):
            one = constant(1.0, element_type(node.dtype))
            return (), lambda: self._out.emit(f'call {one.type} asm "", "=x,0"({one})', one.element)
        if node.op is Op.VAR:
            raise AssertionError(f"the variable {node.name!r} is used outside its loop")
        if node.op is Op.READ:
            return self._recipe_for_read(node)
        if isinstance(node.value, _Row):
            return node.args, partial(self._opaque_pointer, node.value)
        if node.op is Op.LINEAR:
            return self._recipe_for_sum(node)
        if node.op is Op.APPLY:
            return self._recipe_for_instruction(node, const(0, node.dtype))
        if node.op is Op.ADD and node.args[1].op is Op.APPLY:
            return self._recipe_for_instruction(node.args[1], node.args[0])
        if node.op is Op.WORD and (start := words.fields_start(node.args)) is not None:
            return node.args[0].args[:1], partial(parts_in_place, self._out, node, start)
        if (narrow := self._narrowed_test(node)) is not None:
            return [narrow], lambda value: value
        if self._adds_on_multipliers(node):
            return (node.args[0], *node.args[1].args, _OPAQUE_ONE[node.dtype]), partial(self._extreme_of_sum, node)
        return node.args, lambda *args: self._operator(node, args)

    def rows_of(self, gathered: Buffer) -> tuple[Value, Value]:
        """An operand's first row, and the bytes from one row to the next."""
        pitch = constant(gathered.bytes // gathered.shape[0], "i64")
        return self.elsewhere.get(gathered, (self.pointers[gathered], pitch))

    def _recipe_for_instruction(self, node: Expr, total: Expr) -> Recipe:
        out, instruction = self._out, node.value
        if instruction.is_lanewise:
            return (total, *node.args), partial(call_in_lanes, out, instruction, self._target)

        def call(total: Value, *_: Value) -> Value:
            operands: list[Value] = []
            for load, read in zip(instruction.operands, node.args, strict=False):
                if instruction.is_by_address(load):
                    operands += self.rows_of(read.value)
                else:
                    operands.append(Memory(out, load.dtype).load(self.pointers[read.value], load.value.size, None))
            return call_instruction(out, instruction, self._target, total, *operands)

        return (total, *node.args[:-1]), call

    def _narrowed_test(self, node: Expr) -> Expr | None:
        """Which lanes lie below an open size is the same once it is clamped to their range, which fits 32 bits."""
        slack = index.slack(node) if self.lane in node.vars else None
        if slack is None or math.isfinite(slack.hi - slack.lo):
            return None
        varying = index.linear(part for part in index.terms_of(slack)[0].items() if self.lane in part[0].vars)
        if not math.isfinite(varying.hi - varying.lo):
            return None
        shared = index.clamp(index.sub(slack, varying), -varying.hi - 1, -varying.lo)
        return index.less_equal(0, index.add(shared, varying))

    def _adds_on_multipliers(self, node: Expr) -> bool:
        """Many x86 cores run sums and comparisons on the same units, so min(x, a + b) leaves the multipliers idle."""
        if node.op not in (Op.MIN, Op.MAX) or node.dtype not in _OPAQUE_ONE or self.lane not in node.args[1].vars:
            return False
        plain_sum = node.args[1].op is Op.ADD and all(part.op is Op.READ for part in node.args[1].args)
        return plain_sum and self._target.has_fma and self._target.architecture == "x86_64"

    def _extreme_of_sum(self, node: Expr, other: Value, a: Value, b: Value, one: Value) -> Value:
        a, b, one = (self._out.splat(value, self.lanes) for value in (a, b, one))
        return self._operator(node, [other, self._out.intrinsic("fma", a, one, b)])

    def _operator(self, node: Expr, args: Sequence[Value]) -> Value:
        out, lanes = self._out, max(arg.lanes for arg in args)
        indices = [part for part in (node, *node.args) if part.dtype == dt.INDEX]
        if indices and lanes > 1:
            fits = node.op not in (Op.SHL, Op.SHR, Op.CALL) and all(x.lo >= -_INT32 and x.hi <= _INT32 for x in indices)
            pairs = zip(args, node.args, strict=True)
            args = [out.resize(arg, "i32" if fits else "i64") if part.dtype == dt.INDEX else arg for arg, part in pairs]
        result = apply_operator(out, node, [out.splat(arg, lanes) for arg in args], self._target, self._hasty)
        return out.resize(result, self._element(node)) if node.dtype == dt.INDEX else result

    def _recipe_for_sum(self, node: Expr) -> Recipe:
        """The part that all lanes share is summed as a scalar, and the constant comes last so that sums are shared.

        LLVM moves multiples of outer loops' variables out of a loop by itself, but not many quotients and products.
        """
        terms, shift = index.terms_of(node)
        varying = {term: factor for term, factor in terms.items() if self.lane in term.vars}
        if varying:
            terms = {index.sub(node, index.linear(varying.items())): 1, **varying}
        elif shift:
            terms = {index.sub(node, shift): 1, const(shift): 1}
        elif len(outer := self._outer_terms(terms)) > 1 and any(term.op is not Op.VAR for term in outer):
            terms = {index.linear(outer.items()): 1} | {term: n for term, n in terms.items() if term not in outer}
        out, element, lanes = self._out, self._element(node), self.lanes if varying else 1

        def total(*values: Value) -> Value:
            result = None
            for value, factor in zip(values, terms.values(), strict=True):
                value = out.splat(out.resize(value, element), lanes)
                value = value if factor == 1 else out.binary("mul", value, value.like(factor))
                result = value if result is None else out.binary("add", result, value)
            assert result is not None
            return result

        return list(terms), total

    def _outer_terms(self, terms: index.Terms) -> index.Terms:
        """Those that are known in an outer scope to the others."""
        known, here = self._known, len(self.scopes)
        levels = {x: here if x.reads_data else max((known[y].level for y in x.vars), default=0) for x in terms}
        return {term: factor for term, factor in terms.items() if levels[term] < max(levels.values())}

    def _recipe_for_read(self, node: Expr) -> Recipe:
        if len(node.args) > 2:
            return self._recipe_for_runs(node)
        (offset, predicate), memory = node.args, Memory(self._out, node.dtype, node.value.dtype)
        address, lanes = linear_address(offset, self.lane), self.lanes if self.lane in node.vars else 1
        masks = [] if predicate is TRUE else [predicate]

        def pointer(base: Value, start: Value | None = None) -> Value:
            assert address
            return memory.advance(memory.advance(start or self.pointers[node.value], base), address.shift)

        def load(start: Value, mask: Value | None) -> Value:
            return memory.load(start, lanes, mask and self._mask_for_loading(mask, node.dtype))

        if address and (lanes == 1 or address.stride == memory.parts):
            if (row := self._row_start(node.value, address.base)) is not None:
                rest = index.sub(address.base, row.args[0])
                return [row, rest, *masks], lambda row, rest, mask=None: load(pointer(rest, row), mask)
            return [address.base, *masks], lambda base, mask=None: load(pointer(base), mask)
        assert self.lane is not None
        near = near_places(offset, self.lane, lanes, memory.parts) if lanes > 2 else None
        # Each element must have one lane's mask. For narrow types, see `_mask_for_loading`.
        if near and (not masks or (len(set(near[1])) == lanes and node.dtype in (dt.FLOAT32, dt.FLOAT64))):
            (first, places), start = near, self.pointers[node.value]
            shift = index.terms_of(first)[1]

            def picked(base: Value, mask: Value | None = None) -> Value:
                return memory.load_picked(memory.advance(memory.advance(start, base), shift), places, mask)

            return [index.sub(first, shift), *masks], picked
        if not masks and (square := self.squares.around(node, self.lane)):
            return square[1], partial(column_of, self._out, square[0])
        if self._is_long_in_lanes(offset) or (lanes > _MOST_MASKED_LANES and self.lane in predicate.vars):
            return [offset, *masks], lambda *parts: memory.gather(self.pointers[node.value], *parts)
        scalars = [Substitution({self.lane: const(position)})(node) for position in range(lanes)]
        return scalars, lambda *values: self._out.gather(values, values[0].element, lanes)

    def _mask_for_loading(self, mask: Value, dtype: dt.DType) -> Value:
        """Integers and bits change width by shuffles, which on AVX-512 read all of an operand, whatever their mask.

        LLVM 22 folds a load into one all the same, if the two have one mask.
        """
        is_at_risk = mask.lanes > 1 and dtype not in (dt.FLOAT32, dt.FLOAT64) and self._target.has(["avx512f"])
        return self._out.disguised(mask) if is_at_risk else mask

    def _is_long_in_lanes(self, offset: Expr) -> bool:
        """Whether to work an address out in vectors. Once for each lane, it would make code too large to compile."""
        nodes = list(postorder([offset], lambda node: self.lane in node.vars))
        divides = any(each.op in (Op.FLOORDIV, Op.FLOORMOD) and not each.args[1].is_const for each in nodes)
        clamps = any(x.op in (Op.MIN, Op.MAX) and self.lane in x.vars and not x.reads_data for x in nodes)
        return divides or clamps or (offset.reads_data and len(nodes) > _MOST_REPEATED_STEPS)

    def _row_start(self, buffer: Buffer, offset: Expr) -> Expr | None:
        """A node for the part of an address that the innermost loop leaves alone, if it takes a division by a size.

        Each row of a tile then has a pointer of its own. LLVM would share their parts, and add them up in every step.
        """
        outer = self._outer_terms(index.terms_of(offset)[0])
        nodes = postorder(outer) if buffer not in self.scopes[-1].writes else ()
        if not any(each.op in (Op.FLOORDIV, Op.FLOORMOD) and is_open(each.args[1]) for each in nodes):
            return None
        return make(Op.CALL, dt.INDEX, (index.linear(outer.items()),), _Row(self.pointers[buffer].name, buffer.dtype))

    def _opaque_pointer(self, row: _Row, offset: Value) -> Value:
        pointer = Memory(self._out, row.dtype).advance(Value(row.pointer, "ptr"), offset)
        return self._out.emit(f'call ptr asm "", "=r,0"({pointer})', "ptr")

    def _recipe_for_runs(self, node: Expr) -> Recipe:
        """A row of each square."""
        assert self.lane is not None
        memory, buffer = Memory(self._out, node.dtype), self.pointers[node.value]
        starts = [Substitution({self.lane: const(first)})(node.args[0]) for first in range(0, self.lanes, SIDE)]
        shifts = [index.terms_of(start)[1] for start in starts]

        def load(*bases: Value) -> Value:
            pointers = (memory.advance(memory.advance(buffer, base), n) for base, n in zip(bases, shifts, strict=True))
            return self._out.joined([memory.load(pointer, SIDE, None) for pointer in pointers])

        return list(map(index.sub, starts, shifts)), load
