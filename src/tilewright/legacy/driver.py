"""`tvm.build` and `tvm.lower`."""

from collections.abc import Sequence
from typing import Any, Self

import tilewright as tw
from tilewright import ProgramSchedule, te
from tilewright.adapter import steps
from tilewright.errors import CallError
from tilewright.legacy.runtime.module import Function, Module
from tilewright.legacy.target import Target, chosen_target
from tilewright.legacy.te.schedule import inputs_and_outputs, with_whole_arguments
from tilewright.legacy.transform import PassContext
from tilewright.legacy.unsupported import refuse
from tilewright.te import Schedule, Tensor


class Lowered:
    """A copy of a schedule as it stood, with its arguments."""

    def __init__(self, schedule: Any, args: Sequence[Any] | None, name: str, binds: Any) -> None:
        if binds:
            refuse("build.binds")
        if not isinstance(schedule, Schedule | ProgramSchedule) or not isinstance(args, list | tuple):
            raise CallError("expected a schedule from te.create_schedule, and a list of the argument tensors")
        self.name, self.arguments = name, list(args)
        self.schedule: Any = schedule
        self.spare: list[Tensor] = []  # Outputs that are not arguments.
        self.unlisted: list[Tensor] = []  # Inputs that are not, which can be printed but not built.
        if isinstance(schedule, Schedule):
            kept = list(schedule.steps)
            if PassContext.current().config.get("tir.disable_vectorize"):
                kept = [step for step in kept if not (isinstance(step, steps.Mark) and step.kind == "vectorize")]
            self.schedule = Schedule.replay(schedule.outputs, kept)
            self.arguments = [_unread(x) if isinstance(x, Tensor) and x not in schedule else x for x in args]
            inputs, outputs = inputs_and_outputs(schedule)
            listed = set(args)
            self.unlisted, self.spare = [x for x in inputs if x not in listed], [x for x in outputs if x not in listed]

    def function(self, target: Target) -> Function:
        schedule = self.schedule
        if isinstance(schedule, Schedule):
            schedule = with_whole_arguments(schedule, self.arguments)
        return Function([*self.arguments, *self.spare], len(self.spare), schedule, target)


def _unread(tensor: Tensor) -> Tensor:
    """An argument that the schedule does not know is neither read nor written, however it was defined."""
    return te.placeholder(tensor.shape, tensor.dtype, tensor.name)


class IRModule(Lowered):
    """What `lower` returns, which prints as its loops."""

    def __init__(self, schedule: Any, args: Sequence[Any] | None, name: str, binds: Any) -> None:
        super().__init__(schedule, args, name, binds)
        arguments = [_unread(each) if self._is_moved(each) else each for each in self.arguments]
        self._text = tw.lower([*arguments, *self.unlisted, *self.spare], self.schedule)

    def _is_moved(self, argument: Any) -> bool:
        if isinstance(self.schedule, Schedule) and isinstance(argument, Tensor) and argument in self.schedule:
            return bool(self.schedule[argument].inlined or self.schedule[argument].attachment)
        return False

    def __getitem__(self, name: str) -> Self:
        if name not in ("main", self.name):
            raise CallError(f"the lowered function is called {self.name!r}, not {name!r}")
        return self

    def script(self, *_: Any, **__: Any) -> str:
        return self._text

    __repr__ = astext = script

    def show(self, *_: Any, **__: Any) -> None:
        print(self._text)


def lower(
    inp: Any, args: Sequence[Any] | None = None, name: str = "main", binds: Any = None, simple_mode: bool = False
) -> IRModule:
    return inp if isinstance(inp, IRModule) else IRModule(inp, args, name, binds)


def build(
    inputs: Any,
    args: Any = None,
    target: Any = None,
    target_host: Any = None,
    runtime: Any = None,
    name: str = "default_function",
    binds: Any = None,
) -> Module:
    name = runtime if isinstance(runtime, str) else name  # TVM 0.8 has no `runtime`.
    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    functions = {}
    for entry in listed:
        lowered = entry if isinstance(entry, IRModule) else Lowered(entry, args, name, binds)
        functions[lowered.name] = lowered.function(chosen_target(target))
    return Module(functions)
