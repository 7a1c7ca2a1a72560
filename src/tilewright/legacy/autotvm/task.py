"""`tvm.autotvm.task`."""

# fmt: off
# isort: off
# ruff: noqa: F401
from tilewright.legacy.autotvm.record import ApplyHistoryBest
from tilewright.legacy.autotvm.space import ConfigEntity, ConfigSpace, FallbackConfigEntity
from tilewright.legacy.autotvm.templates import (
    ApplyConfig, DispatchContext, FallbackContext, Task, args_to_workload, create, get_config, register_topi_compute,
    register_topi_schedule, serialize_args, template,
)
