"""The passes between plain loop IR and the CPU backend."""

from collections.abc import Callable
from dataclasses import replace

from tilewright.devices.cpu.passes.peel import peel_edges
from tilewright.devices.cpu.passes.tighten import tighten_loops
from tilewright.devices.cpu.passes.unroll import unroll_loops
from tilewright.errors import ScheduleError
from tilewright.lower.loops import Block, For, Function, statements
from tilewright.schedule.state import THREAD_TAGS

Pass = Callable[[Block], Block]


def refuse_threads(block: Block) -> Block:
    for stmt in statements(block):
        if isinstance(stmt, For) and stmt.kind in THREAD_TAGS:
            raise ScheduleError(f"the loop {stmt.var.name!r} is bound to {stmt.kind}, which needs a GPU target")
    return block


CPU_PASSES: tuple[Pass, ...] = (refuse_threads, peel_edges, tighten_loops, unroll_loops)


def run_passes(function: Function, passes: tuple[Pass, ...]) -> Function:
    for run in passes:
        function = replace(function, setup=run(function.setup), body=run(function.body))
    return function
