"""What goes into the measurement of one of AutoTVM's configs, and what comes out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright import Dag
from tilewright.legacy.autotvm.space import ConfigEntity, InstantiationError
from tilewright.legacy.autotvm.templates import Task
from tilewright.legacy.logs import MeasureErrorNo
from tilewright.legacy.te.schedule import with_whole_arguments
from tilewright.te import PlaceholderOp, Schedule

__all__ = ["MeasureErrorNo"]


class MeasureInput(NamedTuple):
    target: Any
    task: Task
    config: ConfigEntity


class MeasureResult(NamedTuple):
    costs: Sequence[Any]  # On failure, the cause.
    error_no: int
    all_cost: float
    timestamp: float


Record = tuple[MeasureInput, MeasureResult]


class _Settings:
    """Trials are built and timed by Tilewright's own workers, which choose their own repeats and time limits."""

    def __init__(self, *_: Any, **named: Any) -> None:
        vars(self).update(named)


class LocalBuilder(_Settings):
    pass


class LocalRunner(_Settings):
    pass


def measure_option(builder: Any, runner: Any) -> dict[str, Any]:
    return {
        "builder": LocalBuilder() if builder == "local" else builder,
        "runner": LocalRunner() if runner == "local" else runner,
    }


def scheduled(task: Task, config: ConfigEntity) -> Schedule:
    """The template's schedule, with its own tensors as `arguments`."""
    config.errors.clear()
    schedule, tensors = task.instantiate(config)
    if config.errors:
        raise InstantiationError("; ".join(config.errors))
    schedule = with_whole_arguments(schedule, tensors)
    # Workers find the stages from the arguments, so these must hold every output of the schedule.
    known = [x for x in tensors if isinstance(x.op, PlaceholderOp) or x in schedule]
    outputs = [tensor for op in schedule.outputs for tensor in op.outputs]
    schedule.arguments = Dag(dict.fromkeys([*known, *outputs])).arguments
    return schedule
