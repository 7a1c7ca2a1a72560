"""The steps that change a stage's arithmetic."""

from random import Random

import numpy as np
import pytest
from property.checking import assert_same, check, expected, host
from property.guarded import run_guarded
from property.schedules import random_schedule

import tilewright as tw
from tilewright import ops, te
from tilewright.compiler import compile_schedule
from tilewright.task import Task


def convolution(data, weights, **options):
    x, w = te.placeholder(data, name="X"), te.placeholder(weights, name="W")
    y = (ops.conv1d if len(data) == 3 else ops.conv2d)(x, w, **options)
    return [x, w, y], [np.random.default_rng(0).integers(-3, 4, t.shape).astype(np.float32) for t in (x, w)]


CONVOLUTIONS = [
    ((1, 3, 7, 6), (5, 3, 3, 3), {"padding": 1}),
    ((2, 5, 9, 3), (3, 3, 3, 10), {"channels_last": True}),
    ((1, 4, 5, 9), (6, 4, 3, 1), {}),
    ((2, 3, 11), (4, 3, 3), {}),
]


@pytest.mark.parametrize(("data", "weights", "options"), CONVOLUTIONS)
@pytest.mark.parametrize("seed", range(2))
def test_winograd_tiles_of_2_are_exact_on_whole_numbers_under_any_schedule(data, weights, options, seed):
    tensors, inputs = convolution(data, weights, **options)
    s = te.create_schedule(tensors)
    s.winograd(tensors[-1], 2)
    s = random_schedule(Random(seed), tensors, lambda schedule: tw.lower(tensors, schedule), s.steps)
    artifact = compile_schedule(Task(tw.Dag(tensors), host(), frozenset([1])), s)
    assert_same(run_guarded(artifact, inputs, Random(seed)), expected(tensors, inputs), "Winograd's form")
    scope = {}
    exec(s.to_python(), scope)
    assert scope["schedule"](tensors).steps == s.steps


@pytest.mark.parametrize(("data", "weights", "options"), CONVOLUTIONS)
def test_winograd_tiles_of_4_are_close(data, weights, options):
    tensors, inputs = convolution(data, weights, **options)
    s = te.create_schedule(tensors)
    s.winograd(tensors[-1], 4)
    np.testing.assert_allclose(tw.build(tensors, s)(*inputs), tw.reference(tensors, *inputs), atol=1e-3)


@pytest.mark.parametrize(("taps", "stride", "size"), [(5, 1, 2), (3, 2, 2), (3, 1, 3)])
def test_winograd_is_refused_for_other_windows_and_tiles(taps, stride, size):
    tensors, _ = convolution((1, 2, 9, 9), (2, 2, taps, taps), stride=stride)
    with pytest.raises(tw.ScheduleError, match="tiles of 2 or 4"):
        te.create_schedule(tensors).winograd(tensors[-1], size)


def test_skip_zeros_turns_a_product_with_a_one_hot_tensor_into_a_copy():
    a = te.placeholder((5, 12), "int32", "A")
    one_hot = te.compute((12, 9), lambda k, j: (k == 2 * j - 3).astype("int32"), "one_hot")
    k = te.reduce_axis((0, 12), "k")
    b = te.compute((5, 9), lambda i, j: te.sum(a[i, k] * one_hot[k, j], k), "B")
    s = te.create_schedule(b)
    s[b].skip_zeros()
    check([a, b], s)
    assert "one_hot" not in tw.lower([a, b], s) and not s[b].op.reduce_axis
    with pytest.raises(tw.ScheduleError, match="cannot skip zeros in stage 'B'"):
        s[b].skip_zeros()


def window(reduce, term):
    a = te.placeholder((9, 11), "int32", "A")
    u, v = te.reduce_axis((1, 4), "u"), te.reduce_axis((0, 3), "v")
    return a, u, v, te.compute((6, 9), lambda y, x: reduce(term(a, y, x, u, v), axis=[u, v], init=a[y, x]), "B")


@pytest.mark.parametrize("reduce", [te.sum, te.max])
@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("last", ["u", "v"])
def test_separate_folds_a_window_in_two_passes(reduce, padded, last):
    def term(a, y, x, u, v):
        return te.if_then_else(x + v >= 1, a[y + u, x + v - 1], 2) if padded else a[y + u, x + v]

    a, u, v, b = window(reduce, term)
    s = te.create_schedule(b)
    lines = s.separate(b, u if last == "u" else v)
    assert lines.size < 3 * b.size
    check([a, b], s)


def test_separate_is_refused_where_the_taps_differ():
    _, u, _, b = window(te.sum, lambda a, y, x, u, v: a[y + u, x + v] * u)
    with pytest.raises(tw.ScheduleError, match="only as a shift of one spatial axis"):
        te.create_schedule(b).separate(b, u)
