"""The space and the formula for a task's kind of target, and what follows from them without measuring."""

from collections.abc import Sequence

from tilewright.cost.estimate import Estimate
from tilewright.cost.formula import estimate_cpu
from tilewright.schedule import Schedule
from tilewright.search.cpu.sketch import CpuSpace
from tilewright.search.space import Choices, Rule, Space
from tilewright.task import Task


def automatic_space(task: Task, rules: Sequence[Rule] = ()) -> Space:
    if task.target.kind == "llvm":
        return CpuSpace(task, rules)
    from tilewright.search import gpu

    return gpu.automatic_space(task, rules)


def estimate(task: Task, schedule: Schedule) -> Estimate:
    if task.target.kind == "llvm":
        return estimate_cpu(task, schedule)
    from tilewright.search import gpu

    return gpu.estimate(task, schedule)


def default_schedule(task: Task) -> Schedule:
    return automatic_space(task)(Choices())
