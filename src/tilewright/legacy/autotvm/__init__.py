"""`tvm.autotvm`: AutoTVM's templates over the native search."""

# fmt: off
# isort: off
# ruff: noqa: F401
from types import SimpleNamespace

from tilewright.legacy.autotvm import callback, measure, record, task, tuner
from tilewright.legacy.autotvm.measure import LocalBuilder, LocalRunner, MeasureInput, MeasureResult, measure_option
from tilewright.legacy.autotvm.record import ApplyHistoryBest
from tilewright.legacy.autotvm.space import ConfigEntity, ConfigSpace
from tilewright.legacy.autotvm.templates import (
    DispatchContext, FallbackContext, get_config, register_topi_compute, register_topi_schedule, template,
)
from tilewright.legacy.logs import MeasureErrorNo

apply_history_best = ApplyHistoryBest
GLOBAL_SCOPE = SimpleNamespace(in_tuning=False, silent=False)
