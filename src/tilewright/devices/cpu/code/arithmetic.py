"""The instructions for one operator, on scalars or vectors alike."""

from collections.abc import Sequence

from tilewright.devices.cpu.code.extremes import float_extreme
from tilewright.devices.cpu.code.mathlib import math_function
from tilewright.devices.cpu.code.words import joined_parts, one_part
from tilewright.devices.cpu.code.writer import Value, Writer, element_type
from tilewright.ir import DType, Expr, Op
from tilewright.ir import dtype as dt
from tilewright.machine import Target

_FLOAT_OPCODES = {
    Op.ADD: "fadd contract",
    Op.SUB: "fsub contract",
    Op.MUL: "fmul contract",
    Op.DIV: "fdiv",
    Op.LT: "fcmp olt",
    Op.LE: "fcmp ole",
    Op.GT: "fcmp ogt",
    Op.GE: "fcmp oge",
    Op.EQ: "fcmp oeq",
    Op.NE: "fcmp une",
}
_INTEGER_OPCODES = {
    **{op: op.name.lower() for op in (Op.ADD, Op.SUB, Op.MUL, Op.AND, Op.OR, Op.XOR)},
    Op.EQ: "icmp eq",
    Op.NE: "icmp ne",
}


def apply_operator(out: Writer, node: Expr, args: Sequence[Value], target: Target, hasty: bool = False) -> Value:
    """`node` of `args`, which have equal lane counts."""
    match node.op:
        case Op.SELECT:
            return out.select(*args)
        case Op.CAST:
            return _cast(out, args[0], node.args[0].dtype, node.dtype, target)
        case Op.WORD:
            return joined_parts(out, node, args)
        case Op.PART:
            return one_part(out, node, *args)
        case Op.CALL if node.value == "bits":
            return out.convert("bitcast", args[0], element_type(node.dtype))
        case Op.CALL if node.value in ("abs", "popcount"):
            return out.intrinsic("fabs" if node.value == "abs" else "ctpop", *args)
        case Op.CALL:
            return _library(out, node.value, node.dtype, args, target)
    if not node.args[0].dtype.is_float:
        return _integer(out, node, args)
    if node.op is Op.NEG:
        return out.negate(*args)
    if node.op in (Op.MIN, Op.MAX):
        return float_extreme(out, node, args[0], args[1], target, hasty)
    return out.binary(_FLOAT_OPCODES[node.op], *args)


def _library(out: Writer, name: str, dtype: DType, args: Sequence[Value], target: Target) -> Value:
    function = math_function(name, dtype, args[0].lanes, target)
    out.declarations.update(dict.fromkeys(function.definitions))
    return out.call(function.symbol, element_type(dtype), *args)


def _integer(out: Writer, node: Expr, args: Sequence[Value]) -> Value:
    a, signed = args[0], node.args[0].dtype.is_signed
    sign = "s" if signed else "u"
    if node.op in _INTEGER_OPCODES:
        return out.binary(_INTEGER_OPCODES[node.op], *args)
    match node.op:
        case Op.NOT:
            return out.binary("xor", a, a.like(-1))
        case Op.NEG:
            return out.binary("sub", a.like(0), a)
        case Op.LT | Op.LE | Op.GT | Op.GE:
            return out.binary(f"icmp {sign}{node.op.name.lower()}", *args)
        case Op.MIN | Op.MAX:
            return out.intrinsic(sign + node.op.name.lower(), *args)
        case Op.SHL | Op.SHR:
            last = a.like(int(a.element[1:]) - 1)
            if node.op is Op.SHR and signed:
                return out.binary("ashr", a, out.intrinsic("umin", args[1], last))
            shifted = out.binary("shl" if node.op is Op.SHL else "lshr", *args)
            return out.select(out.binary("icmp ule", args[1], last), shifted, a.like(0))
    return _divide(out, node, a, args[1], signed)


def _divide(out: Writer, node: Expr, a: Value, b: Value, signed: bool) -> Value:
    """The hardware traps on x / 0 and on lowest / -1, so those never reach it."""
    top, bottom = node.args
    zero, remainder_wanted = a.like(0), node.op is Op.FLOORMOD
    if node.op is not Op.DIV and bottom.is_const and bottom.value > 0 and bottom.value.bit_count() == 1:
        if remainder_wanted:
            return out.binary("and", a, a.like(bottom.value - 1))
        return out.binary("ashr" if signed else "lshr", a, a.like(bottom.value.bit_length() - 1))
    divisor = b
    if bottom.lo <= 0:
        b = out.emit(f"freeze {b}", b.element, b.lanes)  # A spare lane may hold anything.
        by_zero = out.binary("icmp eq", b, zero)
        by_minus_one = out.binary("icmp eq", b, b.like(-1 if signed else 0))
        divisor = out.select(out.binary("or", by_zero, by_minus_one), b.like(1), b)
        a = out.select(by_zero, zero, out.select(by_minus_one, out.binary("sub", zero, a), a))

    def by_hardware(opcode: str) -> Value:
        if a.lanes == 1 or bottom.is_const:
            return out.binary(opcode, a, divisor)
        return out.outlined(opcode, lambda inner, *operands: inner.binary(opcode, *operands), a, divisor)

    if not signed or (top.lo >= 0 and bottom.lo >= 0):
        return by_hardware("urem" if remainder_wanted else "udiv")
    quotient = by_hardware("sdiv")
    if node.op is Op.DIV:
        return quotient
    remainder = out.binary("sub", a, out.binary("mul", quotient, divisor))
    signs_differ = out.binary("icmp slt", out.binary("xor", remainder, divisor), zero)
    too_high = out.binary("and", out.binary("icmp ne", remainder, zero), signs_differ)
    if remainder_wanted:
        return out.binary("add", remainder, out.select(too_high, divisor, zero))
    return out.binary("add", quotient, out.resize(too_high, a.element))


def _cast(out: Writer, value: Value, source: DType, dtype: DType, target: Target) -> Value:
    element = element_type(dtype)
    if source == dt.FLOAT64 and dtype.is_narrow_float:
        value = _library(out, "rounded_to_odd", dt.FLOAT32, [value], target)
    if source.is_narrow_float or dtype.is_narrow_float:
        return _library(out, f"from_{source}" if source.is_narrow_float else f"to_{dtype}", dtype, [value], target)
    if dtype == dt.BOOL:
        return out.binary("fcmp une" if source.is_float else "icmp ne", value, value.like(0))
    if source.is_float and dtype.is_float:
        return out.convert("fpext" if dtype == dt.FLOAT64 else "fptrunc", value, element)
    if source == dt.FLOAT32 and dtype.bits <= 16:
        return _library(out, f"to_{dtype}", dtype, [value], target)
    if source.is_float:
        result, opcode = Value("", element, value.lanes), "fptosi" if dtype.is_signed else "fptoui"
        return out.call(f"llvm.{opcode}.sat.{result.suffix}.{value.suffix}", element, value)
    if dtype.is_float:
        return out.convert("sitofp" if source.is_signed else "uitofp", value, element)
    return out.resize(value, element, source.is_signed)
