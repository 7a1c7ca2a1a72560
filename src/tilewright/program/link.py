"""Links a program's tasks into one function, in which each distinct task is one routine."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import cachetools

from tilewright.compiler import compile_function, lower_task
from tilewright.ir import Tensor
from tilewright.lower import format_function
from tilewright.lower.loops import Allocate, Block, Buffer, Function, Invoke, Role, Routine, Stmt, accessed, guarded
from tilewright.lower.storage import Rooms
from tilewright.machine import Target
from tilewright.program.choose import default_candidate, schedule_program
from tilewright.program.extents import Case, within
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


def compile_program(schedule: ProgramSchedule, target: Target, state: Mapping[int, int] = {}) -> Artifact:
    """`state` pairs the positions of some outputs with those of the inputs that they become."""
    program, schedules = schedule.program, [schedule]
    if check := program.check():
        # Looking for bad indices takes too little time to be worth more than one schedule.
        general = {part: default_candidate(part.task(target)) for part in check.program.parts}
        schedules.append(schedule_program(check.program, target, general))
    storage = StateStorage(program, state)
    artifact = compile_function(link(program, lowerer(schedules, target), check, storage), target)
    return storage.described(replace(artifact, checks=check.checks if check else ()))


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


def link(program: Program, lower: Lowerer, check: Check | None = None, state: StateStorage | None = None) -> Function:
    """A single kernel is left as it is."""
    state = state or StateStorage(program)
    if not (program.cuts or check or state.appends) and len(cases := lower(program.parts[0], ())) == 1:
        return cases[0].schedule
    callee = cache(lambda part, rooms: _Callee(part, lower(part, rooms)))
    buffers = _Buffers(program, check, state)
    setup: list[Stmt] = []
    body: list[Stmt] = []
    for part, tensors in [*program.calls, *(check.program.calls if check else ())]:
        rooms = state.rooms([*map(buffers.owner_of, tensors)])
        preparing, running = callee(part, rooms).invoke([*map(buffers.of, tensors)])
        setup += preparing
        (setup if part.runs_once else body).extend(running)

    parameters = dict(buffers.parameters)
    read_at_calls = set(accessed(tuple(body)))
    for buffer in accessed(tuple(setup)):
        if buffer in read_at_calls:
            parameters.setdefault(buffer, "prepared")
    sizes = (*program.dag.sizes, *state.capacities)
    return Function(tuple(parameters.items()), _allocating(setup, parameters), _allocating(body, parameters), sizes)


class _Buffers:
    """The memory behind each of a program's stored tensors."""

    def __init__(self, program: Program, check: Check | None, state: StateStorage) -> None:
        self._program, self._aliases = program, dict(program.aliases)
        self._buffers: dict[Tensor, Buffer] = {}
        self._named, inputs = set(program.dag.ops), set(program.dag.inputs)
        for append in state.appends.values():
            self._buffers[self.owner_of(append.new)] = replace(self.of(append.new), shape=append.buffer_shape)
        self.parameters: dict[Buffer, Role] = {}
        for position, tensor in enumerate(program.dag.arguments):
            role: Role = "constant" if position in program.constants else "input" if tensor in inputs else "output"
            self.parameters[self.of(tensor)] = role
        self._buffers |= {append.old: self.of(append.new) for append in state.appends.values()}
        if check:
            self._aliases |= zip(check.program.dag.inputs, [*map(self.owner_of, check.inputs)], strict=True)
            self._aliases |= {alias: self.owner_of(owner) for alias, owner in check.program.aliases.items()}
            self.parameters[self.of(check.program.dag.outputs[0])] = "status"

    def owner_of(self, tensor: Tensor) -> Tensor:
        return self._aliases.get(tensor, tensor)

    def of(self, tensor: Tensor) -> Buffer:
        owner = self.owner_of(tensor)
        if owner not in self._buffers:
            name = self._program.dag.name_of(tensor) if tensor.op in self._named else tensor.name
            self._buffers[owner] = Buffer(name, tensor.dtype, tensor.shape)
        return self._buffers[owner]


class _Callee:
    """A lowered task. A setup runs once for each set of constants, however many of the task's schedules have it."""

    def __init__(self, part: Part, cases: Lowered) -> None:
        functions = dict.fromkeys(case.schedule for case in reversed(cases))
        names = (f"{part.name}.case{number}" if number else part.name for number in range(len(functions)))
        versions = {function: _Version(name, function) for name, function in zip(names, functions, strict=True)}
        self._cases = [(within(part.extents, ranges), versions[function]) for ranges, function in reversed(cases)]
        self._packed: dict[tuple[str, tuple[Buffer, ...]], list[Buffer]] = {}

    def invoke(self, arguments: Sequence[Buffer]) -> tuple[Block, Block]:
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
            running = guarded(condition, _invocation(version.main, actual), running)
        return preparing, running


class _Version:
    """One of a task's schedules as routines. `packing` is the same for those whose setups are."""

    def __init__(self, name: str, function: Function) -> None:
        self.arguments = [buffer for buffer, role in function.parameters if role != "prepared"]
        self.prepared = [buffer for buffer, role in function.parameters if role == "prepared"]
        self.setup = _routine(f"{name}.setup", function, function.setup)
        self.main = _routine(name, function, function.body)
        self.packing = format_function(replace(function, body=())) if function.sizes else ""


def _routine(name: str, function: Function, block: Block) -> Routine:
    """It takes only what it uses, so that a constant that was packed need not be kept."""
    used = set(accessed(block))
    return Routine(name, tuple(buffer for buffer, _ in function.parameters if buffer in used), block)


def _invocation(routine: Routine, actual: dict[Buffer, Buffer]) -> Block:
    return (Invoke(routine, tuple(actual[buffer] for buffer in routine.parameters)),) if routine.body else ()


def _allocating(calls: Sequence[Stmt], parameters: dict[Buffer, Role]) -> Block:
    """A buffer is allocated where it is first written, so that its life is short."""
    known = set(parameters)
    block: list[Stmt] = []
    for call in calls:
        new = [buffer for buffer in accessed((call,)) if buffer not in known]
        block += [*map(Allocate, new), call]
        known.update(new)
    return tuple(block)
