"""Definitions and spaces at the edges of what the search is given."""

import dataclasses

import numpy as np
import pytest

import tilewright as tw
from tilewright import ops, te
from tilewright.search import Choices, automatic_space
from tilewright.target import resolve_target
from tilewright.task import Task


def rebuilt(schedule, tensors):
    namespace = {}
    exec(schedule.to_python(), namespace)
    return namespace["schedule"](tensors)


def doubled():
    x = te.placeholder((64,), name="x")
    return [x, te.compute((64,), lambda i: x[i] * 2, name="y")]


def test_the_default_keeps_a_range_inside_the_loop_that_it_depends_on():
    x, p = te.placeholder((64, 64)), te.reduce_axis((0, 64))
    q = te.reduce_axis((0, p + 1))
    kernel = tw.build([x, te.compute((), lambda: te.sum(x[q, p], axis=[p, q]))])
    assert kernel(np.ones((64, 64), np.float32)) == 64 * 65 // 2


def test_the_default_keeps_the_order_where_init_replaces_an_identity_that_is_not_neutral():
    x, k = te.placeholder((4, 1024)), te.reduce_axis((0, 1024))
    top = te.comm_reducer(lambda a, b: te.max(a, b), lambda dtype: 0.0)
    kernel = tw.build([x, te.compute((4,), lambda i: top(x[i, k], axis=k, init=-1.0))])
    assert (kernel(np.full((4, 1024), -2, np.float32)) == -1).all()


def test_the_order_in_which_outputs_are_listed_moves_no_step():
    a, c = doubled()
    d = te.compute((64,), lambda i: a[i] + 1)
    s = te.create_schedule([d, c])
    s[d].split(d.op.axis[0], 8)
    again = rebuilt(s, [a, c, d])
    assert (len(again[c].leaf_iter_vars), len(again[d].leaf_iter_vars)) == (1, 2)


def test_python_text_carries_a_definition_of_the_schedules_own():
    x, y = doubled()
    four = te.compute((64,), lambda i: x[i] * 4, name="four")
    other = te.compute((64,), lambda i: four[i] * 0.5)
    s = te.create_schedule(other)
    s.arguments = [x, other]
    s[other].split(other.op.axis[0], 8)
    assert tw.build([x, y], rebuilt(s, [x, y])).source("llvm") == tw.build([x, y], s).source("llvm")


def test_a_space_without_a_legal_point_says_why():
    x, y = doubled()

    def space(choices):
        s = te.create_schedule(y)
        s[y].split(y.op.axis[0], choices.pick("width", [0, -1]))
        return s

    with pytest.raises(tw.TuningError, match="the length must be"):
        tw.tune([x, y], trials=3, space=space)
    with pytest.raises(tw.CallError, match="must return a Schedule"):
        tw.tune([x, y], trials=3, space=lambda choices: None)


def test_numpy_options_become_plain_numbers():
    assert type(Choices().pick("width", 2 ** np.arange(1, 4))) is int


@pytest.mark.parametrize("value", [1.5, 70000])
def test_a_scalar_parameter_refuses_what_it_cannot_hold(value):
    gain, x = te.var("gain", "int16"), te.placeholder((4,), "int16")
    kernel = tw.build([x, gain, te.compute((4,), lambda i: x[i] * gain)])
    with pytest.raises(tw.CallError, match="gain"):
        kernel(np.ones(4, np.int16), value)


def stencil():
    def sweep(v):
        shape = v.shape[0] - 2, v.shape[1] - 2
        return te.compute(shape, lambda i, j: v[i, j + 1] + v[i + 1, j] * v[i + 1, j + 1] - v[i + 2, j + 1] * 2)

    u = grid = te.placeholder((70, 301))
    for _ in range(3):
        u = sweep(u)
    return [grid, u]


def padded_convolution():
    x, w = te.placeholder((1, 9, 11, 24)), te.placeholder((3, 3, 24, 40))
    return [x, w, ops.conv2d(x, w, padding=1, channels_last=True)]


def transposed():
    x = te.placeholder((21, 67, 19))
    return [x, ops.transpose(x, (2, 0, 1))]


def wide_product():
    a, b = te.placeholder((263, 512)), te.placeholder((512, 400))
    return [a, b, ops.matmul(a, b)]


@pytest.mark.parametrize(
    ("define", "decision", "option"),
    [
        (stencil, "3.rows", 3),
        (transposed, "1.rows", 8),
        (padded_convolution, "1.inline", True),
        (wide_product, "2.pack0", "root"),
        (wide_product, "2.pack0", "block"),
    ],
)
def test_an_option_is_on_offer_and_gives_the_same_numbers(define, decision, option):
    tensors, choices, rng = define(), Choices({decision: option}), np.random.default_rng(0)
    target = dataclasses.replace(resolve_target(threads=2), l1_bytes=32 << 10, l2_bytes=256 << 10, vector_bytes=32)
    schedule = automatic_space(Task(tw.Dag(tensors), target))(choices)
    assert choices.made[decision] == option
    inputs = [rng.integers(-1, 2, tensor.shape).astype(np.float32) for tensor in tensors[:-1]]
    np.testing.assert_array_equal(tw.build(tensors, schedule)(*inputs), tw.reference(tensors, *inputs))


def test_an_unrolled_maximum_keeps_a_start_that_counts():
    x, k = te.placeholder((4, 3)), te.reduce_axis((0, 3))
    top = te.comm_reducer(lambda a, b: te.max(a, b), lambda dtype: 0.0, commutative=True)
    y = te.compute((4,), lambda i: top(x[i, k], axis=k))
    s = te.create_schedule(y)
    s[y].unroll(k)
    assert (tw.build([x, y], s)(np.full((4, 3), -2, np.float32)) == 0).all()
