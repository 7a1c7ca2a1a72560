"""Random sums over narrow types, scheduled with instructions: by the rules of some CPU, or by hand.

The code is compiled for this machine, so an instruction that it lacks runs as its stand-in. All data is whole numbers,
and every result must be exact.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from random import Random

import numpy as np
from property.checking import as_tuple, assert_same
from property.guarded import run_guarded
from property.interpreter import TooLong, interpret

import tilewright as tw
from tilewright import instructions, ops, te
from tilewright.compiler import compile_function, lower_task
from tilewright.ir import dtype as dt
from tilewright.ir.sizes import values_at
from tilewright.ops.integer import block_matmul
from tilewright.ops.quantization import requantize, unpack
from tilewright.schedule import steps_from_json, steps_to_json
from tilewright.schedule.factors import find_product, plan_for
from tilewright.schedule.matching import matches
from tilewright.search import Choices, estimate, task_space
from tilewright.target import resolve_target
from tilewright.task import Task

ON_CPU = [each for each in instructions.known() if not each.fragments]
FEATURES = (
    "sse2,ssse3",
    "avx2",
    "avx2,avxvnni",
    "avx512bw",
    "avx512bw,avx512vnni,avx512bf16",
    "avx512vnni,avx512bf16,amx-tile,amx-int8,amx-bf16",
    "neon",
    "neon,dotprod",
    "neon,dotprod,i8mm,bf16",
)
CODES = ("uint8", "int8") * 4 + ("int4", "uint4", "uint2", "int16", "uint16")
LENGTHS = (1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 32, 33, 40, 64, 70)
INTERPRETED_STEPS = 15_000


@cache
def declared():
    """One for each shape that an instruction can have. They have no code, and so are never proposed."""

    def sum_of(shape, depth, term, *layouts, dtype="int32"):
        k = te.reduce_axis((0, depth))
        tensors = [te.placeholder(own, kind) for own, kind in layouts]
        return te.compute(shape, lambda *i: te.sum(term(*i, k, *tensors), k, dtype=dtype))

    def times(a, b):
        return a.astype("int32") * b.astype("int32")

    formulas = {
        "shared": sum_of((8,), 4, lambda i, k, a, b: times(a[k], b[i, k]), ((4,), "uint8"), ((8, 4), "int8")),
        "odd": sum_of((2, 4), 3, lambda i, j, k, a, b: times(a[k, i], b[k, j]), ((3, 2), "int8"), ((3, 4), "int8")),
        "long": sum_of((4,), 96, lambda i, k, a, b: times(a[i, k], b[k]), ((4, 96), "uint8"), ((96,), "uint8")),
        "distance": sum_of((4,), 8, lambda i, k, a, b: _distance(a[i, k], b[i, k]), *[((4, 8), "uint8")] * 2),
    }
    return [instructions.declare(f"fuzz.{name}", formula) for name, formula in formulas.items()]


def _distance(a, b):
    return abs(a.astype("int32") - b.astype("int32"))


class ProductCase:
    def __init__(self, seed):
        self.seed, self.rng = seed, Random(seed)
        self.inputs, self.sizes, self.arrays = [], {}, {}
        self.precision = "float32"
        kinds = [self.formula] * 3 + [self.convolution] * 2 + [self.blocks, self.floats, self.widened]
        self.output = self.rng.choice(kinds)()
        self.dag = tw.Dag([*(x for x in self.inputs if x in te.create_schedule(self.output)), self.output])
        closed = [n for n, tensor in enumerate(self.dag.inputs) if n and not tensor.op.sizes]
        self.constants = frozenset(closed if self.chance(0.6) else (n for n in closed if self.chance(0.3)))

    def chance(self, probability):
        return self.rng.random() < probability

    def length(self, may_be_open=False, choices=LENGTHS):
        value = self.rng.choice(choices)
        if not (may_be_open and self.chance(0.25)):
            return value
        size = te.size_var(f"n{len(self.sizes)}")
        self.sizes[size] = value
        return size

    def tensor(self, shape, dtype, values=None):
        """Half of all integers lie at an end of their range."""
        self.inputs.append(made := te.placeholder(shape, dtype, f"in{len(self.inputs)}"))
        random, shape = np.random.default_rng([self.seed, len(self.inputs)]), values_at(made.shape, self.sizes)
        if values is None:
            low, high = (-3, 3) if made.dtype.is_float else made.dtype.limits
            values = [*random.integers(low, high, 6, endpoint=True), *[low, high] * 3]
        self.arrays[made] = np.asarray(random.choice(values, shape)).astype(made.dtype.numpy)
        return made

    def operand(self, rows, depth, total):
        """A function from a row and a term to a factor of the type `total`."""
        dtype, turned = self.rng.choice(CODES), self.chance(0.4)
        x = self.tensor((depth, rows) if turned else (rows, depth), dtype)
        x = ops.cast(x, "int32") if self.chance(0.15) else x
        limit = self.rng.choice((7, 64)) if self.chance(0.15) and dtype == "int8" else None
        zero = self.rng.choice((None, None, None, 3, (), (rows,)))
        zeros = self.tensor(zero, dtype) if isinstance(zero, tuple) else None

        def read(row, k):
            value = x[k, row] if turned else x[row, k]
            value = te.cast(value if limit is None else te.min(te.max(value, -limit), limit), total)
            return (
                value
                if zero is None
                else value - (zero if zeros is None else zeros(*[row][: zeros.ndim]).astype(total))
            )

        return read

    def formula(self):
        rows, columns, depth = self.length(True), self.length(True), self.length(True, (*LENGTHS, 96, 130))
        k, total = te.reduce_axis((0, depth), "k"), self.rng.choice(("int32", "int32", "int32", "int64"))
        if self.chance(0.1):
            a, b = self.tensor((rows, depth), "uint8"), self.tensor((columns, depth), "uint8")
            return te.compute((rows, columns), lambda i, j: te.sum(_distance(a[i, k], b[j, k]), k, dtype="int32"))
        left, right = self.operand(rows, depth, "int32"), self.operand(columns, depth, "int32")
        is_filtered, start = self.chance(0.08), 5 if self.chance(0.08) else None

        def element(i, j):
            return te.sum(left(i, k) * right(j, k), k, (k <= i) if is_filtered else None, start, dtype=total)

        return self.finished(te.compute((rows, columns), element, "product"))

    def finished(self, sums):
        if self.chance(0.7):
            return sums
        scale = self.tensor(sums.shape[-1:], "float32", [2.0**-n for n in range(4, 12)])
        return requantize(sums, scale, self.tensor((), "int32", [-99, 7]), None, dt.parse(self.rng.choice(CODES)))

    def convolution(self):
        rng, space = self.rng, self.rng.choice((1, 2))
        groups, inputs, outputs = rng.choice(((1, self.length(), self.length()), (self.length(), 1, 1), (3, 5, 4)))
        taps, last = [rng.choice((1, 2, 3)) for _ in range(space)], self.chance(0.7)
        sizes = [self.length(True, (3, 4, 7, 9) if space > 1 else (3, 9, 33, 40)) for _ in taps]
        channels, made, batch = groups * inputs, groups * outputs, rng.choice((1, 1, 2))
        x = self.tensor((batch, *sizes, channels) if last else (batch, channels, *sizes), rng.choice(CODES[:2]))
        w = self.tensor((*taps, inputs, made) if last else (made, inputs, *taps), rng.choice(CODES[:10]))
        zeros = [self.tensor((), each.dtype) if self.chance(0.5) else None for each in (x, w)]
        sliding = rng.choice((1, 1, 2)), rng.choice((0, 1)), 1
        return self.finished(ops.integer_conv(x, w, *zeros, *sliding, groups, last))

    def blocks(self):
        """Each block of activations has 127 or nothing as its largest, so that rounding them changes none."""
        bits, size, count, outputs = (
            self.rng.choice((2, 4, 4, 8)),
            self.rng.choice((16, 32)),
            self.rng.randint(1, 5),
            self.length(),
        )
        rows = [self.length(True, LENGTHS[:9]) for _ in range(self.rng.randint(0, 2))]
        x = self.tensor((*rows, size * count - self.rng.choice((0, 0, 5))), "float32", range(-9, 10))
        self.arrays[x][..., ::size] = 127
        codes, scales = (
            self.tensor((outputs, count, size * bits // 8), "uint8"),
            self.tensor((outputs, count), "float32"),
        )
        zeros = self.tensor((outputs, -(-count * bits // 8)), "uint8") if self.chance(0.5) else None
        return block_matmul(x, codes, scales, zeros, bits)

    def floats(self):
        self.precision = self.rng.choice(("bfloat16", "bfloat16", "float32"))
        first, second = (self.rng.choice(("float32", "bfloat16", "float16")) for _ in range(2))
        if self.chance(0.3):
            x = self.tensor((1, self.length(True, (4, 9, 40)), channels := self.length()), first)
            w = self.tensor((3, channels, self.length()), second)
            return ops.conv(x, w, padding=1, channels_last=True, dtype="float32")
        a = self.tensor((self.length(True), depth := self.length(True)), first)
        turned, columns = self.chance(0.3), self.length()
        return ops.matmul(
            a, self.tensor((columns, depth) if turned else (depth, columns), second), False, turned, "float32"
        )

    def widened(self):
        depth, columns, bits = self.rng.choice((32, 48, 70)), self.rng.choice((33, 48, 70)), self.rng.choice((4, 8))
        x, codes = (
            self.tensor((self.length(True), depth), "float32"),
            self.tensor((columns, depth * bits // 8), "uint8"),
        )
        scales = self.tensor((columns, -(-depth // 16)), "float32")
        weights = ops.dequantize(unpack(codes, bits, 1, depth, bits == 4 and self.chance(0.5)), scales, block=(1, 16))
        return ops.matmul(x, weights, transpose_b=True)

    def by_the_rules(self, task):
        features = self.rng.choice(FEATURES)
        width, registers = (64, 32) if "512" in features else (32, 16) if "avx2" in features else (16, 32)
        spelt = ",".join(f"+{name}" for name in features.split(","))
        pretended = replace(task.target, features=spelt, vector_bytes=width, vector_registers=registers)
        task = replace(task, target=pretended)
        wanted = task_space(task)(probe := Choices()) and probe.decisions
        named = {key: self.rng.choice(x.options[:-1]) for key, x in wanted.items() if key.endswith("instruction")}
        schedule = task_space(task)(Choices(named, self.rng if self.chance(0.6) else None))
        estimate(task, schedule)
        return schedule

    def by_hand(self, task):
        schedule, rng = task.schedule(), self.rng
        stage = rng.choice([each for each in schedule.stages if getattr(each.op, "reducer", None)][-2:])
        product, weights = find_product(stage), rng.choice((-1, 0, 1))
        direct = [x for x in (*ON_CPU, *declared()) if any(matches(x, stage.op))]
        packed = [x for x in ON_CPU if product and plan_for(product, x, weights)]
        packed = [x for x in packed if not x.is_loose or self.precision == "bfloat16"]
        if direct and (not packed or self.chance(0.6)):
            instruction = rng.choice(direct)
            tile = [stage.split(rng.choice(stage.op.reduce_axis), rng.choice((1, 1, 1, 2)) * instruction.depth)[1]]
        else:
            instruction, axis = rng.choice(packed), rng.choice((*stage.op.reduce_axis * 4, None))
            stage = schedule[schedule.pack_factors(stage.tensor, instruction, axis, weights)[-1]]
            tile = stage.leaf_iter_vars[-2:]
        shape = instruction.formula.output().shape if not instruction.is_lanewise or self.chance(0.5) else ()
        axes = rng.sample(stage.op.axis, len(shape))
        spatial = [stage.split(axis, length)[1] for axis, length in zip(axes, shape, strict=True)]
        others = [loop for loop in stage.leaf_iter_vars if loop not in {*tile, *spatial}]
        rng.shuffle(others)
        stage.reorder(*others, *(inner := [*spatial, *tile] if self.chance(0.5) else [*tile, *spatial]))
        stage.tensorize(inner[0], instruction)
        if not spatial and self.chance(0.8):
            stage.vectorize(rng.choice(stage.leaf_iter_vars))
        return schedule

    def scheduled(self, task):
        """Whether a tile by hand fits is left to the steps to say, so some tries may be refused."""
        for _ in range(8 if self.chance(0.4) else 0):
            with suppress(tw.ScheduleError, IndexError, ValueError):
                return (schedule := self.by_hand(task)), lower_task(task, schedule)
        schedule = task.schedule(steps_from_json(steps_to_json(self.by_the_rules(task).steps)))
        return schedule, lower_task(task, schedule)

    def run(self):
        """Returns whether an instruction was used."""
        target = replace(resolve_target(threads=3, precision=self.precision), winograd=False)
        task = Task(self.dag, replace(target, vector_bytes=self.rng.choice((16, 32, 64))), self.constants)
        schedule, function = self.scheduled(task)
        inputs = [self.arrays[tensor] for tensor in self.dag.inputs]
        try:
            wanted = as_tuple(tw.reference(list(self.dag.arguments), *inputs))
            artifact = compile_function(function, task.target).at(self.sizes)
            found = run_guarded(artifact, inputs, self.rng, [self.sizes[size] for size in function.sizes])
            assert_same(found, wanted, "the machine code")
            with suppress(TooLong), np.errstate(all="ignore"):
                assert_same(interpret(function, inputs, self.sizes, INTERPRETED_STEPS), wanted, "the loop IR")
        except Exception as error:
            error.add_note(f"{schedule.to_python()}")
            raise
        return any(stage.tensorized for stage in schedule.stages)


def check_product(seed):
    case = ProductCase(seed)
    try:
        return case.run()
    except Exception as error:
        error.add_note(
            f"Seed {seed} of the kind 'product', with constants {set(case.constants)} at {case.sizes}:\n{case.dag}"
        )
        raise
