"""Sums, extremes and reducers of the user's own."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.errors import DefinitionError
from tilewright.ir import TRUE, Axis, DType, Expr, Op, Reducer, arith, promotion
from tilewright.ir import dtype as dt
from tilewright.ir.define import Reduced, Reduction
from tilewright.ir.reducer import accumulated, builtin_reducer, define_reducer

_MANY_FACTORS = 4096


def _reduce(make: Callable[[list[DType]], Reducer], expr: Any, axis: Any, where: Any, init: Any) -> Any:
    axes = tuple(_listed(axis))
    if not all(isinstance(each, Axis) and each.reduces for each in axes) or len(set(axes)) < len(axes):
        raise DefinitionError(f"axis= takes distinct axes made by te.reduce_axis, not {axis!r}")
    values = [arith.as_expr(value) for value in _listed(expr)]
    dtypes = tuple(value.dtype if value.dtype.is_narrow_float else arith.storable(value).dtype for value in values)
    sources = tuple(map(_as_folded, values))
    reducer = make([source.dtype for source in sources])
    is_product = reducer.operators == (Op.MUL,) and sources[0].dtype == dt.FLOAT32
    if is_product and math.prod(each.extent.hi for each in axes) > _MANY_FACTORS:
        # In any order, every factor's rounding reaches the result. Blocks cannot help that, but more digits do.
        sources = (arith.widen(sources[0], dt.FLOAT64),)
        reducer = make([dt.FLOAT64])
    starts = () if init is None else _listed(init)
    if starts and len(starts) != len(sources):
        raise DefinitionError(f"init= has {len(starts)} values for a reduction of {len(sources)}")
    init = tuple(accumulated(start, source.dtype, reducer.name) for start, source in zip(starts, sources, strict=False))
    call = Reduction(reducer, sources, axes, TRUE if where is None else arith.as_condition(where), init, dtypes)
    results = tuple(Reduced(call, position) for position in range(len(sources)))
    return results if isinstance(expr, tuple | list) else results[0]


def _as_folded(value: Expr) -> Expr:
    return arith.widen(value, dt.FLOAT32) if value.dtype.is_narrow_float else arith.storable(value)


def _term(value: Any, dtype: Any) -> Expr:
    """What a sum or a product folds, in the type of its result."""
    node = arith.as_expr(value)
    if dtype is None:
        dtype = promotion.rules().total_type(arith.storable(node).dtype)
    return node if node.dtype == dt.parse(dtype) else arith.widen(node, dt.parse(dtype))


def _builtin(name: str, op: Op, result: str) -> Callable[..., Any]:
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

    reduce.__name__ = reduce.__qualname__ = name
    reduce.__doc__ = f"""The {result} of `expr` over `axis`: one `te.reduce_axis`, or a list of them.

    It must be the whole formula of a `te.compute`. Only the points at which `where` holds count, `init` is a value to
    start from, and `dtype` is the result's type. With no `axis`, `te.{name}(a, b)` is the {result} of the values.
    """
    return reduce


sum = _builtin("sum", Op.ADD, "sum")
prod = _builtin("prod", Op.MUL, "product")
min = _builtin("min", Op.MIN, "minimum")
max = _builtin("max", Op.MAX, "maximum")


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
