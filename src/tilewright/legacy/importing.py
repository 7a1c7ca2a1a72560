"""Serves `import tvm` from this package, in one process and only when asked."""

import importlib
import runpy
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from tilewright.errors import CallError
from tilewright.legacy.unsupported import LeftOut, advice_for
from tilewright.runtime.protection import Role, protect

_PACKAGE = "tilewright.legacy"

# TVM's modules whose contents live elsewhere here.
_MOVED = {
    "nd": "runtime.ndarray",
    "driver.build_module": "driver",
    "testing.utils": "testing",
    "tir.expr": "tir",
    "tir.op": "tir",
    "topi.util": "topi.utils",
    "topi.sparse": "topi.testing",
    "topi.sparse.utils": "topi.testing",
    "contrib.util": "contrib.utils",
    "auto_scheduler.cost_model.cost_model": "auto_scheduler.cost_model",
    "auto_scheduler.cost_model.xgb_model": "auto_scheduler.cost_model",
    "autotvm.measure.measure": "autotvm.measure",
    "autotvm.measure.measure_methods": "autotvm.measure",
    "autotvm.tuner.callback": "autotvm.callback",
}

# TVM's modules under topi.nn. Many have the name of a function there, which loading them on demand would overwrite.
_NN_MODULES = (
    *("batch_matmul", "batch_norm", "conv1d", "conv2d", "conv2d_transpose", "conv3d", "dense", "depthwise_conv2d"),
    *("dilate", "elemwise", "flatten", "layer_norm", "pad", "softmax", "sparse"),
)


class _Aliases(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self, is_package=True) if fullname.partition(".")[0] == "tvm" else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = _served(module.__name__.partition(".")[2])


def _served(name: str) -> ModuleType:
    if advice_for(name):
        return LeftOut(name)
    ours = f"{_PACKAGE}.{_MOVED.get(name, name)}".rstrip(".")
    try:
        return importlib.import_module(ours)
    except ModuleNotFoundError as error:
        if not ours.startswith(error.name or _PACKAGE):
            raise
        raise ModuleNotFoundError(f"Tilewright's legacy API has no module tvm.{name}", name=f"tvm.{name}") from None


def link_moved_modules() -> None:
    """Make each moved module an attribute of its old parent, which must look like a package to be imported from."""
    for name in _MOVED:
        parent, _, last = name.rpartition(".")
        vars(_served(parent)).setdefault("__path__", [])
        setattr(_served(parent), last, _served(name))


def install() -> None:
    """From now on, `import tvm` in this process gives `tilewright.legacy`."""
    if sys.modules.get("tvm", sys.modules[_PACKAGE]) is not sys.modules[_PACKAGE]:
        raise CallError("another tvm is already imported; call tilewright.legacy.install() before `import tvm`")
    if not any(isinstance(finder, _Aliases) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Aliases())
    sys.modules.update({f"tvm.topi.nn.{name}": _served("topi.nn") for name in _NN_MODULES})


def run_script(script: Path, arguments: Sequence[str] = (), name: str = "__main__") -> None:
    """Run a file as Python would, with `tvm` installed."""
    if not script.is_file():
        raise CallError(f"there is no file {script}")
    protect(script, Role.SCRIPT)
    install()
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    runpy.run_path(str(script), run_name=name)
