import ctypes
import gc
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import handwritten
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tilewright.errors import CallError, TargetError
from tilewright.ir.dtype import DType
from tilewright.loading import load_artifact
from tilewright.runtime import Artifact, Kernel, Parameter
from tilewright.target import resolve_target

A = np.arange(12, dtype=np.float32).reshape(3, 4)
B = A[::-1] ** 2
FOREIGN = "llvm -mtriple=" + ("aarch64" if resolve_target().architecture == "x86_64" else "x86_64") + "-linux-gnu"


@pytest.fixture(scope="module")
def subtract():
    return load_artifact(handwritten.subtraction((3, 4)))


class Tensor:
    """Another framework's tensor."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class GpuTensor:
    def __dlpack__(self, **options):
        raise BufferError("it lives on a GPU")


def misaligned(array):
    view = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


VIEWS = {
    "dense": np.copy,
    "column-major": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "misaligned": misaligned,
    "big-endian": lambda array: array.astype(">f4"),
    "subclass": lambda array: array.copy().view(np.recarray),
}


@pytest.mark.parametrize("view", [*VIEWS.values(), read_only, Tensor], ids=[*VIEWS, "read-only", "dlpack"])
def test_any_view_is_an_input(subtract, view):
    assert_array_equal(subtract(view(A), B), A - B)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_view_is_an_output(subtract, view):
    out = view(np.zeros_like(A))
    assert subtract(A, B, out=out) is out
    assert_array_equal(out, A - B)


def test_a_dlpack_tensor_is_written_in_place(subtract):
    out = np.zeros_like(A)
    subtract(A, B, out=Tensor(out))
    assert_array_equal(out, A - B)


def test_dense_arrays_never_take_the_general_path(subtract, monkeypatch):
    monkeypatch.delattr(Kernel, "__call__")
    with_own_dtype_object = pickle.loads(pickle.dumps(A))
    assert_array_equal(subtract(with_own_dtype_object, read_only(B)), A - B)
    assert_array_equal(subtract(A, A, out=[np.ones_like(A)]), 0 * A)


@pytest.mark.parametrize(
    ("inputs", "out", "message"),
    [
        ((A,), None, r"takes 2 inputs \(A: float32\[3, 4\], B: float32\[3, 4\]\), but was given 1"),
        ((A, B, A.copy()), None, "takes 2 inputs"),
        ((A,), (B.copy(), A.copy()), "takes 2 inputs"),
        ((A, B), (A.copy(), A.copy()), "takes 1 output "),
        ((A, B.astype(np.float64)), None, "input 'B' must have dtype float32, not float64"),
        ((A.astype(np.int32), B), None, "input 'A' must have dtype float32, not int32"),
        ((A, B.reshape(4, 3)), None, r"input 'B' must have shape \(3, 4\), not \(4, 3\)"),
        ((A.ravel(), B), None, "input 'A' must have shape"),
        ((A.tolist(), B), None, "input 'A' must be a NumPy array .* not list"),
        ((A, None), None, "input 'B' must be a NumPy array .* not NoneType"),
        ((np.ma.masked_less(A, 3), B), None, "input 'A' is a masked array"),
        ((GpuTensor(), B), None, "input 'A' cannot be read .* it lives on a GPU"),
        ((A, B), np.zeros((3, 5), np.float32), "output 'C' must have shape"),
        ((A, B), read_only(A), "output 'C' is read-only"),
        ((A, B), B, "output 'C' overlaps input 'B'"),
        ((A, B), A[::-1], "output 'C' overlaps input 'A'"),
        ((A, B), np.lib.stride_tricks.as_strided(A.copy(), strides=(0, 4)), "output 'C' is a broadcast view"),
    ],
)
def test_wrong_arguments_are_named(subtract, inputs, out, message):
    with pytest.raises(CallError, match=message):
        subtract(*inputs, out=out)


def test_overlap_is_decided_to_the_element(subtract):
    memory = np.ones(24, np.float32)
    with pytest.raises(CallError, match="overlaps"):
        subtract(memory[:12].reshape(3, 4), B, out=memory[11:23].reshape(3, 4))
    assert_array_equal(subtract(memory[:12].reshape(3, 4), B, out=memory[12:].reshape(3, 4)), 1 - B)
    memory[:] = 1
    assert_array_equal(subtract(memory[::2].reshape(3, 4), B, out=memory[1::2].reshape(3, 4)), 1 - B)


def test_rank_zero_takes_scalars():
    kernel = load_artifact(handwritten.subtraction(()))
    assert kernel(np.array(5, np.float32), np.float32(2)) == kernel(5, 2.0) == 3
    assert kernel(5, 2).shape == ()


def test_a_number_must_fit_an_integer_parameter():
    parameters = [Parameter("n", (), DType("int8"), "input"), Parameter("copy", (), DType("int8"), "output")]
    body = handwritten.load("n", "p0", "i8") + handwritten.store("n", "p1", "i8")
    kernel = load_artifact(handwritten.artifact(parameters, 1, body))
    assert kernel(-7) == -7
    for number in (300, 1.5, float("nan")):
        with pytest.raises(CallError, match="input 'n' has dtype int8, which cannot hold"):
            kernel(number)


def test_empty_arrays():
    empty = np.empty((0, 4), np.float32)
    kernel = load_artifact(handwritten.subtraction((0, 4)))
    assert kernel(empty, empty).shape == kernel(empty, empty, out=empty[:, ::-1]).shape == (0, 4)


def test_several_outputs_in_any_position_and_bfloat16():
    roles = {"first": "output", "x": "input", "second": "output"}
    parameters = [Parameter(name, (5,), DType("bfloat16"), role) for name, role in roles.items()]
    body = handwritten.load("x", "p1", "i16") + "%negated = xor i16 %x, -32768\n"
    body += handwritten.store("x", "p0", "i16") + handwritten.store("negated", "p2", "i16")
    kernel = load_artifact(handwritten.artifact(parameters, 5, body))
    x = np.arange(5).astype(ml_dtypes.bfloat16)
    first, second = kernel(x)
    assert first.dtype == x.dtype and (first == x).all() and (second == -x).all()
    assert (kernel.run({"x": x[::-1]})["second"] == -x[::-1]).all()
    with pytest.raises(CallError, match="output 'second' overlaps output 'first'"):
        kernel(x, out=(first, first))


def test_a_bfloat16_tensor_comes_through_dlpack():
    x = np.arange(5).astype(ml_dtypes.bfloat16)

    class Bfloat16Tensor:
        def __dlpack__(self):
            capsule = x.view(np.uint16).__dlpack__()
            signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            ctypes.c_uint8.from_address(tensor + 20).value = 4  # kDLBfloat
            return capsule

    parameters = [
        Parameter("x", (5,), DType("bfloat16"), "input"),
        Parameter("copy", (5,), DType("bfloat16"), "output"),
    ]
    body = handwritten.load("x", "p0", "i16") + handwritten.store("x", "p1", "i16")
    kernel = load_artifact(handwritten.artifact(parameters, 5, body))
    assert (kernel(Bfloat16Tensor()) == x).all()
    with pytest.raises(CallError, match="must have dtype bfloat16, not uint16"):
        kernel(Tensor(x.view(np.uint16)))


def test_run_names_what_is_missing_and_what_is_unknown(subtract):
    assert_array_equal(subtract.run({"B": B, "A": A})["C"], A - B)
    with pytest.raises(CallError, match="'B' is missing; 'b' is not an input"):
        subtract.run({"A": A, "b": B})
    with pytest.raises(CallError, match="run takes a dict"):
        subtract.run(A)


def test_large_outputs_start_on_a_cache_line():
    x = np.ones(5000, np.float32)
    kernel = load_artifact(handwritten.subtraction(x.shape))
    assert {result.ctypes.data % 64 for result in [kernel(x, x) for _ in range(8)]} == {0}


def test_constants_are_copied_or_repacked_at_load():
    x, w, b = np.arange(300, dtype=np.float32).reshape(3, 100)
    expected = x * w**2 + b
    kernel = load_artifact(handwritten.affine(100), [w, b])
    w[:] = b[:] = -1
    assert_array_equal(kernel(x), expected)
    assert {kernel.parameters[position].name for position in kernel.stored} == {"b", "squares"}
    with pytest.raises(CallError, match="constant 'b' must have shape"):
        load_artifact(handwritten.affine(100), [w, b[1:]])


def test_a_bound_kernel_keeps_its_arrays_and_code_alive():
    out = np.zeros_like(A)
    bound = load_artifact(handwritten.subtraction((3, 4))).bind([A + 1, np.asfortranarray(B)], [out])
    gc.collect()
    bound.run()
    assert_array_equal(out, A + 1 - B)
    assert bound.time(100) > 0
    with pytest.raises(CallError, match="from 1 up"):
        bound.time(0)


def test_a_dropped_kernel_is_freed_at_once():
    ones = np.ones(100, np.float32)
    kernel = load_artifact(handwritten.affine(100), [ones, ones])
    references = sys.getrefcount(ones)
    kernel(ones)
    assert sys.getrefcount(ones) == references
    parts = [weakref.ref(part) for part in (kernel, kernel._code, *kernel.stored.values())]
    del kernel
    assert [part() for part in parts] == [None] * 4


def test_threads_share_a_kernel_but_not_its_workspace():
    w = np.arange(20_000, dtype=np.float32) % 7
    kernel = load_artifact(handwritten.affine(len(w)), [w, w])

    def is_always_right(value):
        x = np.full_like(w, value)
        return all(np.array_equal(kernel(x), x * w**2 + w) for _ in range(50))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_always_right, range(8)))


def test_threads_compile_and_load_at_once():
    def total(size):
        x = np.ones(size, np.float32)
        return load_artifact(handwritten.subtraction((size,)))(3 * x, x).sum()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(total, range(200, 216))) == list(range(400, 432, 2))


def test_foreign_code_is_printed_but_not_called():
    kernel = load_artifact(handwritten.subtraction((3, 4), target=FOREIGN))
    assert "fsub" in kernel.source("llvm")
    with pytest.raises(CallError, match="no 'ptx' listing"):
        kernel.source("ptx")
    with pytest.raises(TargetError, match="this machine cannot run the kernel: it was compiled for"):
        kernel(A, B)


def test_an_artifact_travels_as_bytes():
    artifact = handwritten.affine(100)
    assert Artifact.from_bytes(artifact.to_bytes()) == artifact
