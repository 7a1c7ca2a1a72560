"""What a CUDA kernel hands its driver for tensors on the device. Host memory and the simulator stand in for it."""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tilewright as tw
from tilewright import te
from tilewright.errors import CallError
from tilewright.runtime.arrays import aligned_empty

SHAPE, STREAM = (4, 8), 7


class OnDevice(np.ndarray):
    def __dlpack_device__(self):
        return 2, 0


def empty(shape=SHAPE, dtype="float32"):
    return aligned_empty(shape, np.dtype(dtype)).view(OnDevice)


def view_of(tensor, stream):
    strides = tuple(stride // tensor.itemsize for stride in tensor.strides)
    facts = {"dtype": tensor.dtype, "shape": tensor.shape, "readonly": not tensor.flags.writeable}
    return SimpleNamespace(ptr=tensor.ctypes.data, device_id=0, strides=strides, **facts)


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    streams = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=STREAM))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=OnDevice, empty=empty, cuda=streams))
    views = SimpleNamespace(StridedMemoryView=SimpleNamespace(from_dlpack=view_of))
    monkeypatch.setitem(sys.modules, "cuda.core.utils", views)


def kernel_that(launch, tensors=None):
    """`launch` takes the place of the device, and gets an array for each parameter."""
    x = te.placeholder(SHAPE, name="x")
    kernel = tw.build(tensors or [x, te.compute(SHAPE, lambda i, j: x[i, j] + 1, name="y")], "default", target="cuda")

    def run(staged, addresses, sized, stream):
        assert stream == STREAM
        pairs = zip(addresses, kernel.parameters, strict=False)
        launch(*(np.ndarray(p.shape, p.dtype.numpy, (ctypes.c_char * p.nbytes).from_address(at)) for at, p in pairs))

    kernel._run = run
    return kernel


def test_dense_tensors_pass_in_place():
    seen, x, out = [], empty(), empty()
    assert kernel_that(lambda *arrays: seen.extend(each.ctypes.data for each in arrays))(x, out=out) is out
    assert seen == [x.ctypes.data, out.ctypes.data]


@pytest.mark.parametrize(
    "awkward", [lambda: empty(SHAPE[::-1]).T, lambda: empty((4, 16))[:, :8], lambda: empty((33,))[1:].reshape(SHAPE)]
)
def test_others_pass_through_copies(awkward):
    def launch(x, y):
        assert x.ctypes.data % 16 == y.ctypes.data % 16 == 0
        y[...] = x + 1

    x, out = awkward(), awkward()
    x[...] = np.arange(x.size).reshape(SHAPE)
    kernel_that(launch)(x, out=out)
    assert (out == x + 1).all()


def test_wrong_tensors_are_refused():
    kernel, x, frozen = kernel_that(pytest.fail), empty(), empty()
    frozen.flags.writeable = False
    for given, out, message in [
        (empty(dtype="int32"), None, "input 'x' must have dtype float32, not int32"),
        (empty((8, 4)), None, r"input 'x' must have shape \(4, 8\), not \(8, 4\)"),
        (x, frozen, "output 'y' is read-only"),
        (x, x, "output 'y' overlaps input 'x'"),
        (x, np.empty(SHAPE, np.float32), "output 'y' is not on the CUDA device"),
    ]:
        with pytest.raises(CallError, match=message):
            kernel(given, out=out)


def test_a_bad_index_is_read_from_the_status():
    def launch(table, rows, result, status):
        status[...] = 1, 99

    table, rows = te.placeholder((8,), name="table"), te.placeholder((4,), "int32", name="rows")
    kernel = kernel_that(launch, [table, rows, te.compute((4,), lambda i: table[rows[i]])])
    with pytest.raises(CallError, match="'table' at the index 99"):
        kernel(empty((8,)), empty((4,), "int32"))


def open_chain():
    x = te.placeholder((te.var("n"), 8), name="x")
    y = x * 2 + 1
    return tw.build([x, y], te.create_schedule(y), target="cuda -preview")


def filled(rows, value):
    x = empty((rows, 8))
    x[...] = value
    return x


def test_sizes_that_repeat_replay_as_a_graph_on_the_callers_stream(simulator):
    kernel = open_chain()
    for value, rows in enumerate([3, 3, 3, 500, 3, 500, 0]):
        result = kernel(filled(rows, value))
        assert isinstance(result, OnDevice) and result.shape == (rows, 8) and (result == 2 * value + 1).all()
    assert (simulator.calls.count("cuGraphInstantiate"), simulator.calls.count("cuGraphLaunch")) == (2, 4)
    assert simulator.streams == {STREAM} and not any("Memcpy" in call for call in simulator.calls)


def test_a_captured_call_takes_no_memory_and_launches_no_graph_of_its_own(simulator):
    kernel = open_chain()
    kernel(filled(3, 0))
    simulator.capturing.add(STREAM)
    assert (kernel(filled(3, 4)) == 9).all() and "cuGraphLaunch" not in simulator.calls
    with pytest.raises(tw.TargetError, match="call it at these sizes first"):
        kernel(filled(4000, 4))
