"""The operation that writes parts of a tensor, as a scatter or a concatenation does. It costs what it writes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.caching import cached_property
from tilewright.ir import arith, index
from tilewright.ir.dtype import DType
from tilewright.ir.expr import FALSE, ZERO, Expr, Op
from tilewright.ir.tensor import Axis, ComputeOp, Operation, Shape, Tensor
from tilewright.ir.walk import substitute

COMBINATIONS = {"add": Op.ADD, "multiply": Op.MUL, "min": Op.MIN, "max": Op.MAX}
_FEW_COLLISIONS = 256


@dataclass(eq=False, repr=False)
class UpdateOp(Operation):
    """`base`, written over by each of `patches` in turn. Without a base, the patches cover every element.

    A patch is a formula that belongs to no DAG. Its body is a value and then the subscripts where that goes, and its
    points are taken in row-major order. With `combine`, a value is combined with the element and does not replace it.
    """

    shape: Shape
    dtype: DType
    base: Tensor | None
    patches: tuple[ComputeOp, ...]
    combine: Op | None = None

    def __post_init__(self) -> None:
        self.outputs = (Tensor(self, 0, self.shape, self.dtype),)

    @cached_property
    def input_tensors(self) -> tuple[Tensor, ...]:
        read = [tensor for patch in self.patches for tensor in patch.input_tensors]
        return tuple(dict.fromkeys([*([] if self.base is None else [self.base]), *read]))

    @cached_property
    def formulas(self) -> tuple[ComputeOp, ...]:
        """The copy of the base, then the patches. Each body is a value, and a read of the element where it goes."""
        result = self.output()
        writes = [replace(patch, body=(patch.body[0], result.load(patch.body[1:]))) for patch in self.patches]
        if self.base is None:
            return tuple(writes)
        axes = axes_over(self.shape)
        place = [axis.var for axis in axes]
        return ComputeOp(self.name, axes, (self.base.load(place), result.load(place))), *writes


def axes_over(shape: Shape) -> tuple[Axis, ...]:
    return tuple(Axis(f"i{n}", size) for n, size in enumerate(shape))


def concatenation(parts: Sequence[Tensor], axis: int, dtype: DType, name: str) -> UpdateOp:
    patches, start = [], ZERO
    for part in parts:
        axes = axes_over(part.shape)
        source = [each.var for each in axes]
        place = [*source[:axis], index.add(source[axis], start), *source[axis + 1 :]]
        patches.append(ComputeOp(name, axes, (arith.cast(dtype, part.load(source)), *place)))
        start = index.add(start, part.shape[axis])
    shape = (*parts[0].shape[:axis], index.as_size(start), *parts[0].shape[axis + 1 :])
    return UpdateOp(name, shape, dtype, None, tuple(patches))


def as_formula(op: UpdateOp) -> Tensor:
    """A concatenation as a choice among its parts, which can be inlined and scheduled but reads them all."""
    assert op.base is None
    axes = axes_over(op.shape)
    pieces: list[tuple[Expr, Expr]] = []  # Whether an element comes before the part, and the part's value there.
    for patch in op.patches:
        value, *place = patch.body
        starts = [substitute(x, {own.var: ZERO}) for x, own in zip(place, patch.axis, strict=True)]
        shifted = [index.sub(axis.var, start) for axis, start in zip(axes, starts, strict=True)]
        moved = (index.less(axis.var, x) for axis, x in zip(axes, starts, strict=True) if x is not ZERO)
        own_axes = {own.var: position for own, position in zip(patch.axis, shifted, strict=True)}
        pieces.append((next(moved, FALSE), substitute(value, own_axes)))
    while len(pieces) > 1:  # A balanced tree keeps it shallow.
        pairs = zip(pieces[::2], pieces[1::2], strict=False)
        joined = [(before, arith.select(in_first, first, second)) for (before, first), (in_first, second) in pairs]
        pieces = joined + pieces[2 * len(joined) :]
    return ComputeOp(op.name, axes, (arith.storable(pieces[0][1]),), attrs=op.attrs).output()


def free_axes(axes: Sequence[Axis], subscripts: Sequence[Expr]) -> list[Axis]:
    """Those along which a patch never writes one element twice, so that their order does not matter."""
    sums = [index.terms_of(subscript)[0] for subscript in subscripts]
    alone = {term for terms in sums if len(terms) == 1 for term in terms}
    return [axis for axis in axes if axis.var in alone or axis.extent.hi <= 1]


def most_collisions(patch: ComputeOp) -> float:
    """How many of a patch's values can go to one element."""
    free = set(free_axes(patch.axis, patch.body[1:]))
    return float(math.prod(axis.extent.hi for axis in patch.axis if axis not in free))


def may_pile_up(patch: ComputeOp) -> bool:
    """Whether so many of a patch's values can go to one element that their roundings would add up."""
    return most_collisions(patch) > _FEW_COLLISIONS
