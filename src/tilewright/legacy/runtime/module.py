"""`tvm.runtime.Module`: calling, timing, printing and saving what `tvm.build` made.

A saved module is an object file whose data is the definition and the schedule, since code for symbolic sizes is made
only at a call. `load_module` finds that data in a .o, or in any .so or .tar that holds it, and compiles it again.
"""

import hashlib
import io
import json
import math
import re
import shutil
import statistics
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from tilewright import adapter
from tilewright.adapter import Role, check_output, link_library, protect, write_file
from tilewright.errors import CallError, StorageError
from tilewright.legacy.error import ArgumentError
from tilewright.legacy.logs import FileName
from tilewright.legacy.runtime.ndarray import NDArray, device
from tilewright.legacy.target import Target
from tilewright.te import Tensor

VERSION = 1
_MARKER = b"tilewright legacy module\n"
_LISTINGS = {"": "llvm", "ll": "llvm", "s": "asm", "asm": "asm", "ptx": "asm", "cu": "cuda", "cl": "opencl"}
_DEVICE_FORMATS = ("cubin", "hsaco")


class BenchmarkResult:
    def __init__(self, results: Sequence[float]) -> None:
        self.results = tuple(results)
        self.mean, self.median = statistics.fmean(results), statistics.median(results)
        self.min, self.max, self.std = min(results), max(results), statistics.pstdev(results)

    def __str__(self) -> str:
        names = ("mean", "median", "max", "min", "std")
        heads = "".join(f"{name + ' (ms)':^13}" for name in names)
        return f"Execution time summary:\n{heads}\n" + "".join(f"{getattr(self, n) * 1e3:^13.4f}" for n in names)

    def __repr__(self) -> str:
        return f"BenchmarkResult({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


def sample_times(timer: Callable[[int], float], number: int, repeat: int, min_repeat_ms: float) -> list[float]:
    """`repeat` means of `number` calls, where `number` grows until they last `min_repeat_ms`."""
    samples: list[float] = []
    number = max(number, 1)
    while len(samples) < max(repeat, 1):
        seconds = timer(number)
        if seconds * number * 1e3 >= min_repeat_ms:
            samples.append(seconds)
        else:
            number = max(math.ceil(1.1e-3 * min_repeat_ms / max(seconds, 1e-9)), number + 1)
    return samples


class Function(adapter.Procedure):
    def __init__(self, arguments: Sequence[Any], spare: int, schedule: Any, target: Target) -> None:
        super().__init__(arguments, spare, schedule, target.to_native())
        self.target, self._device_type = target, device(target.kind.name).device_type

    def array_of(self, tensor: Tensor, value: Any) -> Any:
        if not isinstance(value, NDArray):
            raise CallError(f"{tensor.name!r} must be a tvm.nd.array, not {type(value).__name__}")
        if value.device.device_type != self._device_type:
            raise CallError(f"{tensor.name!r} is on {value.device}, but the target is {self.target.kind.name}")
        return value.data


class Module:
    entry_name = "__tvm_main__"

    def __init__(self, functions: dict[str, Function], is_device_code: bool = False) -> None:
        self._functions = functions
        self.entry_func = next(iter(functions.values()))
        kind = self.entry_func.target.kind.name
        launches = kind in ("cuda", "opencl") and not is_device_code
        self.type_key = "llvm" if launches else kind
        self.imported_modules = [Module(functions, is_device_code=True)] if launches else []

    def __call__(self, *arguments: Any) -> None:
        self.entry_func(*arguments)

    def get_function(self, name: str, query_imports: bool = False) -> Function:
        if name != self.entry_name and name not in self._functions:
            raise AttributeError(f"the module has no function {name!r}; it has {', '.join(self._functions)}")
        return self._functions.get(name, self.entry_func)

    __getitem__ = get_function

    def import_module(self, module: Self | None) -> None:
        """The host module already holds its device code."""
        if module:
            self._functions = module._functions | self._functions

    def time_evaluator(
        self,
        func_name: str,
        dev: Any = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        *_: Any,
        **__: Any,
    ) -> Callable[..., BenchmarkResult]:
        """The arrays say where it runs, so `dev` may be left out, or be given by its older name, `ctx`."""
        function = self.get_function(func_name)

        def evaluate(*arguments: Any) -> BenchmarkResult:
            bound = function.bind(arguments)
            bound.run()
            return BenchmarkResult(sample_times(bound.time, number, repeat, min_repeat_ms))

        return evaluate

    def get_source(self, fmt: str = "") -> str:
        kernel = self.entry_func.kernel
        if fmt not in _LISTINGS:
            raise ArgumentError(f"there is no source format {fmt!r}; the formats are ll, asm, cu, ptx and cl")
        return kernel.source(kernel.target.kind if _LISTINGS[fmt] == "llvm" else _LISTINGS[fmt])

    def save(self, file_name: FileName, fmt: str = "") -> None:
        fmt = fmt or Path(file_name).suffix[1:]
        if fmt in ("o", "obj"):
            write_file(file_name, self._object(), Role.MODULE)
        else:
            write_file(file_name, self.get_source("" if fmt in _DEVICE_FORMATS else fmt), Role.MODULE)

    def _object(self) -> bytes:
        functions = {name: each.dump() | {"target": str(each.target)} for name, each in self._functions.items()}
        data = _MARKER + json.dumps({"version": VERSION, "functions": functions}).encode() + b"\0"
        symbol, escaped = hashlib.sha256(data).hexdigest()[:16], "".join(f"\\{byte:02X}" for byte in data)
        return adapter.compile_source("llvm", f'@tilewright_{symbol} = constant [{len(data)} x i8] c"{escaped}"')

    def export_library(
        self, file_name: FileName, fcompile: Any = None, addons: Any = None, workspace_dir: Any = None, **options: Any
    ) -> None:
        check_output(file_name, Role.MODULE, addons or ())
        if fcompile is None and Path(file_name).suffix == ".tar":
            member, code = tarfile.TarInfo("lib0.o"), self._object()
            member.size = len(code)
            with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
                archive.addfile(member, io.BytesIO(code))
            write_file(file_name, packed.getvalue(), Role.MODULE)
            return
        with tempfile.TemporaryDirectory() as folder:
            self.save(object_file := Path(folder, "lib0.o"))
            (fcompile or create_shared)(str(file_name), [str(object_file), *(addons or ())], **options)


def create_shared(
    output: str, objects: str | Sequence[str], options: Sequence[str] | None = None, cc: str | None = None
) -> None:
    """Link a library with the system's C compiler."""
    listed = [objects] if isinstance(objects, str) else objects
    if shutil.which(compiler := cc or "cc") is None:
        raise StorageError(f"cannot run {compiler}, as it is not on the path; a .tar or a .o needs no compiler")
    check_output(output, Role.MODULE, listed)
    link_library(output, [compiler, "-shared", "-fPIC", *map(str, listed), *(options or ())], Role.MODULE)


def load_module(path: FileName, fmt: str = "") -> Module | None:
    """None for a file of device code alone, which `import_module` then ignores."""
    if not Path(path).is_file():
        raise ArgumentError(f"cannot find the file {path}")
    if Path(path).suffix[1:] in ("ptx", "cu", "cl", *_DEVICE_FORMATS):
        return None
    functions: dict[str, Function] = {}
    try:
        for text in re.findall(re.escape(_MARKER) + rb"([^\0]*)\0", Path(path).read_bytes()):
            if (saved := json.loads(text))["version"] != VERSION:
                raise ValueError(f"it has format version {saved['version']}, and this release reads version {VERSION}")
            for name, dumped in saved["functions"].items():
                functions[name] = Function(*Function.load(dumped), Target(dumped["target"]))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise StorageError(f"cannot read the module {path}: {error}") from error
    if not functions:
        raise StorageError(f"{path} was not saved by Tilewright; a library made by TVM must be built again")
    protect(path, Role.MODULE)
    return Module(functions)


load = load_module  # As `tvm.module.load`, before TVM 0.7.


def enabled(target: str) -> bool:
    return target.partition(" ")[0] != "rpc" and device(target).exist
