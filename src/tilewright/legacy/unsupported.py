"""The parts of TVM that are left out. Importing one is harmless; calling anything in it says what to use instead."""

from types import ModuleType
from typing import Any, NoReturn

from tilewright.legacy.error import UnsupportedError

_RELAY = (
    "export the model to ONNX and open it with tilewright.load_onnx; then use tilewright.tune and tilewright.build, "
    "or auto_scheduler.extract_tasks(model, None, target) and tilewright.build(model) under ApplyHistoryBest"
)
_RPC = "use LocalRunner on the machine itself, or tilewright.tune(..., cluster=...) to measure on other machines"
_INTRINSIC = "tensorize computes an intrinsic's formula; tilewright.instructions.declare takes code for one"
_EXTERN = "write the operator with te.compute, or call the other library from Python between two kernels"
_PASSES = "arrange the loops with schedule primitives, and read the result with tvm.lower or get_source()"

_ADVICE = {
    **dict.fromkeys(["relay", "relax", "micro", "autotvm.graph_tuner", "autotvm.task.extract_from_program"], _RELAY),
    **dict.fromkeys(["contrib.graph_executor", "contrib.graph_runtime", "contrib.debugger", "runtime.vm"], _RELAY),
    **dict.fromkeys(["rpc", "exec", "auto_scheduler.RPCRunner", "autotvm.RPCRunner", "contrib.ndk"], _RPC),
    **dict.fromkeys(["auto_scheduler.measure.RPCRunner", "autotvm.measure.RPCRunner"], _RPC),
    "contrib.clang": _INTRINSIC,
    "auto_scheduler.State.tensorize": "a log names no intrinsic; tilewright.tune finds instructions by itself",
    "build.binds": "pass dense arrays, which need no declared buffers",
    **dict.fromkeys(["te.extern", "te.hybrid", "tir.ir_builder", "tir.call_packed", "tir.call_extern"], _EXTERN),
    **dict.fromkeys(["tir.call_pure_extern", "tir.call_intrin", "contrib.cblas", "contrib.cublas"], _EXTERN),
    **dict.fromkeys(["contrib.cudnn", "contrib.mkl", "topi.sort", "topi.argsort", "topi.topk"], _EXTERN),
    **dict.fromkeys(["tir.transform", "tir.stmt_functor", "tir.analysis", "tir.add_lower_pass", "arith"], _PASSES),
    **dict.fromkeys(["ir", "IRModule", "transform.Sequential", "transform.module_pass", "script"], _PASSES),
    **dict.fromkeys(["tir.Schedule", "te.create_prim_func", "te.Schedule.create_group"], _PASSES),
    "meta_schedule": "use tilewright.tune, or auto_scheduler",
    "te.gradient": "write the derivative with te.compute",
    "te.Stage.transform_layout": "split and reorder the stage's loops and then call its pack()",
    "contrib.download": "fetch the file with urllib",
    "topi.nn.conv2d_winograd_nhwc": "use topi.nn.conv2d_nhwc",
    "auto_scheduler.create_task": "use auto_scheduler.SearchTask",
    "auto_scheduler.auto_schedule": "use SearchTask.tune and SearchTask.apply_best",
}


def advice_for(name: str) -> str | None:
    """What replaces a dotted name under `tvm`, if it is or lies in a part that is left out."""
    return next((text for part, text in _ADVICE.items() if f"{name}.".startswith(f"{part}.")), None)


def refuse(name: str) -> NoReturn:
    raise UnsupportedError(f"tvm.{name} is not part of Tilewright: {advice_for(name)}")


class LeftOut(ModuleType):
    """Stands for a module, a class or a function, and for everything inside it."""

    def __init__(self, name: str) -> None:
        super().__init__(f"tvm.{name}")
        self.__path__ = []

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return LeftOut(f"{self.__name__.removeprefix('tvm.')}.{name}")

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        refuse(self.__name__.removeprefix("tvm."))


def find_left_out(module: str, name: str) -> LeftOut:
    """What the module of that full name gives for an attribute that it lacks."""
    dotted = f"{module}.{name}".removeprefix("tilewright.legacy.")
    if advice_for(dotted) is None:
        raise AttributeError(f"Tilewright's legacy API has no tvm.{dotted}; the migration guide lists what it has")
    return LeftOut(dotted)
