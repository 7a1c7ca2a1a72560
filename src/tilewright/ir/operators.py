"""What Python's operators mean: on single values they make an expression, and on whole tensors a stage."""

import numbers
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tilewright.ir import arith, define, powers, truth
from tilewright.ir import dtype as dt
from tilewright.ir.expr import Expr, Op, is_size
from tilewright.ir.operand import Operand, Scalar
from tilewright.ir.printer import format_expr
from tilewright.ir.tensor import Tensor
from tilewright.ir.truth import NotAPythonValue, Symbols


def _round(value: Operand, digits: int | None) -> Expr:
    if digits:
        raise NotAPythonValue(f"round takes no digits here; scale by 10**{digits} before it, and back afterwards")
    return arith.call("nearbyint", value)


_BINARY = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.FLOORDIV, Op.FLOORMOD, *arith.BITWISE, *arith.COMPARISONS)
_OF_ELEMENTS: dict[str, Callable[..., Expr]] = {
    **{op.name.lower(): partial(arith.binary, op) for op in _BINARY},
    "neg": partial(arith.unary, Op.NEG),
    "not": partial(arith.unary, Op.NOT),
    "abs": partial(arith.call, "abs"),
    "cast": lambda value, dtype: arith.cast(dt.parse(dtype), value.as_expr()),
    "power": powers.power,
    "round": _round,
}


def _on_scalars(name: str, *operands: Any) -> Any:
    if any(isinstance(each, Tensor) and each.shape for each in operands):
        return NotImplemented  # Python then asks the tensor.
    return _OF_ELEMENTS[name](*operands)


def _on_tensors(name: str, *operands: Any) -> Any:
    has_dimensions = any(isinstance(each, Tensor) and each.shape for each in operands)
    if not has_dimensions and any(isinstance(each, Scalar) and each.as_expr().vars for each in operands):
        return _OF_ELEMENTS[name](*operands)  # A rank-0 tensor inside a formula.
    return define.broadcast(lambda *elements: _OF_ELEMENTS[name](*elements), *operands, name=name)


def _is_comparable(value: object) -> bool:
    """Whether `==` with it is about values, so that it must give a condition or an error, and never just False."""
    return isinstance(value, Scalar | numbers.Number | np.generic | np.ndarray) and not isinstance(value, np.flexible)


def _scalar_equality(name: str, left: Operand, right: object) -> Any:
    return _OF_ELEMENTS[name](left, right) if _is_comparable(right) else NotImplemented


def _tensor_equality(name: str, left: Tensor, right: Any) -> Any:
    if isinstance(right, Tensor) or is_size(right):  # Both are found in lists of a kernel's arguments.
        return _SameTensor(name, left, right)
    return _on_tensors(name, left, right) if _is_comparable(right) else NotImplemented


class _SameTensor(Tensor):
    """`a == b` on tensors: a tensor of conditions, and outside formulas a test of identity, as in `a in inputs`.

    The shapes need not agree for the second, so the stage is made only when something asks for it.
    """

    __slots__ = ("_left", "_operator", "_right")

    def __init__(self, operator: str, left: Tensor, right: Tensor | Expr) -> None:
        self._operator, self._left, self._right = operator, left, right

    def __getattr__(self, name: str) -> Any:
        if name not in ("op", "value_index", "shape", "dtype"):
            raise AttributeError(f"a tensor has no attribute {name!r}")
        made = define.broadcast(_OF_ELEMENTS[self._operator], self._left, self._right, name=self._operator)
        super().__init__(made.op, made.value_index, made.shape, made.dtype)
        made.op.outputs = (self,)
        return getattr(self, name)

    def __bool__(self) -> bool:
        if self._left is self._right or truth.has_identity(Symbols.TENSORS):
            return (self._left is self._right) == (self._operator == "eq")
        raise truth.unknown(f"the comparison of {self._left.name!r} with {self._right.name!r}", whole_tensor=True)


def _transposed(x: Tensor) -> Any:
    return define.compute(x.shape[::-1], lambda *subscripts: x(*subscripts[::-1]), "transpose")


Operand.meanings |= {name: partial(_on_scalars, name) for name in _OF_ELEMENTS}
Operand.meanings |= {"==": partial(_scalar_equality, "eq"), "!=": partial(_scalar_equality, "ne"), "repr": format_expr}
Tensor.meanings |= {name: partial(_on_tensors, name) for name in _OF_ELEMENTS}
Tensor.meanings |= {"==": partial(_tensor_equality, "eq"), "!=": partial(_tensor_equality, "ne"), "T": _transposed}
