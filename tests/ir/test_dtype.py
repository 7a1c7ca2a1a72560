import copy
import itertools
import json
import pickle

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright import te
from tilewright.ir import dtype as dt

NARROW_FLOATS = [dt.FLOAT4_E2M1, dt.FLOAT8_E4M3, dt.FLOAT8_E5M2, dt.FLOAT16, dt.BFLOAT16]
INTEGERS = [dt.INT4, dt.UINT4, *(dtype for dtype in dt.STORABLE if dtype.is_signed or dtype.is_unsigned)]
FEW_BITS = [dtype for dtype in (*NARROW_FLOATS, *INTEGERS) if dtype.bits <= 8]


def finite_values(dtype):
    values = np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.numpy).astype(float)
    return set(values[np.isfinite(values)])


@pytest.mark.parametrize("dtype", [*NARROW_FLOATS, dt.FLOAT32, dt.FLOAT64])
def test_floats_are_as_ml_dtypes_describes_them(dtype):
    facts = ml_dtypes.finfo(dtype.numpy)
    assert (dtype.bits, dtype.bytes) == (facts.bits, dtype.numpy.itemsize)
    assert (dtype.epsilon, dtype.smallest) == (float(facts.eps), float(facts.smallest_subnormal))
    assert dtype.limits == (float(facts.min), float(facts.max))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_are_as_ml_dtypes_describes_them(dtype):
    facts = ml_dtypes.iinfo(dtype.numpy)
    assert (dtype.bits, dtype.bytes, dtype.limits) == (facts.bits, dtype.numpy.itemsize, (facts.min, facts.max))
    assert dtype.convert(facts.max + 1) == facts.min


def test_promotion_is_numpys():
    own = [dtype for dtype in dt.STORABLE if dtype is not dt.BFLOAT16]
    for a, b in itertools.product(own, own):
        assert dt.promote(a, b) == np.promote_types(a, b).name


@pytest.mark.parametrize(
    ("a", "b", "common"),
    [
        ("bfloat16", "uint8", "bfloat16"),
        ("bfloat16", "float16", "float32"),
        ("bfloat16", "int16", "float32"),
        ("int4", "uint4", "int8"),
        ("uint4", "float8_e4m3fn", "float8_e4m3fn"),
        ("float8_e4m3fn", "float8_e5m2", "float16"),
        ("float4_e2m1fn", "int8", "float16"),
        ("index", "int32", "int64"),
    ],
)
def test_promotion_of_types_that_numpy_lacks(a, b, common):
    assert dt.promote(dt.DType(a), dt.DType(b)) is dt.promote(dt.DType(b), dt.DType(a)) is dt.DType(common)


def test_a_type_holds_another_just_when_it_has_all_its_values():
    for a, b in itertools.product(FEW_BITS, FEW_BITS):
        assert a.holds(b) == (finite_values(b) <= finite_values(a)), (a, b)


def test_a_tensors_type_serves_as_its_name():
    dtype = te.placeholder((2,), np.float16).dtype
    assert dtype is dt.FLOAT16 and dtype == "float16" and np.zeros(1, dtype).dtype == np.float16
    assert (json.dumps(dtype), f"{dtype}", repr(dtype)) == ('"float16"', "float16", "'float16'")
    assert copy.deepcopy(dtype) is pickle.loads(pickle.dumps(dtype)) is dtype


def test_a_type_with_no_code_is_refused():
    with pytest.raises(tw.DefinitionError, match="unsupported dtype 'float6_e2m3fn'"):
        te.placeholder((2,), ml_dtypes.float6_e2m3fn)
