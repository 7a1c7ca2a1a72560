"""Tensors and the operations that define them. All compare by identity: names are labels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from tilewright.caching import cached_property
from tilewright.errors import DefinitionError
from tilewright.ir import arith, index, truth
from tilewright.ir import dtype as dt
from tilewright.ir.dtype import DType
from tilewright.ir.expr import TRUE, Expr, Op, guarded_hash, is_size, make
from tilewright.ir.operand import Operand, Scalar
from tilewright.ir.reach import loop_variable
from tilewright.ir.reducer import Reducer
from tilewright.ir.truth import NotAPythonValue, Symbols
from tilewright.ir.walk import reads

Shape = tuple[Any, ...]  # Python ints, or index expressions over symbolic sizes.


class Range(NamedTuple):
    min: Any
    extent: Any


class Axis(Scalar):
    """A loop over `begin <= var < begin + extent`. It is a value in formulas and a handle in schedules."""

    __slots__ = ("begin", "extent", "name", "reduces", "var")

    def __init__(self, name: str, extent: index.Index, begin: index.Index = 0, reduces: bool = False) -> None:
        self.name = name
        self.begin, self.extent = index.as_index(begin), index.as_index(extent)
        self.reduces = reduces
        self.var = loop_variable(name, self.extent, self.begin)

    @property
    def dom(self) -> Range:
        return Range(index.as_size(self.begin), index.as_size(self.extent))

    def as_expr(self) -> Expr:
        return self.var

    __hash__ = guarded_hash

    def __eq__(self, other: object) -> Any:
        return _SameAxis(self, other, Op.EQ) if isinstance(other, Axis) else super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return _SameAxis(self, other, Op.NE) if isinstance(other, Axis) else super().__ne__(other)

    def __bool__(self) -> bool:
        if truth.has_identity(Symbols.INDICES):
            return True
        raise truth.unknown(f"`{self.name}`")

    def __repr__(self) -> str:
        return f"Axis({self.name!r}, extent={self.extent})"


@dataclass(frozen=True, eq=False)
class _SameAxis(Scalar):
    """`i == j` on axes: a condition in a formula, and a test of identity elsewhere, as in `axis in loops`."""

    left: Axis
    right: Axis
    op: Op

    def as_expr(self) -> Expr:
        return arith.binary(self.op, self.left, self.right)

    def __bool__(self) -> bool:
        if self.left is self.right or truth.has_identity(Symbols.INDICES):
            return (self.left is self.right) == (self.op is Op.EQ)
        raise truth.unknown(f"`{self.as_expr()}`")


class Tensor(Operand):
    """An input or a computed array, with a `name`, a `shape` and a `dtype`. It holds no data.

    `x[i, j]` reads one element in a formula. Python's operators act on whole tensors, and broadcast as NumPy's do.
    """

    __slots__ = ("__weakref__", "dtype", "op", "shape", "value_index")
    meanings: ClassVar[dict[str, Callable[..., Any]]] = {}

    def __init__(self, op: Operation, value_index: int, shape: Shape, dtype: DType) -> None:
        self.op, self.value_index, self.shape, self.dtype = op, value_index, shape, dtype

    @property
    def name(self) -> str:
        """A label for listings and errors, and the key of an input or an output in `Kernel.run`."""
        return self.op.name if self.op.num_outputs == 1 else f"{self.op.name}.v{self.value_index}"

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def size(self) -> Any:
        """The number of elements."""
        return math.prod(self.shape)

    def load(self, subscripts: Sequence[Expr]) -> Expr:
        return make(Op.LOAD, self.dtype, tuple(subscripts), self)

    def __call__(self, *subscripts: Any) -> Expr:
        if len(subscripts) != self.ndim:
            advice = "" if subscripts else "; te's functions take single elements, and those of ops take whole tensors"
            raise DefinitionError(
                f"{self.name!r} has {self.ndim} dimensions but is read with {len(subscripts)} indices{advice}"
            )
        return self.load([self._subscript(subscript) for subscript in subscripts])

    def __getitem__(self, key: Any) -> Any:
        subscripts = tuple(key) if isinstance(key, tuple | list) else (key,)
        if any(isinstance(subscript, slice) for subscript in subscripts):
            raise DefinitionError(
                f"{self.name!r} is read with a slice; a formula reads one element at a time, "
                "and ops.strided_slice(x, np.s_[1:, ::2]) slices a whole tensor"
            )
        return self(*subscripts) if len(subscripts) >= self.ndim else _PartialRead(self, subscripts)

    def __iter__(self) -> Iterator[Any]:
        raise NotAPythonValue(
            f"the tensor {self.name!r} cannot be iterated over; in place of Python's loops, `in`, sum, min, max, "
            "any and all, write a reduction or te.if_then_else in te.compute, or call a function of ops"
        )

    def __contains__(self, value: object) -> bool:
        return value in iter(self)  # It refuses. Left to itself, `in` would replace the message.

    def __bool__(self) -> bool:
        raise truth.unknown(f"the tensor {self.name!r}", whole_tensor=True)

    def _subscript(self, subscript: Any) -> Expr:
        value = arith.as_expr(subscript)
        if value.dtype.is_float:
            raise DefinitionError(f"{self.name!r} is read at `{value}`, which is {value.dtype}; an index is an integer")
        return arith.cast(dt.INDEX, value)

    def as_expr(self) -> Expr:
        return self()

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        raise truth.needs_numbers(f"an array of the tensor {self.name!r}")

    def __matmul__(self, other: Tensor) -> Any:
        return self.operate("@", self, other)

    @property
    def T(self) -> Any:
        """With its dimensions in reverse order."""
        return self.operate("T", self)

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, shape={self.shape}, dtype={self.dtype})"


@dataclass(frozen=True, eq=False)
class _PartialRead(Scalar):
    """The `a[i]` of `a[i][j]`."""

    tensor: Tensor
    subscripts: tuple[Any, ...]

    def __getitem__(self, key: Any) -> Any:
        return self.tensor[(*self.subscripts, *(key if isinstance(key, tuple) else (key,)))]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tensor)  # It refuses. Python would otherwise count through `__getitem__` for ever.

    def as_expr(self) -> Expr:
        return self.tensor(*self.subscripts)


@dataclass(eq=False, repr=False)
class Operation:
    """What defines one or more tensors: `tensor.op`."""

    name: str
    tag: str = field(default="", kw_only=True)
    attrs: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    outputs: tuple[Tensor, ...] = field(init=False)
    serial: int = field(default_factory=itertools.count().__next__, init=False)  # Counts up as operations are made.

    @property
    def num_outputs(self) -> int:
        return len(self.outputs)

    def output(self, position: int = 0) -> Tensor:
        return self.outputs[position]

    @cached_property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return ()

    @property
    def formulas(self) -> tuple[ComputeOp, ...]:
        """The index formulas that it evaluates itself."""
        return ()

    @cached_property
    def sizes(self) -> frozenset[Expr]:
        """The symbolic sizes and scalar parameters in its shape and its formulas."""
        values = [size for size in self.output().shape if isinstance(size, Expr)]
        for op in self.formulas:
            values += [*op.expressions, *(axis.extent for axis in op.axis)]
            values += (*op.reducer.combined, *op.reducer.identity) if op.reducer else ()
        return frozenset(variable for value in values for variable in value.vars if is_size(variable))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def sizes_of(ops: Iterable[Operation]) -> tuple[Expr, ...]:
    """Oldest first."""
    return tuple(sorted(frozenset().union(*(op.sizes for op in ops)), key=lambda size: size.rank))


@dataclass(eq=False, repr=False)
class PlaceholderOp(Operation):
    """An input."""

    shape: Shape
    dtype: DType

    def __post_init__(self) -> None:
        self.outputs = (Tensor(self, 0, self.shape, self.dtype),)


@dataclass(eq=False, repr=False)
class ComputeOp(Operation):
    """out[axis] = body; or, with a reducer, `body` folded over `reduce_axis` wherever `where` holds."""

    axis: tuple[Axis, ...]
    body: tuple[Expr, ...]  # One for each output.
    reducer: Reducer | None = None
    reduce_axis: tuple[Axis, ...] = ()
    where: Expr = TRUE
    init: tuple[Expr, ...] = ()  # Replaces the reducer's identity as the start value.

    def __post_init__(self) -> None:
        shape = tuple(index.as_size(axis.extent) for axis in self.axis)
        self.outputs = tuple(Tensor(self, n, shape, value.dtype) for n, value in enumerate(self.body))

    @property
    def formulas(self) -> tuple[ComputeOp, ...]:
        return (self,)

    @property
    def is_reorderable(self) -> bool:
        """Whether it is a reduction that may be folded in any order, and in parts that start from the identity."""
        return bool(self.reducer and self.reducer.reorderable and (not self.init or self.reducer.identity_is_neutral))

    @property
    def expressions(self) -> list[Expr]:
        limits = [limit for axis in self.reduce_axis for limit in (axis.begin, axis.extent)]
        return [*limits, *self.body, *self.init, self.where]

    @cached_property
    def loads(self) -> tuple[Expr, ...]:
        return tuple(reads(self.expressions))

    @cached_property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(load.value for load in self.loads))


@dataclass(eq=False, repr=False)
class ScanOp(Operation):
    """A recurrence along dimension 0: the first rows are `init`, and each later one is that row of `update`.

    The *cell* is every operation between `state` and `update`. It runs one row at a time, and reads
    earlier rows of the result through `state`.
    """

    init: tuple[Tensor, ...]
    update: tuple[Tensor, ...]
    state: tuple[Tensor, ...]
    cell: tuple[ComputeOp, ...]

    def __post_init__(self) -> None:
        self.outputs = tuple(Tensor(self, n, state.shape, state.dtype) for n, state in enumerate(self.state))
        first, rows = self.init[0].shape[0], self.state[0].shape[0]
        self.scan_axis = Axis(f"{self.name}.idx", index.sub(rows, first), begin=first)

    @cached_property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys((*self.init, *self.update, *self.state)))
