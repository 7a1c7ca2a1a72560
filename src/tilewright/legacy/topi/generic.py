"""`tvm.topi.generic`, whose schedules are the plain loops. Those of `x86` and `cuda` are the `default_schedule`."""

from collections.abc import Callable
from typing import Any

from tilewright import Dag, te
from tilewright.adapter import Workload
from tilewright.legacy.autotvm.templates import register_topi_compute, register_topi_schedule
from tilewright.legacy.target import Target
from tilewright.legacy.te.schedule import AutoInlineInjective, Schedule, create_schedule, inputs_and_outputs


def inlined(outs: Any) -> Schedule:
    AutoInlineInjective(schedule := create_schedule(outs))
    return schedule


def default_schedule(kind: str, outs: Any) -> te.Schedule:
    inputs, outputs = inputs_and_outputs(create_schedule(outs))
    dag = Dag(inputs + outputs)
    if dag.sizes:  # The default schedule is worked out from sizes.
        return inlined(outs)
    current = Target.current()
    target = current if current and Target(kind).keys[-1] in current.keys else Target(kind)
    (default,) = Workload(dag).defaults(target.to_native())
    return Schedule.replay(outs, default.steps)


def every_schedule_is(schedule: Callable[[Any], te.Schedule]) -> Callable[[str], Any]:
    """A module-level `__getattr__` that serves schedule_dense, schedule_softmax and the rest."""

    def find(name: str) -> Any:
        if not name.startswith("schedule_"):
            raise AttributeError(f"this part of topi has schedules but no {name!r}; use the operators in topi.nn")
        return lambda outs, layout=None: schedule(outs)  # Those for pooling are told the layout.

    return find


def register_task(name: str, operator: Callable[..., Any], kind: str) -> Callable[..., Any]:
    """Make `operator` known to `autotvm.task.create`, and return it."""
    register_topi_compute(name, lambda cfg, *args: operator(*args))
    register_topi_schedule(name, lambda cfg, outs: default_schedule(kind, outs))
    return operator


schedule_injective = schedule_elemwise = schedule_broadcast = schedule_reduce = inlined
__getattr__ = every_schedule_is(create_schedule)
