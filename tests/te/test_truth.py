"""Python cannot decide a condition that only the kernel can."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright import ops, te
from tilewright.legacy import te as tvm_te

A, B, M = te.placeholder((4,), name="A"), te.placeholder((4,), name="B"), te.placeholder((4, 4), name="M")
S, T = te.placeholder((), name="S"), te.placeholder((), name="T")
K, L = te.reduce_axis((0, 4), "k"), te.reduce_axis((0, 4), "l")
N, OTHER_N, GAIN = te.var("n"), te.var("m"), te.var("gain", "float32")

CONDITIONS = [
    *("i == j", "i != j", "i == 0", "i + 1 == j", "i", "not i", "i < j", "0 < i < 3", "i and j", "i == j or False"),
    *("K == L", "K != L", "i == K", "K == i", "K", "K == 0"),
    *("i in (j, K)", "i not in [j]", "K in (L,)", "i in range(2)", "(i, j) == (j, i)", "[j].count(i)"),
    *("N == 4", "N != OTHER_N", "N", "i == N", "GAIN == 0", "GAIN == N"),
    *("A", "S", "not S", "S == T", "S != T", "S == 0", "A == B", "S == i", "A[i] == S", "S == N", "S > 0"),
    *("min(i, j)", "max(A[i], 0)", "any([i == j])", "all(x == 0 for x in (i, j))", "sorted([i, j])"),
    *("max(A)", "any(M[i])", "sum(M[i])", "1.0 in A"),
    *("i in {0, 1}", "i % 2 not in {0}", "{0: 1}.get(i, 0)", "(i, j) in {(0, 1)}", "A[i] in {1.0}", "K in {0}"),
    *("N in {4}", "A[0] in frozenset([1.0])", "(i < j) in {True}", "K + 1 in {1}"),
]


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_formula_cannot_branch_on(condition):
    with pytest.raises(tw.DefinitionError, match=r"te\.if_then_else"):
        te.compute((4, 4), eval(f"lambda i, j: 1.0 if {condition} else 0.0"))


def test_nor_can_a_reducer_a_jit_function_or_a_tvm_script():
    x = np.ones(4, np.float32)
    for attempt in [
        lambda: te.comm_reducer(lambda a, b: a if a == b else a + b, lambda _: 0)(A[K], K),
        lambda: tw.jit(lambda a, b: a if a == b else b)(x, x),
        lambda: tw.jit(lambda a: a if ops.sum(a) == 4 else -a)(x),
        lambda: tvm_te.compute((4, 4), lambda i, j: 1.0 if i == j else 0.0),
        lambda: ops.elementwise(lambda a: {1.0: 2.0}.get(a, 0.0), A),
        lambda: A if GAIN == 0 else B,
        lambda: A if ops.any(A > 0) else B,
    ]:
        with pytest.raises(tw.DefinitionError, match=r"te\.if_then_else"):
            attempt()


def test_equality_of_tensors_is_a_value():
    def define(a, b, s):
        chosen = te.compute((3,), lambda i: te.if_then_else((s == 2) & (a[i] != s), a[i], -1.0))
        return a == b, (a != b) * a, ops.where(a == 2, b, 0), chosen

    a, b, s = np.float32([1, 2, np.nan]), np.float32([1, 5, np.nan]), np.array(2, np.float32)
    wanted = a == b, (a != b) * a, np.where(a == 2, b, 0), [1, -1, np.nan]
    for actual, answer in zip(tw.jit(define, threads=1)(a, b, s), wanted, strict=True):
        assert_array_equal(actual, answer)
    for operand in (A, A[0]):
        with pytest.raises(tw.DefinitionError, match=r"through te\.placeholder"):
            ops.where(operand == np.ones(4), A, B)


def test_identity_is_still_known_outside_formulas():
    assert K in [L, K] and K not in [L] and K != L and K.var not in [L.var]
    assert (N, 3) == (N, 3) and (N, 3) != (4, 3) and N != OTHER_N
    assert [M, N, B, A].index(A) == 3 and N in [A, N] and A != M and A not in (None, "A")


def test_operators_compare_symbolic_shapes_inside_a_formula():
    x = te.placeholder((N, 1))
    assert te.compute((N,), lambda i: ops.squeeze(x)[i]).shape == (N,)


def test_tvm_scripts_test_sizes_and_optional_tensors():
    x, bias = tvm_te.placeholder((N,)), tvm_te.placeholder((N,))
    y = tvm_te.compute((N,), lambda i: x[0 if x.shape[0] == 1 else i] + (bias[i] if bias else 0))
    assert [load.args[0] for load in y.op.loads] == [y.op.axis[0].var] * 2


def test_outside_formulas_expressions_are_keys_again():
    kept = []
    te.compute((4,), lambda i: kept.append(A[i]) or ops.sum(B)() + kept[0])
    assert {kept[0]: 1, K: 2, N: 3}[kept[0]] == 1


def test_pythons_other_operators():
    def define(a):
        return (
            +a,
            round(a),
            *divmod(a.astype("int32"), 2),
            np.float32(1) < a,
            te.compute(a.shape, lambda i: round(+a[i])),
        )

    x = np.array([0.5, 1.5, -2.5, 3.25], np.float32)
    answers = [x, x.round(), *divmod(x.astype("int32"), 2), x > 1, x.round()]
    for found, expected in zip(tw.jit(define)(x), answers, strict=True):
        assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    "call", ["np.exp(A)", "np.mean(A)", "np.sum(A)", "np.maximum(A, 0)", "np.stack([A, B])", "np.sqrt(A[0])"]
)
def test_numpys_functions_point_to_ours(call):
    with pytest.raises(tw.DefinitionError, match="functions of ops"):
        eval(call)


COLLECTING = """
import contextlib, gc
from tilewright import Error, te

n = te.var("n")
x = te.placeholder((n,))
padding = []

def look_up(phase, facts):  # As the table of nodes does, when it drops a dead one.
    with contextlib.suppress(Error):
        hash(n)

def formula(i):
    padding.extend([] for _ in range(count))  # Moves the next collection along, an allocation at a time.
    return x[i]

gc.callbacks.append(look_up)
for threshold in range(1, 20):
    gc.set_threshold(threshold)
    for count in range(20):
        te.compute((n,), formula)
        hash(n)
"""


def test_a_collection_as_a_formula_returns_leaves_no_guard_behind():
    subprocess.run([sys.executable, "-c", COLLECTING], check=True)  # Failing is a crash.
