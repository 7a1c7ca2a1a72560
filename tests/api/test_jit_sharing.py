"""`tw.jit` stops compiling once it has seen what varies."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx_models import normal

import tilewright as tw
from tilewright import ops, te


def centred(x):
    return x - ops.sum(x, axis=0) * (1 / x.shape[0])


def pairs(x):
    return te.compute((x.shape[0] // 2, x.shape[1]), lambda i, j: x[2 * i, j] + x[2 * i + 1, j])


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (centred, lambda x: x - x.mean(0)),
        (pairs, lambda x: x[: len(x) // 2 * 2].reshape(-1, 2, 6).sum(1)),
        (lambda x: ops.reshape(x, (-1,)) * 2, lambda x: 2 * x.ravel()),
        (lambda x: ops.strided_slice(x, np.s_[1:]) - ops.strided_slice(x, np.s_[:-1]), lambda x: np.diff(x, axis=0)),
    ],
)
def test_new_shapes_soon_compile_nothing(function, wanted, compiled):
    jitted = tw.jit(function)
    for rows in (7, 12, 19, *range(20, 60, 3)):
        assert_allclose(jitted(x := normal(rows, 6)), wanted(x), atol=1e-5, strict=True)
    assert not compiled[0].dag.sizes and len(compiled) <= 3
    for rows in (1, 2, 6):
        assert_allclose(jitted(x := normal(rows, 6)), wanted(x), atol=1e-5, strict=True)


def test_python_that_branches_on_a_shape_is_obeyed():
    jitted = tw.jit(lambda x: x * (3 if x.shape[0] == 11 else 2) if x.shape[0] < 20 else -x)
    for rows, factor in [(5, 2), (6, 2), (7, 2), (11, 3), (30, -1), (12, 2), (31, -1), (11, 3)]:
        assert_allclose(jitted(x := normal(rows)), factor * x)


def test_a_float_that_changes_becomes_an_argument(compiled):
    scaled, x = tw.jit(lambda x, factor: x * factor + 1), normal(9)
    for factor in np.linspace(0.3, 7.1, 20).tolist():
        assert_allclose(scaled(x, factor), x * factor + 1, atol=1e-5)
    assert len(compiled) == 2


def test_sizes_that_were_equal_by_chance_come_apart():
    product = tw.jit(lambda a, b: a @ b, threads=1)
    for m, n in [(4, 4), (6, 6), (5, 9), (8, 3)]:
        assert_allclose(product(a := normal(m, 2), b := normal(2, n)), a @ b, atol=1e-5, strict=True)


def test_a_bad_shape_is_still_refused():
    added = tw.jit(lambda a, b: te.compute(a.shape, lambda i: a[i] + b[i]))
    for length in (3, 5, 8):
        added(normal(length), normal(length))
    with pytest.raises(tw.DefinitionError, match="out of range"):
        added(normal(9), normal(4))
