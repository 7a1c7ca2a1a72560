"""Serves `import tvm` and `import topi` from this package, in one process and only when asked."""

import functools
import importlib
import runpy
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from tilewright.adapter import Role, protect
from tilewright.errors import CallError
from tilewright.legacy.modules import ELSEWHERE
from tilewright.legacy.unsupported import LeftOut, advice_for, find_left_out

_PACKAGE = "tilewright.legacy"


class _Aliases(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        top = fullname.partition(".")[0]
        is_ours = top == "tvm" or (top == "topi" and not _has_another_topi())
        return ModuleSpec(fullname, self, is_package=True) if is_ours else None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__  # Before TVM 0.7, topi was a package beside tvm.
        sys.modules[name] = _served(name.removeprefix("tvm").lstrip("."))
        if name == "topi":
            sys.modules.update({each: _served(each) for each in ELSEWHERE if each.startswith("topi.")})


def _has_another_topi() -> bool:
    """A project may carry a copy of its own."""
    if "topi" in sys.modules:
        return sys.modules["topi"] is not _served("topi")
    found = PathFinder.find_spec("topi")
    return found is not None and found.origin is not None


def _served(name: str) -> ModuleType:
    if advice_for(name):
        return LeftOut(name)
    ours = f"{_PACKAGE}.{ELSEWHERE.get(name, name)}".rstrip(".")
    try:
        return importlib.import_module(ours)
    except ModuleNotFoundError as error:
        if not ours.startswith(error.name or _PACKAGE):
            raise
        raise ModuleNotFoundError(f"Tilewright's legacy API has no module tvm.{name}", name=f"tvm.{name}") from None


def complete_modules() -> None:
    """Let each module answer for the parts of it that are left out, and for those that are elsewhere here."""
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{_PACKAGE}."):
            vars(module).setdefault("__getattr__", functools.partial(find_left_out, name))
    for name in ELSEWHERE:
        module = sys.modules[f"{_PACKAGE}.{name}"] = _served(name)
        parent, _, last = name.rpartition(".")
        vars(_served(parent)).setdefault("__path__", [])  # Only a package can be imported from.
        vars(_served(parent)).setdefault(last, module)


def install() -> None:
    """Serve scripts that were written for TVM: from now on, `import tvm` and `import topi` work in this process.

    Call it in a notebook or in conftest.py, before the first `import tvm`. Calling it again does nothing.
    """
    if sys.modules.get("tvm", sys.modules[_PACKAGE]) is not sys.modules[_PACKAGE]:
        raise CallError("another tvm is already imported; call tilewright.legacy.install() before `import tvm`")
    if not any(isinstance(finder, _Aliases) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Aliases())
    # Many have the name of a function in their parent, which loading them on demand would overwrite.
    sys.modules.update({f"tvm.{name}": _served(name) for name in ELSEWHERE})


def run_script(script: Path, arguments: Sequence[str] = (), name: str = "__main__") -> None:
    """Run a file as Python would, with `tvm` installed."""
    if not script.is_file():
        raise CallError(f"there is no file {script}")
    protect(script, Role.SCRIPT)
    install()
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    runpy.run_path(str(script), run_name=name)
