"""A DAG in Ansor's notation."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tilewright.adapter import Expr, Op, Operation, postorder
from tilewright.te import ComputeOp

_INFIX = {Op.ADD: " + ", Op.SUB: " - ", Op.MUL: "*", Op.DIV: "/", Op.LT: " < ", Op.LE: " <= ", Op.GT: " > "}
_INFIX |= {Op.GE: " >= ", Op.EQ: " == ", Op.NE: " != "}
_LOGICAL = {Op.AND: " && ", Op.OR: " || "}
_FOLDS = {Op.ADD: "+=", Op.MAX: "max=", Op.MIN: "min="}
_PLAIN_INTEGERS = {"int32", "index"}
_SHOWN = 128  # Characters at each end of a long line.
_LONGEST = 4096  # Shared subexpressions could make the text exponentially long; past this, its middle is a digest.


def dag_lines(ops: Sequence[Operation], name_of: Callable[[Any], str], short: bool = False) -> Iterator[str]:
    """The `short` form is the one that is hashed."""
    for op in ops:
        for line in _lines(op, name_of, short):
            yield line if short or len(line) <= 2 * _SHOWN else f"{line[:_SHOWN]} ..(OMITTED).. {line[-_SHOWN:]}"


def _lines(op: Operation, name_of: Callable[[Any], str], short: bool) -> Iterator[str]:
    if not isinstance(op, ComputeOp):
        yield f"{name_of(op)} = PLACEHOLDER {'' if short else list(op.output().shape)}"
        return
    for n, value in enumerate(op.body):
        head = f"{name_of(op)}({', '.join(axis.name for axis in op.axis)})" + (f".v{n}" if len(op.body) > 1 else "")
        if op.reducer and op.reducer.operators[n] in _FOLDS:
            yield f"{head} {_FOLDS[op.reducer.operators[n]]} {_text(value, name_of)}"  # type: ignore[index]
        elif op.reducer:
            sources = ",".join(_text(source, name_of) for source in op.body)
            yield f"{head} {_text(op.reducer.combined[n], name_of)}= ({sources})"
        elif short and value.op in (Op.CALL, Op.SELECT):
            yield f"{head} = Op(tir.{value.value or 'if_then_else'})"
        else:
            yield f"{head} = {_text(value, name_of)}"


def _text(root: Expr, name_of: Callable[[Any], str]) -> str:
    texts: dict[Expr, str] = {}
    for node in postorder([root]):
        text = _node_text(node, [texts[arg] for arg in node.args], name_of)
        if len(text) > _LONGEST:
            text = text[:_SHOWN] + hashlib.sha256(text.encode()).hexdigest() + text[-_SHOWN:]
        texts[node] = text
    return texts[root]


def _node_text(node: Expr, args: Sequence[str], name_of: Callable[[Any], str]) -> str:
    listed = ", ".join(args)
    match node.op:
        case Op.CONST if node.dtype.is_float:
            return f"{node.value:g}f" if node.dtype == "float32" else f"{node.value:g}"
        case Op.CONST:
            return str(int(node.value)) if node.dtype in _PLAIN_INTEGERS else f"({node.dtype}){int(node.value)}"
        case Op.VAR:
            return node.name
        case Op.LOAD:
            return f"{name_of(node.value)}[{listed}]"
        case Op.LINEAR:
            return _sum_text(args, *node.value)
        case Op.CAST:
            return listed if {node.dtype, node.args[0].dtype} == _PLAIN_INTEGERS else f"{node.dtype}({listed})"
        case Op.CALL | Op.SELECT:
            return f"tir.{node.value or 'if_then_else'}({listed})"
        case Op.NOT | Op.NEG:
            return f"{'!' if node.op is Op.NOT else '-'}{listed}"
    symbol = _INFIX.get(node.op) or (node.dtype == "bool" and _LOGICAL.get(node.op))
    return f"({symbol.join(args)})" if symbol else f"{node.op.name.lower()}({listed})"


def _sum_text(terms: Sequence[str], factors: Sequence[int], constant: int) -> str:
    parts = [(n < 0, term if abs(n) == 1 else f"({term}*{abs(n)})") for term, n in zip(terms, factors, strict=True)]
    parts += [(constant < 0, str(abs(constant)))] if constant else []
    parts.sort(key=lambda part: part[0])
    text = "0" if parts[0][0] else parts.pop(0)[1]
    for negative, part in parts:
        text = f"({text} {'-' if negative else '+'} {part})"
    return text
