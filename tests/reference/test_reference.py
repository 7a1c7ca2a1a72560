"""The reference against plain Python and NumPy."""

import functools
import math
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import workloads
from numpy.testing import assert_allclose, assert_array_equal

from tilewright import ops, te
from tilewright.errors import CallError
from tilewright.ir import arith
from tilewright.reference import reference, reference_at, stage


@pytest.fixture(params=["whole", "in small blocks"])
def blocks(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(stage, "BLOCK", 7)
        monkeypatch.setattr(stage, "_OUTPUTS_PER_FOLD", 2)


def mapped(function, *arrays):
    inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    return reference([*inputs, ops.elementwise(function, *inputs)], *arrays)


def test_integer_division_and_shifts_are_total():
    a, b = np.array([7, -7, 7, -7, 5, -128], np.int8), np.array([2, 2, -2, -2, 0, -1], np.int8)
    assert_array_equal(mapped(te.truncdiv, a, b), [3, -3, -3, 3, 0, -128])
    assert_array_equal(mapped(te.floordiv, a, b), [3, -4, -4, 3, 0, -128])
    assert_array_equal(mapped(te.truncmod, a, b), [1, -1, 1, -1, 0, 0])
    assert_array_equal(mapped(te.floormod, a, b), [1, 1, -1, -1, 0, 0])
    assert_array_equal(mapped(lambda x, n: x << n, a, b), [28, -28, 0, 0, 5, 0])
    assert_array_equal(mapped(lambda x, n: x >> n, a, b), [1, -2, 0, -1, 5, -1])
    assert_array_equal(mapped(te.popcount, a), [3, 6, 3, 6, 2, 1])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_casts_from_floats_truncate_and_saturate(dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    x = np.array([np.nan, np.inf, -np.inf, 2.0**64, 2.0**63, 99.9, -99.9], np.float32)
    wanted = [0, high, low, high, min(2**63, high), 99, max(-99, low)]
    assert mapped(lambda v: v.astype(dtype), x).tolist() == wanted


def test_every_intrinsic():
    special = {"abs": abs, "sigmoid": lambda x: 1 / (1 + math.exp(-x)), "nearbyint": round, "round": round}
    for name in set(arith.INTRINSICS) - {"popcount"}:
        operands = [1.75 if name == "acosh" else 0.75, 0.5][: 2 if name in ("pow", "fmod", "atan2") else 1]
        actual = mapped(functools.partial(arith.call, name), *map(np.array, operands))
        assert actual == pytest.approx((special.get(name) or getattr(math, name))(*operands), rel=1e-14), name
    halves = np.array([0.5, 1.5, -2.5, 0.49999997], np.float32)
    assert_array_equal(mapped(te.round, halves), [1, 2, -3, 0])
    assert_array_equal(mapped(te.nearbyint, halves), [0, 2, -2, 0])


@pytest.mark.parametrize(("dtype", "big"), [(np.float16, 2048), (ml_dtypes.bfloat16, 256)])
def test_16_bit_floats_round_once(dtype, big):
    result = mapped(lambda x: x + 1 + 1, np.array([big], dtype))
    assert result.dtype == dtype and result[0] == big + 2
    x = te.placeholder((2 * big,), dtype)
    assert reference([x, ops.sum(x)], np.ones(2 * big, dtype)) == 2 * big


def test_unchecked_reads_through_data_are_clamped_and_unused_branches_are_harmless():
    x, at = te.placeholder((3,)), te.placeholder((4,), "int64")
    picked = te.compute((4,), lambda i: x[at[i]])
    guarded = te.compute((4,), lambda i: te.if_then_else(i < 3, 1 / x[i], 7.0))
    arrays = np.array([0, 1, 2], "f4"), np.array([-5, 1, 3, 2**62])
    results = reference([x, at, picked, guarded], *arrays, check_indices=False)
    assert_array_equal(results, [[0, 1, 2, 2], [np.inf, 1, 0.5, 7]])


def test_where_init_and_nan(blocks):
    x, k = te.placeholder((3, 9)), te.reduce_axis((2, 9))
    data = np.arange(27, dtype="f4").reshape(3, 9)
    data[1, 3] = data[2, 4] = np.nan
    total = te.compute((3,), lambda i: te.sum(x[i, k], axis=k, where=k % 2 == 0, init=x[i, 0]))
    largest = te.compute((3,), lambda i: te.max(x[i, k], axis=k, where=i > 0))
    assert_array_equal(reference([x, total, largest], data), [[20, 65, np.nan], [-np.inf, np.nan, np.nan]])


def test_custom_reducers_fold_in_order(blocks):
    x, i, j = te.placeholder((3, 4, 5), "int64"), te.reduce_axis((0, 4)), te.reduce_axis((0, 5))
    data = np.random.default_rng(0).integers(9, size=x.shape)
    horner = te.comm_reducer(lambda a, b: a * 3 - b, lambda _: 1)
    folded = te.compute((3,), lambda n: horner(x[n, i, j], axis=[j, i], where=x[n, i, j] != 4))
    wanted = [functools.reduce(lambda a, b: a * 3 - b, [v for v in plane.T.flat if v != 4], 1) for plane in data]
    assert_array_equal(reference([x, folded], data), wanted)


@pytest.mark.parametrize("commutative", [False, True])
def test_a_tuple_reducer(blocks, commutative):
    def better(a, b):
        wins = te.any(b[1] > a[1], te.all(b[1] == a[1], b[0] < a[0]))
        return te.if_then_else(wins, b[0], a[0]), te.if_then_else(wins, b[1], a[1])

    argmax = te.comm_reducer(better, lambda *_: (2**31 - 1, -np.inf), commutative=commutative)
    x, k = te.placeholder((4, 37)), te.reduce_axis((0, 37))
    data = np.random.default_rng(1).integers(9, size=x.shape).astype("f4")
    results = reference([x, *te.compute((4,), lambda i: argmax((k, x[i, k]), axis=k, where=k > 0))], data)
    assert_array_equal(results, [data[:, 1:].argmax(1) + 1, data[:, 1:].max(1)])


def sparse_product():
    starts, columns = te.placeholder((6,), "int32"), te.placeholder((9,), "int32")
    x = te.placeholder((4,))
    doubled = x * 2

    def row(i):
        k = te.reduce_axis((starts[i], starts[i + 1]))
        return te.sum(doubled[columns[k]], axis=k)

    arrays = [
        np.array([0, 2, 2, 8, 5, 9], "i4"),
        np.array([0, 1, 2, 3, 0, 1, 2, 3, 3], "i4"),
        np.array([1, 10, 100, 1000], "f4"),
    ]
    return [starts, columns, x, te.compute((5,), row)], arrays


def test_ranges_from_data_and_from_other_indices(blocks):
    tensors, arrays = sparse_product()
    assert_array_equal(reference(tensors, *arrays), [22, 0, 4422, 0, 4220])

    def triangle(n):
        i = te.reduce_axis((0, n))
        j = te.reduce_axis((i, n))
        return te.sum(i * 10 + j, axis=[i, j])

    wanted = [sum(i * 10 + j for i in range(n) for j in range(i, n)) for n in range(6)]
    assert_array_equal(reference([te.compute((6,), triangle)]), wanted)


def test_a_scan_with_two_states_and_a_reduction_in_its_cell(blocks):
    w, h, count = te.placeholder((3, 3), "int64"), te.placeholder((7, 3), "int64"), te.placeholder((7,), "int32")
    k = te.reduce_axis((0, 3))
    mixed = te.compute(h.shape, lambda t, i: te.sum(h[t - 1, k] * w[k, i], axis=k))
    updates = [
        te.compute(h.shape, lambda t, i: mixed[t, i] + h[t - 2, i] + count[t - 1]),
        te.compute((7,), lambda t: count[t - 1] + 1),
    ]
    outputs = te.scan([ops.full((2, 3), 1, "int64"), ops.full((2,), 0)], updates, [h, count])
    weights = np.arange(9).reshape(3, 3) - 4
    rows = [np.ones(3, int)] * 2
    for t in range(2, 7):
        rows.append(rows[-1] @ weights + rows[-2] + t - 2)
    states, counts = reference([w, *outputs], weights)
    assert_array_equal(states, rows)
    assert_array_equal(counts, [0, 0, 1, 2, 3, 4, 5])
    assert_array_equal(reference_at([w, outputs[0] * 2], [weights], [[[6, 1]]]), [[2 * rows[6][1]]])


def test_empty_tensors():
    x = te.placeholder((3, 0))
    results = reference([x, x + 1, ops.sum(x, 1), ops.min(x, 1), ops.sum(x, 0)], np.zeros((3, 0), "f4"))
    assert [result.tolist() for result in results] == [[[]] * 3, [0] * 3, [np.inf] * 3, []]


def test_symbolic_sizes_and_scalar_parameters():
    n, scale = te.var("n"), te.var("scale", "float32")
    x, y = te.placeholder((n, 4), name="x"), te.placeholder((n,), name="y")
    tensors = [x, y, scale, ops.mean(x, 1) * scale + ops.softmax(y)]
    for rows in (1, 4):
        assert_allclose(reference(tensors, np.ones((rows, 4), "f4"), np.ones(rows, "f4"), 3.0), [3 + 1 / rows] * rows)
    with pytest.raises(CallError, match="must have shape"):
        reference(tensors, np.ones((2, 4), "f4"), np.ones(3, "f4"), 3.0)


def test_bad_calls():
    tensors, good = workloads.softmax(2, 3), np.ones((2, 3), "f4")
    for inputs, message in [
        ([], "takes 1 inputs"),
        ([good.T], r"shape \(2, 3\)"),
        ([good.astype(int)], "dtype float32"),
    ]:
        with pytest.raises(CallError, match=message):
            reference(tensors, *inputs)
    for points, message in [([], "points were given for 0"), ([[[2, 0]]], "outside"), ([[0, 1]], r"\(n, 2\)")]:
        with pytest.raises(CallError, match=message):
            reference_at(tensors, [good], points)


def test_memory_does_not_grow_with_the_iteration_space():
    tensors = workloads.min_plus(256)  # 67 MB of sums.
    inputs = workloads.inputs_for("min_plus", tensors)
    tracemalloc.start()
    reference(tensors, *inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16e6


@pytest.mark.parametrize("name", [*workloads.WORKLOADS, "sparse"])
def test_samples_equal_the_whole(name):
    if name == "sparse":
        tensors, inputs = sparse_product()
    else:
        tensors = workloads.WORKLOADS[name](*workloads.SMALL[name])
        inputs = workloads.inputs_for(name, tensors)
    whole = reference(tensors, *inputs)
    for count in (0, 1, 3, 200):
        points = np.random.default_rng(count).integers(whole.shape, size=(count, whole.ndim))
        assert_allclose(reference_at(tensors, inputs, [points])[0], whole[tuple(points.T)], rtol=1e-6)


def test_samples_of_a_product_far_too_large_to_evaluate():
    size = 4096
    a = te.compute((size, size), lambda i, k: (i + k) % 3)
    tensors = [ops.relu(ops.matmul(a, a, transpose_b=True) - 1)]
    row = np.arange(size)
    wanted = [((row + i) % 3) @ ((row + j) % 3) - 1 for i, j in [(0, 0), (4095, 7)]]
    assert_array_equal(reference_at(tensors, [], [[[0, 0], [4095, 7]]]), [wanted])
