"""Random sums of products for tensor cores, under points of their space."""

from contextlib import suppress
from dataclasses import replace
from random import Random

import numpy as np

import tilewright as tw
from tilewright import ops, te
from tilewright.compiler import compile_schedule
from tilewright.devices.gpu.runtime.module import GpuModule
from tilewright.errors import ScheduleError
from tilewright.ir import Dag
from tilewright.ir.expr import size_variable
from tilewright.ir.sizes import with_sizes
from tilewright.loading import load_artifact
from tilewright.schedule import steps
from tilewright.search import Choices, automatic_space, estimate
from tilewright.target import resolve_target
from tilewright.task import Task

TYPES = {
    "f16": ("float16", "float16", None),
    "bf16": ("bfloat16", "bfloat16", None),
    "s8": ("int8", "int8", None),
    "u8s8": ("uint8", "int8", None),
    "tf32": ("float32", "float32", "tf32"),
    "rounded": ("float32", "float32", "bfloat16"),
}


class Case:
    """Its inputs are small whole numbers, so that a product is exact in any order and precision."""

    def __init__(self, seed, family=None, types=None):
        self.rng, self.seed, self.inputs = Random(seed), seed, []
        self.family = family or self.rng.choice(FAMILIES)
        self.types = types or self.rng.choice(list(TYPES)[:2] * 2 + list(TYPES))
        *self._dtypes, self.precision = TYPES[self.types]
        self._is_open, self._total = self.rng.random() < 0.3, "int32" if "8" in self.types else "float32"
        outputs = getattr(self, self.family)()
        self.dag = Dag([*self.inputs, *(outputs if isinstance(outputs, list) else [outputs])])

    def size(self, may_vary=False):
        rng = self.rng
        size = rng.choice(
            (16 * rng.randint(1, 10), 64 * rng.randint(1, 3), 8 * rng.randint(2, 20), rng.randint(9, 150))
        )
        return size_variable("n", least=0, typical=size) if may_vary and self._is_open and rng.random() < 0.7 else size

    def tensor(self, side, *shape):
        self.inputs.append(te.placeholder(shape, self._dtypes[side]))
        return self.inputs[-1]

    def wide(self, value):
        return value.astype(self._total)

    def product(self):
        (m, n, k), turned = [self.size(self.rng.random() < p) for p in (1, 0.3, 0.3)], self.rng.choices((1, -1), k=2)
        batch = [2] * (self.rng.random() < 0.3)
        a, b = self.tensor(0, *batch, *(m, k)[:: turned[0]]), self.tensor(1, *(k, n)[:: turned[1]])
        zero, r = 3 * (self.types == "u8s8" and self.seed % 2), te.reduce_axis((0, k))

        def element(*i):
            first = self.wide(a[(*i[:-2], *(i[-2], r)[:: turned[0]])])
            return te.sum((first - zero if zero else first) * self.wide(b[(r, i[-1])[:: turned[1]]]), axis=r)

        return self._finished(te.compute((*batch, m, n), element))

    def _finished(self, y):
        match self.rng.choice(("plain", "bias", "turned", "twice", "summed")):
            case "bias":
                bias = self.tensor(1, y.shape[-1])
                return te.compute(y.shape, lambda *i: te.max(y[i] + self.wide(bias[i[-1]]), 0))
            case "turned":
                return te.compute(y.shape[::-1], lambda *i: y[i[::-1]] * 2)
            case "twice":
                return [y, y + 1]
            case "summed":
                return ops.max(y, -1)
        return y

    def convolution(self):
        rng = self.rng
        channels, features, side = rng.choice((3, 16, 24, 64)), rng.choice((16, 40, 64)), rng.randint(6, 12)
        window, stride, order = rng.choice((1, 3)), rng.choice((1, 2)), rng.choice(((0, 1, 2, 3), (0, 3, 1, 2)))
        batch = size_variable("n", least=0, typical=2) if self._is_open else 2

        def laid_out(*nhwc):
            return tuple(nhwc[n] for n in order)

        x = self.tensor(0, *laid_out(batch, side, side, channels))
        w = self.tensor(1, *laid_out(features, window, window, channels))
        padded, size = ops.pad(x, list(laid_out(0, window // 2, window // 2, 0))), (side - 1) // stride + 1
        dy, dx, c = (te.reduce_axis((0, extent)) for extent in (window, window, channels))

        def element(*i):
            n, row, column, f = (i[order.index(place)] for place in range(4))
            pixel = padded[laid_out(n, row * stride + dy, column * stride + dx, c)]
            return te.sum(self.wide(pixel) * self.wide(w[laid_out(f, dy, dx, c)]), axis=[dy, dx, c])

        return self._finished(te.compute(laid_out(batch, size, size, features), element))

    def attention(self):
        rng = self.rng
        if self._total == "int32":
            self._dtypes = ["float16"] * 2
        self.precision = self.precision or "bfloat16"
        rows, keys, width = self.size(True), self.size(True), rng.choice((16, 24, 32, 64, 64, 128))
        q, k, v = (self.tensor(0, 2, length, width) for length in (rows, keys, keys))
        d, j = te.reduce_axis((0, width)), [te.reduce_axis((0, keys)) for _ in range(3)]
        wide, is_causal = lambda x: x.astype("float32"), rng.random() < 0.4
        products = te.compute((2, rows, keys), lambda h, i, j: te.sum(wide(q[h, i, d]) * wide(k[h, j, d]), axis=d))
        scores = te.compute(
            products.shape, lambda h, i, j: te.if_then_else((j <= i) | (not is_causal), products[h, i, j] / 32, -np.inf)
        )
        largest = te.compute((2, rows), lambda h, i: te.max(scores[h, i, j[0]], axis=j[0]))
        powers = te.compute(scores.shape, lambda h, i, j: te.exp(scores[h, i, j] - largest[h, i]))
        total = te.compute((2, rows), lambda h, i: te.sum(powers[h, i, j[1]], axis=j[1]))
        mixed = te.compute(q.shape, lambda h, i, c: te.sum(powers[h, i, j[2]] * wide(v[h, j[2], c]), axis=j[2]))
        result = te.compute((rows, 2, width), lambda i, h, c: mixed[h, i, c] / total[h, i])
        return [result, total] if rng.random() < 0.25 else result

    def task(self, arch, is_constant=False):
        target = resolve_target(f"cuda -arch={arch} -preview -no-winograd", precision=self.precision)
        # Few multiprocessors make large tiles the usual ones.
        target = replace(target, device=replace(target.gpu, multiprocessors=self.rng.choice((1, 1, 108))))
        return Task(self.dag, target, frozenset([1] * (is_constant and not self.inputs[1].op.sizes)))


FAMILIES = ("product",) * 4 + ("convolution", "attention") * 2


def point(rng, task):
    """The default, which is never illegal, or one with a few other decisions."""
    space, usual = automatic_space(task), Choices()
    estimate(task, default := space(usual))
    for _ in range(rng.choice((0, 6))):
        changed = rng.sample(list(usual.decisions.items()), min(3, len(usual.decisions)))
        with suppress(ScheduleError):
            schedule = space(Choices({name: rng.choice(each.options) for name, each in changed}))
            estimate(task, schedule)
            if instructions_of(schedule):
                compile_schedule(task, schedule)
                return schedule
    return default


def instructions_of(schedule):
    return [step.instruction for step in schedule.steps if isinstance(step, steps.Tensorize)]


def source_of(task, schedule):
    return GpuModule.from_bytes(compile_schedule(task, schedule).code).source


def check(case, task, schedule):
    """At the typical sizes, and at others if they are open."""
    draw, artifact = np.random.default_rng(case.seed).integers, compile_schedule(task, schedule)
    fixed = {n: _numbers(draw, case.inputs[n]) for n in task.constants}
    kernel = load_artifact(artifact, list(fixed.values()))
    for varies in (False, True)[: 1 + bool(case.dag.sizes)]:
        sizes = {each: int(draw(0, each.typical + 20)) if varies else each.typical for each in case.dag.sizes}
        dag = with_sizes(case.dag, sizes) if sizes else case.dag
        inputs = [fixed[n] if n in fixed else _numbers(draw, each) for n, each in enumerate(dag.inputs)]
        results = (
            kernel(*(each for n, each in enumerate(inputs) if n not in fixed)),
            tw.reference(dag.arguments, *inputs),
        )
        for ours, wanted in zip(*(each if isinstance(each, tuple) else [each] for each in results), strict=True):
            tolerance = 0.02 * (case.family == "attention")
            np.testing.assert_allclose(ours, wanted, tolerance / 100, tolerance, err_msg=f"at {sizes}", strict=True)


def _numbers(draw, tensor):
    return draw(max(tensor.dtype.limits[0], -3), 4, tensor.shape).astype(tensor.dtype.numpy)


def run_case(seed, arch, stand_in=None, **kind):
    """With `stand_in`, the schedule for that architecture runs on this other target. Returns its instructions."""
    case = Case(seed, **kind)
    task = case.task(arch, case.rng.random() < 0.3)
    schedule = point(case.rng, task)
    if stand_in:
        task = replace(task, target=resolve_target(stand_in, precision=case.precision))
    try:
        check(case, task, schedule)
    except Exception as error:
        error.add_note(f"Case {seed}, {case.family} in {case.types} for {arch}:\n{case.dag}\n{schedule}")
        raise
    return instructions_of(schedule)
