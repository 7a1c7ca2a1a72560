"""Expressions evaluated over arrays of indices.

Every expression is total, so both branches of a condition are computed and one is thrown away.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.ir import DType, Expr, Op, Tensor, postorder
from tilewright.ir import dtype as dt

Array = NDArray[Any]
Variables = Mapping[Expr, Array]
Reader = Callable[[Tensor, tuple[Array, ...]], Array]  # Its subscripts are in range.


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0))).astype(a.dtype)


def _round_half_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


OPERATORS: dict[Op, Any] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: _divide,
    Op.FLOORDIV: np.floor_divide,
    Op.FLOORMOD: np.mod,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.GT: np.greater,
    Op.GE: np.greater_equal,
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.SHL: np.left_shift,
    Op.SHR: np.right_shift,
    Op.NOT: np.invert,
    Op.NEG: np.negative,
    Op.SELECT: np.where,
}
# The other intrinsics have the same name in NumPy.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "nearbyint": np.rint,
    "round": _round_half_away,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


class Formula:
    """Expressions put in order once and evaluated many times. A value is dropped after its last use."""

    def __init__(self, roots: Sequence[Expr]) -> None:
        self._roots = roots
        nodes = list(postorder(roots))
        last_user = {arg: node for node in nodes for arg in node.args}
        kept = set(roots)
        self._steps = [(node, {arg for arg in node.args if last_user[arg] is node} - kept) for node in nodes]

    def __call__(self, variables: Variables, read: Reader) -> list[Array]:
        values: dict[Expr, Array] = {}
        for node, finished in self._steps:
            if node.op is Op.VAR:
                values[node] = variables[node]
            else:
                values[node] = np.asarray(_apply(node, [values[arg] for arg in node.args], read))
            for arg in finished:
                del values[arg]
        return [values[root] for root in self._roots]


def _apply(node: Expr, args: list[Array], read: Reader) -> Any:
    match node.op:
        case Op.CONST:
            return _number(node.value, node.dtype)
        case Op.LINEAR:
            factors, constant = node.value
            terms = [arg * _number(factor, dt.INDEX) for arg, factor in zip(args, factors, strict=True)]
            return sum(sorted(terms, key=np.size), _number(constant, dt.INDEX))
        case Op.LOAD:
            shape = node.value.shape
            if 0 in shape:
                return _number(0, node.dtype)
            return read(
                node.value, tuple(np.minimum(np.maximum(i, 0), n - 1) for i, n in zip(args, shape, strict=True))
            )
        case Op.CAST:
            return _cast(args[0], node.dtype)
        case Op.CALL if node.value == "bits":
            return args[0].view(node.dtype.numpy)
        case Op.CALL if node.value == "popcount":
            return np.bitwise_count(args[0].astype(f"u{args[0].itemsize}")).astype(args[0].dtype)
        case Op.CALL:
            function = _FUNCTIONS.get(node.value) or getattr(np, node.value)
            return function(*(arg.astype(np.float64) for arg in args)).astype(args[0].dtype)
    return OPERATORS[node.op](*args)


def _number(value: float, dtype: DType) -> Array:
    return np.array(value if dtype.is_float else dtype.convert(value), dtype.numpy)


def _cast(value: Array, dtype: DType) -> Array:
    target = dtype.numpy
    if value.dtype == np.float64 and dtype.is_narrow_float:  # ml_dtypes goes through float32, and so rounds twice.
        return dt.rounded_to_odd(value).astype(target)
    if (source := dt.parse(value.dtype)).bits in (2, 4) and not source.is_float:  # Those convert only to NumPy's own.
        value = value.astype(np.int8)
    if value.dtype.kind != "f" or not (dtype.is_signed or dtype.is_unsigned):
        return value.astype(target)
    low, high = dtype.limits
    wide = np.trunc(value.astype(np.float64))
    too_large = wide >= float(high + 1)  # A power of two, so exact even where `high` is not.
    inside = np.where(too_large | np.isnan(wide), 0, np.maximum(wide, float(low)))
    return np.where(too_large, np.array(high, target), inside.astype(target))
