"""Links a program's tasks into one function, in which each distinct task is one routine."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.compiler import compile_function, lower_task
from tilewright.ir import Tensor
from tilewright.lower.loops import Allocate, Block, Buffer, Function, Invoke, Role, Routine, accessed
from tilewright.machine import Target
from tilewright.program.choose import schedule_program
from tilewright.program.program import Check, Program
from tilewright.program.schedule import ProgramSchedule
from tilewright.runtime import Artifact


def compile_program(schedule: ProgramSchedule, target: Target) -> Artifact:
    program, functions = schedule.program, _lowered(schedule, target)
    if (check := program.check()) is None:
        return compile_function(link(program, functions), target)
    functions += _lowered(schedule_program(check.program, target), target)
    return replace(compile_function(link(program, functions, check), target), checks=check.checks)


def _lowered(schedule: ProgramSchedule, target: Target) -> list[Function]:
    return [lower_task(*each) for each in schedule.scheduled_tasks(target)]


def link(program: Program, functions: Sequence[Function], check: Check | None = None) -> Function:
    """`functions` are the lowered parts, and then the check's. A single kernel is left as it is."""
    if not program.cuts and check is None:
        return functions[0]
    programs = [program, check.program] if check else [program]
    parts = (part for each in programs for part in each.parts)
    callees = {part: _Callee(part.name, function) for part, function in zip(parts, functions, strict=True)}
    buffers = _Buffers(program, check)
    setup: list[Invoke] = []
    body: list[Invoke] = []
    for part, tensors in (call for each in programs for call in each.calls):
        preparing, running = callees[part].invoke([buffers.of(tensor) for tensor in tensors])
        setup += preparing
        (setup if part.runs_once else body).extend(running)

    parameters = dict(buffers.parameters)
    read_at_calls = {buffer for call in body for buffer in call.arguments}
    for call in setup:
        for buffer in call.arguments:
            if buffer in read_at_calls:
                parameters.setdefault(buffer, "prepared")
    return Function(
        tuple(parameters.items()), _allocating(setup, parameters), _allocating(body, parameters), program.dag.sizes
    )


class _Buffers:
    """The memory behind each of a program's stored tensors."""

    def __init__(self, program: Program, check: Check | None) -> None:
        self._program, self._aliases = program, dict(program.aliases)
        self._buffers: dict[Tensor, Buffer] = {}
        self._named, inputs = set(program.dag.ops), set(program.dag.inputs)
        self.parameters: dict[Buffer, Role] = {}
        for position, tensor in enumerate(program.dag.arguments):
            role: Role = "constant" if position in program.constants else "input" if tensor in inputs else "output"
            self.parameters[self.of(tensor)] = role
        if check:
            self._aliases |= check.program.aliases
            self._buffers |= zip(check.program.dag.inputs, map(self.of, check.inputs), strict=True)
            self.parameters[self.of(check.program.dag.outputs[0])] = "status"

    def of(self, tensor: Tensor) -> Buffer:
        owner = self._aliases.get(tensor, tensor)
        if owner not in self._buffers:
            name = self._program.dag.name_of(tensor) if tensor.op in self._named else tensor.name
            self._buffers[owner] = Buffer(name, tensor.dtype, tensor.shape)
        return self._buffers[owner]


class _Callee:
    """A lowered task, whose setup runs once for each set of constants that it is called with."""

    def __init__(self, name: str, function: Function) -> None:
        self._arguments = [buffer for buffer, role in function.parameters if role != "prepared"]
        self._prepared = [buffer for buffer, role in function.parameters if role == "prepared"]
        self._setup = _routine(f"{name}.setup", function, function.setup)
        self._main = _routine(name, function, function.body)
        self._packed: dict[tuple[Buffer, ...], dict[Buffer, Buffer]] = {}

    def invoke(self, arguments: Sequence[Buffer]) -> tuple[list[Invoke], list[Invoke]]:
        """What must run once beforehand, and what runs at each call."""
        actual = dict(zip(self._arguments, arguments, strict=True))
        constants = tuple(actual[buffer] for buffer in self._setup.parameters if buffer in actual)
        is_new = constants not in self._packed
        if is_new:
            self._packed[constants] = {buffer: replace(buffer) for buffer in self._prepared}
        actual |= self._packed[constants]
        return _invocation(self._setup, actual) if is_new else [], _invocation(self._main, actual)


def _routine(name: str, function: Function, block: Block) -> Routine:
    """It takes only what it uses, so that a constant that was packed need not be kept."""
    used = set(accessed(block))
    return Routine(name, tuple(buffer for buffer, _ in function.parameters if buffer in used), block)


def _invocation(routine: Routine, actual: dict[Buffer, Buffer]) -> list[Invoke]:
    return [Invoke(routine, tuple(actual[buffer] for buffer in routine.parameters))] if routine.body else []


def _allocating(calls: Sequence[Invoke], parameters: dict[Buffer, Role]) -> Block:
    """A buffer is allocated where it is first written, so that its life is short."""
    known = set(parameters)
    block: list[Allocate | Invoke] = []
    for call in calls:
        block += [Allocate(buffer) for buffer in dict.fromkeys(call.arguments) if buffer not in known]
        block.append(call)
        known.update(call.arguments)
    return tuple(block)
