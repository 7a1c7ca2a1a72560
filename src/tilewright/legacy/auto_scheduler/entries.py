"""What one of Ansor's records is made of: a task, a state and a result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilewright.legacy.auto_scheduler.loop_state import State, StateObject
from tilewright.legacy.containers import box
from tilewright.legacy.target import Target

MAX_FLOAT = 1e10  # The cost of a failure.


class _Hardware(NamedTuple):
    num_cores: int
    vector_unit_bytes: int
    cache_line_bytes: int
    max_shared_memory_per_block: int
    max_local_memory_per_block: int
    max_threads_per_block: int
    max_vthread_extent: int
    warp_size: int


def HardwareParams(*values: int | None, target: Any = None, target_host: Any = None, **named: int | None) -> _Hardware:
    """Written to logs. The search itself goes by the native description of the machine."""
    listed = dict(zip(_Hardware._fields, values, strict=False)) | named
    given = {name: value for name, value in listed.items() if value is not None}
    if len(given) == len(_Hardware._fields):
        return _Hardware(**given)
    machine = Target(target or "llvm").to_native()
    if gpu := machine.device:
        usual = _Hardware(-1, 16, 64, gpu.shared_bytes, 2**31 - 1, gpu.max_threads, gpu.warp_size // 4, gpu.warp_size)
        return usual._replace(**given)
    return _Hardware(machine.threads, 64, 64, 0, 0, 0, 0, 0)._replace(**given)


@dataclass
class LoggedTask:
    """What a log says of a task."""

    workload_key: str
    target: Target
    hardware_params: Any
    target_host: Target | None
    layout_rewrite_option: int
    task_input_names: list[str]
    compute_dag: Any = None


class MeasureInput:
    def __init__(self, task: Any, state: State | StateObject) -> None:
        self.task = task
        self.state = state.state_object if isinstance(state, State) else state

    def __repr__(self) -> str:
        return f"MeasureInput({self.task.workload_key}, {len(self.state.transform_steps)} steps)"


@dataclass
class MeasureResult:
    costs: Sequence[Any]
    error_no: int
    error_msg: str | None
    all_cost: float
    timestamp: float

    def __post_init__(self) -> None:
        self.costs, self.error_msg = box([float(cost) for cost in self.costs]), self.error_msg or ""


class PythonBasedMeasureCallback:
    def callback(self, policy: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        raise NotImplementedError


MeasureCallback = PythonBasedMeasureCallback
Record = tuple[MeasureInput, MeasureResult]
