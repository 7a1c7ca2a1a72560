"""A call checks indices only where data can put one out of range."""

import numpy as np
import pytest
from onnx_models import floats, ints, model_of

import tilewright as tw
from tilewright import ops, te
from tilewright.ir.checks import index_checks
from tilewright.legacy import topi

X, IDS = te.placeholder((9,)), te.placeholder((3,), "int32")


def is_checked(y):
    return index_checks(tw.Dag([X, IDS, y])) is not None


def test_an_index_that_is_clipped_or_wrapped_is_not_checked():
    assert not is_checked(ops.take(X, ops.clip(IDS, 0, 8)))
    assert not is_checked(ops.take(X, IDS % 9))
    assert not is_checked(topi.take(X, IDS))
    assert not is_checked(ops.pad(X, 5, mode="reflect"))


def test_one_that_can_still_be_outside_is():
    assert is_checked(ops.take(X, ops.clip(IDS, 0, 9)))
    assert is_checked(ops.take(X, IDS % 10))
    assert is_checked(ops.take(X, ops.minimum(IDS, 8)))
    assert is_checked(ops.take(X, ops.clip(IDS, -1, 8).astype("uint8")))
    assert is_checked(topi.take(X, IDS, mode="fast"))


@pytest.mark.parametrize("node", ["Resize(x, , s)", 'Resize<mode="cubic">(x, , s)', "Gather(x, i)"])
def test_nor_are_the_importers_own_tables(node):
    feeds = {"x": floats(range(6))}
    model = tw.load_onnx(model_of(f"y = {node}", feeds, weights={"s": floats([1.5]), "i": ints([5, -6])}))
    assert index_checks(tw.Dag(model.bind(feeds).tensors)) is None


def test_a_reshape_of_symbolic_sizes_drops_nothing():
    x = te.placeholder((te.var("n"),))
    kernel = tw.build([x, ops.reshape(x, (-1, 4))])
    assert kernel(np.ones(8, np.float32)).shape == (2, 4)
    with pytest.raises(tw.Error, match="reshape"):
        kernel(np.ones(10, np.float32))
