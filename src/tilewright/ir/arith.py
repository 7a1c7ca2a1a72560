"""Typed constructors of expressions: promotion, checks and constant folding."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from tilewright.errors import DefinitionError
from tilewright.ir import dtype as dt
from tilewright.ir import index, words
from tilewright.ir.dtype import INDEX, DType
from tilewright.ir.expr import FALSE, TRUE, Expr, Op, const, is_open, make
from tilewright.ir.operand import Operand
from tilewright.ir.promotion import NUMPY, Value, fits, has_type, rules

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
_LOGICAL = (Op.AND, Op.OR, Op.XOR, Op.MIN, Op.MAX)

# Marks the narrowing after arithmetic on 16-bit floats. More arithmetic looks through it, so a formula rounds once.
_PROVISIONAL = "provisional"

_ON_INDICES: dict[Op, Callable[[Expr, Expr], Expr]] = {
    Op.ADD: index.add,
    Op.SUB: index.sub,
    Op.MUL: index.mul,
    Op.FLOORDIV: index.floordiv,
    Op.FLOORMOD: index.floormod,
    Op.MIN: index.minimum,
    Op.MAX: index.maximum,
    Op.LT: index.less,
    Op.GT: lambda a, b: index.less(b, a),
    Op.LE: index.less_equal,
    Op.GE: lambda a, b: index.less_equal(b, a),
    Op.EQ: index.equal,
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


def _operand(value: Any) -> Value:
    if isinstance(value, Operand):
        node: Expr = value.as_expr()
        return node
    if isinstance(value, np.generic) and not isinstance(value, np.flexible):
        if rules().strict:
            return const(value.item(), dt.parse(value.dtype))
        value = value.item()
    if isinstance(value, bool):
        return const(value, dt.BOOL)
    if not isinstance(value, int | float):
        raise DefinitionError(f"a formula cannot use {type(value).__name__} values; pass arrays through te.placeholder")
    return value


def operands(*values: Any) -> list[Value]:
    """Each value as a node, but for Python's numbers, which have no type yet."""
    found = [_operand(value) for value in values]
    if any(isinstance(value, np.integer) for value in values):
        # Sizes often come from NumPy, and `i * np.prod(shape)` is still an index.
        as_sizes = [int(old) if isinstance(old, np.integer) else new for old, new in zip(values, found, strict=True)]
        if {value.dtype for value in as_sizes if isinstance(value, Expr)} == {INDEX}:
            return as_sizes
    return found


def as_expr(value: Any) -> Expr:
    found = _operand(value)
    return found if isinstance(found, Expr) else literal(found, NUMPY.common_type([found]))


def literal(number: float, dtype: DType) -> Expr:
    """A Python number in a type. As in NumPy, a float is rounded or truncated, and an integer never wraps."""
    try:
        if dtype.is_float or dtype == dt.BOOL or fits(int(number), dtype):
            return const(number, dtype)
    except (OverflowError, ValueError):
        pass
    raise _misfit(number, dtype)


def _misfit(number: float, dtype: DType) -> DefinitionError:
    if isinstance(number, int) and number.bit_length() > 64:
        return DefinitionError(f"an integer of {number.bit_length()} bits does not fit in {dtype}")
    return DefinitionError(f"the number {number} does not fit in {dtype}; cast to a type that holds it")


def fitted(value: Any, dtype: DType, what: str) -> Expr:
    """`value` in a type that something else has decided. A float may round; an integer must stay what it is."""
    found = _operand(value)
    if not isinstance(found, Expr):
        found = literal(found, dt.FLOAT64) if dtype.is_float or isinstance(found, float) else as_expr(found)
    if rules().strict and not dtype.is_float and found.dtype != dtype:
        whole = found.is_const and found.value % 1 == 0 and fits(found.value, dtype)
        if not whole and not fits(storable(found), dtype):
            raise DefinitionError(f"{what} `{found}` does not fit in {dtype}; cast one or the other")
    return cast(dtype, found)


def alike(*values: Any) -> list[Expr]:
    """The values in their common type."""
    dtype, nodes = _unify(*values)
    return [_narrow(dtype, node) for node in nodes]


def _unify(*values: Any) -> tuple[DType, list[Expr]]:
    """The operands' common type, and each of them in the type that computes it."""
    found = operands(*values)
    dtype = rules().common_type(found)
    return dtype, _converted(found, dtype)


def _converted(values: Sequence[Value], dtype: DType) -> list[Expr]:
    working = dtype.widened
    # A number is rounded to meet a 16-bit float, but not to meet a result that is itself not rounded yet.
    of_numbers = dtype if rules().strict and not any(map(_is_provisional, values)) else working

    def as_node(value: Value) -> Expr:
        if isinstance(value, Expr):
            return value
        if dtype.is_float:
            return const(of_numbers.convert(literal(value, dt.FLOAT64).value), working)
        return literal(value, dtype) if rules().strict else as_expr(value)

    return [widen(as_node(value), working) for value in values]


def _is_provisional(value: Value) -> bool:
    return isinstance(value, Expr) and value.op is Op.CAST and value.value is _PROVISIONAL


def _with_all_digits(result: Expr, again: Callable[..., Expr], values: Sequence[Value]) -> Expr:
    """A formula of numbers and indices alone is float32, but `te.sqrt(2.0) * x` must be as precise as a float64 `x`.

    So it is wrapped in a cast whose value is the same formula in float64. Every later `cast` picks one of the two.
    """
    if result.dtype != dt.FLOAT32 or not rules().strict or not all(map(_has_no_precision, values)):
        return result
    precise = again(*(cast(dt.FLOAT64, x) if isinstance(x, Expr) else literal(x, dt.FLOAT64) for x in values))
    return make(Op.CAST, dt.FLOAT32, (result,), precise)


def _has_no_precision(value: Value) -> bool:
    return not isinstance(value, Expr) or not has_type(value) or _has_two_forms(value)


def _has_two_forms(value: Expr) -> bool:
    return value.op is Op.CAST and isinstance(value.value, Expr)


def widen(value: Expr, dtype: DType) -> Expr:
    """A cast that skips the rounding of a 16-bit result that nobody asked for."""
    return cast(dtype, value.args[0] if _is_provisional(value) else value)


def _narrow(dtype: DType, value: Expr) -> Expr:
    return make(Op.CAST, dtype, (value,), _PROVISIONAL) if dtype.is_narrow_float else value


def cast(dtype: DType, value: Expr) -> Expr:
    if _has_two_forms(value):
        value = value.value if dtype == dt.FLOAT64 else value.args[0]
    if _is_provisional(value):
        value = make(Op.CAST, value.dtype, value.args)
    if value.dtype == dtype:
        return value
    if value.is_const:
        return const(value.value, dtype)
    if value.dtype.is_narrow_float and dtype != dt.FLOAT32:
        return cast(dtype, cast(dt.FLOAT32, value))  # Backends widen 16-bit floats to float32 only.
    if dtype.is_narrow_float and not value.dtype.is_float:
        return cast(dtype, _on_the_way_to(dtype, value))
    if dtype.is_float or value.dtype.is_float or dtype == dt.BOOL:
        return make(Op.CAST, dtype, (value,))
    if not fits(value, dtype):
        return make(Op.CAST, dtype, (value,))
    if (
        value.op is Op.CAST
        and value.args[0].dtype == dtype
        and value.lo <= value.args[0].lo <= value.args[0].hi <= value.hi
    ):
        return value.args[0]
    return make(Op.CAST, dtype, (value,), None, (value.lo, value.hi))


def _on_the_way_to(half: DType, integer: Expr) -> Expr:
    """A float that rounds to `half` as the integer does."""
    largest = max(-integer.lo, integer.hi)
    if largest <= 2**24 or half == dt.FLOAT16:  # Larger integers are infinite in float16.
        return cast(dt.FLOAT32, integer)
    if largest > 2**53:
        # Of the low bits that float64 would round away, keep just whether any is set.
        whole = cast(dt.UINT64 if integer.dtype == dt.UINT64 else dt.INT64, integer)
        sticky = (whole | ((whole & 0x7FF) + 0x7FF)) >> 11 << 11
        integer = select(abs(cast(dt.FLOAT64, whole)) < 2**53, whole, sticky)
    return cast(dt.FLOAT64, integer)


def storable(value: Expr) -> Expr:
    """`value` in the type of the tensor that will hold it."""
    return cast(rules().stored_type(value) if value.dtype == INDEX else value.dtype, value)


def binary(op: Op, left: Any, right: Any) -> Expr:
    """`left op right` as a user writes it, with promotion and checks."""
    values = operands(left, right)
    if op in COMPARISONS:
        return _compare(op, values)
    dtype = _result_type(op, values)
    if op in (Op.MIN, Op.MAX) and not dtype.is_float:
        values = [_within_reach(op, value, dtype) for value in values]
    a, b = _converted(values, dtype)
    if dtype == dt.BOOL:
        op = {Op.ADD: Op.OR, Op.MUL: Op.AND}.get(op, op)
    if op not in (Op.MIN, Op.MAX) and rules().strict:
        for value, node in zip(values, (a, b), strict=True):
            if not isinstance(value, Expr) and math.isinf(node.value) and math.isfinite(value):
                raise _misfit(value, dtype)
    return _with_all_digits(_narrow(dtype, combine(op, a, b)), partial(binary, op), values)


def _result_type(op: Op, values: Sequence[Value]) -> DType:
    dtype, (a, b) = rules().common_type(values), values
    if dtype.is_float and op in (*BITWISE, Op.FLOORDIV, Op.FLOORMOD) and all(map(_is_whole, values)):
        raise DefinitionError(f"no integer type holds both `{a}` and `{b}`; cast one to the other's type")
    if dtype.is_float and op in BITWISE:
        raise DefinitionError(f"bitwise and logical operators need integers or conditions, not {dtype}: `{a}`, `{b}`")
    if dtype.is_float and op in (Op.FLOORDIV, Op.FLOORMOD):
        raise DefinitionError(f"// and % need integers, not {dtype}; use te.floor(a / b) or te.fmod(a, b)")
    if op is Op.DIV and not dtype.is_float:
        if quotient := rules().quotient_type(values):
            return quotient
        raise DefinitionError(
            f"`{a} / {b}` divides integers; write // to floor, te.div to truncate, or cast to a float"
        )
    return rules().boolean_type(op, values) if dtype == dt.BOOL and op not in _LOGICAL else dtype


def _is_whole(value: Value) -> bool:
    return not value.dtype.is_float if isinstance(value, Expr) else isinstance(value, int)


def _within_reach(op: Op, value: Value, dtype: DType) -> Value:
    """A limit that every value of the type already keeps, as in `max(unsigned, -1)`, is as good as the type's own."""
    if isinstance(value, Expr):
        return value
    low, high = dtype.limits
    return max(value, low) if op is Op.MAX else min(value, high)


def _compare(op: Op, values: Sequence[Value]) -> Expr:
    if all(map(_is_whole, values)):
        return _compare_integers(op, *values)
    # A 16-bit result is compared as it would be stored.
    rounded = [cast(x.dtype, x) if isinstance(x, Expr) and x.dtype.is_narrow_float else x for x in values]
    if all(map(_has_no_precision, values)) and any(map(_is_long_index, values)):
        rounded = [cast(dt.FLOAT64, x) if isinstance(x, Expr) else x for x in values]
    return combine(op, *_unify(*rounded)[1])


def _is_long_index(value: Value) -> bool:
    """Whether it is known to go where float32 skips whole numbers."""
    return isinstance(value, Expr) and value.dtype == INDEX and 2**24 < max(-value.lo, value.hi) < math.inf


def _compare_integers(op: Op, *values: Value) -> Expr:
    """Exact, whatever the types."""
    nodes = [value for value in values if isinstance(value, Expr)]
    if not nodes or any(isinstance(value, int) and not fits(value, nodes[0].dtype) for value in values):
        return const(_FOLDS[op](*(0 if isinstance(value, Expr) else value for value in values)), dt.BOOL)
    dtype = reduce(_holding_both, (node.dtype for node in nodes))
    result = combine(op, *_converted(values, dt.INT32 if dtype == dt.BOOL and op not in (Op.EQ, Op.NE) else dtype))
    if dtype == dt.UINT64 and (signed := next((node for node in nodes if node.lo < 0), None)) is not None:
        return select(signed < 0, _FOLDS[op](*(-1 if value is signed else 0 for value in values)), result)
    return result


def _holding_both(a: DType, b: DType) -> DType:
    if dt.UINT64 in (a, b):
        return dt.UINT64
    return INDEX if INDEX in (a, b) and dt.INT64 not in (a, b) else dt.promote(a, b)


def truncating_divide(left: Any, right: Any) -> Expr:
    values = operands(left, right)
    if (dtype := rules().common_type(values)) == dt.BOOL:
        dtype = rules().boolean_type(Op.DIV, values)
    return _narrow(dtype, combine(Op.DIV, *_converted(values, dtype)))


def combine(op: Op, a: Expr, b: Expr) -> Expr:
    """`a op b` for operands that have one type already."""
    dtype = a.dtype
    if dtype == INDEX:
        if op is Op.DIV and a.lo >= 0 and b.lo >= 0:
            op = Op.FLOORDIV
        if op in _ON_INDICES:
            return _ON_INDICES[op](a, b)
        if b.is_const and (a.is_const or is_open(a)) and (plain := _in_plain_arithmetic(op, a, b.value)) is not None:
            return plain
    if dtype == dt.BOOL and op in (Op.AND, Op.MIN, Op.OR, Op.MAX):
        op, neutral = (Op.AND, TRUE) if op in (Op.AND, Op.MIN) else (Op.OR, FALSE)
        if a is b or b is neutral or (a.is_const and a is not neutral):
            return a
        if a is neutral or b.is_const:
            return b
    result_type = dt.BOOL if op in COMPARISONS else dtype
    if a.is_const and b.is_const and op in _FOLDS:
        return const(_FOLDS[op](a.value, b.value), result_type)
    if op is Op.MUL and any(side.is_const and side.value == 1 for side in (a, b)):
        return b if a.is_const and a.value == 1 else a
    if op is Op.AND and not dtype.is_float and (masks := [side.hi for side in (a, b) if side.lo >= 0]):
        return make(op, dtype, (a, b), None, (0, min(masks)))
    return make(op, result_type, (a, b), None, _index_bounds(op, a, b) if dtype == INDEX else None)


def _in_plain_arithmetic(op: Op, a: Expr, by: int) -> Expr | None:
    """A size can be shifted or divided as in C, and still be a size that a call works out."""
    if not index.is_exact(a) or by < 0:
        return None
    if op is Op.DIV and by:
        return index.sub(
            index.floordiv(index.maximum(a, 0), by), index.floordiv(index.maximum(index.mul(a, -1), 0), by)
        )
    if op is Op.SHR and by < 62:
        return index.floordiv(a, 1 << by)
    return index.mul(a, 1 << by) if op is Op.SHL and by < 62 and a.is_const and abs(a.value) << by < 2**62 else None


def _index_bounds(op: Op, a: Expr, b: Expr) -> tuple[int, int] | None:
    """For the operators that `index` has no rules for. Without bounds, such an index would be stored as int64."""
    reach = max(-a.lo, a.hi, *((-b.lo, b.hi) if op in (Op.AND, Op.OR, Op.XOR) else ()))
    growth = max(b.hi, 0) if op is Op.SHL else 0
    if reach >= 2**62 or growth + int(reach).bit_length() >= 62:
        return None
    limit = 2 ** (int(reach).bit_length() + growth)
    return (0 if a.lo >= 0 and (b.lo >= 0 or op in (Op.SHL, Op.SHR)) else -limit), limit - 1


def unary(op: Op, value: Any) -> Expr:
    dtype, (node,) = _unify(value)
    if op is Op.NOT:
        if dtype.is_float:
            raise DefinitionError(f"~ needs an integer or a condition, not {dtype}: `{node}`")
        if dtype == INDEX:
            return index.sub(-1, node)
        return logical_not(node) if dtype == dt.BOOL else make(op, dtype, (node,))
    if dtype == INDEX:
        return index.mul(node, -1)
    node = cast(dtype.arithmetic, node)
    result = const(-node.value, node.dtype) if node.is_const else make(op, node.dtype, (node,))
    return _with_all_digits(_narrow(dtype, result), partial(unary, op), operands(value))


def logical_not(condition: Expr) -> Expr:
    if condition.is_const:
        return FALSE if condition.value else TRUE
    if condition.op is Op.NOT:
        return condition.args[0]
    if condition.op in (Op.EQ, Op.NE):
        return make(Op.NE if condition.op is Op.EQ else Op.EQ, dt.BOOL, condition.args)
    if (slack := index.slack(condition)) is not None:
        return index.less(slack, 0)
    return make(Op.NOT, dt.BOOL, (condition,))


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: combine(Op.AND, a, b), dict.fromkeys(conditions), TRUE)


def conjuncts(*conditions: Expr) -> Iterator[Expr]:
    """Distinct conditions that all hold exactly where the given ones do."""
    pending, seen = list(reversed(conditions)), {TRUE}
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
    if node.dtype != dt.BOOL:
        raise DefinitionError(f"a condition must be bool, but `{node}` is {node.dtype}; compare it with something")
    return node


def select(condition: Any, if_true: Any, if_false: Any) -> Expr:
    test = as_condition(condition)
    dtype, (a, b) = _unify(if_true, if_false)
    if test.is_const or a is b:
        result = b if test is FALSE else a
    else:
        result = make(Op.SELECT, a.dtype, (test, a, b), None, (min(a.lo, b.lo), max(a.hi, b.hi)))
    return _with_all_digits(_narrow(dtype, result), partial(select, test), operands(if_true, if_false))


def call(name: str, *arguments: Any) -> Expr:
    values = operands(*arguments)
    if name in (*ROUNDINGS, "abs", "popcount") and _is_whole(values[0]):
        return _of_integer(name, as_expr(values[0]))
    dtype = rules().function_type(values)
    if name == "popcount":
        raise DefinitionError(f"popcount needs an integer, not {dtype}")
    args = _converted(values, dtype)
    result = make(Op.CALL, args[0].dtype, tuple(args), name)
    return _with_all_digits(_narrow(dtype, result), partial(call, name), values)


def reinterpreted(dtype: DType, value: Expr) -> Expr:
    """The same bits, as a type of the same width."""
    if dtype.bits != value.dtype.bits or INDEX in (dtype, value.dtype):
        raise DefinitionError(f"the bits of {value.dtype} cannot be taken as {dtype}")
    return make(Op.CALL, dtype, (value,), "bits") if dtype.is_float or value.dtype.is_float else cast(dtype, value)


def _of_integer(name: str, value: Expr) -> Expr:
    if name == "popcount":
        value = cast(value.dtype.arithmetic, value)
        return make(Op.CALL, value.dtype, (value,), name, (0, 64) if value.dtype == INDEX and value.lo >= 0 else None)
    return combine(Op.MAX, value, unary(Op.NEG, value)) if name == "abs" and value.lo < 0 else value


def rebuild(node: Expr, args: tuple[Expr, ...]) -> Expr:
    """`node` over other operands of the same types, simplified anew."""
    match node.op:
        case Op.LINEAR:
            return index.linear(zip(args, node.value[0], strict=True), node.value[1])
        case Op.READ if args[1] is FALSE:
            return const(0, node.dtype)
        case Op.WORD:
            return words.word(args)
        case Op.PART:
            return words.part(args[0], args[1], node.dtype, node.value)
        case Op.LOAD | Op.READ | Op.CALL | Op.APPLY:
            return make(node.op, node.dtype, args, node.value)
        case Op.CAST:
            return cast(node.dtype, args[0])
        case Op.SELECT:
            return select(*args)
        case Op.NOT | Op.NEG:
            return unary(node.op, args[0])
    return combine(node.op, *args)
