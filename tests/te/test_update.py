"""`te.update`, and the concatenations and scatters that are built on it."""

import numpy as np
import pytest
from onnx_models import model_of

import tilewright as tw
from tilewright import ops, te
from tilewright.compiler import lower_task
from tilewright.lower.loops import For, If, Store
from tilewright.search import default_schedule
from tilewright.target import resolve_target
from tilewright.task import Task

RANDOM = np.random.default_rng(0)


def whole_numbers(*shape):
    return RANDOM.integers(-9, 10, shape).astype("float32")


def stores(block):
    """About how many stores a block runs."""
    total = 0
    for stmt in block:
        if isinstance(stmt, For | If):
            total += stores(stmt.body) * (stmt.extent.hi if isinstance(stmt, For) else 1)
        total += isinstance(stmt, Store)
    return total


def lowered(tensors):
    task = Task(tw.Dag(tensors), resolve_target(threads=1))
    return lower_task(task, default_schedule(task))


@pytest.mark.parametrize(
    ("combine", "ufunc"), [(None, None), ("add", np.add), ("multiply", np.multiply), ("max", np.maximum)]
)
def test_rows_that_collide(combine, ufunc):
    def scatter(x, ids, new):
        return te.update(x, new.shape, lambda i, j: ((ids[i], j), new[i, j]), combine)

    x, ids, new = whole_numbers(5, 19), np.array([4, 0, 4, 2, 4, 0]), whole_numbers(6, 19)
    before, wanted = x.copy(), x.copy()
    for row, values in zip(ids, new, strict=True):
        wanted[row] = ufunc(wanted[row], values) if ufunc else values
    np.testing.assert_array_equal(tw.jit(scatter)(x, ids, new), wanted)
    np.testing.assert_array_equal(x, before)


def test_many_values_in_one_bin_all_count():
    bins = te.placeholder((1_000_000,), "uint8")
    histogram = te.update(ops.full((256,), 0.0), bins.shape, lambda i: (bins[i], 0.1), "add")
    np.testing.assert_allclose(tw.build([bins, histogram])(np.zeros(1_000_000, "uint8"))[:2], [100_000, 0], 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_long_scattered_sum_keeps_its_digits_in_its_own_type(dtype):
    bins, values = te.placeholder((1_000_003,), "uint8"), te.placeholder((1_000_003,), dtype)
    tensors = [bins, values, te.update(ops.full((3,), 1, dtype), bins.shape, lambda i: (bins[i], values[i]), "add")]
    where, what = np.zeros(bins.shape, "uint8"), np.full(values.shape, 0.1, dtype)
    where[:3], what[:3] = [1, 1, 2], [np.inf, 2, np.nan]
    for found in tw.build(tensors)(where, what), tw.reference(tensors, where, what):
        np.testing.assert_allclose(found, [100_001, np.inf, np.nan], 100 * np.finfo(dtype).eps)
    assert ("float64" in tw.lower(tensors, "default")) == (dtype == "float64")


def test_an_update_is_in_place_unless_the_old_value_is_needed():
    x = te.placeholder((1000,))
    y = first = x * 2
    for n in range(40):
        y = te.update(y, (1,), lambda i, n=n: (n, -1.0))
    assert "allocate" not in tw.lower([x, y], "default")
    new, old = tw.build([x, y, first + 0.0])(np.ones(1000, "float32"))
    assert new.tolist() == [-1] * 40 + [2] * 960 and old.tolist() == [2] * 1000


def test_a_patch_reads_the_old_values_of_its_base():
    x = te.placeholder((50,))
    base = x + 1
    shifted = te.update(base, (49,), lambda i: (i + 1, base[i]))
    assert tw.build([x, shifted])(np.arange(50, dtype="float32")).tolist() == [1, *range(1, 50)]


@pytest.mark.parametrize(
    ("formula", "combine", "message"),
    [
        (lambda i: (i + 2, 1), None, "out of range"),
        (lambda i: (i, 0.5), None, "does not fit in int8"),
        (lambda i: i, None, "must return a pair"),
        (lambda i: ((i, i), 1), None, "has 1 dimensions"),
        (lambda i: (i, 1), "mean", "cannot combine by 'mean'"),
    ],
)
def test_refusals(formula, combine, message):
    with pytest.raises(tw.DefinitionError, match=message):
        te.update(te.placeholder((4,), "int8"), (3,), formula, combine)


@pytest.mark.parametrize(("join", "numpy"), [(ops.concatenate, np.concatenate), (ops.stack, np.stack)])
@pytest.mark.parametrize("axis", [0, 1])
def test_many_parts_are_each_written_once(join, numpy, axis):
    arrays = [whole_numbers(3, 5) for _ in range(60)]
    parts = [te.placeholder((3, 5)) for _ in arrays]
    tensors = [*parts, join(parts, axis)]
    np.testing.assert_array_equal(tw.build(tensors)(*arrays), numpy(arrays, axis))
    assert stores(lowered(tensors).body) <= 60 * 3 * 8


def test_parts_of_one_shape_share_their_machine_code():
    parts = [te.placeholder((4, 24)) for _ in range(40)]
    assert tw.build([*parts, ops.stack(parts)]).source("llvm").count("define ") <= 3


def test_a_scatter_costs_what_it_writes():
    feed = {"x": whole_numbers(20_000), "i": RANDOM.permutation(20_000)[:5000], "u": whole_numbers(5000)}
    model = tw.load_onnx(model_of("y = ScatterElements(x, i, u)", feed))
    assert stores(lowered(model.specialize().tensors).body) <= 25_100
    wanted = feed["x"].copy()
    wanted[feed["i"]] = feed["u"]
    np.testing.assert_array_equal(tw.build(model).run(feed)["y"], wanted)


def test_symbolic_sizes_and_mixed_types():
    n = te.var("n")
    a, b = te.placeholder((n,), "int8"), te.placeholder((2,), "uint8")
    x, y = np.int8([-1, 2, 3]), np.uint8([200, 1])
    found = tw.build([a, b, ops.concatenate([a, b] * 3)])(x, y)
    np.testing.assert_array_equal(found, np.concatenate([x, y] * 3), strict=True)


def test_a_concatenation_inside_a_scan():
    state = te.placeholder((4, 6))
    columns = [te.compute((4, 1), lambda t, _, n=n: state[t - 1, n - 1 if n else 5] + 1) for n in range(6)]
    first = te.placeholder((1, 6))
    found = tw.build([first, te.scan(first, ops.concatenate(columns, 1), state)])(x := whole_numbers(1, 6))
    np.testing.assert_array_equal(found, [np.roll(x[0], t) + t for t in range(4)])


def test_a_definition_with_an_update_is_stored_and_read_back():
    x, ids = te.placeholder((4,)), te.placeholder((2,), "int32")
    dag = tw.Dag([x, ids, ops.concatenate([te.update(x, (2,), lambda i: (ids[i], x[i]), "min"), *[x] * 4])])
    again = tw.Dag.from_json(dag.to_json())
    assert (again.structural_hash, str(again)) == (dag.structural_hash, str(dag))


def looked_up(table, ids):
    return te.compute(ids.shape, lambda i: table[ids[i]])


def head(x, count):
    return ops.strided_slice(x, np.s_[:count])


THROUGH_UPDATES = {  # Each drops the third look-up.
    "stacked and masked": (
        lambda t, ids, to: ops.where(to < 2, ops.stack([looked_up(t, ids)] * 6), 0.0),
        [[5, 6, 0, 7]] * 6,
    ),
    "joined and cut": (lambda t, ids, to: head(ops.concatenate([looked_up(t, ids), *[t] * 5]), 2), [5, 6]),
    "overwritten": (lambda t, ids, to: te.update(looked_up(t, ids), (1,), lambda _: (to[2], -1.0)), [5, 6, -1, 7]),
    "added to a spare bin": (
        lambda t, ids, to: head(te.update(t, ids.shape, lambda i: (to[i], t[ids[i]]), "add"), 2),
        [17, 12],
    ),
}


@pytest.mark.parametrize("name", THROUGH_UPDATES)
def test_a_bad_index_counts_only_where_an_update_hands_it_on(name):
    define, wanted = THROUGH_UPDATES[name]
    inputs = [te.placeholder((3,)), te.placeholder((4,), "int32"), te.placeholder((4,), "int32")]
    tensors = [*inputs, define(*inputs)]
    table, to = np.float32([5, 6, 7]), np.int32([0, 1, 2, 0])
    for run in tw.build(tensors), lambda *arrays: tw.reference(tensors, *arrays):
        assert run(table, np.int32([0, 1, 99, 2]), to).tolist() == wanted
        with pytest.raises(tw.CallError, match="at the index -4,"):
            run(table, np.int32([-4, 1, 99, 2]), to)
