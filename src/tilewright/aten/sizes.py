"""Between PyTorch's symbolic sizes, which are SymPy expressions, and ours."""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import sympy
import torch

from tilewright import te
from tilewright.errors import DefinitionError
from tilewright.ir import Expr, Op, index
from tilewright.ir import dtype as dt

_FROM_SYMPY: dict[str, Callable[[Any, Any], Any]] = {
    "Add": index.add,
    "Mul": index.mul,
    "Max": index.maximum,
    "Min": index.minimum,
    **dict.fromkeys(["FloorDiv", "CleanDiv"], index.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], index.floormod),
}
_REAL: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "ToFloat": lambda x: x,
    "OpaqueUnaryFn_sqrt": te.sqrt,
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], operator.truediv),
    **dict.fromkeys(["Pow", "FloatPow"], te.power),
}
_TO_TORCH: dict[Op, Callable[[Any, Any], Any]] = {
    Op.MUL: operator.mul,
    Op.FLOORDIV: operator.floordiv,
    Op.FLOORMOD: operator.mod,
    Op.MIN: torch.sym_min,
    Op.MAX: torch.sym_max,
}


def symbolic(size: Any) -> Any:
    """An int, or else a SymPy expression. Unlike PyTorch's own, those can be compared without adding a guard."""
    if not isinstance(size, torch.SymInt):
        return size
    return int(size.node.expr) if size.node.expr.is_Integer else size.node.expr


def hint(size: Any) -> Any:
    """Its value in the call that was traced, or None if data decides it."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def least(size: torch.SymInt) -> float:
    lower = size.node.shape_env.bound_sympy(size.node.expr).lower
    return int(lower) if lower.is_Integer else -float("inf")


def usual(size: torch.SymInt) -> int:
    """A power of two, so that code which was made for one traced call is found in the cache for a similar one."""
    return 1 << max(int(hint(size) or 2) - 1, 1).bit_length()


def from_sympy(size: Any, symbols: Mapping[sympy.Symbol, Any]) -> Any:
    if isinstance(size, int | sympy.Integer):
        return int(size)
    if size in symbols:
        return symbols[size]
    if size.is_Pow and size.exp.is_Integer and size.exp > 0:
        return index.as_size(index.product([from_sympy(size.base, symbols)] * int(size.exp)))
    if (combine := _FROM_SYMPY.get(type(size).__name__)) is None:
        raise DefinitionError(f"the size {size} is not a whole-number formula of the inputs' sizes")
    return index.as_size(reduce(combine, (from_sympy(part, symbols) for part in size.args)))


def real_from_sympy(number: Any, symbols: Mapping[sympy.Symbol, Any]) -> Expr:
    """A float64 formula of sizes."""
    if number.is_Number:
        return te.const(float(number), dt.FLOAT64)
    if (function := _REAL.get(type(number).__name__)) is None:
        return te.cast(index.as_index(from_sympy(number, symbols)), dt.FLOAT64)
    first, *rest = (real_from_sympy(part, symbols) for part in number.args)
    found: Expr = reduce(function, rest, first) if rest else function(first)
    return found


def to_torch(size: Any, variables: Mapping[Expr, torch.SymInt]) -> Any:
    if not isinstance(size, Expr) or size.is_const:
        return size.value if isinstance(size, Expr) else size
    if size.op is Op.VAR:
        return variables[size]
    if size.op is Op.LINEAR:
        terms, constant = index.terms_of(size)
        return sum((to_torch(term, variables) * factor for term, factor in terms.items()), constant)
    if size.op not in _TO_TORCH:
        raise DefinitionError(f"PyTorch has no form for the size {size}")
    return reduce(_TO_TORCH[size.op], (to_torch(part, variables) for part in size.args))
