"""Arguments that a kernel cannot use in place still behave as the caller's own memory."""

import handwritten
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright import te
from tilewright.devices.gpu.machine import opencl_device
from tilewright.loading import load_artifact

A = np.arange(12, dtype=np.float32).reshape(3, 4)
VIEWS = {
    "transposed": lambda: np.zeros((4, 3), np.float32).T,
    "stepped": lambda: np.zeros((6, 8), np.float32)[::-2, ::2],
    "misaligned": lambda: np.zeros(49, np.uint8)[1:].view(np.float32).reshape(3, 4),
    "swapped": lambda: np.zeros((3, 4), np.dtype(np.float32).newbyteorder()),
}


@pytest.fixture(scope="module", params=["llvm", "opencl"])
def increment(request):
    if request.param == "opencl":
        try:
            opencl_device()
        except tw.TargetError as error:
            pytest.skip(str(error))
    a = te.placeholder((3, 4))
    return tw.build([a, a + 1], target=request.param)


@pytest.mark.parametrize("make", VIEWS.values(), ids=VIEWS)
def test_a_bound_kernel_sees_later_writes_and_delivers(increment, make):
    x, out = make(), make()
    bound = increment.bind([x], [out])
    for values in (A, -A):
        x[...] = values
        bound.run()
        assert_array_equal(out, values + 1)
    x[...] = 7
    assert bound.time(2) > 0
    assert_array_equal(out, 8 if increment.target.kind == "llvm" else 1 - A)


@pytest.mark.parametrize("is_dense", [True, False])
def test_negated_views_are_read_and_written_with_their_sign(increment, is_dense):
    torch = pytest.importorskip("torch")

    def negated():
        return torch._neg_view(torch.zeros(3, 4)) if is_dense else torch.zeros(3, 4, dtype=torch.complex64).conj().imag

    x, out = negated().copy_(torch.from_numpy(A)), negated()
    assert x.is_neg() and out.is_neg()
    assert_array_equal(increment(x), A + 1)
    assert increment(A, out=out).tolist() == (A + 1).tolist()
    bound = increment.bind([x], [out])
    x.fill_(5)
    bound.run()
    assert out.tolist() == np.full((3, 4), 6).tolist()


def test_negated_views_as_constants_and_for_the_reference():
    torch = pytest.importorskip("torch")
    w = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    for size in (2, te.var("n")):
        a, b = te.placeholder((size,)), te.placeholder((size,))
        tensors = [a, b, te.compute((size,), lambda i, a=a, b=b: a[i] + b[i])]
        assert_array_equal(tw.build(tensors, constants={b: w})(w), [-4, -8])
        assert_array_equal(tw.reference(tensors, w, w), [-4, -8])


def test_an_output_whose_elements_overlap_is_refused():
    subtract = load_artifact(handwritten.subtraction((3, 4)))
    with pytest.raises(tw.CallError, match="output 'C' is a view whose elements share memory"):
        subtract(A, A, out=as_strided(np.zeros(20, np.float32), (3, 4), (12, 4)))
    interleaved = as_strided(np.zeros(20, np.float32), (3, 4), (16, 12))
    assert_array_equal(subtract(2 * A, A, out=interleaved), A)


@pytest.mark.parametrize(("dtype", "number"), [("float16", 70000), ("float32", 1e39), ("bfloat16", -1e300)])
def test_a_number_that_would_become_infinite_is_refused(dtype, number):
    a, scale = te.placeholder((), dtype), te.var("scale", dtype)
    for kernel in (tw.build([a, a + a]), tw.build([scale, te.compute((), lambda: scale + scale)])):
        with pytest.raises(tw.CallError, match="cannot hold"):
            kernel(number)
        assert kernel(float("inf")) == np.inf
