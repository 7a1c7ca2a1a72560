"""What kind of work a stage does, judged by its formula and never by its name."""

import enum
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from tilewright.ir import dtype as dt
from tilewright.ir import index
from tilewright.ir.dag import Dag, operation_flops, scan_owners
from tilewright.ir.expr import Expr, Op
from tilewright.ir.flow import FlowOp
from tilewright.ir.row_major import ravel, unravel
from tilewright.ir.tensor import ComputeOp, Operation, PlaceholderOp, ScanOp, Tensor
from tilewright.ir.typical import longest, typical

AT_EACH_CALL = "at_each_call"  # An attribute of a stage that must not be stored, even if it reads only constants.
MIN_KEPT_NARROW = 1024  # Elements. Fewer weights may be widened once and for all.
_BULKY_BYTES, _BULKY_SPREAD = 16 << 20, 32


class Reading(enum.IntEnum):
    """How a stage reads a tensor, from the easiest to fuse."""

    SAME = 0  # Element for element.
    PLAIN = 1  # Every subscript is one loop or a constant: a broadcast, a transposition, a fold.
    OTHER = 2


def units(dag: Dag) -> dict[Operation, list[Operation]]:
    """The operations that can end a task, producers first, each with those it reads. A scan includes its cell."""
    private = scan_owners(dag.ops)
    found = {}
    for op in dag.ops:
        if op not in private and not isinstance(op, PlaceholderOp):
            read = [t.op for reader in (op, *(op.cell if isinstance(op, ScanOp) else ())) for t in reader.input_tensors]
            found[op] = [source for source in dict.fromkeys(read) if source not in private]
    return found


def fixed_operations(dag: Dag, constants: Collection[int], sources: dict[Operation, list[Operation]]) -> set[Operation]:
    """The constants, and whatever follows from them alone. An output is written at every call, so it is never fixed."""
    fixed = {dag.arguments[position].op for position in constants}
    outputs = {tensor.op for tensor in dag.outputs}
    for op, read in sources.items():
        if op not in outputs and fixed.issuperset(read) and not (_depends_on_sizes(op) or isinstance(op, FlowOp)):
            fixed.add(op)
    return fixed - _widened_for_calls(fixed, sources)


def widened_constants(ops: Sequence[Operation]) -> list[Operation]:
    """Of stages that read only constants, producers first, those that blow weights of few bits up."""
    weights: dict[Operation, Tensor] = {}  # The largest constant behind each, if that has few bits.
    found: list[Operation] = []
    for op in ops:
        made = op.output()
        if isinstance(op, PlaceholderOp) and made.dtype.bytes <= 2 and made.dtype != dt.BOOL:
            weights[op] = made
        behind = [weights[tensor.op] for tensor in op.input_tensors if tensor.op in weights]
        if not behind or not isinstance(op, ComputeOp) or op.reducer or op.num_outputs > 1:
            continue
        source = max(behind, key=lambda tensor: tensor.size)
        if MIN_KEPT_NARROW <= source.size <= made.size <= 4 * source.size:
            weights[op] = source
            found += [op] if made.size * made.dtype.bytes >= 2 * source.size * source.dtype.bytes else []
    return found


def _widened_for_calls(fixed: set[Operation], sources: dict[Operation, list[Operation]]) -> set[Operation]:
    """Their readers widen such weights as they go, unless a stage that runs once needs them."""
    constants = [op for op in fixed if op not in sources]
    widened = set(widened_constants([*constants, *(op for op in sources if op in fixed)]))
    for op, read in reversed(sources.items()):
        if op in fixed and op not in widened:
            widened.difference_update(read)
    return widened


def _depends_on_sizes(op: Operation) -> bool:
    return any(part.sizes for part in (op, *(op.cell if isinstance(op, ScanOp) else ())))


def template_of(op: Operation) -> Any:
    """The user's function from a task to its search space, if the operation carries one."""
    return op.attrs.get("space")


def is_reduction(op: Operation) -> bool:
    return isinstance(op, ComputeOp) and op.reducer is not None


def is_heavy(op: Operation) -> bool:
    """A scan, or a reduction that reuses an operand from one output to the next, as products and convolutions do."""
    if not isinstance(op, ComputeOp):
        return isinstance(op, ScanOp)
    if not op.reducer:
        return False
    reduced, spatial = {axis.var for axis in op.reduce_axis}, set(_loops(op))
    operands = [load for load in op.loads if not reduced.isdisjoint(load.vars)]
    return len(operands) > 1 and any(not spatial <= load.vars for load in operands)


def is_view(op: Operation) -> bool:
    """Whether it only moves or pads elements by affine subscripts, so that computing it twice costs nothing."""
    if not isinstance(op, ComputeOp) or op.reducer or op.num_outputs > 1 or len(op.loads) > 1:
        return False
    terms = (term for load in op.loads for subscript in load.args for term in index.terms_of(subscript)[0])
    return all(term.op is Op.VAR for term in terms) and operation_flops(op) == 0


def dwarfs(op: Operation, sources: Iterable[Operation]) -> bool:
    """Whether its results are too large for any cache, and far larger than those of the `sources` together."""

    def size(each: Operation) -> int:
        return sum(typical(tensor.size) * tensor.dtype.bytes for tensor in each.outputs)

    return (own := size(op)) >= _BULKY_BYTES and own >= _BULKY_SPREAD * sum(map(size, sources))


def reshaped(op: Operation) -> Tensor | None:
    """The tensor whose elements `op` holds in the same row-major order, if that is all it does."""
    if not isinstance(op, ComputeOp) or op.reducer or op.num_outputs > 1 or op.body[0].op is not Op.LOAD:
        return None
    load, shape = op.body[0], op.output().shape
    source: Tensor = load.value
    if source.size != math.prod(shape) or source.size == 0:
        return None
    position = ravel([axis.var for axis in op.axis], shape)
    if _identical(load.args, unravel(position, source.shape)):
        return source
    theirs = index.row_major(zip(_subscripts(load), _varying(source.shape), strict=True))
    return source if theirs is ravel(_loops(op), _varying(shape)) else None


def reading(op: ComputeOp, load: Expr) -> Reading:
    subscripts = _subscripts(load)
    same_shape = _varying(load.value.shape) == _varying(op.output().shape)
    if same_shape and not op.reducer and _identical(subscripts, _loops(op)):
        return Reading.SAME
    return Reading.PLAIN if all(each.op in (Op.VAR, Op.CONST) for each in subscripts) else Reading.OTHER


def iterations(op: Operation) -> float:
    """At most, for typical sizes."""
    if not isinstance(op, ComputeOp):
        return float(typical(op.output().size))
    return float(math.prod(longest(axis.extent) for axis in (*op.axis, *op.reduce_axis)))


def _varies(size: index.Index) -> bool:
    return isinstance(size, Expr) or size != 1  # Comparing an open size would build a condition, which is slow.


def _varying(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if _varies(size)]


def _loops(op: ComputeOp) -> list[Expr]:
    return [axis.var for axis, size in zip(op.axis, op.output().shape, strict=True) if _varies(size)]


def _subscripts(load: Expr) -> list[Expr]:
    return [subscript for subscript, size in zip(load.args, load.value.shape, strict=True) if _varies(size)]


def _identical(first: Iterable[Expr], second: Iterable[Expr]) -> bool:
    return list(map(id, first)) == list(map(id, second))
