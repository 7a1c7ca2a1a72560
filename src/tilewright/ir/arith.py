"""Typed constructors of expressions: promotion, checks and constant folding."""

import numbers
import operator
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import reduce
from typing import Any

import numpy as np

from tilewright.errors import DefinitionError
from tilewright.ir import dtype as dt
from tilewright.ir import index
from tilewright.ir.dtype import INDEX
from tilewright.ir.expr import FALSE, TRUE, Expr, Op, Operand, Scalar, const, make

ROUNDINGS = ("floor", "ceil", "trunc", "round", "nearbyint")
OF_TWO = ("pow", "fmod", "atan2")
INTRINSICS = (
    *ROUNDINGS,
    *("abs", "popcount", "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "tanh", "sigmoid", "erf"),
    *("sin", "cos", "tan", "sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh"),
    *OF_TWO,
)
COMPARISONS = (Op.LT, Op.LE, Op.GT, Op.GE, Op.EQ, Op.NE)
BITWISE = (Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR)

# Marks the narrowing after arithmetic on 16-bit floats. More arithmetic looks through it, so a formula rounds once.
_PROVISIONAL = "provisional"

# While set, a literal is at least 32 bits wide, as in C: int8 + 1 is int32, and float16 * 0.5 is float32.
# And, as in TVM, `/` then divides integers if either is unsigned.
wide_literals = ContextVar("wide_literals", default=False)

_ON_INDICES: dict[Op, Callable[[Expr, Expr], Expr]] = {
    Op.ADD: lambda a, b: index.add(a, b),
    Op.SUB: lambda a, b: index.sub(a, b),
    Op.MUL: lambda a, b: index.mul(a, b),
    Op.FLOORDIV: lambda a, b: index.floordiv(a, b),
    Op.FLOORMOD: lambda a, b: index.floormod(a, b),
    Op.MIN: lambda a, b: index.minimum(a, b),
    Op.MAX: lambda a, b: index.maximum(a, b),
    Op.LT: lambda a, b: index.less(a, b),
    Op.GT: lambda a, b: index.less(b, a),
    Op.LE: lambda a, b: index.less_equal(a, b),
    Op.GE: lambda a, b: index.less_equal(b, a),
    Op.EQ: lambda a, b: index.equal(a, b),
    Op.NE: lambda a, b: logical_not(index.equal(a, b)),
}
_FOLDS: dict[Op, Callable[[Any, Any], Any]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.GT: operator.gt,
    Op.GE: operator.ge,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
}


def is_scalar(value: object) -> bool:
    return isinstance(value, Scalar | int | float | np.number | np.bool_)


def is_comparable(value: object) -> bool:
    """Whether `==` with it is about values, so that it must give a condition or an error, and never just False."""
    return isinstance(value, Scalar | numbers.Number | np.generic | np.ndarray) and not isinstance(value, np.flexible)


def as_expr(value: Any, like: str | None = None) -> Expr:
    """`value` as an expression. A Python number takes the type `like` if that can hold its kind."""
    if isinstance(value, Operand):
        return value.as_expr()
    if isinstance(value, np.generic) and not isinstance(value, np.flexible):
        value = value.item()
    if isinstance(value, bool):
        return const(value, "bool")
    if not isinstance(value, int | float):
        raise DefinitionError(f"a formula cannot use {type(value).__name__} values; pass arrays through te.placeholder")
    if like is not None and dt.size(like) < 4 and dt.is_float(like) == isinstance(value, float) and wide_literals.get():
        like = "float32" if dt.is_float(like) else "int32"
    if like is not None and dt.is_float(like):
        return _narrow(like, const(float(value), dt.arithmetic_type(like)))
    if isinstance(value, float):
        return const(value, "float32")
    for dtype in (like if like and like != "bool" else INDEX, INDEX, "uint64"):
        low, high = dt.integer_range(dtype)
        if low <= value <= high:
            return const(value, dtype)
    raise DefinitionError(f"the integer {value} does not fit in 64 bits")


def _unify(values: Iterable[Any]) -> tuple[str, list[Expr]]:
    """The operands' common type, and each of them in the type that computes it."""
    values = [value.as_expr() if isinstance(value, Operand) else value for value in values]
    typed = [value.dtype for value in values if isinstance(value, Expr)]
    nodes = [as_expr(value, reduce(dt.promote, typed) if typed else None) for value in values]
    dtype = reduce(dt.promote, (node.dtype for node in nodes))
    return dtype, [widen(node, "float32" if dtype in dt.HALVES else dtype) for node in nodes]


def widen(value: Expr, dtype: str) -> Expr:
    """A cast that skips the rounding of a 16-bit result that nobody asked for."""
    return cast(dtype, value.args[0] if value.op is Op.CAST and value.value == _PROVISIONAL else value)


def _narrow(dtype: str, value: Expr) -> Expr:
    return make(Op.CAST, dtype, (value,), _PROVISIONAL) if dtype in dt.HALVES else value


def cast(dtype: str, value: Expr) -> Expr:
    if value.op is Op.CAST and value.value == _PROVISIONAL:
        value = make(Op.CAST, value.dtype, value.args)
    if value.dtype == dtype:
        return value
    if value.is_const:
        return const(value.value, dtype)
    if (dtype in dt.HALVES or value.dtype in dt.HALVES) and "float32" not in (dtype, value.dtype):
        return cast(dtype, cast("float32", value))  # Backends convert 16-bit floats to and from float32 only.
    if dt.is_float(dtype) or dt.is_float(value.dtype) or dtype == "bool":
        return make(Op.CAST, dtype, (value,))
    low, high = dt.integer_range(dtype)
    if not low <= value.lo <= value.hi <= high:
        return make(Op.CAST, dtype, (value,))
    if (
        value.op is Op.CAST
        and value.args[0].dtype == dtype
        and value.lo <= value.args[0].lo <= value.args[0].hi <= value.hi
    ):
        return value.args[0]
    return make(Op.CAST, dtype, (value,), None, (value.lo, value.hi))


def storable(value: Expr) -> Expr:
    """`value` in the type of the tensor that will hold it."""
    if value.dtype != INDEX:
        return cast(value.dtype, value)
    known_large = not value.reads_data and 2**31 <= max(value.hi, -value.lo - 1) < 2**63 - 1
    return cast("int64" if known_large else "int32", value)


def binary(op: Op, left: Any, right: Any) -> Expr:
    """`left op right` as a user writes it, with promotion and checks."""
    dtype, (a, b) = _unify((left, right))
    if dt.is_float(dtype) and op in BITWISE:
        raise DefinitionError(f"bitwise and logical operators need integers or conditions, not {dtype}: `{a}`, `{b}`")
    if dt.is_float(dtype) and op in (Op.FLOORDIV, Op.FLOORMOD):
        raise DefinitionError(f"// and % need integers, not {dtype}; use te.floor(a / b) or te.fmod(a, b)")
    if op is Op.DIV and not dt.is_float(dtype):
        if wide_literals.get() and not all(dt.is_signed(as_expr(side).dtype) for side in (left, right)):
            return truncating_divide(left, right)
        raise DefinitionError(
            f"`{a} / {b}` divides integers; write // to floor, te.div to truncate, or cast to a float"
        )
    if dtype == "bool" and op not in (Op.AND, Op.OR, Op.XOR, Op.MIN, Op.MAX, Op.EQ, Op.NE):
        a, b = cast("int32", a), cast("int32", b)
    result = combine(op, a, b)
    return result if op in COMPARISONS else _narrow(dtype, result)


def truncating_divide(left: Any, right: Any) -> Expr:
    dtype, (a, b) = _unify((left, right))
    return _narrow(dtype, combine(Op.DIV, *(cast(dt.arithmetic_type(dtype), side) for side in (a, b))))


def combine(op: Op, a: Expr, b: Expr) -> Expr:
    """`a op b` for operands that have one type already."""
    dtype = a.dtype
    if dtype == INDEX:
        if op is Op.DIV and a.lo >= 0 and b.lo >= 0:
            op = Op.FLOORDIV
        if op in _ON_INDICES:
            return _ON_INDICES[op](a, b)
    if dtype == "bool" and op in (Op.AND, Op.MIN, Op.OR, Op.MAX):
        op, neutral = (Op.AND, TRUE) if op in (Op.AND, Op.MIN) else (Op.OR, FALSE)
        if a is b or b is neutral or (a.is_const and a is not neutral):
            return a
        if a is neutral or b.is_const:
            return b
    result_type = "bool" if op in COMPARISONS else dtype
    if a.is_const and b.is_const and op in _FOLDS:
        return const(_FOLDS[op](a.value, b.value), result_type)
    if op is Op.MUL and any(side.is_const and side.value == 1 for side in (a, b)):
        return b if a.is_const and a.value == 1 else a
    if op is Op.AND and not dt.is_float(dtype) and (masks := [side.hi for side in (a, b) if side.lo >= 0]):
        return make(op, dtype, (a, b), None, (0, min(masks)))
    return make(op, result_type, (a, b))


def unary(op: Op, value: Any) -> Expr:
    dtype, (node,) = _unify([value])
    if op is Op.NOT:
        if dt.is_float(dtype):
            raise DefinitionError(f"~ needs an integer or a condition, not {dtype}: `{node}`")
        return logical_not(node) if dtype == "bool" else make(op, dtype, (node,))
    if dtype == INDEX:
        return index.mul(node, -1)
    node = cast(dt.arithmetic_type(dtype), node)
    return _narrow(dtype, const(-node.value, node.dtype) if node.is_const else make(op, node.dtype, (node,)))


def logical_not(condition: Expr) -> Expr:
    if condition.is_const:
        return FALSE if condition.value else TRUE
    if condition.op is Op.NOT:
        return condition.args[0]
    if condition.op in (Op.EQ, Op.NE):
        return make(Op.NE if condition.op is Op.EQ else Op.EQ, "bool", condition.args)
    if (slack := index.slack(condition)) is not None:
        return index.less(slack, 0)
    return make(Op.NOT, "bool", (condition,))


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: combine(Op.AND, a, b), dict.fromkeys(conditions), TRUE)


def conjuncts(condition: Expr) -> Iterator[Expr]:
    """Conditions that all hold exactly where `condition` does."""
    pending, seen = [condition], {TRUE}
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        if node.op is Op.AND:
            pending += reversed(node.args)
        elif node.op is Op.NOT and node.args[0].op is Op.OR:
            pending += [logical_not(side) for side in reversed(node.args[0].args)]
        else:
            yield node


def as_condition(value: Any) -> Expr:
    node = as_expr(value)
    if node.dtype != "bool":
        raise DefinitionError(f"a condition must be bool, but `{node}` is {node.dtype}; compare it with something")
    return node


def select(condition: Any, if_true: Any, if_false: Any) -> Expr:
    test = as_condition(condition)
    dtype, (a, b) = _unify((if_true, if_false))
    if test.is_const or a is b:
        return _narrow(dtype, b if test is FALSE else a)
    return _narrow(dtype, make(Op.SELECT, a.dtype, (test, a, b), None, (min(a.lo, b.lo), max(a.hi, b.hi))))


def call(name: str, *operands: Any) -> Expr:
    dtype, args = _unify(operands)
    if not dt.is_float(dtype):
        value = args[0]
        if name in ROUNDINGS or (name == "abs" and value.lo >= 0):
            return value
        if name == "abs":
            return combine(Op.MAX, value, unary(Op.NEG, value))
        if name == "popcount":
            return make(Op.CALL, dt.arithmetic_type(dtype), (cast(dt.arithmetic_type(dtype), value),), name)
        args = [cast("float32", arg) for arg in args]
    elif name == "popcount":
        raise DefinitionError(f"popcount needs an integer, not {dtype}")
    return _narrow(dtype, make(Op.CALL, args[0].dtype, tuple(args), name))


def power(base: Any, exponent: Any) -> Expr:
    """Small whole exponents multiply, which is exact for integers and far quicker than `pow`."""
    if isinstance(exponent, int | float) and exponent in (1, 2, 3, 4):
        value = as_expr(base)
        if isinstance(exponent, int) or dt.is_float(value.dtype):
            return reduce(lambda a, b: binary(Op.MUL, a, b), [value] * int(exponent))
    return call("pow", base, exponent)


def rebuild(node: Expr, args: tuple[Expr, ...]) -> Expr:
    """`node` over other operands of the same types, simplified anew."""
    match node.op:
        case Op.LINEAR:
            return index.linear(zip(args, node.value[0], strict=True), node.value[1])
        case Op.READ if args[1] is FALSE:
            return const(0, node.dtype)
        case Op.LOAD | Op.READ | Op.CALL:
            return make(node.op, node.dtype, args, node.value)
        case Op.CAST:
            return cast(node.dtype, args[0])
        case Op.SELECT:
            return select(*args)
        case Op.NOT | Op.NEG:
            return unary(node.op, args[0])
    return combine(node.op, *args)
