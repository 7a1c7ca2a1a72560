"""Cuts a function's body into launches. What is left for the host is loop IR in which each launch is an `Invoke`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tilewright.devices.gpu.dialects import Dialect
from tilewright.devices.gpu.passes.kernel import ThreadKernel, lower_kernel
from tilewright.devices.gpu.passes.walk import Race
from tilewright.errors import ScheduleError
from tilewright.ir import Expr, reads, variable
from tilewright.ir.walk import Rewriter
from tilewright.lower.loops import (
    HEAP,
    REPEAT,
    Allocate,
    Block,
    Buffer,
    Control,
    For,
    If,
    Invoke,
    Routine,
    Stmt,
    accessed,
    expressions,
    find_each,
    map_blocks,
    map_exprs,
    written,
)
from tilewright.machine import GpuLimits

MAX_LAUNCHES = 100_000


class Splitter:
    """Lowers each routine once, however often it is invoked. With a `frame`, the program's own tests read data."""

    def __init__(self, gpu: GpuLimits, dialect: Dialect, frame: Buffer | None) -> None:
        self._gpu, self._dialect, self._frame = gpu, dialect, frame
        self._routines: dict[Routine, Routine] = {}
        #: What each routine that is one launch has become.
        self.kernels: dict[Routine, ThreadKernel] = {}

    def program(self, block: Block) -> Block:
        return self._split(block, False) if self._frame is None else tuple(self._flow(block))

    def _flow(self, block: Block) -> Iterator[Stmt]:
        for stmt in block:
            if isinstance(stmt, If) or (isinstance(stmt, For) and stmt.kind == REPEAT):
                yield map_blocks(stmt, self.program)
            elif isinstance(stmt, Allocate | Control) or self._frame in written((stmt,)):
                yield stmt
            else:
                yield from self._on_host((stmt,), False) if isinstance(stmt, Invoke) else self.launch((stmt,))

    def _split(self, block: Block, is_one_step: bool) -> Block:
        return tuple(stmt for nest in _nests(block) for stmt in self._on_host(nest, is_one_step))

    def _on_host(self, nest: Block, is_one_step: bool) -> Block:
        match nest:
            case (Allocate(),):
                return nest
            case (Invoke(routine) as invoke,):
                if routine not in self._routines:
                    self._routines[routine] = replace(routine, body=self._split(routine.body, False))
                return (replace(invoke, routine=self._routines[routine]),)
            case (If(condition) as test,) if not condition.reads_data:
                return (map_blocks(test, lambda body: self._split(body, is_one_step)),)
        try:
            return self.launch(nest, is_one_step)
        except Race:
            first = nest[0]
            if len(nest) > 1 or not isinstance(first, For) or first.kind != "serial" or first.extent.reads_data:
                raise
        # The steps depend on each other, as a scan's do, and only the end of a launch orders all threads.
        steps = replace(first, body=self._split(first.body, True))
        count = len(find_each(steps.body, Invoke)) * first.extent.value if first.extent.is_const else 0
        if count > MAX_LAUNCHES:
            raise ScheduleError(f"the loop {first.var.name!r} takes {count} launches; the limit is {MAX_LAUNCHES}")
        return (steps,)

    def launch(self, nest: Block, is_one_step: bool = False) -> Block:
        """Nothing, if it has no effect. Raises `Race` if it cannot be one launch."""
        words = _words_read(nest, self._frame)
        nest = map_exprs(nest, Rewriter(words.get, lambda node: node.reads_data)) if words else nest
        kernel = lower_kernel(nest, is_one_step, self._gpu, self._dialect)
        if not kernel.writes.intersection(kernel.buffers).difference(kernel.spilled):
            return ()
        self.kernels[routine := Routine("launch", kernel.buffers, kernel.body)] = kernel
        passed = {number: word for word, number in words.items()}
        return (*map(Allocate, kernel.spilled), Invoke(routine, kernel.buffers, passed))


def _words_read(nest: Block, frame: Buffer | None) -> Mapping[Expr, Expr]:
    """The frame stays on the host, so a launch takes what it reads of it as numbers."""
    found = [read for read in reads(expressions(nest)) if read.value is frame] if frame else []
    return {read: variable("word", read.dtype) for read in found}


def _nests(block: Block) -> Iterator[Block]:
    """Each statement stands alone, except that a local or shared buffer holds all that use it together."""
    last_use = {buffer: position for position, stmt in enumerate(block) for buffer in accessed((stmt,))}

    def ends(stmt: object) -> int:
        return last_use.get(stmt.buffer, 0) if isinstance(stmt, Allocate) else 0

    start = end = 0
    for position, stmt in enumerate(block):
        if isinstance(stmt, Allocate) and stmt.buffer.scope not in ("global", HEAP):
            end = max(end, ends(stmt))
        if position >= end:
            group, start = block[start : position + 1], position + 1
            yield from ((each,) for each in group if ends(each) > position)
            if written(nest := tuple(each for each in group if ends(each) <= position)):
                yield nest
