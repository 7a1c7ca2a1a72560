"""Sizes, and data that holds expressions of them, as JSON. docs/reference/formats.md describes the table."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilewright.decoding import decoded
from tilewright.ir import arith, index
from tilewright.ir import dtype as dt
from tilewright.ir.expr import Expr, Op, Size, const, size_variable
from tilewright.ir.walk import postorder

_ARITHMETIC = {op.name: op for op in (Op.MUL, Op.FLOORDIV, Op.FLOORMOD, Op.MIN, Op.MAX, Op.LT, Op.EQ, Op.NE)}
_LOGIC = {op.name: op for op in (Op.AND, Op.OR, Op.XOR, Op.EQ, Op.NE)}
_MOST_ROWS = 100_000
_MOST_FACTORS = 64


def tabulated(sizes: Sequence[Expr], facts: Mapping[str, Any]) -> dict[str, Any]:
    """`facts` with {"row": n} for each expression, and the table whose first rows are the sizes."""
    row_of = {size: row for row, size in enumerate(sizes)}
    formulas = []

    def reference(value: Any) -> Any:
        if not isinstance(value, Expr):
            return value
        for node in postorder([value], lambda node: node not in row_of):
            formulas.append([node.op.name, [row_of[arg] for arg in node.args], _value_of(node)])
            row_of[node] = len(row_of)
        return {"row": row_of[value]}

    described = [[size.name, size.lo if math.isfinite(size.lo) else None, size.typical] for size in _as_sizes(sizes)]
    return {**_mapped(reference, facts), "sizes": described, "formulas": formulas}


def untabulated(facts: Mapping[str, Any], known: Sequence[Expr] = ()) -> dict[str, Any]:
    """The inverse of `tabulated`, with the variables under "sizes". They are new ones, after any `known`."""
    described = decoded(tuple[tuple[str, int | None, int | None], ...], facts.get("sizes", []), "sizes")
    formulas = decoded(tuple[tuple[str, tuple[int, ...], Any], ...], facts.get("formulas", []), "formulas")
    if len(described) + len(formulas) > _MOST_ROWS:
        raise ValueError(f"it has more than {_MOST_ROWS} formulas")
    sizes = [*known] + [
        size_variable(name, least=-math.inf if least is None else _whole(least), typical=typical)
        for name, least, typical in described[len(known) :]
    ]
    rows: dict[int, Expr] = dict(enumerate(sizes))
    for kind, operands, value in formulas:
        rows[len(rows)] = _node(kind, [rows[row] for row in operands], value)
    rest = {key: value for key, value in facts.items() if key not in ("sizes", "formulas")}
    return {**_mapped(lambda value: rows[value["row"]] if _is_reference(value) else value, rest), "sizes": sizes}


def _as_sizes(sizes: Sequence[Expr]) -> list[Size]:
    return [size for size in sizes if isinstance(size, Size)]


def _value_of(node: Expr) -> Any:
    return [list(node.value[0]), node.value[1]] if node.op is Op.LINEAR else node.value


def _is_reference(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"row"}


def _mapped(function: Callable[[Any], Any], data: Any) -> Any:
    if isinstance(data, list | tuple):
        return [_mapped(function, item) for item in data]
    if isinstance(data, dict) and not _is_reference(data):
        return {key: _mapped(function, item) for key, item in data.items()}
    return function(data)


def _whole(value: Any) -> int:
    if type(value) is not int or not -(2**63) <= value < 2**63:
        raise ValueError(f"it has {value!r:.80} for a whole number")
    return value


def _node(kind: str, args: Sequence[Expr], value: Any) -> Expr:
    types = [arg.dtype for arg in args]
    if kind == "CONST":
        return const(value, dt.BOOL) if isinstance(value, bool) else const(_whole(value))
    if kind == "LINEAR" and set(types) == {dt.INDEX}:
        return index.linear(zip(args, map(_whole, value[0]), strict=True), _whole(value[1]))
    if kind == "MUL" and not _is_normal_product(*args):
        raise ValueError("a product is not multiplied out")
    if kind in _ARITHMETIC and types == [dt.INDEX] * 2:
        return arith.combine(_ARITHMETIC[kind], *args)
    if kind in _LOGIC and types == [dt.BOOL] * 2:
        return arith.combine(_LOGIC[kind], *args)
    if kind == "NOT" and types == [dt.BOOL]:
        return arith.logical_not(*args)
    if kind == "SELECT" and types in ([dt.BOOL] * 3, [dt.BOOL, dt.INDEX, dt.INDEX]):
        return arith.select(*args)
    raise ValueError(f"it has a {kind:.80} of ({', '.join(types):.80})")


def _is_normal_product(left: Expr, right: Expr) -> bool:
    """Any other could grow without bound as it is multiplied out."""
    factors = 2
    while left.op is Op.MUL:
        left, factors = left.args[0], factors + 1
    return factors <= _MOST_FACTORS and left.op is not Op.LINEAR and right.op not in (Op.LINEAR, Op.MUL)
