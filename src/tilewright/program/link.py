"""Links a program's tasks into one function, in which each distinct task is one routine."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import cachetools

from tilewright.compiler import artifact_maker, lower_task
from tilewright.devices import device_of
from tilewright.errors import TargetError
from tilewright.ir import Expr, Operation, substitute
from tilewright.ir.nesting import Region
from tilewright.lower.loops import (
    Allocate,
    Block,
    Buffer,
    Function,
    Invoke,
    Role,
    Routine,
    Stmt,
    accessed,
    find_each,
    guarded,
)
from tilewright.lower.printer import format_without_names
from tilewright.lower.storage import Rooms
from tilewright.machine import Target
from tilewright.program.buffers import Buffers
from tilewright.program.choose import Defaults, default_candidate
from tilewright.program.extents import Case, within
from tilewright.program.flow import FlowLinker
from tilewright.program.program import Check, Part, Program
from tilewright.program.schedule import ProgramSchedule, scheduled_task
from tilewright.program.state import StateStorage
from tilewright.runtime import Artifact
from tilewright.schedule import Schedule
from tilewright.task import Task

#: A task's code for each range of its sizes. The last is for all the rest.
Lowered = Sequence[Case[Function]]
#: The same for any task, once it is known how its arguments are stored.
Lowerer = Callable[[Part, Rooms], Lowered]
#: The prepared buffers, by the text of the setup that fills them and the constants that it reads.
Packed = dict[tuple[str, tuple[Buffer, ...]], list[Buffer]]


def compile_program(schedule: ProgramSchedule, target: Target, state: Mapping[int, int] = {}) -> Artifact:
    """`state` pairs the positions of some outputs with those of the inputs that they become."""
    program, schedules = schedule.program, [schedule]
    if program.dag.nesting and not device_of(target).takes_open_sizes(target):
        raise TargetError(
            f"loops, sorts, random numbers and sizes from data do not run on {target}; "
            "they need a CPU, 'opencl' or 'cuda -preview'"
        )
    checks = program.checks()
    for check in checks.values():
        # Looking for bad indices takes too little time to be worth more than one schedule.
        general = {part: default_candidate(part.task(target)) for part in check.program.parts}
        schedules.append(Defaults(target).schedules(check.program, general))
    storage, emitter = StateStorage(program, state), device_of(target).emitter(target)
    function = link(program, lowerer(schedules, target), checks, storage, emitter.expect)
    artifact = artifact_maker(function, emitter.emit(function), target)()
    return storage.described(
        replace(artifact, checks=tuple(each for check in checks.values() for each in check.checks))
    )


def lowerer(
    schedules: Iterable[ProgramSchedule],
    target: Target,
    lower: Callable[[Task, Schedule, Rooms], Function] = lower_task,
) -> Lowerer:
    """A schedule that serves several ranges is lowered once."""
    cases = {part: each.cases_of(number) for each in schedules for number, part in enumerate(each.tasks)}

    @cachetools.cached({}, lambda part, each, rooms: (part, each.steps, tuple(each.arguments or ()), rooms))
    def lowered(part: Part, each: Schedule, rooms: Rooms) -> Function:
        return lower(*scheduled_task(part, each, target), rooms)

    return lambda part, rooms: [Case(ranges, lowered(part, each, rooms)) for ranges, each in cases[part]]


def link(
    program: Program,
    lower: Lowerer,
    checks: Mapping[Region | None, Check] = {},
    state: StateStorage | None = None,
    announce: Callable[[Routine], object] = lambda routine: None,
) -> Function:
    """A single kernel is left as it is. Otherwise each routine is announced as soon as it is known to be called."""
    state = state or StateStorage(program)
    if not (program.cuts or checks or state.appends) and len(cases := lower(program.parts[0], ())) == 1:
        return cases[0].schedule
    packed: Packed = {}
    callee = cache(lambda part, rooms: _Callee(part, lower(part, rooms), packed))
    buffers = Buffers(program, checks.values(), state)
    parameters, sizes = dict(buffers.parameters), (*program.dag.call_sizes, *state.capacities)
    setup: list[Stmt] = []
    calls: dict[Operation, Block] = {}
    for part, tensors, renamed in [
        *program.calls,
        *(call for check in checks.values() for call in check.program.calls),
    ]:
        rooms = state.rooms([*map(buffers.owner_of, tensors)])
        preparing, running = callee(part, rooms).invoke([*map(buffers.of, tensors)], renamed)
        for invocation in find_each(preparing + running, Invoke):
            announce(invocation.routine)
        setup += preparing
        if part.runs_once:
            setup += running
        else:
            calls[tensors[-1].op] = running

    if program.dag.nesting:
        linker = FlowLinker(program.dag, sizes, calls, checks, buffers)
        (body, findings), parameters[linker.frame] = linker.link(), "status"
    else:
        body, findings = tuple(stmt for running in calls.values() for stmt in running), None
        parameters |= {buffers.of(check.program.dag.outputs[0]): "status" for check in checks.values()}
    read_at_calls = set(accessed(body))
    for buffer in accessed(tuple(setup)):
        if buffer in read_at_calls:
            parameters.setdefault(buffer, "prepared")
    body = body if findings else _allocating(body, parameters)
    return Function(tuple(parameters.items()), _allocating(setup, parameters), body, sizes, findings)


class _Callee:
    """A lowered task. A setup runs once for each set of constants, however many schedules and tasks have it."""

    def __init__(self, part: Part, cases: Lowered, packed: Packed) -> None:
        functions = dict.fromkeys(case.schedule for case in reversed(cases))
        names = (f"{part.name}.case{number}" if number else part.name for number in range(len(functions)))
        versions = {function: _Version(name, function) for name, function in zip(names, functions, strict=True)}
        self._cases = [(within(part.extents, ranges), versions[function]) for ranges, function in reversed(cases)]
        self._packed = packed

    def invoke(self, arguments: Sequence[Buffer], sizes: Mapping[Expr, Expr]) -> tuple[Block, Block]:
        """What must run once beforehand, and what runs at each call."""
        preparing: Block = ()
        running: Block = ()
        for condition, version in self._cases:
            actual = dict(zip(version.arguments, arguments, strict=True))
            packing = version.packing, tuple(actual[buffer] for buffer in version.setup.parameters if buffer in actual)
            is_new = packing not in self._packed
            if is_new:
                self._packed[packing] = [replace(buffer) for buffer in version.prepared]
            actual |= zip(version.prepared, self._packed[packing], strict=True)
            preparing += _invocation(version.setup, actual) if is_new else ()
            running = guarded(substitute(condition, sizes), _invocation(version.main, actual, sizes), running)
        return preparing, running


class _Version:
    """One of a task's schedules as routines. `packing` is the same for those whose setups are."""

    def __init__(self, name: str, function: Function) -> None:
        self.arguments = [buffer for buffer, role in function.parameters if role != "prepared"]
        self.prepared = [buffer for buffer, role in function.parameters if role == "prepared"]
        self.setup = _routine(f"{name}.setup", function, function.setup)
        self.main = _routine(name, function, function.body)
        self.packing = format_without_names(self.setup)


def _routine(name: str, function: Function, block: Block) -> Routine:
    """It takes only what it uses, so that a constant that was packed need not be kept."""
    used = set(accessed(block))
    return Routine(name, tuple(buffer for buffer, _ in function.parameters if buffer in used), block)


def _invocation(routine: Routine, actual: dict[Buffer, Buffer], sizes: Mapping[Expr, Expr] = {}) -> Block:
    return (Invoke(routine, tuple(actual[buffer] for buffer in routine.parameters), sizes),) if routine.body else ()


def _allocating(calls: Sequence[Stmt], parameters: dict[Buffer, Role]) -> Block:
    """A buffer is allocated where it is first written, so that its life is short."""
    known = set(parameters)
    block: list[Stmt] = []
    for call in calls:
        new = [buffer for buffer in accessed((call,)) if buffer not in known]
        block += [*map(Allocate, new), call]
        known.update(new)
    return tuple(block)
