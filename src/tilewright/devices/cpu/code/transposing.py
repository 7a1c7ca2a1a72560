"""Vectors whose lanes lie apart in memory, where unrolled code also reads the next few elements of each lane.

Each lane then loads its four elements at once. Those of four lanes make a square, which a few shuffles turn over.
"""

from tilewright.caching import cached_property
from tilewright.devices.cpu.code.writer import Value, Writer
from tilewright.ir import TRUE, Expr, Op, const, index, reads, substitute
from tilewright.ir.expr import make
from tilewright.lower.loops import Block, For, Store, expressions

SIDE = 4


class Squares:
    """Finds them among the vector loops of one block."""

    def __init__(self, block: Block) -> None:
        self._block = block

    @cached_property
    def _certain(self) -> set[Expr]:
        """The reads that are made whatever happens, so that making one early is safe."""
        loops = [stmt for stmt in self._block if isinstance(stmt, For) and stmt.kind == "vectorize"]
        return set(reads(expressions(tuple(stmt for loop in loops for stmt in loop.body if isinstance(stmt, Store)))))

    def around(self, read: Expr, lane: Expr) -> tuple[int, list[Expr]] | None:
        """Which column of the squares `read` is, and their rows: reads whose third operand says how long a run is."""
        offset, lanes = read.args[0], lane.hi + 1
        if read.dtype.bytes != 4 or read.dtype != read.value.dtype or lanes % SIDE:
            return None
        column = index.terms_of(offset)[1] % SIDE
        first = index.sub(offset, column)
        if not all(read.value.read(index.add(first, n)) in self._certain for n in range(SIDE)):
            return None
        corner = index.mul(index.floordiv(lane, SIDE), SIDE)
        starts = [substitute(first, {lane: index.add(corner, row)}) for row in range(SIDE)]
        return column, [make(Op.READ, read.dtype, (start, TRUE, const(SIDE)), read.value) for start in starts]


def column_of(out: Writer, column: int, *rows: Value) -> Value:
    """As the CPU's instructions that interleave do it. LLVM shares the first two between neighbouring columns."""

    def interleaved(a: Value, b: Value, half: int, run: int) -> Value:
        picks = [side + start + n for start in range(0, 2, run) for side in (0, a.lanes) for n in range(run)]
        return out.mix(a, b, [corner + 2 * half + pick for corner in range(0, a.lanes, SIDE) for pick in picks])

    upper, lower = (interleaved(a, b, column // 2, 1) for a, b in (rows[:2], rows[2:]))
    return interleaved(upper, lower, column % 2, 2)
