"""AutoTVM's templates, and the tasks made from them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from tilewright.adapter import operation_flops, producers_first
from tilewright.legacy.auto_scheduler.workload_registry import as_json, with_placeholders
from tilewright.legacy.autotvm.space import ConfigSpace, FallbackConfigEntity
from tilewright.legacy.error import ArgumentError, RegistryError
from tilewright.legacy.target import Target, chosen_target
from tilewright.te import ComputeOp, PlaceholderOp, Schedule, Tensor

#: For each task name, its "template", or its "compute" and "schedule".
TASK_TABLE: dict[str, dict[str, Callable[..., Any]]] = {}


def serialize_args(value: Any) -> Any:
    """Arguments as nested tuples of what JSON holds."""
    if isinstance(value, Tensor):
        return "TENSOR", tuple(size if isinstance(size, int) else str(size) for size in value.shape), value.dtype
    if isinstance(value, list | tuple):
        return tuple(map(serialize_args, value))
    is_plain = isinstance(value, str | int | float | None) and not isinstance(value, np.generic)
    return value if is_plain else as_json(value)


def args_to_workload(args: Sequence[Any], task_name: str | None = None) -> tuple[Any, ...]:
    return (*([task_name] if task_name else []), *serialize_args(args))


class DispatchContext:
    """Where a template's config comes from: a stack of these, with the fallbacks at the bottom."""

    current: ClassVar["DispatchContext"]

    def __init__(self) -> None:
        self._outer = DispatchContext.current

    def query(self, target: Any, workload: Any) -> ConfigSpace:
        config = self._query_inside(target, workload)
        return self._outer.query(target, workload) if config is None else config

    def _query_inside(self, target: Any, workload: Any) -> ConfigSpace | None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        self._outer, DispatchContext.current = DispatchContext.current, self
        return self

    def __exit__(self, *_: object) -> None:
        DispatchContext.current = self._outer


class ApplyConfig(DispatchContext):
    def __init__(self, config: ConfigSpace) -> None:
        super().__init__()
        self.config = config

    def _query_inside(self, target: Any, workload: Any) -> ConfigSpace:
        return self.config


class FallbackContext(DispatchContext):
    """Keeps each fallback, so that a schedule function sees what its compute function set."""

    def __init__(self) -> None:
        self.memory: dict[object, FallbackConfigEntity] = {}

    def _query_inside(self, target: Any, workload: Any) -> ConfigSpace:
        return self.memory.setdefault((str(target), workload), FallbackConfigEntity())

    def clear_cache(self, target: Any, workload: Any) -> None:
        self.memory.pop((str(target), workload), None)


DispatchContext.current = FallbackContext()


def _config_for(workload: Any) -> ConfigSpace:
    return DispatchContext.current.query(chosen_target(None), workload)


def get_config() -> ConfigSpace:
    return _config_for(None)


def _registering(role: str, name: str, wrap: Callable[..., Any], function: Any) -> Any:
    if function is None:  # As a decorator.
        return functools.partial(_registering, role, name, wrap)
    if role in TASK_TABLE.setdefault(name, {}):
        raise ArgumentError(f"a {role} is already registered for the task {name!r}")

    @functools.wraps(function)
    def wrapper(*args: Any, **named: Any) -> Any:
        return wrap(function, *args, **named)

    TASK_TABLE[name][role] = wrapper
    return wrapper


def template(task_name: Any, func: Any = None) -> Any:
    if callable(task_name):  # Before TVM 0.7, a template went by the name of its function.
        return template(task_name.__name__, task_name)
    if not isinstance(task_name, str):
        raise ArgumentError('a template needs a name, as in @autotvm.template("demo/matmul")')

    def call(function: Any, *args: Any) -> Any:
        with ApplyConfig(_config_for(args_to_workload(args, task_name))):
            return function(*args)

    return _registering("template", task_name, call, func)


def register_topi_compute(task_name: str, func: Any = None) -> Any:
    def call(function: Any, *args: Any) -> Any:
        workload = args_to_workload(args, task_name)
        result = function(_config_for(workload), *args)
        op = (result if isinstance(result, Tensor) else result[0]).op
        op.attrs = {**op.attrs, "workload": workload}
        return result

    return _registering("compute", task_name, call, func)


def register_topi_schedule(task_name: str, func: Any = None) -> Any:
    def call(function: Any, outs: Any, *args: Any, **named: Any) -> Any:
        ops = producers_first(tensor.op for tensor in ([outs] if isinstance(outs, Tensor) else outs))
        workloads = [op.attrs["workload"] for op in ops if op.attrs.get("workload", [None])[0] == task_name]
        if not workloads:
            raise RegistryError(f"none of these tensors comes from the compute function registered as {task_name!r}")
        return function(_config_for(workloads[-1]), outs, *args, **named)

    return _registering("schedule", task_name, call, func)


def compute_flop(sch: Schedule) -> float:
    return float(sum(operation_flops(op) for op in producers_first(sch.outputs) if isinstance(op, ComputeOp)))


def _instantiate(name: str, args: Sequence[Any]) -> tuple[Schedule, list[Tensor]]:
    functions = TASK_TABLE.get(name, {})
    if "template" in functions:
        schedule, tensors = functions["template"](*with_placeholders(args))
        return schedule, list(tensors)
    if len(functions) < 2:
        raise RegistryError(f"no template, and no pair of compute and schedule, is registered under the name {name!r}")
    result = functions["compute"](*with_placeholders(args))
    outputs = [result] if isinstance(result, Tensor) else list(result)
    reached = list(outputs)
    for tensor in reached:  # Breadth first, as the list grows.
        reached += [source for source in tensor.op.input_tensors if source not in reached]
    return functions["schedule"](outputs), [*outputs, *(x for x in reached if isinstance(x.op, PlaceholderOp))]


class Task:
    """One from a log has only its name and arguments."""

    def __init__(self, name: str, args: Sequence[Any]) -> None:
        self.name, self.args = name, serialize_args(args)
        self.kwargs: dict[str, Any] = {}
        self.config_space, self.flop = ConfigSpace(), 0.0
        self.target: Any = None
        self.target_host: Any = None

    @property
    def workload(self) -> tuple[Any, ...]:
        return self.name, *self.args

    def instantiate(self, config: ConfigSpace) -> tuple[Schedule, list[Tensor]]:
        with ApplyConfig(config), chosen_target(self.target):
            return _instantiate(self.name, self.args)

    def __repr__(self) -> str:
        return f"Task(func_name={self.name}, args={self.args}, kwargs={self.kwargs}, workload={self.workload})"


def create(task_name: Any, args: Sequence[Any], target: Any, target_host: Any = None) -> Task:
    """`task_name` may be the template itself, as it was before TVM 0.7."""
    if callable(task_name):
        names = (name for name, functions in TASK_TABLE.items() if task_name in functions.values())
        task_name = next(names, task_name.__name__)
    task = Task(task_name, args)
    task.target = Target(target, target_host)
    task.target_host = task.target.host
    schedule, _ = task.instantiate(task.config_space)
    task.flop = task.config_space.flop or compute_flop(schedule)
    return task
