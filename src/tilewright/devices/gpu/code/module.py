"""A whole function as GPU source, and the host's steps that launch it."""

from tilewright.devices.gpu.assembly import Ptx, nodes_in
from tilewright.devices.gpu.code.expressions import identifier
from tilewright.devices.gpu.code.host import HostWriter
from tilewright.devices.gpu.code.printer import KernelPrinter, dynamic_shared_bytes
from tilewright.devices.gpu.code.scalars import Scalars
from tilewright.devices.gpu.dialects import Dialect
from tilewright.devices.gpu.passes.kernel import ThreadKernel
from tilewright.devices.gpu.passes.launches import Splitter
from tilewright.devices.gpu.runtime.module import GpuModule
from tilewright.devices.gpu.runtime.nvrtc import NEEDS
from tilewright.devices.gpu.runtime.steps import Launch
from tilewright.errors import TargetError
from tilewright.ir import dtype as dt
from tilewright.ir import postorder
from tilewright.lower.loops import HEAP, Function, expressions
from tilewright.machine import Target
from tilewright.runtime.frame import FIRST_OUTPUT_BLOCK, frame_length

_TENSOR_MAP = "struct alignas(64) TensorMap { unsigned long long words[16]; };"


def emit_module(function: Function, target: Target, dialect: Dialect) -> GpuModule:
    launches: dict[ThreadKernel, Launch] = {}

    def launch_of(kernel: ThreadKernel) -> Launch:
        if kernel not in launches:
            result = next(each for each in kernel.buffers if each in kernel.writes and each not in kernel.spilled)
            name = f"compute_{identifier(result.name, len(launches))}"
            launches[kernel] = Launch(name, (1, 1, 1), kernel.block, dynamic_shared_bytes(kernel, dialect), (), ())
        return launches[kernel]

    buffers, roles = zip(*function.parameters, strict=True)
    status = roles.index("status") if function.findings else None
    frame = None if status is None else buffers[status]
    host = HostWriter(function, Splitter(target.gpu, dialect, frame), frame, launch_of)
    setup, body = host.write(function.setup), host.write(function.body)

    sizes = len(function.sizes) + (len(function.findings.sizes) if function.findings else 0)
    outputs = [position for position, buffer in enumerate(buffers) if buffer.scope == HEAP]
    found = tuple((position, frame_length(sizes, block)) for block, position in enumerate(outputs, FIRST_OUTPUT_BLOCK))
    return GpuModule(_source(launches, target, dialect), setup, body, host.scratch.sizes, status, found)


def _source(launches: dict[ThreadKernel, Launch], target: Target, dialect: Dialect) -> str:
    uses_float64 = any(node.dtype == dt.FLOAT64 for kernel in launches for node in postorder(expressions(kernel.body)))
    if uses_float64 and not target.gpu.has_float64:
        raise TargetError(f"the computation uses float64, which the device ({target.gpu.name}) lacks")
    scalars = Scalars(dialect, target.assume_no_nan)
    functions = [
        KernelPrinter(kernel, scalars).function(launch.kernel, target.gpu) for kernel, launch in launches.items()
    ]
    needs = {each for kernel in launches for code in nodes_in(kernel.body, Ptx) for each in code.value.needs}
    notes = [NEEDS + each for each in sorted(needs) if each.endswith("a")]
    maps = _TENSOR_MAP * any(kernel.maps for kernel in launches)
    head = filter(
        None, (*notes, dialect.preamble, maps, dialect.float64_preamble * uses_float64, *scalars.helpers.values())
    )
    return "\n\n".join(["\n".join(head), *functions]).lstrip() + "\n"
