"""Defining stages by another tool's rules: with its types of results, and with fewer checks than `te.compute` has."""

import sys
from collections.abc import Callable, Sequence
from contextlib import _GeneratorContextManager
from types import ModuleType
from typing import Any

from tilewright.ir import Axis, ComputeOp, DType, Expr, Tensor, UpdateOp, arith, as_formula, promotion, truth
from tilewright.ir.define import Reduced, Reduction
from tilewright.ir.reducer import define_reducer
from tilewright.ir.walk import substitute

_LANGUAGE = ("tilewright.ir.", "tilewright.te.", "tilewright.adapter.")


class Dialect(promotion.Rules):
    """The types of results. They are NumPy's, and a subclass overrides the methods in which its tool differs."""

    def in_force(self) -> _GeneratorContextManager[None]:
        """A context, or a decorator, inside which arithmetic follows these rules."""
        return promotion.following(self)

    @property
    def is_in_force(self) -> bool:
        """Whether the caller is inside `in_force`."""
        return promotion.of_formula() is self

    def reducer(self, native: Callable[..., Any]) -> Callable[..., Any]:
        """A reducer such as `te.sum` under these rules, and in one stage whatever its type."""

        @self.in_force()
        def reduce(*arguments: Any, **options: Any) -> Any:
            return _folded_in_own_type(native(*arguments, **options))

        return reduce

    def claim_scripts(self, package: str, names: Sequence[str]) -> None:
        """Apply the rules outside `in_force` too, in a file where the first module of these `names` is of `package`."""
        passed_over = (*_LANGUAGE, f"{package}.")

        def claim() -> Dialect | None:
            frame = sys._getframe(1)
            while frame.f_back and str(frame.f_globals.get("__name__")).startswith(passed_over):
                frame = frame.f_back
            for name in names:
                if isinstance(module := frame.f_globals.get(name), ModuleType):
                    return self if module.__name__.startswith(package) else None
            return None

        promotion.claims.append(claim)


def unchecked_stage(
    make_op: Callable[..., ComputeOp], axes: tuple[Axis, ...], formula: Callable[..., Any]
) -> tuple[Tensor, ...]:
    """The outputs of an operation for `formula`, which `make_op` makes from a `ComputeOp`'s fields after its name.

    The formula may compare sizes and tensors as Python objects. `check_variables` and `tw.Dag` find its faults later.
    """
    with truth.as_values(truth.Symbols.INDICES):
        result = formula(*(axis.var for axis in axes))
    values = tuple(result) if isinstance(result, tuple | list) else (result,)
    if values and all(isinstance(value, Reduced) and value.reduction is values[0].reduction for value in values):
        call = values[0].reduction
        op = make_op(axes, call.sources, call.reducer, call.axes, call.where, call.init)
        return tuple(op.output(value.position) for value in values)
    return make_op(axes, tuple(arith.storable(arith.as_expr(value)) for value in values)).outputs


def _folded_in_own_type(result: Any) -> Any:
    """What a reducer returned, with 16-bit floats folded as they are: not in float32, with a second stage to narrow."""
    parts = result if isinstance(result, tuple) else (result,)
    if not isinstance(parts[0], Reduced) or not any(dtype.is_narrow_float for dtype in parts[0].reduction.dtypes):
        return result
    call = parts[0].reduction

    def convert(values: Sequence[Expr], dtypes: Sequence[DType] = call.dtypes) -> tuple[Expr, ...]:
        return tuple(map(arith.cast, dtypes, values))

    def combine(so_far: Sequence[Expr], new: Sequence[Expr]) -> Sequence[Expr]:
        wide = [source.dtype for source in call.sources]
        return call.reducer.apply(convert(so_far, wide), convert(new, wide))

    reducer = define_reducer(call.reducer.name, call.dtypes, combine, call.reducer.identity, commutative=True)
    narrow = Reduction(reducer, convert(call.sources), call.axes, call.where, convert(call.init), call.dtypes)
    folded = tuple(Reduced(narrow, part.position) for part in parts)
    return folded if isinstance(result, tuple) else folded[0]


def formula_of(tensor: Tensor) -> Callable[..., Expr]:
    """The function from an index to the element there, for a stage that is no reduction."""
    op = as_formula(tensor.op).op if isinstance(tensor.op, UpdateOp) else tensor.op
    assert isinstance(op, ComputeOp)
    variables = [axis.var for axis in op.axis]
    return lambda *index: substitute(op.body[0], dict(zip(variables, index, strict=True)))
