"""The operations that have no formula. A linked program carries them out itself, between its tasks.

Some of them *find* sizes: they give open sizes values that no input's shape has. Tasks take those like any others.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from tilewright.caching import cached_property
from tilewright.ir import dtype as dt
from tilewright.ir import index
from tilewright.ir.dtype import DType
from tilewright.ir.expr import FALSE, Expr, is_size
from tilewright.ir.tensor import Operation, Shape, Tensor

Tensors = tuple[Tensor, ...]


class SizeCheck(NamedTuple):
    """A call fails unless `condition` holds where it is reached. Other code may serve one that meets the `excuse`."""

    condition: Expr
    reason: str
    excuse: Expr = FALSE


class Findings(NamedTuple):
    """What a linked program works out and checks for itself."""

    sizes: tuple[Expr, ...]
    checks: tuple[SizeCheck, ...]


@dataclass(eq=False, repr=False)
class FlowOp(Operation):
    """Each kind has its own names for the groups of `operands`."""

    operands: tuple[Tensors, ...]
    types: tuple[tuple[Shape, DType], ...]  # Of the outputs.
    found: tuple[Expr, ...] = ()
    values: tuple[Expr, ...] = ()
    checks: tuple[SizeCheck, ...] = ()

    def __post_init__(self) -> None:
        self.outputs = tuple(Tensor(self, n, shape, dtype) for n, (shape, dtype) in enumerate(self.types))

    @cached_property
    def input_tensors(self) -> Tensors:
        return tuple(dict.fromkeys(tensor for group in self.operands for tensor in group))

    @cached_property
    def sizes(self) -> frozenset[Expr]:
        used = [*self.found, *self.values, *(index.as_index(size) for shape, _ in self.types for size in shape)]
        used += [part for check in self.checks for part in (check.condition, check.excuse)]
        return frozenset(variable for value in used for variable in value.vars if is_size(variable))

    def rewritten(self, tensor: Callable[[Tensor], Tensor], value: Callable[[Expr], Expr]) -> Self:
        return replace(
            self,
            operands=tuple(tuple(map(tensor, group)) for group in self.operands),
            types=tuple(
                (tuple(index.as_size(value(index.as_index(size))) for size in shape), dtype)
                for shape, dtype in self.types
            ),
            found=tuple(map(value, self.found)),
            values=tuple(map(value, self.values)),
            checks=tuple(SizeCheck(value(x.condition), x.reason, value(x.excuse)) for x in self.checks),
        )

    def is_well_formed(self) -> bool:
        """For one that was read from a file."""
        are_conditions = all(each.condition.dtype == each.excuse.dtype == dt.BOOL for each in self.checks)
        return are_conditions and all(map(is_size, self.found)) and self._parts_fit()

    def _parts_fit(self) -> bool:
        return True

    def found_in(self, declared: Tensor, actual: Tensor) -> dict[Expr, Expr]:
        """The sizes of its own in one tensor's shape, and what they are if it stands for the other."""
        own = set(self.found)
        return {x: index.as_index(y) for x, y in zip(declared.shape, actual.shape, strict=True) if x in own}


class SizeOp(FlowOp):
    """Gives each size that it finds one of `values`, which may read single elements. Its output means nothing."""

    def _parts_fit(self) -> bool:
        return [each.dtype for each in self.values] == [dt.INDEX] * len(self.found)


class GuardOp(FlowOp):
    """Its output is `source`, once the other operands have found their sizes and the `checks` hold.

    It ties to a result what no data flows from. A check is made as soon as its sizes are known.
    """

    @property
    def source(self) -> Tensor:
        return self.operands[-1][0]

    def _parts_fit(self) -> bool:
        return self.types == ((self.source.shape, self.source.dtype),)


class IfOp(FlowOp):
    """The tensors of one of two branches. What only the other needs is not computed.

    It first finds the number of the branch, and then each size in which the two differ.
    """

    @property
    def condition(self) -> Tensor:
        return self.operands[0][0]

    @property
    def branches(self) -> Sequence[Tensors]:
        """That for true comes first."""
        return self.operands[1:]

    def _parts_fit(self) -> bool:
        is_choice = _kinds([self.condition]) == [(0, dt.BOOL)] and bool(self.found)
        return is_choice and list(map(_kinds, self.branches)) == [_kinds(self.outputs)] * 2


class LoopOp(FlowOp):
    """Placeholders, the `state`, hold `init` at first. While the first is true, they take the values of `update`.

    The outputs are the last state, and then all the steps' `rows`, joined along the first dimension. It first finds the
    number of steps. It also finds how many rows there are, any other size of theirs that only a step can tell, and the
    sizes of state that changes its shape: one for inside, and another for the output.
    """

    @property
    def init(self) -> Tensors:
        return self.operands[0]

    @property
    def state(self) -> Tensors:
        return self.operands[1]

    @property
    def update(self) -> Tensors:
        return self.operands[2]

    @property
    def rows(self) -> Tensors:
        return self.operands[3]

    def carried(self, tensors: Tensors) -> dict[Expr, Expr]:
        """The sizes of the state, when it takes these values."""
        return {k: v for pair in zip(self.state, tensors, strict=True) for k, v in self.found_in(*pair).items()}

    @property
    def of_rows(self) -> dict[Expr, Expr]:
        """The sizes that it finds of the joined rows, with those of one step's."""
        pairs = zip(self.outputs[len(self.state) :], self.rows, strict=True)
        return {size: own for pair in pairs for size, own in self.found_in(*pair).items()}

    @property
    def last(self) -> dict[Expr, Expr]:
        """The size of the state that each size of an output is, after the last step."""
        return {k: v for pair in zip(self.outputs, self.state, strict=False) for k, v in self.found_in(*pair).items()}

    def _parts_fit(self) -> bool:
        state = _kinds(self.state)
        is_closed = _kinds(self.init) == _kinds(self.update) == state and state[0] == (0, dt.BOOL)
        return is_closed and bool(self.found) and _kinds(self.outputs) == state + _kinds(self.rows)


class SortOp(FlowOp):
    """The positions of the first keys along the last dimension, in a stable order in which NaN is the largest."""

    @property
    def keys(self) -> Tensor:
        return self.operands[0][0]

    @property
    def is_descending(self) -> bool:
        return bool(self.values[0].value)

    def _parts_fit(self) -> bool:
        return _kinds(self.outputs) == [(self.keys.ndim, dt.INT64)] and self.types[0][0][:-1] == self.keys.shape[:-1]


class DrawOp(FlowOp):
    """Two int64 to make random numbers from: bits that differ between loaded kernels, and a count of earlier calls."""

    def _parts_fit(self) -> bool:
        return self.types == (((2,), dt.INT64),)


def _kinds(tensors: Sequence[Tensor]) -> list[tuple[int, DType]]:
    return [(tensor.ndim, tensor.dtype) for tensor in tensors]


KINDS: dict[str, type[FlowOp]] = {
    "size": SizeOp,
    "guard": GuardOp,
    "if": IfOp,
    "loop": LoopOp,
    "sort": SortOp,
    "draw": DrawOp,
}


def kind_of(op: FlowOp) -> str:
    return next(name for name, kind in KINDS.items() if type(op) is kind)
