"""RNN, GRU and LSTM with open sizes, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import assert_matches_runtime, model_of, normal, with_dimensions

import tilewright as tw

GATES, WIDTH, FEATURES = {"RNN": 1, "GRU": 3, "LSTM": 4}, 20, 7


def layer(kind, attributes="", operands="b"):
    directions, rows = 1 + ("bidirectional" in attributes), GATES[kind] * WIDTH
    weights = {"w": (rows, FEATURES), "r": (rows, WIDTH), "b": (2 * rows,), "p": (3 * WIDTH,)}
    weights = {name: normal(directions, *shape) * 0.4 for name, shape in weights.items()}

    def feeds(steps, batch):
        given = {"x": normal(steps, batch, FEATURES), "n": np.int32([steps, 1, max(steps - 2, 1)][:batch])}
        given |= {name: normal(directions, batch, WIDTH, seed=ord(name)) for name in "hc"}
        return {name: array for name, array in given.items() if name in f"x{operands}"}

    outputs = ["y", "last", "memory"][: 2 + (kind == "LSTM")]
    body = f"{', '.join(outputs)} = {kind}<hidden_size={WIDTH}{attributes}>(x, w, r, {operands})"
    shapes = {"x": ["steps", "batch", FEATURES], "n": ["batch"], **dict.fromkeys("hc", [directions, "batch", WIDTH])}
    return with_dimensions(model_of(body, feeds(2, 2), outputs=outputs, weights=weights), **shapes), feeds


BOTH = ', direction="bidirectional"'


@pytest.mark.parametrize(
    ("kind", "attributes", "operands"),
    [
        ("RNN", BOTH + ', activations=["Relu", "LeakyRelu"], activation_alpha=[0.3]', "b, n, h"),
        ("GRU", ', direction="reverse", clip=0.7', "b, n"),
        ("GRU", BOTH + ", linear_before_reset=1", "b, n, h"),
        ("LSTM", "", "b"),
        ("LSTM", BOTH + ", clip=0.9", "b, n, h, c, p"),
        (
            "LSTM",
            ', input_forget=1, activations=["HardSigmoid", "ScaledTanh", "Softsign"], '
            "activation_alpha=[0.3, 1.5], activation_beta=[0.4, 0.6]",
            "b",
        ),
    ],
)
def test_one_build_serves_every_length_and_batch(kind, attributes, operands):
    model, feeds = layer(kind, attributes, operands)
    kernel = tw.build(tw.load_onnx(model))
    assert len(kernel.artifact.sizes) == 2
    for size in ((1, 1), (9, 3)):
        assert_matches_runtime(model, feeds(*size), kernel.run(feeds(*size)))


def test_no_steps_leave_the_state_as_it_was():
    model, feeds = layer("GRU", operands='b, "", h')
    results = tw.build(tw.load_onnx(model)).run(given := feeds(0, 2))
    assert results["y"].shape == (0, 1, 2, WIDTH)
    np.testing.assert_array_equal(results["last"], given["h"])


@pytest.mark.parametrize(
    ("attributes", "operands", "message"),
    [
        (', activations=["Step"]', "b", "'Step'"),
        (', activations=["Tanh", "Tanh", "Tanh"]', "b", "1 activations"),
        ("", "p", "bias"),
    ],
)
def test_what_does_not_fit_is_named(attributes, operands, message):
    with pytest.raises(tw.ModelImportError, match=message):
        tw.load_onnx(layer("RNN", attributes, operands)[0], {"steps": 2, "batch": 1})
