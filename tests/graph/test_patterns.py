"""Each pattern on a graph of plain `ops` calls. The same calls made on tensors give the expected numbers."""

import math
import operator

import numpy as np
import pytest
from graphs import normal, run
from numpy.testing import assert_allclose

import tilewright as tw
from tilewright import graph, ops, te


def rewritten(model, **feeds):
    """The calls that are left of `model(call, constant, **inputs)`, once its results have proved unchanged."""
    outputs, calls, _ = run(lambda **inputs: model(graph.call, graph.constant, **inputs), **feeds)
    arrays = {}

    def tensor(array):
        arrays[placeholder := te.placeholder(array.shape, array.dtype)] = array
        return placeholder

    inputs = {name: tensor(array) for name, array in feeds.items()}
    made = model(operator.call, tensor, **inputs)
    expected = tw.reference([*arrays, *(made if isinstance(made, list) else [made])], *arrays.values())
    tolerance = 1e-2 if np.asarray(outputs).dtype == np.float16 else 1e-4
    assert_allclose(outputs, expected, rtol=tolerance, atol=tolerance / 10)
    return calls


def layer_norm(call, x, variance_axis=-1, eps=1e-3):
    centred = call(ops.subtract, x, call(ops.mean, x, axis=2, keepdims=True))
    variance = call(ops.mean, call(ops.power, centred, 2), axis=variance_axis, keepdims=True)
    return call(ops.divide, centred, call(ops.sqrt, call(ops.add, eps, variance))), centred


def test_layer_norm():
    x = normal(2, 3, 8)
    assert rewritten(lambda call, _, x: layer_norm(call, x)[0], x=x) == ["layer_norm"]
    assert "layer_norm" not in rewritten(lambda call, _, x: layer_norm(call, x, variance_axis=1)[0], x=x)


def test_a_pattern_is_left_alone_if_something_else_needs_its_middle():
    assert "layer_norm" not in rewritten(lambda call, _, x: list(layer_norm(call, x)), x=normal(2, 3, 8))


def test_a_scalar_that_adds_dimensions_spoils_a_pattern():
    eps = np.full((1, 1, 1, 1), 1e-3, np.float32)
    calls = rewritten(lambda call, constant, x: layer_norm(call, x, eps=constant(eps))[0], x=normal(2, 3, 8))
    assert "layer_norm" not in calls


def test_integers_are_left_alone():
    assert "layer_norm" not in rewritten(lambda call, _, x: layer_norm(call, x)[0], x=np.arange(24).reshape(2, 3, 4))


def test_log_softmax():
    def model(call, _, x):
        shifted = call(ops.subtract, x, call(ops.max, x, axis=0, keepdims=True))
        total = call(ops.sum, call(ops.exp, shifted), axis=[-2], keepdims=True)
        return call(ops.subtract, shifted, call(ops.log, total))

    assert rewritten(model, x=normal(5, 3)) == ["log_softmax"]


@pytest.mark.parametrize(("root", "found"), [(math.sqrt(2), True), (1.4, False)])
def test_gelu(root, found):
    def model(call, _, x):
        gate = call(ops.add, call(ops.erf, call(ops.divide, x, root)), 1.0)
        return call(ops.multiply, x, call(ops.multiply, 0.5, gate))

    assert (rewritten(model, x=normal(9)) == ["gelu"]) == found


@pytest.mark.parametrize(("between", "found"), [("float16", True), ("float32", True), ("int32", False)])
def test_tanh_gelu_whose_cube_is_between_casts(between, found):
    def model(call, _, x):
        cube = call(ops.cast, call(ops.power, call(ops.cast, x, dtype=between), 3), dtype=x.dtype)
        inner = call(ops.multiply, call(ops.add, x, call(ops.multiply, cube, 0.044715)), 0.7978)
        return call(ops.multiply, call(ops.multiply, x, 0.5), call(ops.add, 1.0, call(ops.tanh, inner)))

    assert (rewritten(model, x=normal(9).astype(np.float16)) == ["gelu"]) == found


HIDDEN = np.where(np.tri(5, 6, -1, dtype=bool), 0, -np.inf).astype(np.float32)  # The first query sees nothing.


@pytest.mark.parametrize(
    ("scale", "mask", "axis", "expected"),
    [
        (0.5, None, -1, ["transpose", "attention"]),
        (0.5, HIDDEN, 2, ["transpose", "attention", "keeping_nan"]),
        (1e-6, None, -1, ["matmul", "multiply", "softmax_matmul"]),
        (0.5, None, 1, ["matmul", "multiply", "softmax", "identity", "matmul"]),
    ],
)
def test_attention(scale, mask, axis, expected):
    def model(call, constant, q, k, v):
        scores = call(ops.multiply, call(ops.matmul, q, k), scale)
        if mask is None:
            weights = call(ops.softmax, scores, axis=axis)
        else:
            weights = call(ops.softmax, call(ops.add, constant(mask), scores), axis=axis)
            weights = call(ops.where, call(ops.isnan, weights), 0.0, weights)
        return call(ops.matmul, call(ops.identity, weights), v)

    assert rewritten(model, q=normal(2, 5, 4), k=normal(2, 4, 6), v=normal(2, 6, 3)) == expected


@pytest.mark.parametrize(("op", "shape"), [(ops.conv, (6, 2, 2)), (ops.conv_transpose, (4, 3, 2))])
@pytest.mark.parametrize("affine", [False, True])
def test_batch_norm_joins_a_convolution_with_a_constant_filter(op, shape, affine):
    def model(call, constant, x, w=None):
        parameters = [constant(abs(each) + 0.1) for each in normal(4 if affine else 2, 6)]
        return call(ops.batch_norm, call(op, x, constant(normal(*shape)) if w is None else w, groups=2), *parameters)

    assert rewritten(model, x=normal(1, 4, 5)) == [op.__name__]
    assert rewritten(model, x=normal(1, 4, 5), w=normal(*shape)) == [op.__name__, "batch_norm"]
