"""The host's part of a function as steps. Routines are written out at each call of them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from tilewright.devices.gpu.code.scratch import Scratch, grows
from tilewright.devices.gpu.passes.kernel import ThreadKernel
from tilewright.devices.gpu.passes.launches import Splitter
from tilewright.devices.gpu.runtime import steps
from tilewright.devices.gpu.runtime.steps import Launch, Operand, Step, Steps
from tilewright.ir import TRUE, ZERO, Expr, Op, Substitution, arith, index, postorder
from tilewright.ir import dtype as dt
from tilewright.lower.loops import (
    HEAP,
    Allocate,
    Block,
    Buffer,
    Control,
    For,
    Function,
    If,
    Invoke,
    Store,
    deaths,
    store,
)

_WHOLE = (dt.INDEX, dt.INT64, dt.BOOL)


@dataclass
class _Place:
    """Somewhere in the steps."""

    memories: dict[Buffer, int]
    known: dict[Expr, Operand]  # In the terms of the whole function.
    bind: Callable[[Expr], Expr] = lambda value: value  # From those of the routine that is being written.
    steps: list[Step] = field(default_factory=list)

    def inner(self) -> _Place:
        return _Place(self.memories, dict(self.known), self.bind)


class HostWriter:
    """`launch_of` gives all of a kernel's launch that is the same each time."""

    def __init__(
        self, function: Function, splitter: Splitter, frame: Buffer | None, launch_of: Callable[[ThreadKernel], Launch]
    ) -> None:
        self._splitter, self._frame, self._launch_of = splitter, frame, launch_of
        self._parameters = {buffer: position for position, (buffer, _) in enumerate(function.parameters)}
        self._sizes = {size: steps.size_name(position) for position, size in enumerate(function.sizes)}
        self._names = map("v{}".format, itertools.count())
        self.scratch = Scratch(len(self._parameters) + bool(self._sizes))  # The sizes are a parameter too.

    def write(self, block: Block) -> Steps:
        return self._block(self._splitter.program(block), _Place(dict(self._parameters), dict(self._sizes)))

    def _block(self, block: Block, here: _Place) -> Steps:
        dying = deaths(block)
        for position, stmt in enumerate(block):
            match stmt:
                case Allocate(buffer):
                    here.memories[buffer] = memory = self.scratch.take(buffer)
                    if grows(buffer) and buffer.scope != HEAP:
                        here.steps.append(steps.Reserve(memory, self._bytes(buffer.size, buffer, here), False))
                case Invoke():
                    self._invoke(stmt, here)
                case If(condition, body, otherwise):
                    test = self._number(condition, here)
                    here.steps.append(steps.Branch(test, *(self._block(x, here.inner()) for x in (body, otherwise))))
                case For(var, extent, body):
                    times, inside = self._number(extent, here), here.inner()
                    inside.known[var] = counter = next(self._names)
                    here.steps.append(steps.Repeat(counter, times, self._block(body, inside)))
                case Store(((_, word, value),)):
                    here.steps.append(steps.Note(word.value, self._number(value, here)))
                case Control():
                    here.steps += list(self._control(stmt, here))
            for buffer in dying.get(position, ()):
                self.scratch.release(here.memories[buffer])
        return tuple(here.steps)

    def _invoke(self, invoke: Invoke, here: _Place) -> None:
        memories = [here.memories[buffer] for buffer in invoke.arguments]
        bind = Substitution(invoke.sizes)
        if (kernel := self._splitter.kernels.get(invoke.routine)) is None:
            own = dict(zip(invoke.routine.parameters, memories, strict=True))
            self._block(invoke.routine.body, replace(here, memories=own, bind=lambda value: here.bind(bind(value))))
            return
        x, y, z = (self._number(blocks, here) for blocks in kernel.grid)
        numbers = tuple(self._number(invoke.sizes.get(each, each), here) for each in kernel.numbers)
        maps = tuple(self._tensor_map(each, kernel, here) for each in kernel.maps)
        launch = self._launch_of(kernel)
        here.steps.append(launch._replace(grid=(x, y, z), memories=tuple(memories), numbers=numbers, maps=maps))

    def _tensor_map(self, node: Expr, kernel: ThreadKernel, here: _Place) -> steps.TensorMap:
        source, *sizes = node.args
        numbers = tuple(self._number(size, here) for size in sizes)
        return kernel.buffers.index(source.value), source.dtype.bytes, numbers, node.value.box

    def _control(self, stmt: Control, here: _Place) -> Iterator[Step]:
        memories = [here.memories[buffer] for buffer in stmt.buffers]
        match stmt.action, stmt.values:
            case "let", (size, value):
                found = self._number(value, here)
                for stale in [node for node in here.known if size in node.vars]:
                    del here.known[stale]
                here.known[size] = found
            case "reserve" | "extend", (count,):
                yield steps.Reserve(memories[0], self._bytes(count, stmt.buffers[0], here), stmt.action == "extend")
            case "swap", _:
                yield steps.Swap(*memories)
            case "copy", values:
                offset, nbytes = (self._bytes(each, stmt.buffers[0], here) for each in values)
                yield steps.Copy(memories[0], offset, memories[1], nbytes)
            case _:
                yield steps.Leave(stmt.action == "return")

    def _bytes(self, count: Expr, buffer: Buffer, here: _Place) -> Operand:
        return self._number(index.mul(count, buffer.dtype.bytes), here)

    def _number(self, value: Expr, here: _Place) -> Operand:
        """Data may change, so what was read is not remembered."""
        root, known, fresh = here.bind(value), here.known, dict[Expr, Operand]()

        def operands(node: Expr) -> Sequence[Expr]:
            return () if not _is_for_host(node) else node.args[:1] if node.op is Op.READ else node.args

        for node in postorder([root], lambda node: node not in known, operands):
            arguments = [fresh[arg] if arg in fresh else known[arg] for arg in operands(node)]
            result = self._computed(node, arguments, here) if _is_for_host(node) else self._by_device(node, here)
            (fresh if node.reads_data else known)[node] = result
        return fresh[root] if root in fresh else known[root]

    def _computed(self, node: Expr, arguments: list[Operand], here: _Place) -> Operand:
        def compute(operator: str, *operands: Operand) -> str:
            here.steps.append(steps.Compute(name := next(self._names), operator, operands))
            return name

        match node.op:
            case Op.CONST:
                return node.value
            case Op.READ if node.value is self._frame:
                here.steps.append(steps.Recall(name := next(self._names), *arguments))
                return name
            case Op.READ:
                return self._fetched(node.value, compute("mul", *arguments, node.dtype.bytes), here)
            case Op.CAST:
                return compute("float", *arguments) if node.dtype.is_float else arguments[0]
            case Op.NOT:
                return compute("eq", *arguments, 0)
            case Op.LINEAR:
                factors, total = node.value
                for argument, factor in zip(arguments, factors, strict=True):
                    term = argument if factor == 1 else compute("mul", argument, factor)
                    total = compute("add", total, term) if total else term
            case _:
                total = compute(node.value if node.op is Op.CALL else node.op.name.lower(), *arguments)
        may_wrap = node.dtype == dt.INT64 or (node.dtype == dt.INDEX and node.reads_data)
        return compute("wrap", total) if may_wrap else total

    def _fetched(self, buffer: Buffer, offset: Operand, here: _Place) -> str:
        here.steps.append(steps.Fetch(name := next(self._names), here.memories[buffer], offset, str(buffer.dtype)))
        return name

    def _by_device(self, node: Expr, here: _Place) -> str:
        """One thread works it out, so that it rounds and wraps as all other code does."""
        word = Buffer("number", dt.INT64, (1,))
        here.memories[word] = self.scratch.take(word)
        self._block(self._splitter.launch((store(word, ZERO, arith.cast(dt.INT64, node)),)), here)
        self.scratch.release(here.memories[word])
        return self._fetched(word, 0, here)


def _is_for_host(node: Expr) -> bool:
    """Whether Python's arithmetic gives its value from those of its operands, and they can be had on the host."""
    if node.op is Op.READ:
        return node.args[1] is TRUE and not node.dtype.is_float and node.dtype != dt.UINT64
    if node.op is Op.CAST and (source := node.args[0]).op is Op.READ:
        return node.dtype in (dt.INDEX, dt.INT64) and _is_for_host(source)
    if node.op is Op.CAST:
        return node.args[0].dtype in _WHOLE and node.dtype in (dt.INDEX, dt.INT64, dt.FLOAT64)
    if node.op is Op.NOT:
        return node.dtype == dt.BOOL
    name = node.value if node.op is Op.CALL else node.op.name.lower()
    is_known = node.op in (Op.CONST, Op.LINEAR) or name in steps.OPERATORS
    is_whole = all(each.dtype in _WHOLE for each in (node, *node.args))
    return is_known and (is_whole or all(map(_is_magnitude, postorder([node]))))


def _is_magnitude(node: Expr) -> bool:
    """Whether it is like the parts of `stays_small`, which a device that lacks float64 could not work out."""
    if node.reads_data or node.dtype not in (*_WHOLE, dt.FLOAT64):
        return False
    if node.op is Op.CAST:
        return node.args[0].dtype in _WHOLE and node.dtype != dt.BOOL
    return node.dtype in _WHOLE or node.op in (Op.CONST, Op.ADD, Op.MUL, Op.SELECT) or node.value == "abs"
