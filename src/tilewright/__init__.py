"""Tilewright finds a fast way to run a tensor computation on this machine, checks it, and returns native code."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tilewright.errors import (
    CallError,
    DefinitionError,
    Error,
    ModelImportError,
    OutOfMemoryError,
    ScheduleError,
    StorageError,
    TargetError,
    TuningError,
)
from tilewright.forking import delaying_forks as _delaying_forks
from tilewright.lazy import lazy_names as _lazy_names

if TYPE_CHECKING:
    from tilewright import instructions, ops, te
    from tilewright.api.building import build
    from tilewright.api.checking import check_instruction
    from tilewright.api.jit import jit
    from tilewright.api.outlining import lower, partition
    from tilewright.api.results import SizeResult, TaskResult, TuneResult
    from tilewright.api.tuning import tune
    from tilewright.export import export_c
    from tilewright.frontend import Model, load_onnx
    from tilewright.frontend.declaration import ModelMetadata
    from tilewright.inference.options import (
        ExecutionMode,
        ExecutionOrder,
        GraphOptimizationLevel,
        RunOptions,
        SessionOptions,
        disable_telemetry_events,
        get_available_providers,
        get_device,
        set_default_logger_severity,
        set_default_logger_verbosity,
    )
    from tilewright.inference.session import InferenceSession
    from tilewright.inference.values import IOBinding, NodeArg, OrtValue
    from tilewright.ir import Dag
    from tilewright.loading import load
    from tilewright.machine import Target
    from tilewright.program import ProgramSchedule
    from tilewright.records import Timing
    from tilewright.reference import reference
    from tilewright.runtime import Kernel
    from tilewright.runtime.session import Session
    from tilewright.schedule import Schedule
    from tilewright.template import template

# fmt: off
__all__ = [
    "CallError", "Dag", "DefinitionError", "Error", "ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel",
    "IOBinding", "InferenceSession", "Kernel", "Model", "ModelImportError", "ModelMetadata", "NodeArg", "OrtValue",
    "OutOfMemoryError", "ProgramSchedule", "RunOptions", "Schedule", "ScheduleError", "Session", "SessionOptions",
    "SizeResult", "StorageError", "Target", "TargetError", "TaskResult", "Timing", "TuneResult", "TuningError", "build",
    "disable_telemetry_events", "export_c", "get_available_providers", "get_device", "jit", "load", "load_onnx",
    "lower", "ops", "partition", "reference", "set_default_logger_severity", "set_default_logger_verbosity", "te",
    "template", "tune", "check_instruction", "instructions",
]
# fmt: on

_HOMES = {
    "api.building": ["build"],
    "api.checking": ["check_instruction"],
    "api.outlining": ["lower", "partition"],
    "api.jit": ["jit"],
    "api.results": ["SizeResult", "TaskResult", "TuneResult"],
    "api.tuning": ["tune"],
    "export": ["export_c"],
    "frontend": ["Model", "load_onnx"],
    "frontend.declaration": ["ModelMetadata"],
    "inference.options": [
        "ExecutionMode",
        "ExecutionOrder",
        "GraphOptimizationLevel",
        "RunOptions",
        "SessionOptions",
        "disable_telemetry_events",
        "get_available_providers",
        "get_device",
        "set_default_logger_severity",
        "set_default_logger_verbosity",
    ],
    "inference.session": ["InferenceSession"],
    "inference.values": ["IOBinding", "NodeArg", "OrtValue"],
    "ir": ["Dag"],
    "loading": ["load"],
    "machine": ["Target"],
    "program": ["ProgramSchedule"],
    "records": ["Timing"],
    "reference": ["reference"],
    "runtime": ["Kernel"],
    "runtime.session": ["Session"],
    "schedule": ["Schedule"],
    "template": ["template"],
}
_find = _lazy_names(__name__, _HOMES)


class _Package(ModuleType):
    @_delaying_forks(gives_way=False)  # A module that is half imported would stay so in the child.
    def __getattr__(self, name: str) -> Any:
        if name in ("instructions", "ops", "te"):
            return importlib.import_module(f"{__name__}.{name}")
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(__name__)
        return _find(name)

    def __setattr__(self, name: str, value: object) -> None:
        # Importing the folders `lower`, `reference` and `template` must not hide the functions of those names.
        if not (name in ("lower", "reference", "template") and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*__all__, *globals()})


sys.modules[__name__].__class__ = _Package
