"""CUDA source to machine code. This needs neither a device nor a driver."""

from typing import Any

from tilewright.errors import TargetError
from tilewright.extras import importing

#: Begins a source that has instructions for just one architecture, whose name follows.
NEEDS = "// Needs "


def compile_cuda(source: str, arch: str, assembly: bool = False) -> bytes:
    """A cubin, or as `assembly` its PTX."""
    if source.startswith(NEEDS):
        if (needed := source.partition("\n")[0].removeprefix(NEEDS)) not in (arch, f"{arch}a"):
            raise TargetError(f"the kernel has instructions that only {needed} runs, so build it again for {arch}")
        arch = needed
    with importing("cuda", "compiling CUDA code", TargetError):
        from cuda.bindings import nvrtc  # Not cuda.core, which asks the driver before it gives PTX.
    try:
        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"default_program", 0, [], [])
    except RuntimeError as error:  # The library is loaded at the first call.
        raise TargetError(f"NVRTC cannot compile the kernel for {arch}: {error}") from error
    try:
        option = f"-arch={arch.replace('sm_', 'compute_') if assembly else arch}"
        (status,) = nvrtc.nvrtcCompileProgram(program, 1, [option.encode()])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode(errors="replace")
            raise TargetError(f"NVRTC cannot compile the kernel for {arch}: {status.name}\n{log[:-1]}".strip())
        if assembly:
            return _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).rstrip(b"\0")
        return _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def nvrtc_version() -> tuple[int, int] | None:
    """None if it is missing, which `compile_cuda` explains."""
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError):
        return None
    return major, minor


def _fetch(program: Any, size_of: Any, copy: Any) -> bytes:
    _, size = size_of(program)
    copy(program, buffer := bytearray(size))
    return bytes(buffer)
