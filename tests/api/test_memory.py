"""Running out of memory, and a GPU compiler's refusal, are errors of Tilewright's that say what failed."""

import numpy as np
import pytest

import tilewright as tw
from tilewright import ops, te
from tilewright.devices.gpu.runtime.nvrtc import compile_cuda

ONE = np.ones(1, np.float32)
HUGE = 2**24  # Squared, it is more floats than there are addresses.


def test_an_output_that_does_not_fit():
    x = te.placeholder((1,))
    tensors = [x, te.compute((HUGE, HUGE), lambda i, j: x[0], name="plane")]
    with pytest.raises(tw.OutOfMemoryError, match="for output 'plane', which takes 1,125,899,906,842,624 bytes"):
        tw.build(tensors)(ONE)
    with pytest.raises(tw.OutOfMemoryError, match="to evaluate the reference"):
        tw.reference(tensors, ONE)
    assert issubclass(tw.OutOfMemoryError, tw.Error) and issubclass(tw.OutOfMemoryError, MemoryError)


def test_a_copy_that_does_not_fit():
    w, plane = te.placeholder((HUGE, HUGE), name="w"), np.broadcast_to(ONE, (HUGE, HUGE))
    tensors = [w, ops.sum(w)]
    with pytest.raises(tw.OutOfMemoryError, match="for input 'w'"):
        tw.build(tensors, "naive")(plane)
    with pytest.raises(tw.OutOfMemoryError, match="for constant 'w'"):
        tw.build(tensors, "naive", constants={w: plane})


def test_nvrtcs_refusal_is_quoted():
    pytest.importorskip("cuda.core")
    with pytest.raises(tw.TargetError, match="(?s)NVRTC cannot compile the kernel for sm_90.*nonsense"):
        compile_cuda("nonsense", "sm_90")
    with pytest.raises(tw.TargetError, match="NVRTC cannot compile the kernel for sm_11"):
        compile_cuda("", "sm_11")
