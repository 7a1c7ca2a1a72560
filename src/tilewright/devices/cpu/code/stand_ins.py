"""Code from an instruction's formula, for a target that lacks the instruction. It takes the same arguments."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from tilewright.devices.cpu.code.arithmetic import apply_operator
from tilewright.devices.cpu.code.memory import Memory
from tilewright.devices.cpu.code.writer import Value, Writer, constant, element_type
from tilewright.instructions import Instruction
from tilewright.ir import Expr, Op, postorder
from tilewright.ir import dtype as dt
from tilewright.machine import Target

Operands = Mapping[Expr, Value]


def stand_in(out: Writer, instruction: Instruction, target: Target, total: Value, operands: Operands) -> str:
    """The body of its function."""
    (_element_by_element if instruction.works_in_memory else _in_vectors)(out, instruction, target, total, operands)
    return "\n".join(out.lines)


def _added(out: Writer, instruction: Instruction, target: Target, total: Value, read: Callable[[Expr], Value]) -> Value:
    """`total` and one more term."""
    values: dict[Expr, Value] = {}
    for node in postorder(instruction.formula.body, lambda node: node.dtype != dt.INDEX):
        if node.op is Op.LOAD:
            value = read(node)
        elif node.is_const:
            value = constant(node.value, element_type(node.dtype))
        else:
            value = apply_operator(out, node, [values[arg] for arg in node.args], target)
        values[node] = out.splat(value, total.lanes)
    return out.binary("fadd" if total.is_float else "add", total, values[instruction.formula.body[0]])


def _rows(load: Expr) -> tuple[int, int]:
    """How many an operand has, and their length."""
    rows = load.value.shape[0] if load.value.ndim > 1 else 1
    return rows, load.value.size // rows


def _in_vectors(out: Writer, instruction: Instruction, target: Target, total: Value, operands: Operands) -> None:
    """One term after another, for all results at once."""
    axes = (*instruction.formula.reduce_axis, *instruction.formula.axis)
    points = np.indices([int(axis.extent) for axis in axes]).reshape(len(axes), instruction.depth, total.lanes)
    grid = dict(zip((axis.var for axis in axes), points, strict=True))
    vectors = {x: _fetched(out, x, given) if instruction.is_by_address(x) else given for x, given in operands.items()}

    def read(term: int, load: Expr) -> Value:
        if vectors[load].lanes == 1:
            return vectors[load]
        places = [grid.get(place, 0 * points[0])[term] for place in load.args]
        return out.shuffle(vectors[load], np.ravel_multi_index(places, load.value.shape).tolist())

    for term in range(instruction.depth):
        total = _added(out, instruction, target, total, partial(read, term))
    out.do(f"ret {total}")


def _fetched(out: Writer, load: Expr, operand: Value) -> Value:
    """Its rows, side by side in one vector."""
    (rows, length), found = _rows(load), []
    for n in range(rows):
        offset = out.binary("mul", Value(f"{operand.name}.stride", "i64"), constant(n, "i64"))
        found.append(Memory(out, load.dtype).load(out.advance(Value(operand.name, "ptr"), "i8", offset), length, None))
    return out.piece(out.joined(found), 0, rows * length)


def _element_by_element(
    out: Writer, instruction: Instruction, target: Target, total: Value, operands: Operands
) -> None:
    """One loop over the steps, their terms and the results."""
    op, count = instruction.formula, instruction.depth * instruction.results

    def by(opcode: str, value: Value, number: int) -> Value:
        return out.binary(opcode, value, constant(number, "i64"))

    def read(load: Expr) -> Value:
        position, (_, length), name = constant(0, "i64"), _rows(load), operands[load].name
        for place, size in zip(load.args, load.value.shape, strict=True):
            position = out.binary("add", by("mul", position, size), digits.get(place, constant(0, "i64")))
        pointer, memory = Value(name, "ptr"), Memory(out, load.dtype)
        for times, distance in ((rest, "step"), (by("udiv", position, length), "stride")):
            pointer = out.advance(pointer, "i8", out.binary("mul", times, Value(f"{name}.{distance}", "i64")))
        return memory.load(memory.advance(pointer, by("urem", position, length)), 1, None)

    out.do(f"%count = mul i64 %steps, {count}\n  br label %start\nstart:\n  br label %point\npoint:")
    rest, digits = out.emit("phi i64 [0, %start], [%next, %point]", "i64"), {}
    out.do(f"%next = add {rest}, 1")
    place = out.advance(Value(total.name, "ptr"), total.element, by("urem", rest, instruction.results))
    for axis in reversed((*op.reduce_axis, *op.axis)):
        digits[axis.var], rest = by("urem", rest, int(axis.extent)), by("udiv", rest, int(axis.extent))
    totals = Memory(out, instruction.dtype)
    totals.store(place, _added(out, instruction, target, totals.load(place, 1, None), read))
    out.do("%more = icmp ult i64 %next, %count\n  br i1 %more, label %point, label %end\nend:\n  ret void")
