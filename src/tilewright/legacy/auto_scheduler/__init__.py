"""`tvm.auto_scheduler`: Ansor's interface over the native search."""

# fmt: off
# isort: off
# ruff: noqa: F401
from tilewright.legacy.auto_scheduler.compute_dag import ComputeDAG, LayoutRewriteOption
from tilewright.legacy.auto_scheduler.cost_model import RandomModel, XGBModel
from tilewright.legacy.auto_scheduler.measure import LocalBuilder, LocalRPCMeasureContext, LocalRunner
from tilewright.legacy.auto_scheduler.measure_record import (
    HardwareParams, MeasureInput, MeasureResult, RecordReader, RecordToFile, load_best_record, load_records,
    save_records,
)
from tilewright.legacy.auto_scheduler.models import ApplyHistoryBest, extract_tasks
from tilewright.legacy.auto_scheduler.search_policy import (
    EmptyPolicy, PreloadCustomSketchRule, PreloadMeasuredStates, SketchPolicy, TuningOptions,
)
from tilewright.legacy.auto_scheduler.search_task import SearchTask, register_task_input_check_func
from tilewright.legacy.auto_scheduler.task_scheduler import TaskScheduler
from tilewright.legacy.auto_scheduler.workload_registry import make_workload_key, register_workload
