"""Random cases whose floats do round: long sums, and convolutions of data that Winograd's form would spoil."""

from contextlib import suppress
from dataclasses import replace
from random import Random

import numpy as np
from property.checking import host
from property.schedules import random_schedule

import tilewright as tw
from tilewright import ops, te
from tilewright.devices.cpu.lowering import CpuLowering
from tilewright.errors import ScheduleError
from tilewright.schedule.steps import Winograd
from tilewright.search import Choices, automatic_space
from tilewright.task import Task

WILD = (-3e8, 1e5, 3e38, np.nan, np.inf, -np.inf)


def any_schedule(rng, tensors, target, first_steps=()):
    def accepts(schedule):
        CpuLowering(target).plan(schedule, tensors[-1:], ())

    space = automatic_space(Task(tw.Dag(tensors), target))
    for _ in range(rng.choice((0, 20))):
        with suppress(ScheduleError):
            accepts(schedule := space(Choices(random=rng)))
            if all(step in schedule.steps for step in first_steps):
                return schedule
    return random_schedule(rng, tensors, accepts, first_steps)


def long_sum(rng):
    """Some 100,000 terms for each of a few results, where a plain loop is off by a thousandth."""
    n, few, dtype = rng.randint(100_000, 200_000), rng.choice((1, 2, 3, 9)), rng.choice(("float32",) * 3 + ("float64",))
    k = te.reduce_axis((0, n))
    match rng.choice(("rows", "columns", "planes", "product", "filtered", "ragged")):
        case "rows":
            return [a := te.placeholder((few, n), dtype), ops.sum(a, 1)]
        case "columns":
            return [a := te.placeholder((n, few), dtype), ops.mean(a, 0)]
        case "planes":
            return [
                a := te.placeholder((n // (m := rng.choice((3, 50, 400, 20_000))), few, m), dtype),
                ops.sum(a, (0, 2)),
            ]
        case "product":
            return [a := te.placeholder((2, n), dtype), b := te.placeholder((n, few), dtype), a @ b]
        case "filtered":
            a = te.placeholder((few, n), dtype)
            return [a, te.compute((few,), lambda i: te.sum(a[i, k], axis=k, where=k % 7 > i % 2, init=a[i, 0]))]
    a = te.placeholder((n,), dtype)

    def ragged(i):
        own = te.reduce_axis((i * 5, te.if_then_else(i % 2 == 0, n - i, i * 9)))
        return te.sum(a[own], axis=own)

    return [a, te.compute((few,), ragged)]


def check_long_sum(seed):
    rng = Random(seed)
    tensors, target = long_sum(rng), host(rng.choice((16, 32, 64)))
    arrays = [np.full(tensor.shape, 0.1, tensor.dtype) for tensor in tensors[:-1]]  # Equal terms round one way.
    schedule = any_schedule(rng, tensors, target)
    found = tw.build(tensors, schedule, target=target)(*arrays)
    message = f"Seed {seed}:\n{tw.Dag(tensors)}\n{schedule}"
    np.testing.assert_allclose(found, _exactly(tensors, arrays), 128 * np.finfo(found.dtype).eps, err_msg=message)


def _exactly(tensors, arrays):
    """The reference sums float64 in float64, so there the count of terms says what is right."""
    if tensors[-1].dtype == "float32":
        return tw.reference(tensors, *arrays)
    return tw.reference(tensors, *map(np.ones_like, arrays)) * 0.1 ** len(arrays)


def check_wild_convolution(seed):
    rng, draw = Random(seed), np.random.default_rng(seed)
    last, groups, space = (
        rng.random() < 0.5,
        rng.choice((1, 1, 2)),
        [rng.randint(4, 11) for _ in range(rng.randint(1, 2))],
    )
    inputs, outputs, taps = rng.choice((8, 11)), rng.choice((8, 17)) * groups, [3] * len(space)
    x = te.placeholder((2, *space, inputs * groups) if last else (2, inputs * groups, *space))
    w = te.placeholder((*taps, inputs, outputs) if last else (outputs, inputs, *taps))
    y = ops.conv(x, w, padding=rng.randint(0, 2), groups=groups, channels_last=last)
    tensors, target = [x, w, ops.negative(y) if rng.random() < 0.5 else y], replace(host(), winograd=True)
    number = next(stage.number for stage in te.create_schedule(tensors).stages if getattr(stage.op, "reducer", None))
    schedule = any_schedule(rng, tensors, target, [Winograd(number, rng.choice((2, 4)))])

    data, weights = (draw.normal(size=tensor.shape).astype("float32") for tensor in (x, w))
    weights /= 4 * abs(weights).max()  # No sum with one huge term overflows in some orders only.
    for _ in range(rng.randint(1, 2)):
        data.flat[rng.randrange(data.size)] = rng.choice(WILD)
    if rng.random() < 0.1:
        weights.flat[rng.randrange(weights.size)] = rng.choice((np.nan, np.inf))
    found, wanted = tw.build(tensors, schedule, target=target)(data, weights), tw.reference(tensors, data, weights)
    tame = np.isfinite(wanted)
    message = f"Seed {seed}:\n{tw.Dag(tensors)}\n{schedule}"
    np.testing.assert_array_equal(found[~tame], wanted[~tame], message)
    size_of_terms = abs(tw.reference(tensors, abs(data), np.ones_like(weights) / 8))
    assert (abs(found[tame] - wanted[tame]) <= 1e-4 * size_of_terms[tame]).all(), message
