"""Sums, extremes and reducers of the user's own."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.errors import DefinitionError
from tilewright.ir import TRUE, Axis, Expr, Op, Reducer, arith, promotion
from tilewright.ir import dtype as dt
from tilewright.ir.define import Reduced, Reduction
from tilewright.ir.dtype import DType
from tilewright.ir.reducer import accumulated, builtin_reducer, define_reducer

_MANY_FACTORS = 4096


def _reduce(make: Callable[[list[DType]], Reducer], expr: Any, axis: Any, where: Any, init: Any) -> Any:
    several = isinstance(expr, tuple | list)
    axes = tuple(axis) if isinstance(axis, tuple | list) else (axis,)
    if not all(isinstance(each, Axis) and each.reduces for each in axes) or len(set(axes)) < len(axes):
        raise DefinitionError(f"axis= takes distinct axes made by te.reduce_axis, not {axis!r}")
    values = [arith.as_expr(value) for value in (expr if several else [expr])]
    sources = tuple(arith.widen(x, dt.FLOAT32) if x.dtype.is_narrow_float else arith.storable(x) for x in values)
    reducer = make([source.dtype for source in sources])
    dtypes = tuple(
        x.dtype if x.dtype.is_narrow_float else source.dtype for x, source in zip(values, sources, strict=True)
    )
    is_product = reducer.operators == (Op.MUL,) and sources[0].dtype == dt.FLOAT32
    if is_product and math.prod(each.extent.hi for each in axes) > _MANY_FACTORS:
        # In any order, every factor's rounding reaches the result. Blocks cannot help that, but more digits do.
        sources = (arith.widen(sources[0], dt.FLOAT64),)
        reducer = make([dt.FLOAT64])
    starts = () if init is None else init if isinstance(init, tuple | list) else (init,)
    if starts and len(starts) != len(sources):
        raise DefinitionError(f"init= has {len(starts)} values for a reduction of {len(sources)}")
    starts = tuple(accumulated(x, s.dtype, reducer.name) for x, s in zip(starts, sources, strict=False))
    call = Reduction(reducer, sources, axes, TRUE if where is None else arith.as_condition(where), starts, dtypes)
    results = tuple(Reduced(call, position) for position in range(len(sources)))
    return results if several else results[0]


def _term(value: Any, dtype: Any) -> Expr:
    """What a sum or a product folds, in the type of its result."""
    node = arith.as_expr(value)
    if dtype is None:
        dtype = promotion.rules().total_type(arith.storable(node).dtype)
    return node if node.dtype == dt.parse(dtype) else arith.widen(node, dt.parse(dtype))


def _builtin(op: Op, summary: str) -> Callable[..., Any]:
    is_total = op in (Op.ADD, Op.MUL)

    def make(dtypes: list[DType]) -> Reducer:
        if len(dtypes) != 1:
            raise DefinitionError("this reducer folds one value; make one for tuples with te.comm_reducer")
        if is_total and dtypes[0] == dt.BOOL:
            return builtin_reducer(Op.MAX if op is Op.ADD else Op.MIN, dt.BOOL)
        return builtin_reducer(op, dtypes[0])

    def reduce(expr: Any, *rest: Any, axis: Any = None, where: Any = None, init: Any = None, dtype: Any = None) -> Any:
        if axis is None and rest and isinstance(rest[0], Axis | tuple | list):
            positional = [*rest, *[None, where, init][len(rest) :]]
            axis, where, init = positional
        elif axis is None and rest:
            values = [value if dtype is None else _term(value, dtype) for value in (expr, *rest)]
            return functools.reduce(lambda a, b: arith.binary(op, a, b), values)
        if is_total or dtype is not None:
            expr = [_term(each, dtype) for each in expr] if isinstance(expr, tuple | list) else _term(expr, dtype)
        return _reduce(make, expr, axis, where, init)

    reduce.__doc__ = f"{summary} over `axis` where `where` holds, from `init`, in `dtype`; or of several values."
    return reduce


sum = _builtin(Op.ADD, "The sum")
prod = _builtin(Op.MUL, "The product")
min = _builtin(Op.MIN, "The minimum")
max = _builtin(Op.MAX, "The maximum")


def comm_reducer(
    fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str = "reduce", commutative: bool = False
) -> Callable[..., Any]:
    """A function like `sum` that folds with `fcombine(so_far, new)`, starting from `fidentity(dtype)`.

    To fold tuples, `fcombine` gets two tuples, `fidentity` a dtype for each element, and both return tuples.
    Values are folded in order, unless `fcombine` is visibly a sum, product, extreme or bitwise operator, or
    `commutative=True` promises that it is commutative and associative and that the identity is neutral.
    """

    def reduce(expr: Any, axis: Any, where: Any = None, init: Any = None) -> Any:
        def combine(so_far: tuple[Expr, ...], new: tuple[Expr, ...]) -> Sequence[Any]:
            return _listed(fcombine(so_far, new) if isinstance(expr, tuple | list) else fcombine(so_far[0], new[0]))

        def make(dtypes: list[DType]) -> Reducer:
            return define_reducer(str(name), dtypes, combine, _listed(fidentity(*dtypes)), commutative)

        return _reduce(make, expr, axis, where, init)

    return reduce


def _listed(values: Any) -> Sequence[Any]:
    return values if isinstance(values, tuple | list) else [values]
