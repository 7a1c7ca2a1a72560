"""Runs loop IR one element at a time, and objects to what native code would get away with.

It raises on an access outside any buffer, on a branch, address or output that depends on uninitialised memory, on
a loop variable outside the range that the simplifier was promised, and on parallel iterations that share an element.
"""

import operator
from functools import cache, partial

import numpy as np

from tilewright.ir import Op, index
from tilewright.ir.dtype import CODED
from tilewright.ir.expr import make, variable
from tilewright.ir.walk import postorder
from tilewright.lower.loops import Allocate, For, If, Invoke, Store
from tilewright.reference.formula import Formula

_PLAIN = {
    **{op: getattr(operator, op.name.lower()) for op in (Op.ADD, Op.SUB, Op.MUL, Op.LT, Op.LE, Op.GT, Op.GE)},
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.MIN: lambda a, b: a if a != a or a < b else b,
    Op.MAX: lambda a, b: a if a != a or a > b else b,
}
_ON_INTEGERS = {
    Op.FLOORDIV: lambda a, b: a // b if b else 0,
    Op.FLOORMOD: lambda a, b: a % b if b else 0,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
}


class TooLong(Exception):
    """The function takes more steps than were allowed."""


def interpret(function, arrays, sizes=None, steps=float("inf")):
    """The outputs, given an array for each input and constant in order, and the values of any open sizes."""
    machine, given = _Machine(sizes or {}, steps), iter(arrays)
    for buffer, role in function.parameters:
        machine.allocate(buffer)
        if role in ("input", "constant"):
            array = next(given)
            machine.memory[buffer] = tuple(
                array.astype(float if buffer.dtype.is_float else int if buffer.dtype in CODED else array.dtype)
                .ravel()
                .tolist()
            )
    machine.run(function.setup)
    machine.run(function.body)
    outputs = []
    for buffer in (buffer for buffer, role in function.parameters if role == "output"):
        values = machine.memory[buffer]
        assert None not in values, (
            f"{buffer.name}[{values.index(None)}] is unwritten or comes from uninitialised memory"
        )
        shape = [machine.evaluate(index.as_index(size)) for size in buffer.shape]
        outputs.append(np.array(values, buffer.dtype.numpy).reshape(shape))
    return outputs


class _Machine:
    """Values are Python numbers, and None for whatever is uninitialised."""

    def __init__(self, sizes, steps):
        self.values, self.memory, self.steps = dict(sizes), {}, steps
        self.functions, self.programs = {}, {}
        self.iteration, self.private, self.writers = None, set(), {}

    def allocate(self, buffer):
        self.memory[buffer] = [None] * self.evaluate(buffer.size)
        self.private.add(buffer)

    def run(self, block):
        for stmt in block:
            if isinstance(stmt, Store):
                self.write([self.prepare(write) for write in stmt.writes])
            elif isinstance(stmt, Allocate):
                self.allocate(stmt.buffer)
            elif isinstance(stmt, If):
                self.run(stmt.body if self.defined(stmt.condition) else stmt.otherwise)
            elif isinstance(stmt, For):
                self.loop(stmt)
            elif isinstance(stmt, Invoke):
                self.invoke(stmt)
        for stmt in block:
            if isinstance(stmt, Allocate):
                self.memory.pop(stmt.buffer, None)

    def invoke(self, stmt):
        outside = self.memory
        self.memory = dict(zip(stmt.routine.parameters, map(outside.__getitem__, stmt.arguments), strict=True))
        self.run(stmt.routine.body)
        self.memory = outside

    def loop(self, stmt):
        count = self.defined(stmt.extent)
        assert count <= stmt.var.hi + 1, f"{stmt.var.name} runs {count} times, but was promised to be <= {stmt.var.hi}"
        if stmt.kind == "vectorize":
            self.vector(stmt.body, stmt.var, dict.fromkeys(range(count), True))
        elif stmt.kind == "parallel":
            assert self.iteration is None, "parallel loops are nested"
            self.private, self.writers = set(), {}
            for self.iteration in range(count):
                self.values[stmt.var] = self.iteration
                self.run(stmt.body)
            self.iteration = None
        else:
            for self.values[stmt.var] in range(count):
                self.run(stmt.body)
        self.values.pop(stmt.var, None)

    def vector(self, block, lane, active):
        """Lanes that are switched off still read, and all lanes read before any writes."""
        for stmt in block:
            if isinstance(stmt, Store):
                writes = []
                for self.values[lane], on in active.items():
                    prepared = [self.prepare(write) for write in stmt.writes]
                    writes += prepared if on else []
                assert len({write[:2] for write in writes}) == len(writes), "two lanes write one element"
                self.write(writes)
                continue
            assert isinstance(stmt, If), f"a vector loop holds a {type(stmt).__name__}"
            holds = [self.evaluate(stmt.condition) for self.values[lane] in active]
            if lane not in stmt.condition.vars:
                self.vector(stmt.body if holds[0] else stmt.otherwise, lane, active)
                continue
            # A lane whose condition is unknown writes an unknown value, or nothing.
            self.vector(stmt.body, lane, {n: on and holds[n] is not False for n, on in active.items()})
            self.vector(stmt.otherwise, lane, {n: on and not holds[n] for n, on in active.items()})

    def prepare(self, write):
        return write.buffer, self.evaluate(write.offset), self.evaluate(write.value)

    def write(self, writes):
        for buffer, offset, value in writes:
            self.touch(buffer, offset, "write")
            self.memory[buffer][offset] = value

    def touch(self, buffer, offset, access):
        size = len(self.memory[buffer])
        assert offset is not None, f"a {access} of {buffer.name} has an uninitialised address"
        assert 0 <= offset < size, f"a {access} of {buffer.name}[{offset}] is outside its {size} elements"
        if access == "write" and self.iteration is not None and buffer not in self.private:
            owner = self.writers.setdefault((buffer, offset), self.iteration)
            assert owner == self.iteration, f"two parallel iterations write {buffer.name}[{offset}]"

    def read(self, buffer, offset, predicate):
        if predicate is False:
            return False if buffer.dtype == "bool" else 0
        if offset is None or predicate is None:
            return None  # A spare lane gathers at an unknown index. The guard pages check that it was clamped.
        self.touch(buffer, offset, "read")
        if self.iteration is not None and self.writers.get((buffer, offset), self.iteration) != self.iteration:
            return None  # Another thread may be writing it.
        return self.memory[buffer][offset]

    def read_word(self, node, offset, predicate):
        buffer, count = node.value, node.dtype.bytes // node.value.dtype.bytes
        places = [None if offset is None else offset + n for n in range(count)]
        return _joined(buffer.dtype, node.dtype, *(self.read(buffer, place, predicate) for place in places))

    def apply_to_tile(self, node, *args):
        """Its operands are whole buffers, and its last argument says which result is wanted."""
        instruction, operands = node.value, []
        for load, read in zip(instruction.operands, node.args, strict=False):
            count = read.dtype.bits // load.dtype.bits
            parts = [part for word in self.memory[read.value] for part in _parts(word, read.dtype, load.dtype, count)]
            operands.append(np.array(parts, object).reshape(load.value.shape))
        self.steps -= sum(each.size for each in operands)
        return _result(instruction, operands, np.unravel_index(args[-1], instruction.formula.output().shape))

    def defined(self, root):
        value = self.evaluate(root)
        assert value is not None, f"control flow depends on uninitialised memory: {root}"
        return value

    def evaluate(self, root):
        if (program := self.programs.get(root)) is None:
            nodes = [node for node in postorder([root]) if node.op is not Op.VAR]
            self.values.update((node, node.value) for node in nodes if node.is_const)
            program = self.programs[root] = [(n, self.function(n), n.args) for n in nodes if not n.is_const]
        self.steps -= len(program)
        if self.steps < 0:
            raise TooLong
        values = self.values
        get = values.__getitem__
        for node, function, args in program:
            values[node] = function(*map(get, args))
        return values[root]

    def function(self, node):
        if node not in self.functions:
            if node.op is Op.READ:
                is_word = node.dtype != node.value.dtype
                self.functions[node] = partial(self.read_word, node) if is_word else self.read_from(node.value)
            elif node.op is Op.APPLY and not node.value.is_lanewise:
                self.functions[node] = partial(self.apply_to_tile, node)
            else:
                self.functions[node] = _operation(node)
        return self.functions[node]

    def read_from(self, buffer):
        return lambda offset, predicate: self.read(buffer, offset, predicate)


def _joined(narrow, wide, *parts):
    return None if None in parts else np.array(parts, narrow.numpy).view(wide.numpy).item()


def _parts(word, wide, narrow, count):
    if word is None or count == 1:
        return [word] * count
    return np.array([word], wide.numpy).view(narrow.numpy).astype(float if narrow.is_float else int).tolist()


def _part(node, word, shift):
    if word is None:
        return None
    bits = word >> shift & (1 << node.value.bits) - 1
    if node.dtype.is_float:
        return _parts(bits, node.dtype.unsigned, node.dtype, 2)[0]
    return bits - (bits >> node.value.bits - 1 << node.value.bits) * (node.value.lo < 0)


def _result(instruction, operands, place):
    op, total = instruction.formula, 0
    for term in np.ndindex(*(int(axis.extent) for axis in op.reduce_axis)):
        values = dict(zip((axis.var for axis in (*op.axis, *op.reduce_axis)), (*place, *term), strict=True))
        for load, operand, (low, high) in zip(instruction.operands, operands, instruction.ranges, strict=True):
            values[load] = operand[tuple(values.get(each, 0) for each in load.args)]
            assert values[load] is None or load.dtype.is_float or low <= values[load] <= high, "a limit is passed"
        for node in postorder(op.body, lambda node: node.op is not Op.LOAD):
            values[node] = node.value if node.is_const else _operation(node)(*map(values.get, node.args))
        total = None if None in (total, values[op.body[0]]) else total + values[op.body[0]]
    return total


def _in_lanes(node, *words):
    instruction, count = node.value, len(node.value.operands)
    loads = instruction.operands * (len(words) // count)
    rows = [
        np.array([_parts(word, arg.dtype, load.dtype, instruction.depth)], object)
        for word, arg, load in zip(words, node.args, loads, strict=True)
    ]
    totals = [_result(instruction, rows[n : n + count], (0,)) for n in range(0, len(rows), count)]
    return None if None in totals else sum(totals)


def _operation(node):
    if node.op in (Op.WORD, Op.PART, Op.APPLY):
        joined = partial(_joined, node.args[0].dtype, node.dtype)
        return joined if node.op is Op.WORD else partial(_part if node.op is Op.PART else _in_lanes, node)
    if node.op is Op.SELECT:
        return lambda condition, a, b: None if condition is None else a if condition else b
    if node.dtype == "bool" and node.op in (Op.AND, Op.OR):
        decisive = node.op is Op.OR
        return lambda a, b: decisive if decisive in (a, b) else None if None in (a, b) else not decisive
    if node.op is Op.LINEAR:
        factors, constant = node.value
        exact = lambda *terms: sum(map(operator.mul, terms, factors), constant)  # noqa: E731
    elif node.op is Op.CAST:
        exact = cache(lambda x: node.dtype.convert(float(x) if node.args[0].dtype.is_float else x))
    else:
        exact = _PLAIN.get(node.op) or _ON_INTEGERS.get(node.op) or _by_reference(node)
    if node.dtype == "bool" or node.dtype.is_float:
        return lambda *args: None if None in args else exact(*args)
    low, high = node.dtype.limits
    return lambda *args: None if None in args else (exact(*args) - low) % (high - low + 1) + low


def _by_reference(node):
    variables = [variable("x", arg.dtype) for arg in node.args]
    formula = Formula([make(node.op, node.dtype, tuple(variables), node.value)])

    @cache
    def apply(*args):
        bound = {x: np.array(value, x.dtype.numpy) for x, value in zip(variables, args, strict=True)}
        return formula(bound, None)[0].item()

    return apply
