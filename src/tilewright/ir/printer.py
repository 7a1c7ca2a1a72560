"""Expressions and operations as Python-like text."""

import json
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from tilewright.ir import dtype as dt
from tilewright.ir.expr import TRUE, ZERO, Expr, Op
from tilewright.ir.flow import FlowOp, kind_of
from tilewright.ir.index import add
from tilewright.ir.order import UniqueNames
from tilewright.ir.tensor import ComputeOp, Operation, PlaceholderOp, ScanOp
from tilewright.ir.update import UpdateOp
from tilewright.ir.walk import postorder

Namer = Callable[[Any], str]  # Names a variable, a tensor or a buffer.

_CONDITIONAL, _OR, _AND, _COMPARE, _BITS, _SUM, _PRODUCT, _UNARY, _ATOM = range(9)
_INFIX = {
    Op.ADD: ("+", _SUM),
    Op.SUB: ("-", _SUM),
    Op.MUL: ("*", _PRODUCT),
    Op.DIV: ("/", _PRODUCT),
    Op.FLOORDIV: ("//", _PRODUCT),
    Op.FLOORMOD: ("%", _PRODUCT),
    Op.LT: ("<", _COMPARE),
    Op.LE: ("<=", _COMPARE),
    Op.GT: (">", _COMPARE),
    Op.GE: (">=", _COMPARE),
    Op.EQ: ("==", _COMPARE),
    Op.NE: ("!=", _COMPARE),
    Op.AND: ("&", _BITS),
    Op.OR: ("|", _BITS),
    Op.XOR: ("^", _BITS),
    Op.SHL: ("<<", _BITS),
    Op.SHR: (">>", _BITS),
}
_LOGICAL = {Op.AND: ("and", _AND), Op.OR: ("or", _OR)}
_SHARED_TEXT, _LONG_TEXT = 100, 2000  # Longer text gets a name, which keeps printing linear in the number of nodes.


def label(name: str) -> str:
    """A user's name, quoted unless it is a plain word."""
    return name if re.fullmatch(r"[\w.]+", name) else json.dumps(name)


def format_expr(root: Expr, name_of: Namer = lambda named: label(named.name)) -> str:
    nodes = list(postorder([root]))
    uses = Counter(arg for node in nodes for arg in node.args)
    texts: dict[Expr, tuple[str, int]] = {}
    bindings: list[str] = []

    def operand(node: Expr, at_least: int) -> str:
        text, precedence = texts[node]
        return text if precedence >= at_least else f"({text})"

    for node in nodes:
        texts[node] = _format_node(node, operand, name_of)
        if node is not root and len(texts[node][0]) > (_SHARED_TEXT if uses[node] > 1 else _LONG_TEXT):
            bindings.append(f"_{len(bindings)} = {texts[node][0]}")
            texts[node] = (f"_{len(bindings) - 1}", _ATOM)
    return texts[root][0] + (f" where {', '.join(bindings)}" if bindings else "")


def _format_node(node: Expr, operand: Callable[[Expr, int], str], name_of: Namer) -> tuple[str, int]:
    def listed() -> str:
        return ", ".join(operand(arg, _CONDITIONAL) for arg in node.args)

    match node.op:
        case Op.CONST:
            number = node.value if node.dtype == dt.INDEX else node.dtype.numpy.type(node.value)
            return str(number), _ATOM if node.value >= 0 else _UNARY
        case Op.VAR:
            return name_of(node), _ATOM
        case Op.LOAD:
            return f"{name_of(node.value)}[{listed()}]", _ATOM
        case Op.READ:
            offset, predicate = node.args
            guard = "" if predicate is TRUE else f" if {operand(predicate, _OR)}"
            return f"{name_of(node.value)}[{operand(offset, _OR)}{guard}]", _ATOM
        case Op.LINEAR:
            return _format_sum(node, operand), _SUM
        case Op.MIN | Op.MAX | Op.WORD | Op.PART:
            return f"{node.op.name.lower()}({listed()})", _ATOM
        case Op.CAST | Op.CALL | Op.APPLY:
            return f"{node.dtype if node.op is Op.CAST else node.value}({listed()})", _ATOM
        case Op.NOT | Op.NEG:
            return ("~" if node.op is Op.NOT else "-") + operand(node.args[0], _ATOM), _UNARY
        case Op.SELECT:
            condition, if_true, if_false = (operand(arg, _OR) for arg in node.args)
            return f"{if_true} if {condition} else {if_false}", _CONDITIONAL
        case Op.LT if node.args[0].is_const and node.args[0].dtype == dt.INDEX:
            return f"{operand(node.args[1], _SUM)} >= {node.args[0].value + 1}", _COMPARE
    symbol, precedence = _LOGICAL[node.op] if node.dtype == dt.BOOL and node.op in _LOGICAL else _INFIX[node.op]
    left = operand(node.args[0], precedence + (precedence in (_COMPARE, _BITS)))
    return f"{left} {symbol} {operand(node.args[1], precedence + 1)}", precedence


def _format_sum(node: Expr, operand: Callable[[Expr, int], str]) -> str:
    factors, constant = node.value
    parts = [
        (factor < 0, operand(term, _PRODUCT) + (f" * {abs(factor)}" if abs(factor) != 1 else ""))
        for term, factor in zip(node.args, factors, strict=True)
    ]
    if constant:
        parts.append((constant < 0, str(abs(constant))))
    parts.sort(key=lambda part: part[0])
    text = "".join(f" {'-' if negative else '+'} {part}" for negative, part in parts)
    return "0" + text if parts[0][0] else text[3:]


def format_op(op: Operation, tensor_name: Namer) -> str:
    """One line that defines `op`."""
    variables: UniqueNames[Expr] = UniqueNames()

    def show(value: Expr) -> str:
        return format_expr(value, lambda x: label(variables(x, x.name) if isinstance(x, Expr) else tensor_name(x)))

    def names(tensors: Any) -> str:
        return ", ".join(label(tensor_name(tensor)) for tensor in tensors)

    if isinstance(op, PlaceholderOp):
        return f"{names(op.outputs)} = placeholder({op.shape}, {op.dtype})"
    if isinstance(op, ScanOp):
        return f"{names(op.outputs)} = scan(init={names(op.init)}; update={names(op.update)}; state={names(op.state)})"
    if isinstance(op, FlowOp):
        parts = [*map(names, op.operands), *map(show, op.values), *(show(check.condition) for check in op.checks)]
        finds = f" finds {', '.join(map(show, op.found))}" if op.found else ""
        return f"{names(op.outputs)} = {kind_of(op)}({'; '.join(parts)}){finds}"
    if isinstance(op, UpdateOp):
        sign = f"{op.combine.name.lower()}=" if op.combine else "="
        parts = [f"{op.shape}, {op.dtype}" if op.base is None else names([op.base])]
        for patch in op.patches:
            value, *place = map(show, patch.body)
            loops = "".join(f" for {show(axis.var)} in range({show(axis.extent)})" for axis in patch.axis)
            parts.append(f"[{', '.join(place)}] {sign} {value}{loops}")
        return f"{names(op.outputs)} = update({'; '.join(parts)})"
    assert isinstance(op, ComputeOp)
    subscripts = ", ".join(f"{show(axis.var)} < {show(axis.extent)}" for axis in op.axis)
    text = ", ".join(map(show, op.body))
    if op.reducer:
        for axis in op.reduce_axis:
            begin = "" if axis.begin is ZERO else f"{show(axis.begin)}, "
            text += f" for {show(axis.var)} in range({begin}{show(add(axis.begin, axis.extent))})"
        text += "" if op.where is TRUE else f" if {show(op.where)}"
        text += f", init={', '.join(map(show, op.init))}" if op.init else ""
        text = f"{label(op.reducer.name)}({text})"
    return f"{names(op.outputs)}[{subscripts}] = {text}"
