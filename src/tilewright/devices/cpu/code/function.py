"""The statements of one LLVM function."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, Protocol

from tilewright.caching import cached_property
from tilewright.devices.cpu.code.arena import ALIGNMENT, Arena, Place, Slot, aligned
from tilewright.devices.cpu.code.crowding import crowding, pin
from tilewright.devices.cpu.code.expressions import Evaluator
from tilewright.devices.cpu.code.extremes import swap_invalid_flag
from tilewright.devices.cpu.code.instructions import call_in_memory
from tilewright.devices.cpu.code.memory import WIDEST_VECTOR, Memory, leading_lanes, linear_address
from tilewright.devices.cpu.code.patches import as_patch, patched_buffers
from tilewright.devices.cpu.code.tiles import Rows, Update, rows_in_place, update_in_memory, whole_loop
from tilewright.devices.cpu.code.transposing import Squares
from tilewright.devices.cpu.code.writer import Value, Writer, constant
from tilewright.ir import ONE, TRUE, ZERO, DType, Expr, Substitution, all_of, const, index, logical_not
from tilewright.ir.dtype import FLOAT32
from tilewright.lower.loops import (
    Allocate,
    Block,
    Buffer,
    Control,
    For,
    If,
    Invoke,
    Prefetch,
    Routine,
    Store,
    Write,
    deaths,
    written,
)
from tilewright.lower.tiles import ROWS
from tilewright.machine import Target

SCRATCH, POOL = Value("%scratch", "ptr"), Value("%pool", "ptr")

# Small buffers go on the stack, where LLVM can turn them into registers. The rest go in the scratch memory.
_MAX_STACK_BUFFER, _MAX_STACK_FRAME = 4096, 64 * 1024


class Callee(NamedTuple):
    """A function, and what it takes before SCRATCH and POOL."""

    symbol: str
    scratch_bytes: index.Index
    buffers: Sequence[Buffer]
    variables: Sequence[Expr] = ()


class Linker(Protocol):
    target: Target
    declarations: dict[str, None]

    def routine(self, routine: Routine) -> Callee: ...
    def outline(self, loop: For, hasty: bool = False) -> Callee: ...
    def parallel_task(self, loop: For) -> Callee: ...


class FunctionBody:
    def __init__(self, linker: Linker, body: Block, outlines_loops: bool = False, hasty: bool = False) -> None:
        """With `outlines_loops`, each outermost loop becomes a function: compile time then grows linearly."""
        self._linker, self.statements, self._outlines_loops = linker, body, outlines_loops
        self.out = Writer(linker.declarations)
        self.evaluate = Evaluator(self.out, linker.target, written(body), hasty)
        self.arena = Arena()
        self._frame: list[str] = []
        self._frame_bytes = 0
        self._on_stack: dict[Buffer, Value] = {}
        self._offsets: dict[Buffer, Place] = {}
        self._slots: dict[Slot, Value] = {}
        self._variables: dict[Expr, Value] = {}
        self._in_crowded_tile = False
        self._patched = patched_buffers(body)

    def receive(self, variable: Expr, value: Value) -> None:
        """A size or an outer loop's variable, from a parameter or from the frame."""
        self._variables[variable] = value
        self.evaluate.define(variable, value)

    def load_sizes(self, sizes: Sequence[Expr], arguments: Value, position: int) -> None:
        """From the array at that position of an argument list."""
        with self._writing_frame() as out:
            array = out.emit(f"load ptr, {out.advance(arguments, 'ptr', constant(position, 'i64'))}", "ptr")
            for n, size in enumerate(sizes):
                self.receive(size, out.emit(f"load i64, {out.advance(array, 'i64', constant(n, 'i64'))}", "i64"))

    def finish(self) -> str:
        """The function's text. Only now is it known where the slots begin."""
        with self._writing_frame() as out:
            evaluate = Evaluator(out, self._linker.target, set(), hasty=False)
            for variable, value in self._variables.items():
                evaluate.define(variable, value)
            for slot, pointer in self._slots.items():
                out.do(f"{pointer.name} = getelementptr i8, {SCRATCH}, {evaluate(self.arena.offset(slot))}")
        return "\n".join(["entry:", *self._frame, *self.out.lines, "  ret void"])

    @contextmanager
    def _writing_frame(self) -> Iterator[Writer]:
        lines, self.out.lines = self.out.lines, self._frame
        yield self.out
        self.out.lines = lines

    def block(self, block: Block, mask: Expr = TRUE) -> None:
        dying, squares, crowded = deaths(block), Squares(block), crowding(block, self._linker.target)
        for position, stmt in enumerate(block):
            if position in crowded.afresh:
                self.evaluate.forget_reads()
            if isinstance(stmt, Store):
                self._store(stmt, mask)
            elif isinstance(stmt, Allocate):
                self._allocate(stmt.buffer)
            elif isinstance(stmt, If):
                self._branch(stmt, mask)
            elif isinstance(stmt, For):
                self.evaluate.squares, self._in_crowded_tile = squares, crowded.in_order
                self._loop(stmt)
            elif isinstance(stmt, Invoke):
                self._invoke(stmt)
            elif isinstance(stmt, Prefetch):
                pointer = self._pointer(stmt.buffer, stmt.offset)
                self.out.do(f"call void @llvm.prefetch.p0({pointer}, i32 0, i32 2, i32 1)")
            elif isinstance(stmt, Control):
                self._control(stmt)
            self.evaluate.forget_memory()
            for buffer in dying.get(position, ()):
                self._release(buffer)

    def _invoke(self, stmt: Invoke) -> None:
        callee, here = self._linker.routine(stmt.routine), Substitution(stmt.sizes)
        scratch_bytes = index.as_size(here(index.as_index(callee.scratch_bytes)))
        self._call(Callee(callee.symbol, scratch_bytes, stmt.arguments, [*map(here, callee.variables)]))

    def _control(self, stmt: Control) -> None:
        raise AssertionError("only an entry function has a frame")

    def _release(self, buffer: Buffer) -> None:
        if buffer in self._offsets:
            self.arena.release(self._offsets.pop(buffer))

    def _stack_slot(self, size: int) -> Value:
        name = self.out.fresh("%stack")
        self._frame.append(f"  {name} = alloca [{size} x i8], align {ALIGNMENT}")
        self._frame_bytes += aligned(size)
        return Value(name, "ptr")

    @cached_property
    def _spare_slot(self) -> Value:
        return self._stack_slot(8)

    def _scratch_at(self, place: Place) -> Value:
        pointer = Value(self.out.fresh("%temporary"), "ptr")
        if isinstance(place, Slot):
            return self._slots.setdefault(place, pointer)
        self._frame.append(f"  {pointer.name} = getelementptr i8, {SCRATCH}, i64 {place}")
        return pointer

    def _allocate(self, buffer: Buffer) -> None:
        size = index.mul(buffer.size, buffer.dtype.bytes)
        is_small = size.is_const and size.value <= _MAX_STACK_BUFFER
        room = _MAX_STACK_FRAME // (1 if buffer.scope == "local" else 2)  # Others must not crowd accumulators out.
        if is_small and not self._outlines_loops and self._frame_bytes < room:
            slot = self._stack_slot(buffer.bytes + WIDEST_VECTOR)  # For a last whole vector.
            self.evaluate.pointers[buffer] = self._on_stack[buffer] = slot
        else:
            self._on_stack.pop(buffer, None)
            self._offsets[buffer] = self.arena.take(size)
            self.evaluate.pointers[buffer] = self._scratch_at(self._offsets[buffer])

    def _pointer(self, buffer: Buffer, offset: Expr) -> Value:
        """Of the first lane."""
        address, memory = linear_address(offset, self.evaluate.lane), Memory(self.out, buffer.dtype)
        assert address
        base = memory.advance(self.evaluate.pointers[buffer], self.evaluate(address.base))
        return memory.advance(base, address.shift)

    def _store(self, stmt: Store, mask: Expr) -> None:
        values = [self.out.splat(self.evaluate(write.value), self.evaluate.lanes) for write in stmt.writes]
        for write, value in zip(stmt.writes, values, strict=True):
            if self.evaluate.lane is None:
                Memory(self.out, write.buffer.dtype).store(self._pointer(write.buffer, write.offset), value)
            else:
                self._store_vector(write, value, mask, self.evaluate.lane)

    def _store_vector(self, write: Write, value: Value, mask: Expr, lane: Expr) -> None:
        buffer, memory = write.buffer, Memory(self.out, write.buffer.dtype)
        if self._in_crowded_tile:
            pin(self.out, value, buffer.dtype, self._linker.target)
        address = linear_address(write.offset, lane)
        if address is None or address.stride != 1:
            self._scatter(write, value, mask, lane)
            return
        pointer, count = self._pointer(buffer, write.offset), leading_lanes(mask, lane)
        addressable = count is not None or (write.offset.lo >= 0 and write.offset.hi < buffer.size.lo + value.lanes)
        # In a loop over short rows, blending would wait for the last row's store, which it overlaps.
        would_wait = count is not None and not address.base.is_const and _has_rows_of(buffer, count)
        if mask is not TRUE and buffer in self._on_stack and buffer.dtype.is_float and buffer.scope != "local":
            self._clear(buffer)
        if mask is TRUE:
            memory.store(pointer, value)
        elif buffer in self._on_stack and addressable and not would_wait:
            memory.store_blended(pointer, value, self.evaluate(mask))
        elif count is not None:
            memory.store_leading(pointer, value, count)
        else:
            memory.store_masked(pointer, value, self._mask_for_storing(mask, buffer.dtype))

    def _clear(self, buffer: Buffer) -> None:
        """At entry. LLVM drops the mask of a load from the stack, whose old contents would read as slow denormals."""
        slot, size = self._on_stack[buffer], buffer.bytes + WIDEST_VECTOR
        line = f"  call void @llvm.memset.inline.p0.i64(ptr align {ALIGNMENT} {slot.name}, i8 0, i64 {size}, i1 false)"
        self._frame += [] if line in self._frame else [line]

    def _mask_for_storing(self, mask: Expr, dtype: DType) -> Value:
        """On AVX-512, LLVM 22 forgets to narrow a store whose mask it knows to be one lane, and writes past it."""
        lanes = self.evaluate(mask)
        if dtype.bytes == 8 or dtype == FLOAT32 or not self._linker.target.has(["avx512f"]):
            return lanes
        return self.out.disguised(lanes)

    def _scatter(self, write: Write, value: Value, mask: Expr, lane: Expr) -> None:
        """Lane by lane. A masked lane writes to a spare slot."""
        count = leading_lanes(mask, lane)
        active = self.evaluate(mask) if mask is not TRUE and count is None else None
        for position in range(value.lanes if count is None else count):
            pointer = self._pointer(write.buffer, Substitution({lane: const(position)})(write.offset))
            if active:
                pointer = self.out.select(self.out.lane(active, position), pointer, self._spare_slot)
            Memory(self.out, write.buffer.dtype).store(pointer, self.out.lane(value, position))

    def _branch(self, stmt: If, mask: Expr) -> None:
        if self.evaluate.lane in stmt.condition.vars:
            self.block(stmt.body, all_of([mask, stmt.condition]))
            self.block(stmt.otherwise, all_of([mask, logical_not(stmt.condition)]))
            return
        condition, name = self.evaluate(stmt.condition), self.out.fresh("if")
        lines = [f"  br {condition}, label %{name}.then, label %{name}.else"]
        for side, block in (("then", stmt.body), ("else", stmt.otherwise)):
            self.evaluate.open_scope(written(block), always_runs=False)
            self.block(block, mask)
            lines += [f"{name}.{side}:", *self.evaluate.close_scope(), f"  br label %{name}.end"]
        self.out.lines += [*lines, f"{name}.end:"]

    def _loop(self, stmt: For) -> None:
        if patch := as_patch(stmt, self._patched):
            self.evaluate.pointers[patch.part] = self._pointer(patch.whole, const(patch.start))
            stmt = patch.loop
        threads = self._linker.target.threads
        if stmt.kind == "parallel" and threads > 1:
            self._parallel(stmt, threads)
        elif stmt.kind == "attempt":
            self._attempt(replace(stmt, kind="serial"))
        elif stmt.kind == ROWS and self._left_in_place(stmt):
            return
        elif self._outlines_loops:
            self._call(self._linker.outline(stmt))
        elif update := update_in_memory(stmt):
            self._update(update)
        elif whole := whole_loop(stmt):
            self._update(*whole, stmt.extent)
        elif stmt.kind == "vectorize":
            self.evaluate.lane = stmt.var
            self.block(stmt.body)
            self.evaluate.lane = None
        else:
            self.serial_loop(stmt, self.evaluate(ZERO), self.evaluate(stmt.extent), always_runs=stmt.extent.lo > 0)

    def _left_in_place(self, stmt: For) -> bool:
        """Whether an instruction can read the operand that these rows would gather where it lies."""
        self.evaluate.elsewhere.pop(gathered := written((stmt,)).pop(), None)
        if (rows := rows_in_place(stmt)) is None or gathered not in self._on_stack:
            return False
        self.evaluate.elsewhere[gathered] = self._pointer(rows.source, rows.start), self.evaluate(rows.pitch)
        return True

    def _update(self, update: Update, sources: Sequence[Rows] = (), steps: Expr = ONE) -> None:
        arguments = [self._pointer(update.totals, update.start), self.evaluate(steps)]
        for each in sources:
            arguments += [self._pointer(each.source, each.start), self.evaluate(each.pitch), self.evaluate(each.step)]
        for buffer in () if sources else update.operands:
            arguments += [*self.evaluate.rows_of(buffer), self.evaluate(ZERO)]
        call_in_memory(self.out, update.instruction, self._linker.target, arguments)

    def _attempt(self, once: For) -> None:
        """Both forms are functions of their own, so that LLVM moves no arithmetic past the reading of the flag."""
        name = self.out.fresh("attempt")
        callers_flag = swap_invalid_flag(self.out, constant(False, "i1"))
        self._call(self._linker.outline(once, hasty=True))
        met_nan = swap_invalid_flag(self.out, callers_flag)
        self.out.lines += [f"  br {met_nan}, label %{name}.again, label %{name}.end", f"{name}.again:"]
        self._call(self._linker.outline(once))
        self.out.lines += [f"  br label %{name}.end", f"{name}.end:"]

    def serial_loop(self, stmt: For, begin: Value, end: Value, always_runs: bool) -> None:
        name = self.out.fresh("loop")
        counter = Value(f"%{name}.i", "i64")
        self.evaluate.open_scope(written(stmt.body), always_runs)
        self.evaluate.define(stmt.var, counter)
        self.block(stmt.body)
        body = self.evaluate.close_scope()
        entered = constant(True, "i1") if always_runs else self.out.binary("icmp slt", begin, end)
        self.out.lines += [
            f"  br {entered}, label %{name}.start, label %{name}.end",
            f"{name}.start:\n  br label %{name}",
            f"{name}:\n  {counter.name} = phi i64 [{begin.name}, %{name}.start], [%{name}.next, %{name}.step]",
            *body,
            f"  br label %{name}.step\n{name}.step:\n  %{name}.next = add nuw nsw {counter}, 1",
            f"  %{name}.again = icmp ne i64 %{name}.next, {end.name}",
            f"  br i1 %{name}.again, label %{name}, label %{name}.end\n{name}.end:",
        ]

    def _arguments(self, callee: Callee, scratch: Place) -> list[Value]:
        pointers = [self.evaluate.pointers[buffer] for buffer in callee.buffers]
        return [*pointers, *map(self.evaluate, callee.variables), self._scratch_at(scratch)]

    def _call(self, callee: Callee) -> None:
        offset = self.arena.take(callee.scratch_bytes)
        self.out.do(f"call void @{callee.symbol}({', '.join(map(str, self._arguments(callee, offset)))}, {POOL})")
        self.arena.release(offset)

    def _parallel(self, stmt: For, threads: int) -> None:
        """Hand the pool a closure: the captured values, the scratch memory, and any open size of a thread's part."""
        task, threads = self._linker.parallel_task(stmt), min(threads, stmt.extent.hi)
        offset = self.arena.take(index.mul(task.scratch_bytes, threads))
        captured = self._arguments(task, offset)
        if isinstance(task.scratch_bytes, Expr):
            captured.append(self.evaluate(task.scratch_bytes))
        closure = self._stack_slot(8 * len(captured))
        for position, value in enumerate(captured):
            self.out.do(f"store {value}, {self.out.advance(closure, 'i64', constant(position, 'i64'))}")
        count = self.evaluate(stmt.extent if stmt.extent.lo >= 0 else index.maximum(stmt.extent, 0))
        parallel_for = self.out.emit(f"load ptr, {POOL}", "ptr")
        self.out.do(f"call void {parallel_for.name}({POOL}, ptr @{task.symbol}, {closure}, {count}, i64 {threads})")
        self.arena.release(offset)


def _has_rows_of(buffer: Buffer, length: int) -> bool:
    return bool(buffer.shape) and index.as_index(buffer.shape[-1]) is const(length)
