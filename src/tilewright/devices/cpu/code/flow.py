"""The entry function of a program that works sizes out as it runs. Their buffers are blocks of its frame."""

from collections.abc import Sequence

from tilewright.devices.cpu.code.arena import Arena, Slot
from tilewright.devices.cpu.code.function import POOL, Callee, FunctionBody, Linker
from tilewright.devices.cpu.code.writer import Value, constant
from tilewright.ir import Expr, arith, index
from tilewright.ir.overflow import stays_small
from tilewright.lower.loops import HEAP, REPEAT, Buffer, Control, For, Function, written
from tilewright.runtime import frame


class FlowBody(FunctionBody):
    def __init__(self, linker: Linker, function: Function) -> None:
        super().__init__(linker, function.body, outlines_loops=True)
        assert function.findings
        self._found = set(function.findings.sizes)
        self._first_block = frame.frame_length(len(function.sizes) + len(self._found), 0)
        [self._status] = (buffer for buffer, role in function.parameters if role == "status")
        outputs = (buffer for buffer, _ in function.parameters if buffer.scope == HEAP)
        self._blocks = {buffer: n for n, buffer in enumerate(outputs, frame.FIRST_OUTPUT_BLOCK)}
        self._first_spare = frame.FIRST_OUTPUT_BLOCK + len(self._blocks)
        self._heap = Arena()  # It only decides which buffers share a block.
        self._taken: dict[Buffer, Slot] = {}
        self._numbers: dict[Slot, int] = {}
        self._exits: list[str] = []
        self.evaluate.pointers = _Pointers(self)

    def address_of(self, buffer: Buffer) -> Value:
        """It is read anew each time, since a block may have moved."""
        return self.out.emit(f"load ptr, {self._block(self._blocks[buffer])}", "ptr")

    def _word(self, position: int) -> Value:
        return self.out.advance(self.evaluate.pointers[self._status], "i64", constant(position, "i64"))

    def _block(self, number: int) -> Value:
        return self._word(self._first_block + 2 * number)

    def _allocate(self, buffer: Buffer) -> None:
        if buffer.scope != HEAP:
            super()._allocate(buffer)
            return
        slot = self._taken[buffer] = self._heap.take_slot(index.mul(buffer.size, buffer.dtype.bytes))
        self._blocks[buffer] = self._numbers.setdefault(slot, self._first_spare + len(self._numbers))

    def _release(self, buffer: Buffer) -> None:
        if buffer in self._taken:
            self._heap.release(self._taken.pop(buffer))
        super()._release(buffer)

    def _control(self, stmt: Control) -> None:
        match stmt.action, stmt.buffers, stmt.values:
            case "let", _, (variable, value):
                self.evaluate.define(variable, self.evaluate(value))
            case "reserve" | "extend", (buffer,), (count,):
                self._reserve(self._blocks[buffer], index.mul(count, buffer.dtype.bytes), stmt.action == "extend")
            case "swap", buffers, _:
                places = [self._block(self._blocks[buffer]) for buffer in buffers]
                held = [self.out.emit(f"load <2 x i64>, {place}, align 8", "i64", 2) for place in places]
                for place, other in zip(places, reversed(held), strict=True):
                    self.out.do(f"store {other}, {place}, align 8")
            case "copy", (target, source), values:
                offset, size = (self.evaluate(index.mul(each, source.dtype.bytes)) for each in values)
                start = self.out.advance(self.evaluate.pointers[target], "i8", offset)
                self.out.do(
                    f"call void @llvm.memcpy.p0.p0.i64({start}, {self.evaluate.pointers[source]}, {size}, i1 0)"
                )
            case _:
                jump = "ret void" if stmt.action == "return" else f"br label %{self._exits[-1]}"
                self.out.lines += [f"  {jump}", f"{self.out.fresh('unreached')}:"]

    def _reserve(self, block: int, size: Expr, keeps: bool) -> None:
        checked = self.evaluate(arith.select(stays_small([size]), index.maximum(size, 0), -1))
        self._ask(frame.RESERVE, [self._block(block), checked, constant(keeps, "i1")])

    def _ask(self, function: int, arguments: Sequence[Value]) -> None:
        """Calls one of the frame's functions. If that fails, it has said why, and the call ends."""
        address, name = self.out.emit(f"load ptr, {self._word(function)}", "ptr"), self.out.fresh("ask")
        listed = ", ".join(map(str, [self.evaluate.pointers[self._status], *arguments]))
        done = self.out.emit(f"call i1 {address.name}({listed})", "i1")
        self.out.lines += [f"  br {done}, label %{name}.on, label %{name}.off", f"{name}.off:\n  ret void\n{name}.on:"]

    def _loop(self, stmt: For) -> None:
        assert stmt.kind == REPEAT, "all other loops are inside routines"
        name = self.out.fresh("repeat")
        self._exits.append(f"{name}.end")
        self.evaluate.open_scope(written(stmt.body), always_runs=False)
        self.block(stmt.body)
        self._ask(frame.POLL, [])
        body = self.evaluate.close_scope()
        self.out.lines += [f"  br label %{name}\n{name}:", *body, f"  br label %{name}\n{self._exits.pop()}:"]

    def _call(self, callee: Callee) -> None:
        if self._found.isdisjoint((size := index.as_index(callee.scratch_bytes)).vars):
            super()._call(callee)
            return
        self._reserve(frame.SCRATCH_BLOCK, size, keeps=False)
        scratch = self.out.emit(f"load ptr, {self._block(frame.SCRATCH_BLOCK)}", "ptr")
        arguments = [*map(self.evaluate.pointers.__getitem__, callee.buffers), *map(self.evaluate, callee.variables)]
        self.out.do(f"call void @{callee.symbol}({', '.join(map(str, arguments))}, {scratch}, {POOL})")


class _Pointers(dict[Buffer, Value]):
    def __init__(self, body: FlowBody) -> None:
        self._body = body

    def __missing__(self, buffer: Buffer) -> Value:
        return self._body.address_of(buffer)
