"""What a value knows as soon as its call is made, and what is left of a graph in its formulas."""

import subprocess
import sys

import numpy as np
import pytest
from graphs import formulas_of, normal, run
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from tilewright import ops, te
from tilewright.graph import Graph, call, call_several, constant, finish, placeholder, to_formulas
from tilewright.graph.folding import MAX_FOLDED_ELEMENTS, InputsNeeded, evaluated
from tilewright.ops.convolution import conv_result


def test_the_graph_knows_no_front_end():
    code = "import sys, tilewright.graph; sys.exit(bool({'onnx', 'tilewright.frontend'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_shapes_and_types_come_from_the_function():
    x = placeholder((2, 6), "int8", "x")
    total = call(ops.sum, x, axis=1)
    assert (total.shape, total.dtype) == ((2,), "int64")
    assert [call(ops.add, x, number).dtype for number in (1, 1.0)] == ["int8", "float64"]
    with pytest.raises(tw.DefinitionError, match="cannot broadcast"):
        call(ops.add, x, total)


@pytest.mark.parametrize(
    "types", [("float16", "float16", "float32"), ("int8", "uint8", None), ("float32", "int32", None)]
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_the_shortcut_for_a_convolution_agrees_with_its_formula(types, channels_last):
    shapes = [(1, 9, 8, 4), (3, 2, 2, 6), (6,)] if channels_last else [(1, 4, 9, 8), (6, 2, 3, 2), (6,)]
    tensors = [dtype and te.placeholder(shape, dtype) for shape, dtype in zip(shapes, types, strict=True)]
    settings = {"stride": 2, "padding": "same", "dilation": (1, 2), "groups": 2, "dtype": None, "name": "conv"}
    quick, whole = (op(*tensors, channels_last=channels_last, **settings) for op in (conv_result, ops.conv))
    assert (quick.shape, quick.dtype) == (whole.shape, whole.dtype)


def finished(op, *operands, **settings):
    """A model's node that is one call."""
    (result,) = finish("node", operands, [call(op, *operands, **settings)])
    return result


def test_shape_arithmetic_folds():
    def build(x):
        rows = finished(ops.take, constant(x.shape), constant([0]))
        shape = finished(ops.pad, finished(ops.multiply, rows, constant(2)), widths=[(0, 1)], value=-1)
        return call(ops.reshape, x, shape=shape.numbers())

    y, calls, _ = run(build, x=normal(3, 8))
    assert_array_equal(y, normal(3, 8).reshape(6, 4))
    assert calls == ["reshape"]


def test_a_constant_that_would_grow_too_large_is_left_to_the_call():
    one = constant(np.float32(1))
    assert finished(ops.broadcast_to, one, shape=(4,)).numbers() == [1] * 4
    assert finished(ops.broadcast_to, one, shape=(MAX_FOLDED_ELEMENTS + 1,)).array is None


def test_a_weight_is_transposed_without_a_copy_until_the_end():
    weight = normal(40, 3)
    turned = finished(ops.transpose, constant(weight))
    assert np.shares_memory(turned.array, weight)
    (stored,) = formulas_of(lambda x: call(ops.matmul, x, turned), x=normal(2, 3))[1].constants.values()
    assert stored.flags.c_contiguous
    assert_array_equal(stored, weight.T)


def test_a_value_that_needs_an_input_names_it():
    n = placeholder((2,), "int64", "n")
    twice = call(ops.add, n, n)
    with pytest.raises(InputsNeeded) as needed:
        evaluated(twice)
    assert [tensor.name for tensor in needed.value.inputs] == ["n"]


def test_only_calls_that_change_nothing_are_dropped():
    x = placeholder((3, 4), "float32", "x")
    assert call(ops.cast, x, dtype="float32") is call(ops.reshape, x, shape=(-1, 4)) is x
    assert call(ops.strided_slice, x, key=np.s_[:9, :]) is call(ops.squeeze, x) is x
    assert call(ops.strided_slice, x, key=np.s_[::-1, :]) is not x


def test_a_call_with_several_results_is_made_once_and_dead_ones_vanish():
    def build(x):
        first, _, last = call_several(ops.split, x, sections=3)
        call(ops.exp, x)
        return call(ops.subtract, first, last)

    y, _, stages = run(build, x=normal(6))
    assert_array_equal(y, normal(6)[:2] - normal(6)[4:])
    assert stages == ["split", "split", "y0"]


def test_stages_name_the_node_that_they_came_from():
    x = placeholder((4,), "float32", "x")
    (first,) = finish("first", [x], [call(ops.exp, call(ops.negative, x))])
    (second,) = finish("second", [first, x], [call(ops.add, first, x)])
    ops_made = tw.Dag(to_formulas(Graph({"x": x}, {"y": second})).tensors).ops
    assert [op.attrs.get("node") for op in ops_made] == [None, "first", "first", "second"]


def test_sizes_may_be_open():
    batch, weight = te.var("batch"), normal(4, 2, 1, 1)
    x = placeholder((batch, 2, 3, 3), "float32", "x")
    features = call(ops.mean, call(ops.relu, call(ops.conv, x, constant(weight))), axis=(2, 3))
    y = call(ops.matmul, call(ops.softmax, features), constant(normal(4, 5)))
    assert y.shape == (batch, 5)
    formulas = to_formulas(Graph({"x": x}, {"y": y}))
    assert y.node.op is ops.softmax_matmul
    for images in (normal(1, 2, 3, 3), normal(3, 2, 3, 3)):
        powers = np.exp(np.einsum("nchw,fc->nfhw", images, weight[:, :, 0, 0]).clip(0).mean((2, 3)))
        actual = tw.reference(formulas.tensors, images, *formulas.constants.values())
        assert_allclose(actual, powers / powers.sum(1, keepdims=True) @ normal(4, 5), rtol=1e-4, atol=1e-6)
