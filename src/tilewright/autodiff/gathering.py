"""From the gradient of a read, at each point of its stage's loops, to stages that have it for each element read."""

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.autodiff.derivatives import Flow, joined
from tilewright.autodiff.inversion import Solution, solve
from tilewright.ir import (
    FALSE,
    TRUE,
    ZERO,
    Axis,
    ComputeOp,
    Expr,
    Op,
    Substitution,
    Tensor,
    UpdateOp,
    all_of,
    arith,
    builtin_reducer,
    conjuncts,
    const,
    index,
)
from tilewright.ir.ranges import READS_IN_RANGE
from tilewright.ir.update import axes_over


class Gradient(NamedTuple):
    """Of a tensor. It is zero wherever `used` is false, and what the tensor was made from must then get nothing."""

    value: Tensor
    used: Tensor | None = None
    has_branch: bool = False

    def at(self, place: Sequence[Expr], in_product: bool = False) -> Flow:
        """In a product, only a branch is worth a test for each term."""
        if self.used is None or (in_product and not self.has_branch):
            return Flow(self.value.load(place))
        assert isinstance(op := self.used.op, ComputeOp)
        on_indices = Substitution({axis.var: at for axis, at in zip(op.axis, place, strict=True)})(op.body[0])
        return Flow(self.value.load(place), self.used.load(place) if op.loads else on_indices, self.has_branch)


def stage(name: str, axes: Sequence[Axis], value: Expr, summed: Sequence[Axis] = (), where: Expr = TRUE) -> Tensor:
    """It reads only where the stage that it is derived from did, so its subscripts need no check but for data."""
    fold = builtin_reducer(Op.ADD, value.dtype) if summed else None
    value = value if summed else Flow(value, where).everywhere
    op = ComputeOp(name, tuple(axes), (value,), fold, tuple(summed), where if summed else TRUE)
    if not any(subscript.reads_data for load in op.loads for subscript in load.args):
        op.attrs = {READS_IN_RANGE: True}
    return op.output()


class Gatherer:
    """Collects one tensor's gradient from all of its reads."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._name = tensor, f"{tensor.name}.grad"
        self._axes = axes_over(tensor.shape)
        self._place = [axis.var for axis in self._axes]
        self._flows: list[Flow] = []  # In terms of `_place`.
        self._sums: set[Expr] = set()  # Those of their values that are zero by themselves where they are not used.
        self._patches: list[ComputeOp] = []

    def add_whole(self, gradient: Gradient) -> None:
        self._flows.append(gradient.at(self._place))

    def add_read(self, loops: Sequence[Axis], load: Expr, flow: Flow) -> None:
        """The ranges of the `loops` depend on sizes at most."""
        if (solution := solve(loops, load.args, self._place)) is None:
            self._scatter(loops, load, flow)
        else:
            self._gather(solution, flow)

    def _gather(self, solution: Solution, flow: Flow) -> None:
        bind = Substitution(solution.values)
        flow = Flow(bind(flow.value), all_of([solution.condition, bind(flow.condition)]), flow.has_branch)
        if flow.condition is FALSE or any(axis.extent is ZERO for axis in solution.summed):
            return
        if solution.summed:
            own = axes_over(self._tensor.shape)
            renamed = Substitution({old: new.var for old, new in zip(self._place, own, strict=True)})
            total = stage(self._name, own, renamed(flow.value), solution.summed, renamed(flow.condition))
            summed = {axis.var for axis in solution.summed}
            always = all_of(each for each in conjuncts(flow.condition) if summed.isdisjoint(each.vars))
            flow = Flow(total.load(self._place), always, flow.has_branch and always.reads_data)
            self._sums.add(flow.value)
        self._flows.append(flow)

    def _scatter(self, loops: Sequence[Axis], load: Expr, flow: Flow) -> None:
        """Loops that the subscripts do not use are summed first, which can be done in parallel."""
        moving = [axis for axis in loops if axis.var in load.vars]
        kept, writes = ([Axis(axis.name, axis.extent) for axis in moving] for _ in range(2))
        summed = {
            axis.var: Axis(axis.name, axis.extent, axis.begin, True) for axis in loops if axis.var not in load.vars
        }

        def in_terms_of(own: Sequence[Axis]) -> Substitution:
            values = {old.var: index.add(old.begin, new.var) for old, new in zip(moving, own, strict=True)}
            return Substitution(values | {old: new.var for old, new in summed.items()})

        parts, bind = in_terms_of(kept), in_terms_of(writes)
        totals = stage(f"{self._name}.parts", kept, parts(flow.value), list(summed.values()), parts(flow.condition))
        # The stage that was differentiated checks the indices that it uses. The others carry a zero.
        sizes = zip(load.args, self._tensor.shape, strict=True)
        place = [index.clamp(bind(subscript), 0, index.sub(size, 1)) for subscript, size in sizes]
        self._patches.append(ComputeOp(self._name, tuple(writes), (totals.load([x.var for x in writes]), *place)))

    def gradient(self) -> Gradient | None:
        """None if nothing reads the tensor."""
        if not (self._flows or self._patches) or any(index.as_index(size) is ZERO for size in self._tensor.shape):
            return None
        dtype = self._tensor.dtype.arithmetic
        total = joined(self._flows) if self._flows else Flow(const(0, dtype))
        value = self._stored(total.value if total.value in self._sums else total.everywhere)
        if self._patches:
            return Gradient(UpdateOp(self._name, value.shape, dtype, value, tuple(self._patches), Op.ADD).output())
        if total.condition is TRUE:
            return Gradient(value)
        own = axes_over(self._tensor.shape)
        used = Substitution({old: new.var for old, new in zip(self._place, own, strict=True)})(total.condition)
        return Gradient(value, stage(f"{self._tensor.name}.used", own, used), total.has_branch)

    def _is_plain_read(self, value: Expr) -> bool:
        is_read = value.op is Op.LOAD and list(map(id, value.args)) == list(map(id, self._place))
        return is_read and list(map(index.as_index, value.value.shape)) == [axis.extent for axis in self._axes]

    def _stored(self, value: Expr) -> Tensor:
        stored: Tensor = value.value if self._is_plain_read(value) else stage(self._name, self._axes, value)
        return stored


def in_own_type(gradient: Gradient | None, tensor: Tensor, always_new: bool = False) -> Tensor:
    """A new stage, unless the gradient is one that was made for just this tensor."""
    axes, name = axes_over(tensor.shape), f"{tensor.name}.grad"
    if gradient and not always_new and gradient.value.dtype == tensor.dtype and gradient.value.name == name:
        return gradient.value
    value = gradient.value.load([axis.var for axis in axes]) if gradient else const(0, tensor.dtype)
    return stage(name, axes, arith.cast(tensor.dtype, value))
