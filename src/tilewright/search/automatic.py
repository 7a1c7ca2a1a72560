"""The space and the formula for a task's kind of target, and what follows from them without measuring."""

from collections.abc import Callable, Sequence

from tilewright.devices import device_of
from tilewright.ir import Dag, PlaceholderOp
from tilewright.schedule import Schedule
from tilewright.space import Choices, Estimate, Rule, Space
from tilewright.task import Task


def automatic_space(task: Task, rules: Sequence[Rule] = ()) -> Space:
    return device_of(task.target).space(task, rules)


def estimate(task: Task, schedule: Schedule) -> Estimate:
    return device_of(task.target).estimate(task, schedule)


def template_in(dag: Dag) -> Callable[[Task], Space] | None:
    """The user's function from a task to its space, if one call of a template made all the stages."""
    first, *others = (op.attrs.get("space") for op in dag.ops if not isinstance(op, PlaceholderOp))
    return first if all(other is first for other in others) else None


def task_space(task: Task, rules: Sequence[Rule] = ()) -> Space:
    """Its template's space if it has one, and else the automatic one."""
    template = template_in(task.dag)
    return template(task) if template else automatic_space(task, rules)


def default_schedule(task: Task) -> Schedule:
    return task_space(task)(Choices())
