"""Joins elements into words, and takes them out again."""

from collections.abc import Sequence

from tilewright.devices.cpu.code.writer import Value, Writer, element_type
from tilewright.ir import Expr


def joined_parts(out: Writer, node: Expr, parts: Sequence[Value]) -> Value:
    bits, total = node.args[0].dtype.bits, None
    for n, (part, source) in enumerate(zip(parts, node.args, strict=True)):
        if source.is_const and source.value == 0 and not source.dtype.is_float and total:
            continue
        value = out.resize(out.reinterpret(part, f"i{bits}", part.lanes), element_type(node.dtype), signed=False)
        total = out.binary("or", total, out.binary("shl", value, value.like(n * bits))) if total else value
    assert total
    return total


def one_part(out: Writer, node: Expr, whole: Value, shift: Value) -> Value:
    moved = out.binary("lshr", whole, out.resize(shift, whole.element))
    return _extended(out, node, out.resize(moved, element_type(node.dtype)), 0)


def parts_in_place(out: Writer, node: Expr, start: int, whole: Value) -> Value:
    """The word of the fields that begin at bit `start` of each narrow lane."""
    part = node.args[0]
    lanes = out.reinterpret(whole, element_type(part.dtype), whole.lanes * len(node.args))
    return out.reinterpret(_extended(out, part, lanes, start), whole.element, whole.lanes)


def _extended(out: Writer, part: Expr, value: Value, start: int) -> Value:
    spare = part.dtype.bits - part.value.bits
    if spare and part.value.lo < 0:
        return out.binary("ashr", out.binary("shl", value, value.like(spare - start)), value.like(spare))
    return out.binary("and", out.binary("lshr", value, value.like(start)), value.like(2**part.value.bits - 1))
