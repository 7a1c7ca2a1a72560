"""A schedule as the Python source that rebuilds it."""

import json
import keyword
import re
import textwrap
from collections.abc import Iterable, Sequence

from tilewright.ir import Axis, Dag, Tensor, UniqueNames
from tilewright.schedule import steps
from tilewright.schedule.state import THREAD_TAGS, ScheduleState, StageState

_LONGEST_NAME = 48
_SEVERAL = steps.PackFactors | steps.Widen  # They return a tuple, even of one stage.


def to_python(schedule: ScheduleState[StageState]) -> str:
    imports, start = ["from tilewright import te"], ["s = te.create_schedule(tensors)"]
    if schedule.arguments:
        imports, start = ["import tilewright as tw", *imports], variant_statements(schedule.arguments)
    body = "\n".join([*imports, "", *start, *schedule_statements(schedule), "return s"])
    return f"def schedule(tensors):\n{textwrap.indent(body, '    ')}\n"


def variant_statements(arguments: Sequence[Tensor]) -> list[str]:
    """Statements that start a schedule `s` for a definition of its own."""
    return [
        f"variant = tw.Dag.from_json({Dag(arguments).to_json()!r}).arguments",
        "s = te.create_schedule(variant)",
        "s.arguments = variant",
    ]


def schedule_statements(schedule: ScheduleState[StageState]) -> list[str]:
    """Statements that apply the steps to a fresh schedule `s`. They find stages by position, never by name."""
    writer = _Writer(ScheduleState(schedule.outputs))
    for step in schedule.steps:
        writer.write(step)
    return [*writer.lookups, *writer.lines]


def _identifier(name: str) -> str:
    short = re.sub(r"\.(o)uter|\.(i)nner", r"_\1\2", name).replace(".fused", "")
    word = re.sub(r"[^A-Za-z0-9]+", "_", short).strip("_")[:_LONGEST_NAME]
    return word if word[:1].isalpha() else f"t{word}"


def _targets(names: Sequence[str]) -> str:
    return f"({names[0]},)" if len(names) == 1 else ", ".join(names)


class _Writer:
    def __init__(self, schedule: ScheduleState[StageState]) -> None:
        self._schedule = schedule
        self._names: UniqueNames[object] = UniqueNames([*keyword.kwlist, "s", "te", "tensors", "schedule", "program"])
        self._variables: dict[StageState, str] = {}
        self._loops: dict[StageState, dict[Axis, str]] = {}
        self.lookups: list[str] = []
        self.lines: list[str] = []

    def _fresh(self, name: str) -> str:
        return self._names(object(), _identifier(name))

    def _tensor(self, stage: StageState) -> str:
        if stage not in self._variables:
            self._variables[stage] = self._fresh(stage.name)
            self.lookups.append(f"{self._variables[stage]} = s.stages[{stage.number}].tensor")
        return self._variables[stage]

    def _name_loops(self, stage: StageState, loops: Iterable[Axis]) -> list[str]:
        names = {loop: self._fresh(f"{self._tensor(stage)}_{loop.name}") for loop in loops}
        self._loops.setdefault(stage, {}).update(names)
        return list(names.values())

    def _leaves(self, stage: StageState) -> list[str]:
        if stage not in self._loops and (names := self._name_loops(stage, stage.leaf_iter_vars)):
            self.lines.append(f"{_targets(names)} = s[{self._tensor(stage)}].leaf_iter_vars")
        return [self._loops[stage][loop] for loop in stage.leaf_iter_vars]

    def write(self, step: steps.Step) -> None:
        stage = self._schedule.numbered(step.stage)
        call, count = self._call(stage, step), len(self._schedule.stages)
        ops = {each: each.op for each in self._loops}
        made = self._schedule.apply(step)
        self._loops = {each: loops for each, loops in self._loops.items() if each.op is ops[each]}
        if added := [self._schedule.numbered(number) for number in range(count, len(self._schedule.stages))]:
            self._variables.update({each: self._fresh(each.name) for each in added})
            first = "[0]" if isinstance(step, steps.Rfactor | steps.Separate) and len(made) > 1 else ""
            names = [self._variables[each] for each in added]
            call = f"{_targets(names) if isinstance(step, _SEVERAL) else ', '.join(names)} = {call}{first}"
        elif made is not None:
            call = f"{', '.join(self._name_loops(stage, made if isinstance(made, tuple) else [made]))} = {call}"
        self.lines.append(call)

    def _call(self, stage: StageState, step: steps.Step) -> str:
        tensor = self._tensor(stage)
        match step:
            case steps.CacheRead():
                readers = ", ".join(self._tensor(self._schedule.numbered(number)) for number in step.readers)
                source = f"{tensor}.op.output({step.output})" if step.output else tensor
                return f's.cache_read({source}, "{step.scope}", [{readers}])'
            case steps.CacheWrite():
                return f's.cache_write({tensor}, "{step.scope}")'
            case steps.Separate():
                return f"s.separate({tensor}, {self._leaves(stage)[step.loop]})"
            case steps.Winograd():
                return f"s.winograd({tensor}, {step.size})"
            case steps.OnlineSoftmax():
                return f"s.online_softmax({tensor}, {step.rows}, {step.keys}, {step.columns})"
            case steps.PackFactors():
                axis = "None" if step.axis < 0 else f"s[{tensor}].op.reduce_axis[{step.axis}]"
                return f"s.pack_factors({tensor}, {json.dumps(step.instruction)}, {axis}, weights={step.weights})"
            case steps.Widen():
                return f"s.widen({tensor})"
            case steps.Rfactor():
                return f"s.rfactor({tensor}, {self._leaves(stage)[step.loop]}, factor_axis={step.position})"
        return f"s[{tensor}].{self._method(stage, step)}"

    def _method(self, stage: StageState, step: steps.Step) -> str:
        match step:
            case steps.Split():
                argument = "nparts" if step.fixes_outer else "factor"
                return f"split({self._leaves(stage)[step.loop]}, {argument}={step.length})"
            case steps.Fuse():
                return f"fuse({', '.join(self._leaves(stage)[step.loop : step.loop + step.count])})"
            case steps.Reorder():
                leaves = self._leaves(stage)
                return f"reorder({', '.join(leaves[position] for position in step.order)})"
            case steps.Mark() if step.kind in THREAD_TAGS:
                return f'bind({self._leaves(stage)[step.loop]}, te.thread_axis("{step.kind}"))'
            case steps.Mark():
                return f"{step.kind}({self._leaves(stage)[step.loop]})"
            case steps.Tensorize():
                return f"tensorize({self._leaves(stage)[step.loop]}, {json.dumps(step.instruction)})"
            case steps.AutoUnroll():
                return f'pragma({self._leaves(stage)[step.loop]}, "auto_unroll_max_step", {step.max_steps})'
            case steps.Prefetch():
                source = self._tensor(self._schedule.numbered(step.source))
                return f"prefetch({source}, {self._leaves(stage)[step.loop]}, {step.distance})"
            case steps.ComputeAt():
                target = self._schedule.numbered(step.target)
                return f"compute_at(s[{self._tensor(target)}], {self._leaves(target)[step.loop]})"
            case steps.StorageAlign():
                axis = f"s[{self._tensor(stage)}].op.axis[{step.dimension}]"
                return f"storage_align({axis}, {step.factor}, {step.offset})"
        # Any other step is the method of its name, given its fields.
        method = re.sub(r"(?<=.)(?=[A-Z])", "_", type(step).__name__).lower()
        _, *values = vars(step).values()
        return f"{method}({', '.join(map(json.dumps, values))})"
