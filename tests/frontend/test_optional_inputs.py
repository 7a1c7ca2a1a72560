"""An initializer that is listed as an input is a constant, until a call gives another value."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx_models import floats, ints, model_of

import tilewright as tw

X, W, B = floats([[1, 2]]), floats([[1, 0], [0, 2]]), floats([10, 20])


def layer(open_batch=False):
    proto = model_of("p = MatMul(x, w) y = Add(p, b)", {"w": W, "x": X, "b": B}, weights={"w": W, "b": B})
    if open_batch:
        proto.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "batch"
    return tw.load_onnx(proto)


@pytest.mark.parametrize("open_batch", [False, True])
def test_a_feed_replaces_an_initializer_for_that_call(open_batch):
    kernel = tw.build(layer(open_batch))
    for given in ({}, {"w": -W}, {"w": 3 * W}, {"b": -B, "w": W.T + 1}, {}):
        assert_array_equal(kernel.run({"x": X, **given})["y"], X @ given.get("w", W) + given.get("b", B))
    for feeds, message in [
        ({"w": W}, "'x' is missing"),
        ({"x": X, "w": W, "v": W}, "'v'"),
        ({"x": X, "w": W[:1]}, "cannot have the shape"),
        ({"x": X, "w": W.astype(np.float64)}, "float32, not float64"),
    ]:
        with pytest.raises(tw.CallError, match=message):
            kernel.run(feeds)


def test_those_that_are_not_fed_stay_constants():
    model = layer()
    assert [entry.name for entry in model.optional_inputs] == ["w", "b"]
    assert [tensor.name for tensor in model.specialize().constants] == ["w", "b"]
    assert [tensor.name for tensor in model.bind({"x": X, "b": B}).constants] == ["w"]


def test_an_initializer_that_decides_a_shape():
    model = tw.load_onnx(model_of("y = Reshape(x, s)", {"x": W, "s": ints([1, 4])}, weights={"s": ints([1, 4])}))
    kernel = tw.build(model)
    assert kernel.run({"x": W, "s": ints([4, 1])})["y"].shape == (4, 1)
    assert kernel.run({"x": W, "s": ints([2, 2])})["y"].shape == (2, 2)
    assert model.bind({"x": W, "s": ints([4, 1])}) is not model.bind({"x": W})
    assert kernel.run({"x": W})["y"].shape == (1, 4)


def test_a_saved_kernel_takes_what_it_was_built_to_take(tmp_path):
    tw.build(layer()).save(tmp_path / "fixed.twk")
    with pytest.raises(tw.CallError, match="'b' is not an input"):
        tw.load(tmp_path / "fixed.twk").run({"x": X, "b": B})
    tw.build(layer().with_inputs("b")).save(tmp_path / "open.twk")
    assert_array_equal(tw.load(tmp_path / "open.twk")(X, -B), X @ W - B)
    with pytest.raises(tw.CallError, match="'x' is not one of the model's optional inputs"):
        layer().with_inputs("x")


@pytest.mark.parametrize("samples", [None, {"x": X, "b": B}])
def test_a_tuned_kernel_takes_them_too(samples, tmp_path):
    kernel = tw.tune(layer(), trials=1, threads=1, inputs=samples, db=tmp_path / "records.db").kernel
    assert_array_equal(kernel.run({"x": X})["y"], X @ W + B)
    assert_array_equal(kernel.run({"x": X, "b": -B})["y"], X @ W - B)
