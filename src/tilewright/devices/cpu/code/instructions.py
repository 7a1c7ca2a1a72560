"""Calls of declared instructions. Each is one function, which has its code or else stands in for it."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tilewright.devices.cpu.code.arithmetic import apply_operator
from tilewright.devices.cpu.code.writer import Value, Writer, constant, element_type
from tilewright.devices.cpu.machine.llvm import PERMIT
from tilewright.instructions.instruction import OPERAND_NAMES, Instruction
from tilewright.ir import Expr, Op, postorder
from tilewright.ir import dtype as dt
from tilewright.machine import Target

# Linux faults on AMX's registers until the process has asked for them, and refuses on a CPU that has none.
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18
_PERMIT = f"""declare i64 @syscall(i64, ...)
define i64 @{PERMIT}() nounwind {{
  %status = call i64 (i64, ...) @syscall(i64 {_ARCH_PRCTL}, i64 {_REQUEST_PERMISSION}, i64 {_TILE_DATA})
  ret i64 %status
}}"""


def call_instruction(out: Writer, instruction: Instruction, target: Target, total: Value, *operands: Value) -> Value:
    """An operand that goes by its address is two values: that, and the bytes between its rows."""
    symbol, definitions = _function(instruction, target)
    out.declarations.update(dict.fromkeys(definitions))
    return out.call(symbol, total.element, total, *operands)


def call_in_lanes(out: Writer, instruction: Instruction, target: Target, total: Value, *words: Value) -> Value:
    """For any number of lanes. The `words` are those of its operands, for one use after another."""
    lanes, own = max(each.lanes for each in (total, *words)), instruction.results
    total, *words = (out.splat(each, lanes) for each in (total, *words))  # type: ignore[assignment]
    results = []
    for first in range(0, lanes, own):
        result, *pieces = (_piece(out, each, first, own) for each in (total, *words))
        for start in range(0, len(pieces), len(instruction.operands)):
            operands = map(lambda word, load: _as_operand(out, word, load), pieces[start:], instruction.operands)
            result = call_instruction(out, instruction, target, result, *operands)
        results.append(result)
    return _piece(out, out.joined(results), 0, lanes)


def _piece(out: Writer, value: Value, first: int, lanes: int) -> Value:
    if lanes == value.lanes:
        return value
    if value.lanes == 1:
        return out.splat(value, lanes)
    return out.shuffle(value, [min(lane, value.lanes - 1) for lane in range(first, first + lanes)])


def _as_operand(out: Writer, words: Value, load: Expr) -> Value:
    return out.reinterpret(words, element_type(load.dtype), load.value.size)


@lru_cache(maxsize=256)
def _function(instruction: Instruction, target: Target) -> tuple[str, tuple[str, ...]]:
    out, total = Writer({}), Value("%total", element_type(instruction.dtype), instruction.results)
    parameters, operands = [str(total)], {}
    for name, load in zip(OPERAND_NAMES, instruction.operands, strict=False):
        operands[load] = Value(f"%{name}", element_type(load.dtype), load.value.size)
        parameters.append(
            f"ptr %{name}, i64 %{name}.stride" if instruction.is_by_address(load) else str(operands[load])
        )
    if instruction.runs_on(target):
        body, inlining = f"{instruction.llvm}\n  ret {total.type} %result", "alwaysinline"
        if "amx-tile" in instruction.features and "linux" in target.triple:
            out.declarations[_PERMIT] = None
    else:
        operands |= {x: _fetched(out, x, operands[x].name) for x in operands if instruction.is_by_address(x)}
        out.do(f"ret {_by_formula(out, instruction, target, total, operands)}")
        body, inlining = "\n".join(out.lines), "alwaysinline" if instruction.is_lanewise else "noinline"
    symbol = f"tw.instruction.{instruction.digest}"
    head = f"define internal {total.type} @{symbol}({', '.join(parameters)}) {inlining} nounwind"
    return symbol, (*out.declarations, f"{head} {{\n{body}\n}}")


def _fetched(out: Writer, load: Expr, name: str) -> Value:
    """An operand's rows, side by side in one vector."""
    size, element = load.value.size, element_type(load.dtype)
    rows = load.value.shape[0] if load.value.ndim > 1 else 1
    row, found = Value("", element, size // rows), []
    for n in range(rows):
        offset = out.binary("mul", Value(f"{name}.stride", "i64"), constant(n, "i64"))
        pointer = out.advance(Value(name, "ptr"), "i8", offset)
        found.append(out.emit(f"load {row.type}, {pointer}, align 1", element, row.lanes))
    return _piece(out, out.joined(found), 0, size)


def _by_formula(out: Writer, instruction: Instruction, target: Target, total: Value, given: dict[Expr, Value]) -> Value:
    """One term after another, for all results at once."""
    op = instruction.formula
    axes = (*op.reduce_axis, *op.axis)
    grid = dict(
        zip((x.var for x in axes), np.indices([int(x.extent) for x in axes]).reshape(len(axes), -1), strict=True)
    )
    for term in range(instruction.depth):
        values: dict[Expr, Value] = {}
        for node in postorder(op.body, lambda node: node.dtype != dt.INDEX):
            if node.op is Op.LOAD:
                picks = _positions(node, grid)[term * total.lanes :][: total.lanes]
                values[node] = given[node] if given[node].lanes == 1 else out.shuffle(given[node], picks)
            elif node.is_const:
                values[node] = constant(node.value, element_type(node.dtype))
            else:
                values[node] = apply_operator(out, node, [values[arg] for arg in node.args], target)
            values[node] = out.splat(values[node], total.lanes)
        total = out.binary("fadd" if total.is_float else "add", total, values[op.body[0]])
    return total


def _positions(load: Expr, grid: dict[Expr, np.ndarray]) -> Sequence[int]:
    zeros = np.zeros_like(next(iter(grid.values())))
    places = [grid.get(place, zeros) for place in load.args] or [zeros]
    return list(map(int, np.ravel_multi_index(places, load.value.shape or (1,))))
