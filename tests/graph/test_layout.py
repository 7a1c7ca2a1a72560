"""A call gives the same numbers in any layout, and moves elements only if it must."""

import itertools

import numpy as np
import pytest
from graphs import normal, run
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from tilewright import ops, te
from tilewright.graph import call, constant
from tilewright.graph.layout.stored import StoredValue

X = normal(2, 4, 3, 5)

# The function, its other operands and its settings; then whether it works on a channels-last image where that lies.
CALLS = [
    (ops.add, [normal(4, 1, 1)], {}, True),
    (ops.clip, [normal(5)], {}, True),
    (ops.conv, [normal(6, 4, 2, 2)], {}, True),
    (ops.conv, [normal(2, 2, 5, 6)], {"channels_last": True}, False),
    (ops.max_pool, [], {"window": 2}, True),
    (ops.max_pool, [], {"window": 2, "channels_last": True}, False),
    (ops.adaptive_avg_pool, [], {"size": 2}, True),
    (ops.softmax, [], {"axis": 1}, True),
    (ops.layer_norm, [normal(3, 5)], {"axis": (2, 3)}, True),
    (ops.layer_norm, [normal(4, 3, 5)], {"axis": (1, 2, 3)}, False),
    (ops.instance_norm, [normal(4)], {}, True),
    (ops.flip, [], {"axis": (1, 2)}, True),
    (ops.repeat, [], {"repeats": 2, "axis": 1}, True),
    (ops.sum, [], {"axis": 2}, True),
    (ops.argmax, [], {"axis": 1}, True),
    (ops.argmax, [], {}, False),
    (ops.tile, [], {"reps": (1, 2, 1, 3)}, True),
    (ops.tile, [], {"reps": 2}, False),
    (ops.pad, [[0, 1, (2, 0), 0]], {}, True),
    (ops.broadcast_to, [], {"shape": (2, 2, 4, 3, 5)}, True),
    (ops.strided_slice, [], {"key": np.s_[:, 1::2, 2, ::-1]}, True),
    (ops.strided_slice, [], {"key": np.s_[..., None, 1]}, False),
    (ops.take, [np.array([3, -1])], {"axis": 1}, True),
    (ops.take, [np.array(-2)], {"axis": 2}, True),
    (ops.flatten, [], {"start": 2}, True),
    (ops.expand_dims, [], {"axis": 1}, True),
    (ops.triu, [], {}, False),
]


@pytest.mark.parametrize(("op", "others", "settings", "stays"), CALLS)
def test_calls_on_a_channels_last_image(op, others, settings, stays):
    def build(x):
        operands = [constant(each) if isinstance(each, np.ndarray) else each for each in others]
        return call(op, call(ops.transpose, x, axes=(0, 3, 1, 2)), *operands, **settings)

    actual, _, stages = run(build, x=X.transpose(0, 2, 3, 1))
    arrays = [X, *(each for each in others if isinstance(each, np.ndarray))]
    tensors = [te.placeholder(array.shape, array.dtype) for array in arrays]
    result = op(*tensors, *others[len(arrays) - 1 :], **settings)
    assert_allclose(actual, tw.reference([*tensors, result], *arrays), rtol=1e-5, atol=1e-6, strict=True)
    assert ("transpose" not in stages) == stays  # One that closes the graph has the output's name.


def test_an_image_is_converted_once_on_the_way_in():
    def build(x):
        first = call(ops.relu, call(ops.conv, x, constant(normal(4, 4, 1, 1))))
        second = call(ops.conv, x, constant(normal(2, 4, 1, 1)))
        pooled = call(ops.max_pool, call(ops.concatenate, [first, second], axis=1), window=2)
        return call(ops.mean, pooled, axis=(2, 3))

    assert run(build, x=X)[2].count("transpose") == 1


def test_any_reshape_of_any_layout():
    shapes = [(24,), (2, 12), (6, 4), (4, 6), (2, 3, 4), (1, 2, 1, 3, 4), (2, 3, 2, 2), (3, 8, 1), (4, 3, 2)]
    for old, new in itertools.product(shapes, repeat=2):
        array = np.arange(24, dtype=np.float32).reshape(old)
        for order in itertools.islice(itertools.permutations(range(len(old))), 0, None, max(len(old) - 2, 1) ** 2):
            stored = te.placeholder(array.transpose(order).shape)
            result = ops.identity(StoredValue(stored, order).reshaped(new).tensor())
            assert_array_equal(tw.reference([stored, result], array.transpose(order)), array.reshape(new))


def test_a_stored_value_takes_the_shapes_and_axes_that_ops_do():
    x = te.placeholder((1, 3, 5, 4))
    stored, data = StoredValue(x, (0, 2, 3, 1)), normal(1, 3, 5, 4)
    defined = data.transpose(0, 3, 1, 2)
    assert_array_equal(tw.reference([x, stored.reshaped((1, -1)).tensor()], data), defined.reshape(1, -1))
    swapped = stored.transposed((0, 1, -1, -2)).tensor()
    assert_array_equal(tw.reference([x, swapped], data), defined.swapaxes(-1, -2))
    with pytest.raises(tw.DefinitionError, match="has 4 dimensions"):
        stored.arranged([1, 2, 3, 4, 5])
