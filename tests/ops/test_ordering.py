import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright import ops, te
from tilewright.reference import reference


@pytest.mark.parametrize("largest", [False, True])
def test_any_number_of_the_first_are_picked_stably_with_nan_largest(largest):
    x, k = te.placeholder((te.var("rows"), te.var("n"))), te.var("k")
    tensors = [x, k, *ops.top_k(x, k, largest=largest)]
    kernel, random = tw.build(tensors), np.random.default_rng(0)
    for rows, n, count in [(3, 1000, 5), (2, 333, 333), (1, 50, 17), (4, 18, 1), (1, 19, 1), (2, 5, 0), (0, 4, 2)]:
        values = random.integers(-40, 40, (rows, n)).astype(np.float32)
        values[values > 37], values[values == 37] = np.nan, np.inf
        values[:1] = np.sort(values[:1])  # Every element beats all before it, or none does.
        keys = np.nan_to_num(values, nan=99, posinf=98)
        wanted = np.argsort(-keys if largest else keys, kind="stable")[:, :count]
        for picked, positions in (kernel(values, count), reference(tensors, values, count)):
            assert_array_equal(positions, wanted, strict=True)
            assert_array_equal(picked, np.take_along_axis(values, wanted, 1))
    with pytest.raises(tw.CallError, match="cannot pick k of n"):
        kernel(np.zeros((1, 3), np.float32), 4)


@pytest.mark.parametrize("dtype", ["uint64", "int8", "float16", "bool"])
def test_a_sort_along_any_axis(dtype):
    x, values = te.placeholder((40, 3), dtype), np.random.default_rng(0).integers(-3, 3, (40, 3)).astype(dtype)
    assert_array_equal(tw.build([x, ops.sort(x, axis=0)])(values), np.sort(values, 0), strict=True)


def test_a_sort_has_no_loops_to_schedule_or_tune():
    order = ops.argsort(x := te.placeholder((100,)))
    with pytest.raises(tw.ScheduleError, match="runs between tasks"):
        te.create_schedule(order)
    assert tw.tune([x, order], trials=2).kernel(-np.arange(100, dtype=np.float32))[0] == 99
