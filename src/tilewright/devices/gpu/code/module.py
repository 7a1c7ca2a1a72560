"""A whole function as GPU source and a list of launches."""

from tilewright.devices.gpu.code.expressions import identifier
from tilewright.devices.gpu.code.printer import KernelPrinter, dynamic_shared_bytes
from tilewright.devices.gpu.code.scalars import Scalars
from tilewright.devices.gpu.dialects import Dialect
from tilewright.devices.gpu.passes.kernel import ThreadKernel
from tilewright.devices.gpu.passes.launches import Call, Splitter, assign_memory
from tilewright.devices.gpu.runtime.module import GpuModule, Launch
from tilewright.errors import TargetError
from tilewright.ir import dtype as dt
from tilewright.ir import postorder
from tilewright.lower.loops import Function, expressions
from tilewright.machine import Target


def emit_module(function: Function, target: Target, dialect: Dialect) -> GpuModule:
    splitter, scalars = Splitter(target.gpu, dialect), Scalars(dialect, target.assume_no_nan)
    setup, body = splitter.split(function.setup), splitter.split(function.body)
    places, scratch = assign_memory(setup + body, [buffer for buffer, _ in function.parameters])

    names: dict[ThreadKernel, str] = {}
    for kernel in dict.fromkeys(call.kernel for call in setup + body):
        result = next(buffer for buffer in kernel.buffers if buffer in kernel.writes)
        names[kernel] = f"compute_{identifier(result.name, len(names))}"
    uses_float64 = any(node.dtype == dt.FLOAT64 for kernel in names for node in postorder(expressions(kernel.body)))
    if uses_float64 and not target.gpu.has_float64:
        raise TargetError(f"the computation uses float64, which the device ({target.gpu.name}) lacks")
    functions = [KernelPrinter(kernel, scalars).function(name, target.gpu) for kernel, name in names.items()]
    head = filter(None, (dialect.preamble, dialect.float64_preamble * uses_float64, *scalars.helpers.values()))
    source = "\n\n".join(["\n".join(head), *functions]).lstrip() + "\n"

    def launch(call: Call) -> Launch:
        kernel, memories = call.kernel, tuple(places[buffer] for buffer in call.buffers)
        shared_bytes = dynamic_shared_bytes(kernel, dialect)
        return Launch(names[kernel], kernel.grid, kernel.block, shared_bytes, memories, call.counters)

    return GpuModule(source, tuple(map(launch, setup)), tuple(map(launch, body)), tuple(scratch))
