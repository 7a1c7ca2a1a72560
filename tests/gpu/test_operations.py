"""Every operation means on a GPU what it means in the reference, at the edges of each type."""

import itertools

import numpy as np
import pytest
from ties import NARROWINGS, near_ties

import tilewright as tw
from tilewright import te
from tilewright.devices.gpu.runtime.nvrtc import compile_cuda
from tilewright.ir import arith
from tilewright.ir import dtype as dt

FLOAT_EDGES = (0.0, -0.0, 0.5, -1.5, 2.5, 0.3, 7.25, -129.0, 300.0, 3e9, -3e9, 2e19, 1e-40, np.inf, -np.inf, np.nan)


def integer_formulas(a, b):
    arithmetic = [a + b, a - b, a * b, -a, a // b, a % b, te.div(a, b), te.min(a, b), te.max(a, b), abs(a)]
    return [*arithmetic, a & b, a | b, a ^ b, ~a, a << b, a >> b, a < b, a.astype("float32"), te.popcount(a)]


def float_formulas(a, b):
    casts = [a.astype(dtype) for dtype in dt.STORABLE]
    roundings = [arith.call(name, a) for name in (*arith.ROUNDINGS, "abs")]
    return [a + b, a * b, -a, te.min(a, b), te.max(a, b), a < b, a != b, te.min(a, np.inf), *casts, *roundings]


def pairs(name):
    dtype = dt.parse(name)
    if dtype.is_float:
        values = FLOAT_EDGES
    else:
        low, high = dtype.limits
        values = [dtype.convert(value) for value in (0, 1, -1, 2, -7, 7, 31, 32, 64, low, low + 1, high)]
    with np.errstate(over="ignore"):
        return [
            np.array(side, object).astype(float if dtype.is_float else dtype).astype(dtype.numpy)
            for side in zip(*itertools.product(values, values), strict=True)
        ]


def mapped(dtypes, formulas):
    """One stage for each dtype, with an output for each formula."""
    inputs, outputs = [], []
    for dtype in dtypes:
        a, b = (te.placeholder(array.shape, dtype) for array in pairs(dtype))
        inputs += [a, b]
        outputs += te.compute(a.shape, lambda i: tuple(formulas(a[i], b[i])), name=dtype)  # noqa: B023
    return inputs + outputs, [array for dtype in dtypes for array in pairs(dtype)]


INTEGERS = [dtype for dtype in dt.STORABLE if dtype.is_signed or dtype.is_unsigned]
FLOATS = [dtype for dtype in dt.STORABLE if dtype.is_float]
EXACT = {"integers": (INTEGERS, integer_formulas), "floats": (FLOATS, float_formulas)}


@pytest.mark.parametrize("family", EXACT)
def test_exact_operations(target, family):
    tensors, inputs = mapped(*EXACT[family])
    results = tw.build(tensors, "naive", target=target)(*inputs)
    for tensor, actual, wanted in zip(tensors[len(inputs) :], results, tw.reference(tensors, *inputs), strict=True):
        if tensor.dtype.is_narrow_float:
            actual, wanted = actual.astype(np.float32), wanted.astype(np.float32)
        np.testing.assert_array_equal(actual, wanted, tensor.name)


def test_narrowing_to_16_bits_rounds_once(target):
    arrays, answers = zip(*(near_ties(*pair) for pair in NARROWINGS), strict=True)
    inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    outputs = [x.astype(half) for x, (_, half) in zip(inputs, NARROWINGS, strict=True)]
    for actual, wanted in zip(tw.build(inputs + outputs, target=target)(*arrays), answers, strict=True):
        np.testing.assert_array_equal(actual.astype(np.float64), wanted)


def math_formulas(a, b):
    binary = ("pow", "fmod", "atan2")
    names = [name for name in arith.INTRINSICS if name not in (*arith.ROUNDINGS, "popcount", "abs")]
    return [a / b, *(arith.call(name, *((a, b) if name in binary else (a,))) for name in names)]


def test_math_functions(target):
    tensors, inputs = mapped(("float32", "float64"), math_formulas)
    results = tw.build(tensors, "naive", target=target)(*inputs)
    for tensor, actual, wanted in zip(tensors[len(inputs) :], results, tw.reference(tensors, *inputs), strict=True):
        limits = np.finfo(actual.dtype)
        np.testing.assert_allclose(actual, wanted, rtol=16 * limits.eps, atol=limits.tiny, err_msg=tensor.name)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_cuda_source_of_every_operation_compiles(arch):
    pytest.importorskip("cuda.core")
    tensors = [*mapped(("int8", "uint64"), integer_formulas)[0], *mapped(FLOATS, float_formulas)[0]]
    tensors += mapped(("float32",), math_formulas)[0]
    assert compile_cuda(tw.build(tensors, "naive", target=f"cuda -arch={arch}").source(), arch).startswith(b"\x7fELF")


def test_offsets_beyond_32_bits_are_computed_in_64():
    x = te.placeholder((70_000, 70_000), "int8")
    source = tw.build([x, te.compute((70_000,), lambda i: x[i, i])], target="cuda").source()
    assert "(long long)" in source
    small = te.placeholder((700, 700), "int8")
    assert "long long" not in tw.build([small, te.compute((700,), lambda i: small[i, i])], target="cuda").source()


def test_names_stay_text(target):
    names = ['*/ "; }', "float", "M_PI", "\\\n#error", "名前", "threadIdx.x"]
    inputs = [te.placeholder((4,), name=name) for name in names]
    total = te.compute((4,), lambda i: sum(x[i] for x in inputs), name=names[0] + names[3])
    arrays = [np.full(4, n, np.float32) for n in range(len(names))]
    np.testing.assert_array_equal(tw.build([*inputs, total], "naive", target=target)(*arrays), sum(arrays))
