"""Operators of several stages lose nothing between them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from tilewright import ops, te


def run(operator, *arrays):
    inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    return tw.reference([*inputs, operator(*inputs)], *arrays)


def normal(*shape, scale=1.0, mean=0.0):
    return (np.random.default_rng(shape).standard_normal(shape) * scale + mean).astype(np.float16)


def full(value, *shape):
    return np.full(shape, value, np.float16)


LARGE, IMAGE = normal(2, 4, 300, scale=3000, mean=20000), full(100, 1, 4, 3)
HALF_CASES = {
    **{name: (getattr(ops, name), LARGE) for name in ("mean", "std", "logsumexp", "softmax", "log_softmax")},
    **{name: (getattr(ops, name), LARGE) for name in ("layer_norm", "rms_norm", "instance_norm", "global_avg_pool")},
    **{name: (getattr(ops, name), normal(999, scale=2)) for name in ("mish", "hard_swish", "hard_sigmoid", "elu")},
    "var": (ops.var, normal(999, scale=200)),
    "group_norm": (lambda x: ops.group_norm(x, 2), LARGE),
    "batch_norm": (lambda x, m, v: ops.batch_norm(x, m, v, eps=1e-12), normal(9, 4, scale=1e-4), *[full(0, 4)] * 2),
    "avg_pool": (lambda x: ops.avg_pool(x, 100), LARGE),
    "adaptive_avg_pool": (lambda x: ops.adaptive_avg_pool(x, 7), LARGE),
    "cumsum": (lambda x: ops.cumsum(x, 0), full(1, 5000)),
    "attention": (ops.attention, *[normal(5, 64, scale=300)] * 3),
    "dense": (ops.dense, full(100, 1, 4), full(200, 2, 4), full(-60000, 2)),
    "conv": (ops.conv, IMAGE, full(200, 2, 4, 1), full(-60000, 2)),
    "conv in groups": (lambda *t: ops.conv(*t, groups=2), IMAGE, full(400, 4, 2, 1), full(-60000, 4)),
    "conv_transpose": (ops.conv_transpose, IMAGE, full(200, 4, 2, 1), full(-60000, 2)),
    "einsum": (lambda *t: ops.einsum("ab,bc,c->a", *t), full(300, 2, 4), full(300, 4, 3), full(0.01, 3)),
}


@pytest.mark.parametrize("name", HALF_CASES)
def test_float16_is_rounded_once_at_the_end(name):
    operator, *arrays = HALF_CASES[name]
    actual, exact = run(operator, *arrays), run(operator, *(array.astype(np.float64) for array in arrays))
    assert actual.dtype == np.float16 and np.isfinite(actual).all()
    assert_allclose(actual, exact, rtol=1.05 * 2**-11, atol=1e-6)


def test_products_of_small_integers_are_exact():
    def filled(value, dtype, *shape):
        return np.full(shape, value, dtype)

    a, b = filled(-128, np.int8, 2, 4, 4), filled(255, np.uint8, 2, 4, 4)
    for operator, terms in [(ops.matmul, 4), (ops.conv, 16), (lambda *t: ops.einsum("abc,abc->a", *t), 16)]:
        actual = run(operator, a, b)
        assert actual.dtype == np.int32 and (actual == -128 * 255 * terms).all()
    long, wide = filled(255, np.uint8, 40_000), filled(-(2**15), np.int16, 3)
    assert run(ops.matmul, long, long) == 255**2 * 40_000 and run(ops.matmul, wide, wide) == 3 * 2**30
    assert run(lambda x: ops.einsum("abc->cba", x), a).dtype == np.int8
    truths = np.eye(3, k=1, dtype=bool) | np.eye(3, dtype=bool)
    assert_array_equal(run(ops.matmul, truths, truths), truths @ truths, strict=True)


def test_an_integer_filter_leaves_an_image_in_float32():
    assert ops.conv(te.placeholder((1, 1, 5)), te.placeholder((1, 1, 3), "int32")).dtype == "float32"


def test_activations_of_unsigned_integers_do_not_wrap():
    assert_allclose(run(ops.softplus, np.uint32([0, 3])), np.logaddexp([0, 3], 0))


def test_a_running_sum_of_ones_passes_two_to_the_24():
    totals = tw.jit(lambda x: ops.cumsum(x, 0), threads=1)(np.ones(2**24 + 1000, np.float32))
    assert totals[-1] == 2**24 + 1000 and totals[999] == 1000


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_long_running_sums_gather_no_error(dtype):
    x = np.full((2, 100_000), 0.1, dtype)
    x[1, 5], x[1, 9] = np.inf, -np.inf
    totals = tw.jit(lambda x: ops.cumsum(x, 1), threads=1)(x)
    assert_allclose(totals[0], np.arange(1, 100_001) * float(x[0, 0]), rtol=2 * np.finfo(dtype).eps)
    assert np.isposinf(totals[1, 5:9]).all() and np.isnan(totals[1, 9:]).all()


def test_long_running_products_gather_no_error():
    x = np.full(1_000_000, 1 + 2**-20, np.float32)
    assert_allclose(tw.jit(lambda x: ops.cumprod(x, 0), threads=1)(x), np.cumprod(x, dtype=float), rtol=2e-7)


@pytest.mark.parametrize("keys", [1, 3, 64])
def test_a_mean_of_huge_values_by_attention_is_finite(keys):
    scores, values = np.zeros((2, keys), np.float32), np.full((keys, 2), 3e38, np.float32)
    assert_allclose(tw.jit(ops.softmax_matmul)(scores, values), np.full((2, 2), 3e38), rtol=1e-5)
    s, v = te.placeholder((2, n := te.var("n"))), te.placeholder((n, 2))
    assert_allclose(tw.build([s, v, ops.softmax_matmul(s, v)])(scores, values), np.full((2, 2), 3e38), rtol=1e-5)
