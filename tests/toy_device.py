"""A whole device in one file. Its machine is the Python interpreter, and its code is Python source."""

import math
import time

import numpy as np

from tilewright.devices import Code, Device, Option
from tilewright.ir import TRUE, ComputeOp, Op, index
from tilewright.ir.walk import postorder
from tilewright.lower import Lowering
from tilewright.lower.loops import Allocate, For, If, Store, accessed, find_each
from tilewright.machine import Target
from tilewright.runtime import Kernel
from tilewright.runtime.bound import DenseCalls
from tilewright.space.estimate import Estimate
from tilewright.space.rules import apply_rules

OPERATORS = {Op.ADD: "{} + {}", Op.SUB: "{} - {}", Op.MUL: "{} * {}", Op.LT: "{} < {}", Op.AND: "{} and {}"}


class Toy(Device):
    kind = "toy"
    options = {"model": Option(r"[a-z]+", "-model=tin")}

    def describe(self, options):
        vectors = {"vector_bytes": 8, "vector_registers": 8, "has_fma": False}
        caches = {"l1_bytes": 0, "l2_bytes": 0, "l3_bytes": 0}
        return Target(self.kind, "python", options.get("model", "wooden"), "", threads=1, **vectors, **caches)

    def space(self, task, rules=()):
        """Each stage's last axis is split, and its inner part goes innermost."""

        def build(choices):
            schedule = task.schedule()
            taken = apply_rules(rules, schedule, choices)
            for stage in schedule.stages:
                if isinstance(stage.op, ComputeOp) and stage not in taken:
                    length = choices.pick(f"{stage.number}.length", (1, 2, 3, 4, 8))
                    _, inner = stage.split(stage.op.axis[-1], length)
                    stage.reorder(*stage.op.reduce_axis, inner)
            return schedule

        return build

    def estimate(self, task, schedule):
        plan = self.lowering(task.target).plan(schedule, task.dag.outputs, task.constant_tensors)
        steps = sum(math.prod(loop.extent.hi for loop in nest.loops) for nest in plan.roots)
        return Estimate(seconds=1e-6 * steps, features=(steps,))

    def lowering(self, target):
        return Lowering(target)  # Plain serial loops, and no passes.

    def emit(self, function, target):
        source = Printer(function).source()
        return Code(source.encode, {self.kind: lambda: source}, workspace_bytes=0, has_setup=bool(function.setup))

    def load(self, artifact, stored):
        return ToyKernel(artifact, stored)


class Printer:
    def __init__(self, function):
        self.parameters = [buffer for buffer, _ in function.parameters]
        self.body = function.setup + function.body  # A toy can afford to set up at each call.
        named = [*self.parameters, *accessed(self.body), *(loop.var for loop in find_each(self.body, For))]
        self.names = {each: f"v{number}" for number, each in enumerate(named)}

    def source(self):
        head = f"def main({', '.join(self.names[buffer] for buffer in self.parameters)}):"
        return "\n".join([head, *self.block(self.body, " ")])

    def block(self, block, indent):
        for stmt in block:
            match stmt:
                case Allocate(buffer):
                    yield f"{indent}{self.names[buffer]} = np.empty({int(buffer.size)}, '{buffer.dtype}')"
                case Store([write]):
                    yield f"{indent}{self.names[write.buffer]}[{self.text(write.offset)}] = {self.text(write.value)}"
                case For(var, extent, body):
                    yield f"{indent}for {self.names[var]} in range({self.text(extent)}):"
                    yield from self.block(body, indent + " ")
                case If(condition, body, otherwise):
                    yield f"{indent}if {self.text(condition)}:"
                    yield from self.block(body, indent + " ")
                    yield f"{indent}else:"
                    yield from self.block(otherwise, indent + " ")
                case _:
                    raise NotImplementedError(stmt)
        yield f"{indent}pass"

    def text(self, root):
        texts = {}
        for node in postorder([root]):
            operands = [texts[arg] for arg in node.args]
            if node.op is Op.CONST:
                text = repr(node.value)
            elif node.op is Op.VAR:
                text = self.names[node]
            elif node.op is Op.READ:
                guard = "" if node.args[1] is TRUE else f" if {operands[1]} else 0"
                text = f"{self.names[node.value]}[{operands[0]}]{guard}"
            elif node.op is Op.LINEAR:
                terms, constant = index.terms_of(node)
                text = " + ".join([*(f"{texts[term]} * {factor}" for term, factor in terms.items()), str(constant)])
            else:
                text = OPERATORS[node.op].format(*operands)
            texts[node] = f"({text})"
        return texts[root]


class ToyKernel(Kernel):
    def _dense_calls(self, inputs, outputs, sized):
        scope = {"np": np}
        exec(self.artifact.code, scope)
        arrays = {**self.stored, **dict(zip(self.artifact.passed, [*inputs, *outputs], strict=True))}
        arguments = [
            arrays[position].reshape(-1) if position in arrays else np.empty(math.prod(each.shape), each.dtype.numpy)
            for position, each in enumerate(self.parameters)
        ]

        def repeat(number):
            start = time.perf_counter()
            for _ in range(number):
                scope["main"](*arguments)
            return time.perf_counter() - start

        return DenseCalls(lambda: repeat(1), repeat)
