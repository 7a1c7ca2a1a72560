"""Calling a template: its stages join the caller's DAG, marked so that they become one task with its space."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, ParamSpec

from tilewright.errors import DefinitionError
from tilewright.ir import Dag, PlaceholderOp, Tensor, copy_operations
from tilewright.schedule import Schedule
from tilewright.space import Choices, Space
from tilewright.task import Task
from tilewright.template.knobs import Knobs

Parameters = ParamSpec("Parameters")


def template(function: Callable[Concatenate[Knobs, Parameters], Schedule]) -> Callable[Parameters, Any]:
    """Make an operator that brings its own search space. ::

        @tw.template
        def doubled(knobs, x):
            y = te.compute(x.shape, lambda i: 2 * x[i])
            s = te.create_schedule(y)
            outer, inner = knobs.split("width", s[y], y.op.axis[0], default=8)
            s[y].vectorize(inner)
            return s

        y = doubled(te.placeholder((100,)))

    Wherever in a computation or a model the tensor is, its stages become one task. `tw.tune` searches the knobs, and
    `tw.build` uses the best record, or else the knobs' defaults.

    :param function: It takes `Knobs` and then the operator's arguments, defines one output, and returns that output's
        schedule. It runs again for each candidate. A knob may change the stages, but not the output's shape or dtype.
    :return: The operator. It is called without `knobs`, and returns the tensor, or a tuple if the output has several.
    """

    @functools.wraps(function)
    def operator(*arguments: Parameters.args, **options: Parameters.kwargs) -> Any:
        outputs = _Call(function, arguments, options).outputs
        return outputs[0] if len(outputs) == 1 else outputs

    return operator


class _Call:
    """The function only ever sees placeholders, so that its schedule ends at its own inputs."""

    def __init__(self, function: Callable[..., Schedule], arguments: Any, options: Mapping[str, Any]) -> None:
        self._function = function
        stand_ins: dict[Tensor, Tensor] = {}

        def stand_in(tensor: Tensor) -> Tensor:
            return stand_ins.setdefault(tensor, PlaceholderOp(tensor.name, tensor.shape, tensor.dtype).output())

        self._arguments, self._options = _mapped(stand_in, (arguments, options))
        (last,) = self._schedule(Choices(), {}).outputs
        dag = Dag([*stand_ins.values(), *last.outputs])
        read = {tensor for op in dag.ops for tensor in op.input_tensors}
        self._inputs = [tensor for tensor in _placeholders(dag) if tensor in read]
        copies = copy_operations(dag.ops, {ours: theirs for theirs, ours in stand_ins.items()})
        for op in dag.ops:
            if not isinstance(op, PlaceholderOp):
                copies[op.output()].op.attrs = {**op.attrs, "space": self}
        self.outputs = tuple(copies[tensor] for tensor in last.outputs)

    def _schedule(self, choices: Choices, inputs: Mapping[Tensor, Tensor]) -> Schedule:
        arguments, options = _mapped(lambda tensor: inputs.get(tensor, tensor), (self._arguments, self._options))
        schedule = self._function(Knobs(choices), *arguments, **options)
        name = self._function.__name__
        if not isinstance(schedule, Schedule):
            raise DefinitionError(
                f"the template {name!r} must return the schedule of one output, "
                f"as te.create_schedule(output) makes it, not {type(schedule).__name__}"
            )
        if len(schedule.outputs) != 1:
            raise DefinitionError(f"the template {name!r} schedules {len(schedule.outputs)} outputs, and may have one")
        return schedule

    def __call__(self, task: Task) -> Space:
        """The task is a copy of the stages, so it reads its inputs in the same order."""
        inputs = dict(zip(self._inputs, _placeholders(task.dag), strict=False))

        def space(choices: Choices) -> Schedule:
            schedule = self._schedule(choices, inputs)
            own = {tensor: schedule.outputs[0].output(tensor.value_index) for tensor in task.dag.outputs}
            if any((new.shape, new.dtype) != (old.shape, old.dtype) for old, new in own.items()):
                raise DefinitionError(f"a knob of {self._function.__name__!r} changes its result's shape or dtype")
            schedule.arguments = [own.get(tensor, tensor) for tensor in task.dag.arguments]
            return schedule

        return space


def _placeholders(dag: Dag) -> list[Tensor]:
    return [op.output() for op in dag.ops if op.output() in dag.inputs]


def _mapped(convert: Callable[[Tensor], Tensor], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_mapped(convert, entry) for entry in value)
    if type(value) is dict:
        return {key: _mapped(convert, entry) for key, entry in value.items()}
    return convert(value) if isinstance(value, Tensor) else value
