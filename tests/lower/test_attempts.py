"""Minima and maxima are first taken by an instruction that may lose NaN; the result must not show it."""

import ctypes
import platform

import numpy as np
import pytest

import tilewright as tw
from tilewright import ops, te

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 code makes attempts")

FE_INVALID = 1


def min_plus(dtype="float32"):
    a, b = te.placeholder((61, 70), dtype), te.placeholder((70, 83), dtype)
    k = te.reduce_axis((0, 70))
    return [a, b, te.compute((61, 83), lambda i, j: te.min(a[i, k] + b[k, j], axis=k))]


def pool():
    x = te.placeholder((1, 3, 70, 141))
    return [x, ops.max_pool(x, (5, 5), 1, 2)]


def row_maxima():
    x = te.placeholder((9, 4001))
    return [x, ops.max(x, 1)]


def elementwise():
    a, b = te.placeholder((5003,)), te.placeholder((5003,))
    return [a, b, te.compute((5003,), lambda i: te.max(a[i], b[i]))]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("define", [min_plus, lambda: min_plus("float64"), pool, row_maxima, elementwise])
def test_a_nan_anywhere_reaches_the_results_that_it_should(define, threads):
    tensors, rng = define(), np.random.default_rng(0)
    kernel = tw.build(tensors, "default", threads=threads)
    assert "attempt" in kernel.source("loops")
    for special in [0.0, np.inf, -np.inf, *[np.nan] * 12]:
        inputs = [rng.standard_normal(tensor.shape).astype(tensor.dtype) for tensor in tensors[:-1]]
        spoiled = inputs[rng.integers(len(inputs))]
        spoiled.flat[rng.integers(spoiled.size)] = special
        np.testing.assert_array_equal(kernel(*inputs), tw.reference(tensors, *inputs))


def test_opposite_infinities_make_a_nan_that_is_kept():
    a, b = np.zeros((61, 70), np.float32), np.zeros((70, 83), np.float32)
    a[5, 9], b[9, 11] = np.inf, -np.inf
    result = tw.build(min_plus(), "default")(a, b)
    assert np.argwhere(np.isnan(result)).tolist() == [[5, 11]]


def test_the_callers_flag_is_kept():
    libm, kernel = ctypes.CDLL("libm.so.6"), tw.build(row_maxima(), "default", threads=1)
    bound = kernel.bind([np.ones((9, 4001), np.float32)], [np.empty(9, np.float32)])
    for raised in (FE_INVALID, 0):
        libm.feclearexcept(FE_INVALID)
        libm.feraiseexcept(raised)
        bound.run()
        assert libm.fetestexcept(FE_INVALID) == raised


def test_code_that_is_mostly_other_work_is_compiled_once():
    x, w = te.placeholder((64, 64)), te.placeholder((64, 64))
    assert "attempt" not in tw.build([x, w, ops.relu(ops.matmul(x, w))], "default").source("loops")
    assert "attempt" not in tw.build(min_plus(), "default", target="llvm -assume-no-nan").source("loops")


def test_wide_vectors_have_their_own_instruction():
    kernel = tw.build(min_plus(), "default", target="llvm -mcpu=skylake-avx512")
    assert "llvm.x86.avx512.min.ps.512" in kernel.source("llvm") and "vminps\t%zmm" in kernel.source("asm")
