"""The rules of types for which NumPy has no counterpart. tests/property/test_types.py has those for which it does."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ties import NARROWINGS, near_ties

import tilewright as tw
from tilewright import ops, te
from tilewright.ir import dtype as dt
from tilewright.legacy import te as tvm_te
from tilewright.legacy import topi

SHORT_NAMES = {"b": "bool", "h": "float16", "bf": "bfloat16", "f": "float32", "d": "float64"}
SHORT_NAMES |= {f"{name[0]}{8 * name.bytes}": name for name in dt.STORABLE if name.is_signed or name.is_unsigned}
N = te.var("n")


def defined(formula, language=te, size=8):
    scope = {short: language.placeholder((size,), dtype, short) for short, dtype in SHORT_NAMES.items()}
    scope |= {"te": language, "np": np, "n": N, "k": language.reduce_axis((0, size), "k")}
    return language.compute((size,), eval(f"lambda i: {formula}", scope))


RESULTS = {
    "float32": [
        *("f[i] * i", "f[i] / n", "i * 0.5", "te.exp(i)", "f[i] * ((i == 3) * 0.5)", "2 ** -i", "2 ** (i * 10)"),
        *("f[i] * te.if_then_else(f[i] > 0, 1, -1)", "(u8[i] + i) * f[i]", "h[i] + bf[i]", "bf[i] + i16[i]"),
    ],
    "float64": [
        "(i32[i] + i) * 0.5",
        "f[i] * np.sqrt(2)",
        "i32[i] / 2",
        "te.if_then_else(b[i], 1e300, 0)",
        "bf[i] * i32[i]",
        "te.const(np.float64(1))",
    ],
    "float16": ["h[i] * i", "te.sum(h[k], axis=k)"],
    "bfloat16": ["bf[i] * 0.1", "bf[i] + u8[i]"],
    "int32": [
        "i",
        "i * np.int64(3)",
        "i32[i] * i",
        "u8[i] * i",
        "2 ** i",
        "(i == 0) + (i < 2)",
        "(i >> 1) ^ ~i | i << 3",
        "te.div(i - 3, 2)",
        "te.max(k, axis=k)",
    ],
    "uint32": ["u32[i] + i", "te.sum(u8[k], axis=k, dtype='uint32')"],
    "int64": [
        *("i * 2**40", "i * n", "i32[i] + i * 2**40", "(i32[i] + i) * 2**40", "u8[i] * i * 2**24", "u32[i] + (i - 1)"),
        *("te.if_then_else(b[i], 2**40, 0)", "te.sum(k, axis=k)", "te.sum(b[k], axis=k)", "te.prod(i32[k], axis=k)"),
    ],
    "uint64": ["2**63", "u64[i] * i", "te.sum(u8[k], axis=k, init=300)"],
}
TVM_RESULTS = {
    "float32": ["i32[i] * f[i]", "i64[i] * 0.5", "h[i] * 0.5", "f[i] * np.sqrt(2)", "te.exp(i32[i])"],
    "float16": ["h[i] * 2", "h[i] * i32[i]"],
    "int32": ["i8[i] + 1", "b[i] + b[i]", "i * n", "te.sum(i32[k], axis=k)", "te.sum(k, axis=k)", "u8[i] / 2"],
    "uint8": ["i8[i] + u8[i]", "te.sum(u8[k], axis=k)"],
    "uint32": ["u32[i] + i32[i]", "u32[i] * -1"],
    "int64": ["i32[i] + 2**40"],
}


@pytest.mark.parametrize(("language", "results"), [(te, RESULTS), (tvm_te, TVM_RESULTS)])
def test_result_types(language, results):
    wanted = {formula: dtype for dtype, formulas in results.items() for formula in formulas}
    assert {formula: defined(formula, language).dtype for formula in wanted} == wanted


def test_topi_keeps_small_types():
    x = tvm_te.placeholder((4, 4), "int8")
    assert {y.dtype for y in (topi.sum(x), topi.cumsum(x), topi.einsum("ij,jk", x, x), x + x)} == {"int8"}


REFUSED = {
    "i32[i] + 2**40": "1099511627776 does not fit in int32",
    "h[i] / 100000": "100000 does not fit in float16",
    "te.if_then_else(b[i], u8[i], -1)": "-1 does not fit in uint8",
    "te.const(300, 'uint8')": "300 does not fit",
    "te.const(np.int64(-1), 'uint32')": "-1 does not fit",
    "te.const(np.nan, 'int32')": "nan does not fit",
    "f[i] + 10**400": "1329 bits does not fit",
    "f[i] ** (2**24 + 1)": "lose its sign",
    "i32[i] ** -1": "negative power",
    "u64[i] + (i - 1)": "may be negative",
    "u64[i] & i64[i]": "no integer type holds both",
    "te.max(u8[k], axis=k, init=-1)": "`-1` does not fit in uint8",
    "te.sum(i32[k], axis=k, init=0.5)": "does not fit in int64",
    "te.min(i32[k], axis=k, init=i64[i])": "does not fit in int32",
    "te.comm_reducer(lambda a, b: a + b * 0.5, lambda _: 0)(i32[k], k)": "does not fit in int32",
}


@pytest.mark.parametrize("formula", REFUSED)
def test_nothing_is_narrowed_on_the_quiet(formula):
    with pytest.raises(tw.DefinitionError, match=REFUSED[formula]):
        defined(formula)


def test_nor_by_an_operator():
    x = te.placeholder((4,), "uint8")
    for attempt in [
        lambda: ops.pad(x, 1, -1),
        lambda: ops.pad(x, 1, 0.5),
        lambda: ops.full(3, 256, "uint8"),
        lambda: ops.arange(300, dtype="uint8"),
        lambda: ops.clip(x, 300),
    ]:
        with pytest.raises(tw.DefinitionError, match="does not fit in uint8"):
            attempt()


def test_values_at_the_edges():
    def define(u, wide, h, table):
        formulas = [
            (lambda i: u[i] > i - 1, [True, True, True]),
            (lambda i: wide[i] > i - 1, [True, True, True]),
            (lambda i: u[i] + (i - 1), [-1, 7, 2**32]),
            (lambda i: te.if_then_else(wide[i] < 3, table[wide[i]], 0), [5, 7, 0]),
            (lambda i: h[i] * 2 == 0.2, [True, False, False]),
            (lambda i: i + 2**24 == 2.0**24, [True, False, False]),
            (lambda i: 3 ** (i * 19), [1, 3**19, 3**38]),
            (lambda i: te.const(16777217.0, "int32") + te.cast(1e10 + 1, "int64"), [16777217 + 10**10 + 1] * 3),
        ]
        cases.extend((te.compute((3,), formula), wanted) for formula, wanted in formulas)
        cases.append((ops.clip(u, -1, 2**40), [0, 7, 2**32 - 1]))
        cases.append((ops.clip(u, 2**40, 2.5), [2.5] * 3))
        cases.append((ops.take(table, ops.minimum(wide, 1)), [5, 6, 6]))
        cases.append((ops.arange(2**31 - 1, 2**31 + 1), [2**31 - 1, 2**31]))
        cases.append((np.int8(-1) < wide, [True] * 3))
        return [tensor for tensor, _ in cases]

    cases, unsigned = [], (np.uint32([0, 7, 2**32 - 1]), np.uint64([0, 2, 2**64 - 1]))
    outputs = tw.jit(define, threads=1)(*unsigned, np.float16([0.1, 0.2, 0]), np.float32([5, 6, 7]))
    assert [output.tolist() for output in outputs] == [wanted for _, wanted in cases]


def test_numbers_keep_their_digits_beside_float64():
    def define(x):
        return te.compute((3,), lambda i: x[i] * -te.sqrt(2.0) + te.if_then_else(i < 1, 0.1, te.exp(i * 0.3)))

    x = np.float64([1, 2, 3])
    assert_allclose(tw.jit(define, threads=1)(x), x * -np.sqrt(2) + [0.1, np.exp(0.3), np.exp(0.6)], rtol=1e-14)


def test_an_index_of_symbolic_size_is_stored_whole():
    x = te.placeholder((N,))
    assert tw.build([x, te.compute((N,), lambda i: i * i)], threads=1)(np.zeros(50_000, np.float32))[-1] == 49_999**2


@pytest.mark.parametrize(("source", "half"), NARROWINGS)
def test_narrowing_to_16_bits_rounds_once(source, half):
    values, wanted = near_ties(source, half)
    x = te.placeholder(values.shape, source)
    tensors = [x, x.astype(half)]
    folded = [tw.reference([ops.full((), value, half)]) for value in values]
    for actual in (tw.build(tensors, threads=1)(values), tw.reference(tensors, values), np.array(folded)):
        assert actual.dtype == (np.float16 if half == "float16" else ml_dtypes.bfloat16)
        assert_array_equal(actual.astype(np.float64), wanted)
