"""Compiling a script's own CUDA source, and what a GPU of some compute version can do."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tilewright.adapter import compile_source, write_file
from tilewright.errors import TargetError
from tilewright.legacy.error import ArgumentError
from tilewright.legacy.logs import FileName
from tilewright.legacy.runtime.ndarray import compute_version_of
from tilewright.legacy.target import Target
from tilewright.target import resolve_target


def compile_cuda(
    code: str,
    target_format: str = "ptx",
    arch: str | Sequence[str] | None = None,
    options: str | Sequence[str] | None = None,
    path_target: FileName | None = None,
    target: str | None = None,
) -> bytearray:
    """With nvcc where there is one, else with NVRTC. Up to TVM 0.8, `target_format` was called `target`."""
    form = target or target_format
    if form not in ("ptx", "cubin", "fatbin"):
        raise ArgumentError(f"the formats are ptx, cubin and fatbin, not {form!r}")
    arch = arch or _arch_of(None)
    flags = [options] if isinstance(options, str) else list(options or ())
    if shutil.which("nvcc"):
        result = _run_nvcc(code, [f"--{form}", "-O3", *([f"-arch={arch}"] if isinstance(arch, str) else arch), *flags])
    elif isinstance(arch, str) and form != "fatbin" and not flags:
        result = compile_source("cuda", code, assembly=form == "ptx", arch=arch.replace("compute_", "sm_"))
    else:
        raise TargetError("options, a list of architectures and fatbin need nvcc, which is not on the path")
    if path_target:
        write_file(path_target, result)
    return bytearray(result)


def _run_nvcc(code: str, flags: Sequence[str]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "kernel.cu"), Path(folder, "kernel.out")
        source.write_text(code, encoding="utf-8")
        done = subprocess.run(["nvcc", *flags, "-o", output, source], capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise TargetError(f"nvcc could not compile the code: {done.stdout}{done.stderr}".strip())
        return output.read_bytes()


def find_cuda_path() -> str:
    if configured := os.environ.get("CUDA_PATH"):
        return configured
    if program := shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc"):
        return str(Path(program).resolve().parents[1])
    raise TargetError("cannot find the CUDA toolkit; set CUDA_PATH, or put nvcc on the path")


def _arch_of(target: Any) -> str:
    """That of the target, else of the current one, else the one that Tilewright would build for."""
    chosen = Target(target) if target else Target.current()
    return str(chosen.arch) if chosen and chosen.arch else resolve_target("cuda").gpu.arch


def get_target_compute_version(target: Any = None) -> str:
    return compute_version_of(_arch_of(target))


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    try:
        major, minor = map(int, compute_version.split(".")[:2])
    except ValueError:
        raise ArgumentError(f'a compute version is written as "8.0", not as {compute_version!r}') from None
    return major, minor


def _since(first: tuple[int, int]) -> Callable[[str], bool]:
    return lambda compute_version: parse_compute_version(compute_version) >= first


have_fp16, have_int8, have_bf16 = _since((5, 3)), _since((6, 0)), _since((8, 0))


def have_tensorcore(compute_version: str | None = None, target: Any = None) -> bool:
    return parse_compute_version(compute_version or get_target_compute_version(target)) >= (7, 0)
