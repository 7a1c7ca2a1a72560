"""Long sums, wild data, bad indices and updates on a GPU."""

import numpy as np
import pytest

import tilewright as tw
from tilewright import ops, te


@pytest.mark.parametrize("schedule", ["naive", "default"])
def test_a_long_sum(target, schedule):
    a = te.placeholder((500_003, 2))
    found = tw.build([a, ops.sum(a, 0)], schedule, target=target)(np.full(a.shape, 0.1, "float32"))
    np.testing.assert_allclose(found, 50_000.3, 1e-5)


def test_a_nan_in_winograds_form(target):
    x, w = te.placeholder((1, 9, 9, 8)), te.placeholder((3, 3, 8, 8))
    y = ops.conv2d(x, w, padding=1, channels_last=True)
    s = te.create_schedule(y)
    s.winograd(y, 2)
    data, weights = np.ones(x.shape, "float32"), np.ones(w.shape, "float32")
    data[0, 4, 4, 1] = np.nan
    found = tw.build([x, w, y], s, target=target)(data, weights)
    np.testing.assert_array_equal(found, tw.reference([x, w, y], data, weights))


def test_a_nan_among_skipped_zeros(target):
    x, k = te.placeholder((5000,)), te.reduce_axis((0, 5000))
    y = te.compute((3,), lambda i: te.sum(x[k] * (k == i), axis=k))
    s = te.create_schedule(y)
    s[y].skip_zeros()
    kernel, values = tw.build([x, y], s, target=target), np.arange(5000, dtype="float32")
    assert kernel(values).tolist() == [0, 1, 2]
    values[4999] = np.nan
    assert np.isnan(kernel(values)).all()


def test_a_scatter_with_collisions_and_then_a_bad_index(target):
    x, ids = te.placeholder((4, 3), name="x"), te.placeholder((200,), "int32")
    kernel = tw.build([x, ids, te.update(x, (200, 3), lambda i, j: ((ids[i], j), j), "add")], target=target)
    rows = np.arange(200, dtype="int32") % 2
    assert kernel(np.zeros((4, 3), "float32"), rows).tolist() == [[0, 100, 200]] * 2 + [[0, 0, 0]] * 2
    rows[77] = 4
    with pytest.raises(tw.CallError, match="'x' at the index 4,"):
        kernel(np.zeros((4, 3), "float32"), rows)
