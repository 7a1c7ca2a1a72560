"""Each kind of machine, with all that is particular to it. Other packages reach it only through its `Device`."""

from tilewright.devices.base import Code, Device, DeviceFault, Emitter, Option, Probe
from tilewright.devices.cpu.device import Cpu
from tilewright.devices.gpu.device import Cuda, OpenCl
from tilewright.errors import StorageError
from tilewright.machine import Target

__all__ = ["DEVICES", "Code", "Device", "DeviceFault", "Emitter", "Option", "Probe", "device_named", "device_of"]

#: By the first word of a target string. Each device is listed under its `kind`, and perhaps under other names too.
DEVICES: dict[str, Device] = {"llvm": Cpu(), "cpu": Cpu(), "cuda": Cuda(), "opencl": OpenCl()}


def device_named(name: str) -> Device | None:
    """One of `DEVICES`, or else the class that another package declares as an entry point of "tilewright.devices".

    The processes that measure candidates find an entry point too, which they would not a change made to `DEVICES`.
    """
    if name not in DEVICES:
        from importlib.metadata import entry_points

        for entry in entry_points(group="tilewright.devices", name=name):
            DEVICES.setdefault(name, entry.load()())
    return DEVICES.get(name)


def device_of(target: Target) -> Device:
    """The device that compiles for a target, and runs and times its code."""
    device = device_named(target.kind)
    if device is None or device.kind != target.kind or type(target) is not device.target_type:
        raise StorageError(f"the stored target is damaged, or no device is installed for its kind {target.kind!r}")
    return device
