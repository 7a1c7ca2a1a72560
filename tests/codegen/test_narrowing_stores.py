"""A vector that is narrowed as it is stored writes only the lanes that count."""

import numpy as np
import pytest

import tilewright as tw
from tilewright import te


@pytest.mark.parametrize(("wide", "narrow"), [("int32", "int8"), ("int32", "int16"), ("int64", "int32")])
def test_a_last_vector_of_one_element(wide, narrow):
    x = te.placeholder((25,), wide)
    y = te.compute(x.shape, lambda i: x[i].astype(narrow))
    schedule = te.create_schedule(y)
    outer, inner = schedule[y].split(y.op.axis[0], 12)
    schedule[y].unroll(outer)
    schedule[y].vectorize(inner)
    room = np.full(32, 7, narrow)
    tw.build([x, y], schedule)(np.arange(25, dtype=wide), out=room[:25])
    assert room.tolist() == [*range(25), *[7] * 7]
