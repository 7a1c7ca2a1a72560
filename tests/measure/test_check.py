"""The check must catch kernels that are slightly wrong, and pass those that only round differently."""

import numpy as np
import pytest
from measure.measure_helpers import naive, product, task_of

from tilewright import te
from tilewright.measure import sample_inputs
from tilewright.measure.inputs import Conditions
from tilewright.measure.rig import Form, Rig, WrongOutputError


def verdict(definition, other, inputs=None):
    """Whether naive code for `other` passes for `definition`."""
    task = task_of(definition)
    rig, artifact = Rig(Conditions.of(task, inputs), naive(task), Form()), naive(task_of(other))
    rig.verify_baseline()
    try:
        for probe in filter(None, (rig.realistic, rig.whole)):
            rig.run(rig.load(artifact, probe.arrays))
            rig.check(probe)
    except WrongOutputError:
        return False
    return True


def rows(count, length, term, finish=lambda x: x, reduce=te.sum, dtype="float32", skip=0, lanes=1):
    """A reduction of each row, which may skip its last terms, or be folded in several interleaved parts."""
    x, y = (te.placeholder((count, length), dtype, name=name) for name in "XY")
    r, s = te.reduce_axis((0, (length - skip) // lanes), name="r"), te.reduce_axis((0, lanes), name="s")
    parts = te.compute(
        (count, lanes), lambda i, p: reduce(term(x[i, r * lanes + p], y[i, r * lanes + p]), axis=r), name="parts"
    )
    total = te.compute((count,), lambda i: reduce(parts[i, s], axis=s), name="total")
    return [x, y, te.compute((count,), lambda i: finish(total[i]), name="out")]


def times(x, y):
    return x * y


CASES = {
    "long dot product": {"count": 1, "length": 1 << 20, "term": times},
    "norm": {"count": 1, "length": 1 << 18, "term": lambda x, _: x * x, "finish": te.sqrt},
    "saturating epilogue": {"count": 64, "length": 1024, "term": times, "finish": lambda t: te.tanh(t * 0.1)},
    "sum of exponentials": {"count": 8, "length": 2048, "term": lambda x, _: te.exp(x), "finish": te.log},
    "sum of logarithms": {"count": 8, "length": 512, "term": lambda x, _: te.log(x)},
    "cancelling sum": {"count": 1, "length": 512, "term": lambda x, y: te.sin(x) - te.sin(y)},
    "min-plus": {"count": 512, "length": 64, "term": lambda x, y: x + y, "reduce": te.min},
    "threshold": {"count": 4096, "length": 64, "term": times, "finish": lambda t: t > 0.5},
    "float64": {"count": 1, "length": 1 << 16, "term": lambda x, y: te.exp(x) * y, "dtype": "float64"},
    "float16": {"count": 64, "length": 256, "term": times, "dtype": "float16"},
    "int32": {"count": 4, "length": 4096, "term": times, "dtype": "int32"},
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_one_dropped_term_fails_and_another_order_passes(case):
    assert verdict(rows(**case), rows(**case, lanes=16))
    assert not verdict(rows(**case), rows(**case, skip=1))


def test_nans_must_be_where_the_definition_has_them():
    samples = [np.where(np.eye(24, 48), np.nan, 1).astype(np.float32), None]
    samples[0][5:] = 1
    assert verdict(product(), product(), samples)
    assert not verdict(product(), product(finish=lambda x: te.if_then_else(x == x, x, 0.0)), samples)


def test_a_large_baseline_is_spot_checked():
    task = task_of(product(160, 160, 160))
    Rig(Conditions.of(task), naive(task), Form()).verify_baseline()
    wrong = naive(task_of(product(160, 160, 160, finish=lambda x: te.max(x, -1.0))))
    with pytest.raises(WrongOutputError, match="tw.reference"):
        Rig(Conditions.of(task), wrong, Form()).verify_baseline()


def test_indices_cover_their_table_even_through_other_stages():
    table, ids = te.placeholder((1000, 4), name="table"), te.placeholder((500,), "int64", name="ids")
    wrapped = te.compute((500,), lambda i: te.if_then_else(ids[i] < 0, ids[i] + 1000, ids[i]), name="wrapped")
    (_, values), _ = sample_inputs(task_of([table, ids, te.compute((500, 4), lambda i, j: table[wrapped[i], j])]))
    assert 0 <= values.min() < 100 and 900 < values.max() < 1000


def test_sparse_rows_get_sorted_pointers_and_columns_in_range():
    data, x = te.placeholder((300,), name="data"), te.placeholder((7,), name="x")
    columns, pointers = te.placeholder((300,), "int32", name="columns"), te.placeholder((21,), "int32", name="rows")

    def row(i):
        k = te.reduce_axis((0, pointers[i + 1] - pointers[i]), name="k")
        return te.sum(data[pointers[i] + k] * x[columns[pointers[i] + k]], axis=k)

    tensors = [data, columns, pointers, x, te.compute((20,), row, name="y")]
    (_, indices, starts, _), _ = sample_inputs(task_of(tensors))
    assert set(indices) == set(range(7))
    assert (starts[0], starts[-1]) == (0, 300) and (np.diff(starts) >= 0).all()
    assert verdict(tensors, tensors)
