"""How a reduction folds its values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from tilewright.caching import cached_property
from tilewright.errors import DefinitionError
from tilewright.ir import arith, truth
from tilewright.ir.dtype import DType
from tilewright.ir.expr import Expr, Op, const, is_size, variable
from tilewright.ir.walk import Substitution

IDEMPOTENT = (Op.MIN, Op.MAX, Op.AND, Op.OR)
NEUTRAL = {Op.ADD: 0, Op.XOR: 0, Op.MUL: 1}


@dataclass(frozen=True, eq=False)
class Reducer:
    name: str
    so_far: tuple[Expr, ...]  # The variables that `combined` is written in.
    new: tuple[Expr, ...]
    combined: tuple[Expr, ...]
    identity: tuple[Expr, ...]
    declared_commutative: bool = False

    def apply(self, so_far: Sequence[Expr], new: Sequence[Expr]) -> tuple[Expr, ...]:
        bind = Substitution(dict(zip((*self.so_far, *self.new), (*so_far, *new), strict=True)))
        return tuple(bind(value) for value in self.combined)

    @cached_property
    def operators(self) -> tuple[Op | None, ...]:
        """For each component, the operator if it is just `so_far op new`."""
        return tuple(
            value.op if len(value.args) == 2 and set(value.args) == {so_far, new} else None
            for value, so_far, new in zip(self.combined, self.so_far, self.new, strict=True)
        )

    @cached_property
    def reorderable(self) -> bool:
        """Whether values may be folded in any order and in parts, each part starting from the identity."""
        return self.declared_commutative or all(
            op in IDEMPOTENT or (op in NEUTRAL and start.is_const and start.value == NEUTRAL[op])
            for op, start in zip(self.operators, self.identity, strict=True)
        )

    @cached_property
    def identity_is_neutral(self) -> bool:
        """False for the likes of a maximum that starts from zero, which is wrong for parts of a fold with `init`."""
        return self.declared_commutative or all(
            op not in IDEMPOTENT or start is _extreme(op, start.dtype)
            for op, start in zip(self.operators, self.identity, strict=True)
        )

    @cached_property
    def is_plain_extreme(self) -> bool:
        """Whether it is a minimum or a maximum that its first value decides alone, whatever was declared."""
        pairs = zip(self.operators, self.identity, strict=True)
        return all(op in (Op.MIN, Op.MAX) and start is _extreme(op, start.dtype) for op, start in pairs)


def _extreme(op: Op, dtype: DType) -> Expr:
    """The value that an idempotent operator ignores."""
    lowest, highest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return const({Op.MIN: highest, Op.MAX: lowest, Op.AND: -1, Op.OR: 0}[op], dtype)


def accumulated(value: Any, dtype: DType, name: str) -> Expr:
    """A value for the accumulator of the reducer `name`. To an integer, infinity is the end of its range."""
    if isinstance(value, float) and math.isinf(value):
        return const(value, dtype)
    return arith.fitted(value, dtype, f"in the reducer {name!r}, the value")


def define_reducer(
    name: str,
    dtypes: Sequence[DType],
    combine: Callable[[tuple[Expr, ...], tuple[Expr, ...]], Sequence[Any]],
    identity: Sequence[Any],
    commutative: bool = False,
) -> Reducer:
    so_far = tuple(variable(f"acc{n}", dtype) for n, dtype in enumerate(dtypes))
    new = tuple(variable(f"new{n}", dtype) for n, dtype in enumerate(dtypes))

    def typed(values: Sequence[Any], what: str) -> tuple[Expr, ...]:
        if len(values) != len(dtypes):
            raise DefinitionError(f"the reducer {name!r} folds {len(dtypes)} values but gives {len(values)} {what}")
        nodes = tuple(accumulated(value, dtype, name) for value, dtype in zip(values, dtypes, strict=True))
        for node in nodes:
            if node.reads_data or not all(is_size(free) for free in node.vars.difference(so_far, new)):
                raise DefinitionError(f"the reducer {name!r} may use only its own arguments, but computes `{node}`")
        return nodes

    with truth.as_values(truth.Symbols.ALL):
        combined = combine(so_far, new)
    return Reducer(name, so_far, new, typed(combined, "results"), typed(identity, "identities"), commutative)


@lru_cache
def builtin_reducer(op: Op, dtype: DType) -> Reducer:
    """Sum, product, minimum or maximum."""
    name = {Op.ADD: "sum", Op.MUL: "prod", Op.MIN: "min", Op.MAX: "max"}[op]
    start = _extreme(op, dtype) if op in IDEMPOTENT else const(NEUTRAL[op], dtype)
    return define_reducer(name, [dtype], lambda a, b: [arith.combine(op, a[0], b[0])], [start])
