"""One GPU kernel as a CUDA or OpenCL function."""

import math
from collections.abc import Iterator

from tilewright.devices.gpu.assembly import PATTERN_BYTES, Address, nodes_in
from tilewright.devices.gpu.code.expressions import Names, Statement, index_type
from tilewright.devices.gpu.code.scalars import Scalars, operand
from tilewright.devices.gpu.dialects import Dialect
from tilewright.devices.gpu.passes.kernel import SHARED_ALIGNMENT, ThreadKernel
from tilewright.devices.gpu.passes.walk import allocated
from tilewright.ir import Expr
from tilewright.ir import dtype as dt
from tilewright.lower.loops import Allocate, Barrier, Block, Buffer, For, If, Store, find_each
from tilewright.machine import GpuLimits

MAX_UNROLLED = 4096  # Stores that one loop may become. A longer one stays a loop.
WORKING_REGISTERS = 56  # Beside its largest private buffer, a kernel keeps about this many operands and addresses.
LARGE_TILE_REGISTERS = 64


def dynamic_shared_bytes(kernel: ThreadKernel, dialect: Dialect) -> int:
    total = sum(kernel.shared.values())
    return total if total > dialect.static_shared_bytes or kernel.swizzled else 0


def resident_blocks(kernel: ThreadKernel, device: GpuLimits) -> int:
    """How many blocks the compiler must leave registers for, or 0 to let it choose.

    Left alone, it often takes a few registers too many for a large register tile, and halves the occupancy.
    """
    tile = max((buffer.bytes // 4 for buffer in allocated(kernel.body, "local")), default=0)
    if tile < LARGE_TILE_REGISTERS:
        return 0
    fitting = device.registers // (math.prod(kernel.block) * (tile + WORKING_REGISTERS))
    return min(fitting, device.shared_bytes // max(sum(kernel.shared.values()), 1), 8)


class KernelPrinter:
    def __init__(self, kernel: ThreadKernel, scalars: Scalars) -> None:
        self._kernel, self._scalars, self._dialect, self._names = kernel, scalars, scalars.dialect, Names()
        self._has_matrices = bool(kernel.swizzled) and any(x.value.is_matrix for x in nodes_in(kernel.body, Address))

    def function(self, name: str, device: GpuLimits) -> str:
        kernel, dialect, names = self._kernel, self._dialect, self._names
        parameters, lines = list(map(self._parameter, kernel.buffers)), list(self._shared_arrays())
        for number in kernel.numbers:
            passed = names.fresh("given")
            parameters.append(f"{dialect.types[dt.INT64]} {passed}")
            lines.append(f"const {self._declared(number)} = {passed};")
        parameters += (f"const __grid_constant__ TensorMap {each}" for each in kernel.maps.values())
        for tag, var in kernel.indices.items():
            level, letter = tag.split(".")
            position = dialect.indices[level].format(letter=letter, number="xyz".index(letter))
            lines.append(f"const {self._declared(var)} = {position};")
        threads, resident = math.prod(kernel.block), resident_blocks(kernel, device)
        bounds = f"{threads}, {resident}" if resident else threads
        head = dialect.signature.format(name=name, parameters=", ".join(parameters), block=kernel.block, bounds=bounds)
        return "\n".join([f"{head} {{", *_indented([*lines, *self._block(kernel.body)]), "}"])

    def _parameter(self, buffer: Buffer) -> str:
        kernel, dialect, name = self._kernel, self._dialect, self._names[buffer]
        pointer = dialect.pointer_type(dialect.stored_type(buffer.dtype), "global", writable=buffer in kernel.writes)
        return f"{pointer} {name}" if buffer in kernel.exchanged else f"{pointer} {dialect.restrict} {name}"

    def _declared(self, var: Expr) -> str:
        return f"{self._dialect.types[index_type(var)]} {self._names[var]}"

    def _shared_arrays(self) -> Iterator[str]:
        dynamic, start = dynamic_shared_bytes(self._kernel, self._dialect), 0
        if dynamic:
            arena, alignment = ("tiles", PATTERN_BYTES) if self._kernel.swizzled else ("shared", SHARED_ALIGNMENT)
            yield f"extern __shared__ __align__({alignment}) unsigned char {arena}[];"
        for buffer, nbytes in self._kernel.shared.items():
            name, element = self._names[buffer], self._dialect.stored_type(buffer.dtype)
            if dynamic:
                yield f"{element}* const {name} = ({element}*)({arena} + {start});"
            else:
                yield self._dialect.shared_array.format(element=element, name=name, size=nbytes // buffer.dtype.bytes)
            start += nbytes

    def _block(self, block: Block) -> Iterator[str]:
        declared: set[Buffer] = set()  # Copies of a loop's body may allocate one buffer twice in a block.
        for stmt in block:
            statement = Statement(self._kernel, self._names, self._scalars)
            match stmt:
                case Store():
                    statement.store(stmt.writes)
                    yield from statement.lines
                case Allocate(buffer) if buffer.scope == "local" and buffer not in declared:
                    declared.add(buffer)
                    size = max(int(buffer.size), 1)
                    yield f"{self._dialect.stored_type(buffer.dtype)} {self._names[buffer]}[{size}];"
                case Barrier(in_flight):
                    if in_flight is not None and self._dialect.await_copies:
                        yield self._dialect.await_copies.format(in_flight=in_flight)
                    if self._has_matrices:  # Otherwise wgmma would not see what threads have stored.
                        yield 'asm volatile("fence.proxy.async;" : : : "memory");'
                    yield self._dialect.global_barrier if self._kernel.exchanged else self._dialect.barrier
                case If():
                    (condition,) = statement.values([stmt.condition])
                    yield from (*statement.lines, f"if ({condition}) {{", *_indented(self._block(stmt.body)))
                    if stmt.otherwise:
                        yield from ("} else {", *_indented(self._block(stmt.otherwise)))
                    yield "}"
                    if self._dialect.closes_branches and find_each((stmt,), Barrier):
                        yield self._dialect.barrier
                case For():
                    extent, var = statement.settled(stmt.extent), self._names[stmt.var]
                    yield from statement.lines
                    if stmt.kind == "unroll" and stmt.extent.is_const and _size((stmt,)) <= MAX_UNROLLED:
                        yield "#pragma unroll"
                    yield f"for ({self._declared(stmt.var)} = 0; {var} < {operand(extent)}; ++{var}) {{"
                    yield from (*_indented(self._block(stmt.body)), "}")


def _indented(lines: Iterator[str] | list[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _size(block: Block) -> int:
    """How many stores the block is once unrolled."""
    total = 0
    for stmt in block:
        if isinstance(stmt, For):
            total += _size(stmt.body) * (stmt.extent.value if stmt.kind == "unroll" and stmt.extent.is_const else 1)
        elif isinstance(stmt, If):
            total += _size(stmt.body) + _size(stmt.otherwise)
        elif isinstance(stmt, Store):
            total += len(stmt.writes)
    return total
