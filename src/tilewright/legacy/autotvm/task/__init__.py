"""`tvm.autotvm.task`."""

# ruff: noqa: F401
from tilewright.legacy.autotvm.task.dispatcher import ApplyConfig, ApplyHistoryBest, DispatchContext, FallbackContext
from tilewright.legacy.autotvm.task.space import ConfigEntity, ConfigSpace
from tilewright.legacy.autotvm.task.task import (
    Task,
    args_to_workload,
    create,
    get_config,
    register_topi_compute,
    register_topi_schedule,
    serialize_args,
    template,
)
