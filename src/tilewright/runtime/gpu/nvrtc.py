"""CUDA source to machine code. This needs neither a device nor a driver."""

from typing import Literal

from tilewright.errors import TargetError


def compile_cuda(source: str, arch: str, form: Literal["cubin", "ptx"] = "cubin") -> bytes:
    try:
        from cuda.core import Program, ProgramOptions
    except ImportError:
        raise TargetError("compiling CUDA code needs NVRTC: install Tilewright's cuda extra") from None
    try:
        options = ProgramOptions(arch=arch if form == "cubin" else arch.replace("sm_", "compute_"))
        return bytes(Program(source, "c++", options).compile(form).code)
    except Exception as error:  # Its errors, and those for a missing library, have no public base class.
        raise TargetError(f"NVRTC cannot compile the kernel for {arch}: {error}") from error
