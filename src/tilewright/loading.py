"""From an artifact, or a saved file, to a kernel."""

import os
from collections.abc import Mapping, Sequence

from tilewright.errors import TargetError, needing_memory
from tilewright.files.writing import checked_path
from tilewright.forking import delaying_forks
from tilewright.runtime.arrays import Array, aligned_copy, checked_arrays, dense, label_of
from tilewright.runtime.artifact import Artifact
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.twk import read_twk
from tilewright.target import why_not_runnable


@delaying_forks()
def load_artifact(artifact: Artifact, constants: Sequence[object] = ()) -> Kernel:
    """Load compiled code. The constants, in the order of their parameters, are copied or repacked."""
    positions = artifact.positions("constant")
    parameters = [artifact.parameters[position] for position in positions]
    # Setup is over before this returns, so what only it reads can be lent rather than copied.
    can_lend = artifact.target.kind == "llvm" and not why_not_runnable(artifact.target) and artifact.needs_setup(())
    stored = {}
    for position, parameter, array in zip(
        positions, parameters, checked_arrays(constants, parameters, "constant"), strict=True
    ):
        is_lent = can_lend and parameter.setup_only
        stored[position] = dense(array, parameter) if is_lent else aligned_copy(array, label_of(parameter))
    return _kernel(artifact, stored)


@needing_memory("to load the kernel")
def load(path: str | os.PathLike[str]) -> Kernel:
    """Open a file written by `Kernel.save`. It holds machine code: open only files that you trust."""
    artifact, stored = read_twk(checked_path(path))
    if artifact.target.kind == "llvm" and (reason := why_not_runnable(artifact.target)):
        raise TargetError(f"this machine cannot run {os.fspath(path)}: {reason}")
    return _kernel(artifact, stored)


def _kernel(artifact: Artifact, stored: Mapping[int, Array]) -> Kernel:
    """Pick the back end. Each is imported only when it is needed."""
    if artifact.target.kind == "llvm":
        from tilewright.devices.cpu.runtime.kernel import CpuKernel, ForeignKernel

        reason = why_not_runnable(artifact.target)
        return ForeignKernel(artifact, stored, reason) if reason else CpuKernel(artifact, stored)
    if artifact.target.device:
        from tilewright.devices.gpu.runtime.kernel import GpuKernel

        return GpuKernel(artifact, stored)
    raise TargetError(f"there is no runtime for {artifact.target.kind!r} kernels")
