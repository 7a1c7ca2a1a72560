"""An index that is out of range is an error exactly where a result uses it."""

import shutil
import subprocess

import numpy as np
import pytest
from onnx_models import floats, ints, model_of

import tilewright as tw
from tilewright import ops, te
from tilewright.export import export_c

TABLE = floats([5, 6, 7])


def look_up(formula, dtype="int64"):
    table, ids = te.placeholder((3,), name="table"), te.placeholder((4,), dtype, name="ids")
    return [table, ids, formula(table, ids)]


def plain(table, ids):
    return te.compute((4,), lambda i: table[ids[i]], name="rows")


def runners(tensors):
    return [tw.build(tensors), tw.build(tensors, "naive"), lambda *arrays: tw.reference(tensors, *arrays)]


@pytest.mark.parametrize(
    ("dtype", "bad"),
    [("int8", -1), ("uint8", 200), ("int32", 3), ("uint32", 2**32 - 1), ("int64", -(2**63)), ("uint64", 2**63 + 1)],
)
def test_the_error_names_the_tensor_the_index_and_the_range(dtype, bad):
    for run in runners(look_up(plain, dtype)):
        with pytest.raises(tw.CallError, match=f"'rows' uses 'table' at the index {bad}, .* range 0 to 2"):
            run(TABLE, np.array([0, 1, bad, 2], dtype))
        assert run(TABLE, np.array([0, 1, 2, 2], dtype)).tolist() == [5, 6, 7, 7]


def in_the_same_formula(table, ids):
    return te.compute((4,), lambda i: te.if_then_else(ids[i] >= 0, table[ids[i]], 0.0))


def in_a_later_stage(table, ids):
    return ops.where(ids >= 0, ops.relu(plain(table, ids)), 0.0)


def after_a_sum(table, ids):
    k = te.reduce_axis((0, 1))
    return ops.where(ids >= 0, te.compute((4,), lambda i: te.sum(table[ids[i] + k], axis=k)), 0.0)


def by_a_filter(table, ids):
    k = te.reduce_axis((0, 4))
    return te.compute((4,), lambda i: te.sum(table[ids[k]], axis=k, where=(k == i) & (ids[k] >= 0)))


@pytest.mark.parametrize("guarded", [in_the_same_formula, in_a_later_stage, after_a_sum, by_a_filter])
def test_a_guarded_look_up_works_and_still_reports_what_the_guard_lets_through(guarded):
    for run in runners(look_up(guarded)):
        assert run(TABLE, ints([2, -1, -99, 0])).tolist() == [7, 0, 0, 5]
        with pytest.raises(tw.CallError, match="index 3,"):
            run(TABLE, ints([2, -1, 3, 0]))


def test_either_side_of_an_and_may_guard_but_two_bad_reads_may_not():
    def guard_last(table, ids):
        return te.compute((4,), lambda i: (table[ids[i]] > 5) & (ids[i] >= 0))

    def both_bad(table, ids):
        return te.compute((4,), lambda i: (table[ids[i]] > 9) & (table[ids[i]] < 0))

    assert tw.build(look_up(guard_last))(TABLE, ints([2, -1, 0, 1])).tolist() == [True, False, False, True]
    with pytest.raises(tw.CallError, match="index -1,"):
        tw.build(look_up(both_bad))(TABLE, ints([2, -1, 0, 1]))


def test_what_a_slice_drops_is_not_used():
    kernel = tw.build(look_up(lambda table, ids: ops.strided_slice(plain(table, ids), np.s_[1::2])))
    assert kernel(TABLE, ints([9, 1, 9, 2])).tolist() == [6, 7]
    with pytest.raises(tw.CallError, match="index 9,"):
        kernel(TABLE, ints([0, 9, 1, 2]))


def test_the_first_bad_index_of_a_chain_is_the_one_reported():
    def chained(table, ids):
        return te.compute((4,), lambda i: table[ids[ids[i]]], name="rows")

    with pytest.raises(tw.CallError, match="uses 'ids' at the index 50,"):
        tw.build(look_up(chained))(TABLE, ints([0, 1, 2, 50]))


def test_a_range_from_data_that_leaves_its_tensor():
    def sparse(table, ids):
        return te.compute((3,), lambda i: te.sum(table[k := te.reduce_axis((ids[i], ids[i + 1]))], axis=k))

    kernel = tw.build(look_up(sparse))
    assert kernel(TABLE, ints([0, 2, 3, 3])).tolist() == [11, 7, 0]
    with pytest.raises(tw.CallError, match="'table' at the index 3,"):
        kernel(TABLE, ints([0, 2, 4, 4]))


def test_a_sparse_row_reports_only_the_columns_that_it_holds():
    starts, columns = te.placeholder((3,), "int32"), te.placeholder((4,), "int32")
    vector = te.placeholder((3,), name="vector")

    def row(i):
        k = te.reduce_axis((starts[i], starts[i + 1]))
        return te.sum(vector[columns[k]], axis=k)

    kernel = tw.build([starts, columns, vector, te.compute((2,), row)])
    assert kernel(np.int32([0, 1, 3]), np.int32([0, 1, 2, 9]), TABLE).tolist() == [5, 13]
    with pytest.raises(tw.CallError, match="'vector' at the index 9,"):
        kernel(np.int32([0, 1, 4]), np.int32([0, 1, 2, 9]), TABLE)


def test_an_index_that_a_scan_computes():
    following, state = te.placeholder((3,), "int32", name="following"), te.placeholder((4,), "int32")
    walk = te.scan(ops.full((1,), 0, "int32"), te.compute((4,), lambda t: following[state[t - 1]]), state)
    for run in runners([following, walk]):
        assert run(np.int32([1, 2, 7])).tolist() == [0, 1, 2, 7]
        with pytest.raises(tw.CallError, match="'following' at the index 7,"):
            run(np.int32([1, 7, 0]))


def test_an_index_that_needs_no_data():
    a = te.placeholder((5,), name="a")
    with pytest.raises(tw.CallError, match="'a' at the index 6,"):
        tw.build([a, te.compute((8,), lambda i: a[i * 3 % 7 // 6 * 6])])(np.zeros(5, "float32"))


def test_a_costly_index_is_computed_once():
    scores, table = te.placeholder((300, 400)), te.placeholder((400,))
    kernel = tw.build([scores, table, ops.take(table, ops.argmax(scores, 1))], threads=1)
    assert kernel.source("loops").count("def argmax") == 1 and "def argmax_" not in kernel.source("loops")
    assert kernel(np.eye(300, 400, 7, "float32"), np.arange(400, dtype="float32")).tolist() == list(range(7, 307))


def test_every_way_to_call_reports_it(tmp_path):
    tensors, bad = look_up(plain), ints([0, 1, 2, 3])
    kernel = tw.build(tensors)
    kernel.save(tmp_path / "k.twk")
    calls = [
        lambda: kernel(TABLE, bad[::-1]),
        kernel.bind([TABLE, bad], [np.empty(4, "float32")]).run,
        lambda: tw.load(tmp_path / "k.twk")(TABLE, bad),
        lambda: tw.build(tensors, constants={tensors[1]: bad})(TABLE),
        lambda: tw.jit(plain)(TABLE, bad),
    ]
    for call in calls:
        with pytest.raises(tw.CallError, match="at the index 3,"):
            call()


@pytest.mark.parametrize(
    "body",
    [
        "y = Gather(table, ids)",
        "y = GatherElements(table, ids)",
        "column = Unsqueeze(ids, one) y = GatherND(table, column)",
        "y = ScatterElements(table, ids, table)",
        "column = Unsqueeze(ids, one) y = ScatterND(table, column, table)",
    ],
)
def test_onnx_counts_negative_indices_from_the_end(body):
    weights = {"table": TABLE, "one": ints([1])}
    kernel = tw.build(tw.load_onnx(model_of(body, {"ids": ints([0, 0, 0])}, weights=weights)))
    assert kernel(ints([-1, 1, -3])).tolist() == [7, 6, 5]
    for bad in (100100, -4):
        with pytest.raises(tw.CallError, match=f"'table' at the index {bad}, which is outside the range -3 to 2"):
            kernel(ints([1, bad, 0]))


PROGRAM = """
#include <stdio.h>
#include "rows.h"

int main(void) {
    float table[] = {5, 6, 7}, out[4];
    int64_t bad[] = {0, 1, -8, 2}, good[] = {0, 1, 2, 2};
    rows_context *context = rows_create(1);
    printf("%d ", rows_run(context, table, bad, out));
    printf("%d ", (int)rows_bad_index(context));
    printf("%d", rows_run(context, table, good, out));
    rows_destroy(context);
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_exported_c_returns_a_code(tmp_path):
    files = export_c(tw.build(look_up(plain)), tmp_path, prefix="rows")
    assert '1: in "rows", an index of "table" is outside 0 to 2.' in files.header.read_text()
    (tmp_path / "main.c").write_text(PROGRAM)
    subprocess.run(["cc", "main.c", files.object, "-lm", "-pthread", "-o", "main"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "main"], text=True) == "1 -8 0"


def test_a_look_up_may_be_masked_many_elementwise_stages_later():
    def masked(table, ids):
        values = te.compute(ids.shape, lambda i: table[ids[i]])
        for _ in range(40):
            values = values + 1
        return ops.where(ids >= 0, values, 0.0)

    kernel, table = tw.jit(masked), np.float32([5, 6])
    assert kernel(table, np.int32([1, -1])).tolist() == [46, 0]
    with pytest.raises(tw.CallError, match="at the index 2,"):
        kernel(table, np.int32([2, -1]))
