"""A lowered function as the text of an LLVM module. No name of the user's appears in it."""

import re
from collections.abc import Callable, Sequence

from tilewright.devices.cpu.code.flow import FlowBody
from tilewright.devices.cpu.code.function import POOL, SCRATCH, Callee, FunctionBody
from tilewright.devices.cpu.code.writer import Value, constant
from tilewright.errors import ScheduleError
from tilewright.ir import Expr, index
from tilewright.lower.loops import HEAP, Allocate, Buffer, For, Function, Routine, accessed, find_each, free_variables
from tilewright.machine import Target

MAX_WORKSPACE = 2**40
PIECE_CHARACTERS = 500_000  # A third of a second in LLVM.
_ARGUMENTS = Value("%arguments", "ptr")
_BEGIN, _END = Value("%begin", "i64"), Value("%end", "i64")


class Module:
    """A long one is also handed over in pieces as it is written. Each is a module that calls into those before it."""

    def __init__(self, target: Target, take_piece: Callable[[str], None]) -> None:
        self.target, self._take_piece = target, take_piece
        self.declarations: dict[str, None] = {}
        self._definitions: list[str] = []
        self._symbols: dict[tuple[str, str], str] = {}
        self._routines: dict[Routine, Callee] = {}
        self._heads: dict[str, str] = {}
        self._pending: dict[str, str] = {}  # The definitions that are in no piece yet.
        self._pending_characters = 0

    def entries(self, function: Function) -> Expr:
        """Writes tw_main and tw_setup, which docs/reference/formats.md describes. Gives the workspace's bytes."""
        buffers = [buffer for buffer, _ in function.parameters]
        body = FlowBody(self, function) if function.findings else FunctionBody(self, function.body, outlines_loops=True)
        workspace = index.as_index(self._entry("tw_main", buffers, body, function.sizes))
        if function.setup:
            body = FunctionBody(self, function.setup, outlines_loops=True)
            workspace = index.maximum(workspace, self._entry("tw_setup", buffers, body, ()))
        if workspace.lo > MAX_WORKSPACE:
            raise ScheduleError(f"the schedule needs {workspace} bytes of temporary memory; the limit is 2**40")
        return workspace

    def whole(self) -> str:
        return self._text(self._definitions)

    def _text(self, definitions: Sequence[str]) -> str:
        return "\n\n".join([*self.declarations, *definitions]) + "\n"

    def piece(self) -> str:
        """What was written since the last one. Its functions are visible to the other pieces."""
        own, self._pending, self._pending_characters = self._pending, {}, 0
        called = dict.fromkeys(symbol for text in own.values() for symbol in re.findall(r"@(tw\.loop\d+)", text))
        earlier = [f"declare {self._heads[symbol]}" for symbol in called if symbol not in own]
        visible = [text.replace("define internal", "define dso_local", 1) for text in own.values()]
        return self._text(earlier + visible)

    def _entry(
        self, symbol: str, parameters: Sequence[Buffer], body: FunctionBody, sizes: Sequence[Expr]
    ) -> index.Index:
        used = set(accessed(body.statements))
        if sizes:
            body.load_sizes(sizes, _ARGUMENTS, len(parameters))
        for position, buffer in enumerate(parameters):
            if buffer in used and buffer.scope != HEAP:
                slot = body.out.advance(_ARGUMENTS, "ptr", constant(position, "i64"))
                body.evaluate.pointers[buffer] = body.out.emit(f"load ptr, {slot}", "ptr")
        body.block(body.statements)
        head = f"define void @{symbol}({_ARGUMENTS}, {SCRATCH}, {POOL}) nounwind"
        self._add(symbol, f"{head} {{\n{body.finish()}\n}}")
        return body.arena.size

    def routine(self, routine: Routine) -> Callee:
        if routine not in self._routines:
            body = FunctionBody(self, routine.body, outlines_loops=True)
            self._routines[routine] = self._function(body, routine.parameters, routine.sizes)
        return self._routines[routine]

    def outline(self, loop: For, hasty: bool = False) -> Callee:
        return self._function(FunctionBody(self, (loop,), hasty=hasty), *_captures(loop))

    def parallel_task(self, loop: For) -> Callee:
        """What the pool calls: it unpacks the closure, finds the thread's scratch memory, and runs part of `loop`."""
        callee = self._function(FunctionBody(self, (loop,)), *_captures(loop), ranged=loop)
        types = ["ptr"] * len(callee.buffers) + ["i64"] * len(callee.variables)
        captured = [Value(f"%c{n}", element) for n, element in enumerate(types)]
        lines = [f"  %empty = icmp sge {_BEGIN}, {_END.name}", "  br i1 %empty, label %done, label %run", "run:"]
        part = [Value("%part", "i64")] if isinstance(callee.scratch_bytes, Expr) else []
        for position, value in enumerate([*captured, Value("%parts", "ptr"), *part]):
            lines.append(f"  {value.name}.at = getelementptr i64, ptr %closure, i64 {position}")
            lines.append(f"  {value.name} = load {value.type}, ptr {value.name}.at")
        if part:
            lines += ["  %own = mul i64 %part, %thread", f"  {SCRATCH.name} = getelementptr i8, ptr %parts, i64 %own"]
        else:
            lines.append(f"  {SCRATCH.name} = getelementptr [{callee.scratch_bytes} x i8], ptr %parts, i64 %thread")
        arguments = ", ".join(map(str, (*captured, _BEGIN, _END, SCRATCH)))
        lines += [f"  call void @{callee.symbol}({arguments}, ptr null)", "  br label %done", "done:", "  ret void"]
        return callee._replace(symbol=self._define(f"ptr %closure, {_BEGIN}, {_END}, i64 %thread", "\n".join(lines)))

    def _function(
        self, body: FunctionBody, buffers: Sequence[Buffer], variables: Sequence[Expr], ranged: For | None = None
    ) -> Callee:
        """If the body is a `ranged` loop, two more arguments give a non-empty part of it to run."""
        body.evaluate.pointers.update({buffer: Value(f"%b{n}", "ptr") for n, buffer in enumerate(buffers)})
        parameters = [f"ptr noalias %b{n}" for n in range(len(buffers))]
        for n, variable in enumerate(variables):
            body.receive(variable, Value(f"%i{n}", "i64"))
            parameters.append(f"i64 %i{n}")
        if ranged:
            body.serial_loop(ranged, _BEGIN, _END, always_runs=True)
            parameters += [str(_BEGIN), str(_END)]
        else:
            body.block(body.statements)
        signature = ", ".join([*parameters, f"ptr noalias {SCRATCH.name}", str(POOL)])
        return Callee(self._define(signature, body.finish()), body.arena.size, buffers, variables)

    def _define(self, signature: str, body: str) -> str:
        """Equal functions are compiled once."""
        if (signature, body) not in self._symbols:
            symbol = self._symbols[signature, body] = f"tw.loop{len(self._symbols)}"
            head = self._heads[symbol] = f"void @{symbol}({signature}) noinline nounwind"
            self._add(symbol, f"define internal {head} {{\n{body}\n}}")
        return self._symbols[signature, body]

    def _add(self, symbol: str, definition: str) -> None:
        if self._pending_characters >= PIECE_CHARACTERS:
            self._take_piece(self.piece())
        self._definitions.append(definition)
        self._pending[symbol] = definition
        self._pending_characters += len(definition)


def _captures(loop: For) -> tuple[list[Buffer], list[Expr]]:
    """The buffers and variables that `loop` takes from its surroundings."""
    allocated = {stmt.buffer for stmt in find_each((loop,), Allocate)}
    return [buffer for buffer in accessed((loop,)) if buffer not in allocated], free_variables((loop,))
