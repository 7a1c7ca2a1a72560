"""One GPU kernel as a CUDA or OpenCL function."""

import math
import re
from collections.abc import Iterator

from tilewright.devices.gpu.code.dialects import Dialect
from tilewright.devices.gpu.code.expressions import Statement, index_type
from tilewright.devices.gpu.code.scalars import Scalars, operand
from tilewright.devices.gpu.passes.kernel import ThreadKernel
from tilewright.devices.gpu.passes.walk import allocated
from tilewright.ir import Expr
from tilewright.ir import dtype as dt
from tilewright.lower.loops import Allocate, Barrier, Block, Buffer, For, If, Store
from tilewright.machine import GpuLimits

MAX_UNROLLED = 4096  # Stores that one loop may become. A longer one stays a loop.
WORKING_REGISTERS = 56  # Beside its largest private buffer, a kernel keeps about this many operands and addresses.
LARGE_TILE_REGISTERS = 64


def dynamic_shared_bytes(kernel: ThreadKernel, dialect: Dialect) -> int:
    total = sum(kernel.shared.values())
    return total if total > dialect.static_shared_bytes else 0


def resident_blocks(kernel: ThreadKernel, device: GpuLimits) -> int:
    """How many blocks the compiler must leave registers for, or 0 to let it choose.

    Left alone, it often takes a few registers too many for a large register tile, and halves the occupancy.
    """
    tile = max((buffer.bytes // 4 for buffer in allocated(kernel.body, "local")), default=0)
    if tile < LARGE_TILE_REGISTERS:
        return 0
    fitting = device.registers // (math.prod(kernel.block) * (tile + WORKING_REGISTERS))
    return min(fitting, device.shared_bytes // max(sum(kernel.shared.values()), 1), 8)


def identifier(label: str, number: int) -> str:
    """Users' names only colour it: lower case and the number keep it apart from keywords, macros and the rest."""
    words = re.findall(r"[a-z][a-z0-9]*", label.lower())
    return f"{'_'.join(words)[:24].rstrip('_') or 'x'}_{number}"


class KernelPrinter:
    def __init__(self, kernel: ThreadKernel, dialect: Dialect, scalars: Scalars) -> None:
        self.dialect, self.scalars, self._kernel = dialect, scalars, kernel
        self._outside = set(kernel.buffers)
        self._names: dict[Buffer | Expr, str] = {}
        self._count = 0

    def fresh(self, label: str) -> str:
        self._count += 1
        return identifier(label, self._count)

    def name_of(self, named: Buffer | Expr) -> str:
        if named not in self._names:
            self._names[named] = self.fresh(named.name)
        return self._names[named]

    def scope_of(self, buffer: Buffer) -> str:
        return "global" if buffer in self._outside else buffer.scope

    def function(self, name: str, device: GpuLimits) -> str:
        kernel, dialect = self._kernel, self.dialect
        parameters = [
            dialect.pointer(each.dtype, self.name_of(each), each in kernel.writes, each not in kernel.exchanged)
            for each in kernel.buffers
        ]
        lines = list(self._shared_arrays())
        for counter in kernel.counters:
            passed = self.fresh("step")
            parameters.append(f"{dialect.types[dt.INT64]} {passed}")
            lines.append(f"const {dialect.types[index_type(counter)]} {self.name_of(counter)} = {passed};")
        for tag, var in kernel.indices.items():
            lines.append(f"const {dialect.types[index_type(var)]} {self.name_of(var)} = {dialect.index(tag)};")
        head = dialect.signature(name, ", ".join(parameters), kernel.block, resident_blocks(kernel, device))
        return "\n".join([f"{head} {{", *_indented([*lines, *self._block(kernel.body)]), "}"])

    def _shared_arrays(self) -> Iterator[str]:
        dynamic, start = dynamic_shared_bytes(self._kernel, self.dialect), 0
        if dynamic:
            yield "extern __shared__ __align__(16) unsigned char shared[];"
        for buffer, nbytes in self._kernel.shared.items():
            name, element = self.name_of(buffer), self.dialect.stored_type(buffer.dtype)
            if dynamic:
                yield f"{element}* const {name} = ({element}*)(shared + {start});"
            else:
                yield self.dialect.shared_array(buffer.dtype, name, nbytes // buffer.dtype.bytes)
            start += nbytes

    def _block(self, block: Block) -> Iterator[str]:
        declared: set[Buffer] = set()  # Copies of a loop's body may allocate one buffer twice in a block.
        for stmt in block:
            statement = Statement(self)
            match stmt:
                case Store():
                    statement.store(stmt.writes)
                    yield from statement.lines
                case Allocate(buffer) if buffer.scope == "local" and buffer not in declared:
                    declared.add(buffer)
                    size = max(int(buffer.size), 1)
                    yield f"{self.dialect.stored_type(buffer.dtype)} {self.name_of(buffer)}[{size}];"
                case Barrier():
                    yield self.dialect.barrier(bool(self._kernel.exchanged))
                case If():
                    (condition,) = statement.values([stmt.condition])
                    yield from (*statement.lines, f"if ({condition}) {{", *_indented(self._block(stmt.body)))
                    yield from ("} else {", *_indented(self._block(stmt.otherwise)), "}") if stmt.otherwise else "}"
                case For():
                    (extent,), var = statement.values([stmt.extent]), self.name_of(stmt.var)
                    yield from statement.lines
                    if stmt.kind == "unroll" and stmt.extent.is_const and _size((stmt,)) <= MAX_UNROLLED:
                        yield "#pragma unroll"
                    counter = f"{self.dialect.types[index_type(stmt.var)]} {var}"
                    yield f"for ({counter} = 0; {var} < {operand(extent)}; ++{var}) {{"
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
