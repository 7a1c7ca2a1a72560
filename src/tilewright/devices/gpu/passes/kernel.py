"""One launch's code as each thread runs it, and the passes that make it from a nest with bound loops."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tilewright.caching import cached_property
from tilewright.devices.gpu import assembly
from tilewright.devices.gpu.dialects import Dialect
from tilewright.devices.gpu.passes.barriers import place_barriers
from tilewright.devices.gpu.passes.combine import expand_combines
from tilewright.devices.gpu.passes.double_buffer import double_buffer
from tilewright.devices.gpu.passes.matrices import check_warps, load_matrices, swizzle
from tilewright.devices.gpu.passes.pipeline import copy_asynchronously, pipeline
from tilewright.devices.gpu.passes.placement import exchanged_results, place_buffers
from tilewright.devices.gpu.passes.threads import (
    bind_threads,
    fit_nested_loops,
    spread_unbound,
    thread_variables,
    with_fixed_threads,
)
from tilewright.devices.gpu.passes.vectors import merge_lanes
from tilewright.devices.gpu.passes.virtual import interleave_virtual_threads
from tilewright.devices.gpu.passes.walk import BLOCK_TAGS, THREAD_TAGS, allocated, extent_of
from tilewright.devices.gpu.runtime.steps import MAX_GRID
from tilewright.errors import ScheduleError
from tilewright.ir import ZERO, Expr
from tilewright.lower.loops import Block, Buffer, accessed, free_variables, written
from tilewright.machine import GpuLimits

MAX_PRIVATE_BYTES = 256 << 10  # For a thread. What its registers cannot hold goes to slow memory.
MAX_BLOCK_PRIVATE_BYTES = 4 << 20  # OpenCL on a CPU keeps a whole block's on one stack.
SHARED_ALIGNMENT = 16
_MAP_ARGUMENTS = 24  # The room that a tensor map takes, with its alignment.


@dataclass(frozen=True, eq=False)
class ThreadKernel:
    buffers: tuple[Buffer, ...]  # Those that live outside the launch.
    indices: Mapping[str, Expr]  # The variable for each thread tag in use. Its range is the launch's size.
    body: Block
    exchanged: Collection[Buffer]  # The `buffers` in which its threads read what others of them wrote.
    spilled: Sequence[Buffer]  # The `buffers` that only it uses, which fit no memory inside it.
    swizzled: Collection[Buffer]  # The shared ones that must begin where a pattern does.

    @property
    def grid(self) -> list[Expr]:
        return [extent_of(self.indices.get(tag, ZERO)) for tag in BLOCK_TAGS]

    @property
    def block(self) -> tuple[int, int, int]:
        x, y, z = (self.indices.get(tag, ZERO).hi + 1 for tag in THREAD_TAGS)
        return x, y, z

    @cached_property
    def numbers(self) -> list[Expr]:
        """The sizes that it uses, and the variables of the loops around it, which the host runs."""
        own = set(self.indices.values())
        return [variable for variable in free_variables(self.body) if variable not in own]

    @cached_property
    def writes(self) -> set[Buffer]:
        return written(self.body)

    @cached_property
    def shared(self) -> dict[Buffer, int]:
        """The bytes of each shared buffer, rounded up so that the next is aligned."""
        buffers = sorted(allocated(self.body, "shared"), key=lambda buffer: buffer not in self.swizzled)
        sizes = {buffer: max(buffer.bytes, 1) for buffer in buffers}
        return {buffer: size + -size % SHARED_ALIGNMENT for buffer, size in sizes.items()}

    @cached_property
    def maps(self) -> dict[Expr, str]:
        """The tensor maps, which are its last arguments, and their names."""
        found = assembly.nodes_in(self.body, assembly.TensorMap) if self.swizzled else ()
        return {each: f"map{number}" for number, each in enumerate(found)}

    def scope_of(self, buffer: Buffer) -> str:
        return "global" if buffer in self.buffers else buffer.scope


def lower_kernel(nest: Block, is_one_step: bool, gpu: GpuLimits, dialect: Dialect) -> ThreadKernel:
    """Raises `Race` if the nest cannot be one launch."""
    body = with_fixed_threads(spread_unbound(nest, gpu))
    exchanged = exchanged_results(body, is_one_step)
    body = fit_nested_loops(interleave_virtual_threads(body))
    indices = thread_variables(body)
    body, spills = place_buffers(body, indices)
    exchanged += [buffer for buffer, is_shared in spills.items() if is_shared]
    body = bind_threads(body, indices)
    body = expand_combines(body, indices, gpu.warp_size if dialect.has_shuffles else None)
    body = merge_lanes(place_barriers(pipeline(double_buffer(body), indices), indices, exchanged))
    check_warps(body, indices)
    body, swizzled = swizzle(load_matrices(copy_asynchronously(body) if dialect.await_copies else body, indices))

    inside = set(allocated(body))
    buffers = tuple(buffer for buffer in accessed(body) if buffer not in inside)
    kernel = ThreadKernel(buffers, indices, body, exchanged, list(spills), swizzled)
    if excess := _over_limit(kernel, gpu, dialect.max_arguments):
        results = ", ".join(repr(buffer.name) for buffer in buffers if buffer in kernel.writes)
        raise ScheduleError(f"the launch that computes {results} {excess}")
    return kernel


def _over_limit(kernel: ThreadKernel, device: GpuLimits, max_arguments: int) -> str | None:
    threads, shared = math.prod(kernel.block), sum(kernel.shared.values())
    if threads > device.max_threads:
        return f"has {threads} threads in a block; the device allows {device.max_threads}"
    limits = dict(zip(BLOCK_TAGS, MAX_GRID, strict=True)) | {"threadIdx.z": device.max_threads_z}
    for tag, index in kernel.indices.items():
        if limits.get(tag, math.inf) <= index.hi < math.inf:
            return f"binds a loop of {index.hi + 1} steps to {tag}; the device allows {limits[tag]}"
    if shared > device.shared_bytes:
        parts = ", ".join(f"{buffer.name!r}: {size}" for buffer, size in kernel.shared.items())
        return f"needs {shared} bytes of shared memory ({parts}); the device allows {device.shared_bytes}"
    private = sum(buffer.bytes for buffer in allocated(kernel.body, "local"))
    if private > (most := min(MAX_PRIVATE_BYTES, MAX_BLOCK_PRIVATE_BYTES // threads)):
        return (
            f"keeps {private} bytes in each thread's registers and private memory, and {most} fit; "
            "compute its local stages at an inner loop"
        )
    if (count := len(kernel.buffers) + len(kernel.numbers) + _MAP_ARGUMENTS * len(kernel.maps)) > max_arguments:
        return f"takes {count} arguments; the limit is {max_arguments}, so leave some of its inputs' stages at the root"
    return None
