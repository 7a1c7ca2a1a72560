"""A long sum is nearly as accurate as a pairwise one, whatever its loops."""

import math

import numpy as np
import pytest
from onnx_models import model_of

import tilewright as tw
from tilewright import ops, te

CLOSE = 1e-5  # One accumulator is off by a thousandth or more in each of these.


def tenths(*shape, dtype="float32"):
    return np.full(shape, 0.1, dtype)


@pytest.mark.parametrize("threads", [1, 2])
def test_columns_go_past_where_float32_stops_counting(threads):
    ones = np.ones((20_000_001, 2), "float32")
    np.testing.assert_allclose(tw.jit(lambda a: ops.sum(a, 0), threads=threads)(ones), [20_000_001] * 2, 1e-7)


def test_the_deviation_of_values_far_from_zero():
    x = (np.random.default_rng(0).normal(size=4_000_000) + 1e4).astype("float32")
    np.testing.assert_allclose(tw.jit(ops.std)(x), x.std(dtype="float64"), 1e-4)


@pytest.mark.parametrize("schedule", ["naive", "default"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_deep_matrix_product(schedule, dtype):
    a, b = te.placeholder((5, 200_003), dtype), te.placeholder((200_003, 19), dtype)
    x = tenths(*a.shape, dtype=dtype)
    found = tw.build([a, b, a @ b], schedule)(x, np.ones(b.shape, dtype))
    np.testing.assert_allclose(found, math.fsum(x[0].tolist()), 100 * np.finfo(dtype).eps)


def gathered_in_memory(stage, j, k):
    stage.reorder(k, j)


def in_rounds_of_few_steps(stage, j, k):
    rounds, steps = stage.split(k, 7)
    columns, lanes = stage.split(j, 8)
    stage.reorder(rounds, columns, steps, lanes)
    stage.vectorize(lanes)


def with_threads_inside(stage, j, k):
    stage.reorder(k, j)
    stage.parallel(stage.split(j, 16)[0])


def in_short_loops(stage, j, k):
    for _ in range(5):
        k, _ = stage.split(k, 9)


@pytest.mark.parametrize("arrange", [gathered_in_memory, in_rounds_of_few_steps, with_threads_inside, in_short_loops])
def test_schedules_by_hand(arrange):
    a, k = te.placeholder((100_003, 21)), te.reduce_axis((0, 100_003))
    total = te.compute((21,), lambda j: te.sum(a[k, j], axis=k, init=5.0))
    s = te.create_schedule(total)
    arrange(s[total], total.op.axis[0], k)
    np.testing.assert_allclose(tw.build([a, total], s)(tenths(*a.shape)), 10_005.3, CLOSE)


def test_ranges_from_data_of_every_length():
    starts, values = te.placeholder((5,), "int64"), te.placeholder((1_000_300,))

    def row(i):
        k = te.reduce_axis((starts[i], starts[i + 1]))
        return te.sum(values[k], axis=k)

    edges = np.array([0, 0, 3, 300, 1_000_300])
    found = tw.build([starts, values, te.compute((4,), row)])(edges, tenths(1_000_300))
    np.testing.assert_allclose(found, np.diff(edges) / 10, CLOSE)


def test_factors_on_both_sides_of_one():
    x = np.random.default_rng(0).normal(1, 1e-4, (500_000, 2)).astype("float32")
    np.testing.assert_allclose(tw.jit(lambda a: ops.prod(a, 0))(x), x.prod(0, "float64"), 1e-6)


def test_a_long_product_of_numbers():
    x = np.full(3_000_000, 1 + 2**-22, "float32")  # Past 1.25, each step in a row would round up.
    np.testing.assert_allclose(tw.jit(ops.prod, threads=1)(x), (1 + 2**-22) ** len(x), 1e-3)


def test_a_reducer_that_is_not_commutative_keeps_its_order():
    halving = te.comm_reducer(lambda so_far, new: so_far * 0.5 + new, lambda dtype: te.const(0, dtype))
    a, k = te.placeholder((1000,)), te.reduce_axis((0, 1000))
    assert tw.build([a, te.compute((), lambda: halving(a[k], axis=k))])(np.ones(1000, "float32")) == 2


@pytest.mark.parametrize("layouts", ["channels_first", "channels_last"])
def test_an_instance_norm_between_convolutions(layouts):
    x = (np.random.default_rng(0).normal(size=(1, 8, 512, 512)) + 1000).astype("float32")
    weights = {"w": np.eye(8, dtype="f4").reshape(8, 8, 1, 1), "g": np.ones(8, "f4"), "b": np.zeros(8, "f4")}
    model = model_of("t = Conv(x, w) u = InstanceNormalization(t, g, b) y = Conv(u, w)", {"x": x}, weights=weights)
    wide = x.astype("float64")
    wanted = (wide - wide.mean((2, 3), keepdims=True)) / wide.std((2, 3), keepdims=True)
    np.testing.assert_allclose(tw.build(tw.load_onnx(model), layouts=layouts)(x), wanted, atol=1e-3)
