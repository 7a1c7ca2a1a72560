"""From an artifact, or a saved file, to a kernel."""

import os
from collections.abc import Mapping, Sequence

from tilewright.devices import device_of
from tilewright.errors import TargetError, needing_memory
from tilewright.files import checked_path
from tilewright.forking import delaying_forks
from tilewright.runtime import Array, Artifact, Kernel
from tilewright.runtime.arrays import aligned_copy, check_count, checked_array, is_dense, label_of
from tilewright.runtime.flowing import FlowKernel, as_plain
from tilewright.runtime.stateful import StatefulKernel
from tilewright.runtime.twk import read_twk


@delaying_forks()
def load_artifact(artifact: Artifact, constants: Sequence[object] = ()) -> Kernel:
    """Make compiled code callable. The `constants`, in the order of their parameters, are copied or repacked."""
    device = device_of(artifact.target)
    positions = artifact.positions("constant")
    parameters = [artifact.parameters[position] for position in positions]
    check_count(constants, parameters, "constant")
    can_lend = artifact.needs_setup(()) and device.sets_up_at_load(artifact.target)
    stored = {}
    for position, parameter, constant in zip(positions, parameters, constants, strict=True):
        array = checked_array(constant, parameter)
        is_lent = can_lend and parameter.setup_only and is_dense(array, parameter)
        stored[position] = array if is_lent else aligned_copy(array, label_of(parameter))
    return kernel_from(artifact, stored)


def kernel_from(artifact: Artifact, stored: Mapping[int, Array]) -> Kernel:
    """The kernel takes over the `stored` buffers."""
    device = device_of(artifact.target)
    code = device.load(as_plain(artifact) if artifact.findings else artifact, stored)
    code = FlowKernel(artifact, code, device.frame_functions) if artifact.findings else code
    return StatefulKernel(code) if artifact.state else code


@needing_memory("to load the kernel")
def load(path: str | os.PathLike[str]) -> Kernel:
    """Open a file written by `Kernel.save`. It holds machine code: open only files that you trust."""
    artifact, stored = read_twk(checked_path(path))
    if reason := device_of(artifact.target).why_not_runnable(artifact.target):
        raise TargetError(f"this machine cannot run {os.fspath(path)}: {reason}")
    return kernel_from(artifact, stored)
