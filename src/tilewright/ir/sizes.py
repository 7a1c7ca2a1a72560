"""Open sizes: the values that schedules are chosen for, and what a call's own must satisfy."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tilewright.errors import DefinitionError
from tilewright.ir import dtype as dt
from tilewright.ir import index
from tilewright.ir.dag import Dag, scan_first_rows
from tilewright.ir.expr import FALSE, TRUE, Expr, Size, const, is_open, size_variable, variable
from tilewright.ir.ranges import conditions_on_sizes
from tilewright.ir.reach import is_plain
from tilewright.ir.tensor import Operation, ScanOp, Tensor
from tilewright.ir.transform import REQUIRES, copy_operations
from tilewright.ir.walk import Substitution

MAX_SIZE = 2**48
_FEW = 2  # Samples in a batch: the fewest that make it a loop.
_PRESUMED_ELEMENTS = 2**20  # More than a core's own caches hold, so that a schedule is ready for still more.
_PRESUMED_SIZES = [2**power for power in range(7, 21)]

Sizes = Mapping[Expr, int]  # A value for each of some open sizes.


class Requirement(NamedTuple):
    """A call is refused unless its sizes satisfy `condition`."""

    condition: Expr
    reason: str  # What is wrong otherwise.


def requiring(tensor: Tensor, condition: Expr, reason: str) -> Tensor:
    """Marks a new stage as meaningless unless `condition` holds, where neither its extents nor its reads show that."""
    if condition is FALSE:
        raise DefinitionError(reason)
    if condition is not TRUE:
        tensor.op.attrs = {**tensor.op.attrs, REQUIRES: {**tensor.op.attrs.get(REQUIRES, {}), condition: reason}}
    return tensor


def requirements(dag: Dag) -> list[Requirement]:
    """What every call's sizes must meet, besides that each is at least its `lo`. Causes come before effects."""
    later = set(dag.found_sizes)
    needs = requirements_of(dag, _always_run(dag)) if dag.sizes else []
    return [each for each in needs if later.isdisjoint(each.condition.vars)]


def requirements_of(dag: Dag, ops: Sequence[Operation]) -> list[Requirement]:
    """What some of its operations need of the sizes. A scan comes with its cell."""
    found: dict[Expr, str] = {}
    first_rows = scan_first_rows(ops)
    for op in ops:
        name = op.attrs.get("node") or dag.name_of(op)
        for condition, reason in op.attrs.get(REQUIRES, {}).items():
            found.setdefault(condition, reason)
        for extent in _open_extents(op):
            found.setdefault(index.less_equal(0, extent), f"{name!r} would have the negative size {extent}")
        for formula in op.formulas:
            for load, dimension, fits in conditions_on_sizes(formula, first_rows.get(op, 0)):
                where = f"dimension {dimension} of {dag.name_of(load.value)!r}"
                found.setdefault(fits, f"{name!r} would read outside {where}, of size {load.value.shape[dimension]}")
    return [Requirement(*each) for each in found.items() if each[0] is not TRUE]


def needs_numbers(dag: Dag) -> bool:
    """Whether some extent is beyond what open code can work out, as `n ^ 1` is."""
    return not is_plain(*(extent for op in dag.ops for extent in _open_extents(op)))


def unmet(needs: Iterable[Requirement], sizes: Sizes) -> list[Requirement]:
    at = Substitution({size: const(value) for size, value in sizes.items()})
    return [each for each in needs if at(each.condition) is FALSE]


def with_sizes(dag: Dag, values: Mapping[Expr, index.Index]) -> Dag:
    """A copy with numbers or other expressions for some sizes. Its arguments are in the same order."""
    copies = copy_operations(dag.ops, {}, {size: index.as_index(value) for size, value in values.items()})
    return Dag([copies[tensor] for tensor in dag.arguments])


def values_at(extents: Iterable[index.Index], sizes: Sizes) -> tuple[int, ...]:
    """`sizes` has a value for each size in them. One that would be negative is 0."""
    at = Substitution({size: const(value) for size, value in sizes.items()})
    return tuple(max(int(at(extent).value), 0) if isinstance(extent, Expr) else extent for extent in extents)


def expecting(dag: Dag, values: Mapping[Expr, int]) -> dict[Expr, Expr]:
    """For `with_sizes`: a new variable for each size, whose typical value is from `values` if it is there."""
    return {
        size: size_variable(size.name, least=size.lo, typical=values.get(size, size.typical)) for size in _indices(dag)
    }


def presumed(dag: Dag, batches: Iterable[Expr] = ()) -> dict[Expr, Expr]:
    """For `with_sizes`: a new variable for each size, with the least value that makes sense and a typical one.

    Nothing is known of the calls, so the sizes are taken to be equal and fairly large, except that `batches` are small.
    """
    extents = list(dict.fromkeys(extent for op in _always_run(dag) for extent in _open_extents(op)))
    least = {size: _least(size, extents) for size in _indices(dag)}
    known = {size: size.typical for size in _indices(dag) if size.typical is not None}
    small = dict.fromkeys(batches, _FEW)
    shapes = [shape for shape in (op.output().shape for op in dag.ops) if any(map(is_open, shape))]
    elements = {index.product(shape) for shape in shapes}
    for guess in _PRESUMED_SIZES:
        values = {size: known.get(size, max(small.get(size, guess), low)) for size, low in least.items()}
        at = Substitution({size: const(int(value)) for size, value in values.items()})
        if max((at(count).lo for count in elements), default=math.inf) >= _PRESUMED_ELEMENTS:
            break
    return {size: size_variable(size.name, least=least[size], typical=int(values[size])) for size in least}


def _always_run(dag: Dag) -> Sequence[Operation]:
    nesting = dag.nesting
    return [op for op in dag.ops if nesting.region_of(op) is nesting.top] if nesting else dag.ops


def _indices(dag: Dag) -> list[Size]:
    return [size for size in dag.sizes if isinstance(size, Size) and size.dtype == dt.INDEX]


def _open_extents(op: Operation) -> list[Expr]:
    axes = [axis for formula in op.formulas for axis in (*formula.axis, *formula.reduce_axis)]
    axes += [op.scan_axis] if isinstance(op, ScanOp) else []
    return [extent for extent in (*op.output().shape, *(axis.extent for axis in axes)) if is_open(extent)]


def _least(size: Expr, extents: Iterable[Expr]) -> Any:
    """The value below which some tensor surely has a negative size. With it, ranges show that none has."""
    own = [extent for extent in extents if extent.vars == {size} and extent.lo < 0]

    def rules_out(most: int) -> bool:
        at_most = Substitution({size: variable(size.name, bounds=(min(size.lo, most), most))})
        return any(at_most(extent).hi < 0 for extent in own)

    low, high = -MAX_SIZE, MAX_SIZE
    if not rules_out(low) or rules_out(high):
        return size.lo
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if rules_out(middle) else (low, middle)
    return max(high, size.lo)
