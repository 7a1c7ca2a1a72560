"""A model's own functions: attributes, overloads, omitted arguments and opsets."""

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_allclose
from onnx_cases import through_reference
from onnx_models import floats, model_of, normal

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend import load_onnx, operator, registry

X = floats([-2, 4])


def function(text, opset=17, overload=""):
    return f'<domain: "mine", overload: "{overload}", opset_import: ["": {opset}, "mine": 1]> {text} '


def run(body, *functions, x=X):
    return through_reference(load_onnx(model_of(body, {"x": x}, functions="".join(functions))), {"x": x})["y"]


LIBRARY = [
    function("Leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"),
    function("Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }", overload="less"),
    function("Bare <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"),
    function("Pass <rate> (a) => (b) { b = mine.Leak<slope: float = @rate>(a) }"),
    function("Own <rate: float = 2.0> (a) => (b) { b = mine.Pass<rate: float = @rate>(a) }"),
    function("Hide <slope: float = 8.0> (a) => (b) { b = mine.Leak(a) }"),
    function("Shift <by: tensor = float[2] {1, 2}> (a) => (b) { c = Constant<value: tensor = @by>() b = Add(a, c) }"),
    function("Limit (a, low, high) => (b) { b = Clip(a, low, high) }"),
    function("Cap (a, low, high) => (b) { b = mine.Limit(a, low, high) }"),
    function("Both (a) => (b, c) { b = Neg(a) c = Add(b, b) }"),
    function("Same (a) => (a) { }"),
    function("""Choose <slope: float = 3.0> (a) => (b) { t = Constant<value = bool {1}>() b = If(t) <
                then_branch = p () => (float[] x) { x = mine.Leak<slope: float = @slope>(a) },
                else_branch = q () => (float[] e) { e = Neg(a) }> }"""),
    function("""Either <first> (a) => (b) { x = Constant<value = bool {1}>() b = If(x) <
                then_branch: graph = @first, else_branch = q () => (float[] e) { e = Neg(a) }> }"""),
]
ONE = "one = Constant<value_float=1.0>()"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = mine.Leak(x)", [-1, 4]),
        ("y = mine.Leak<slope=0.0>(x)", [0, 4]),
        ("t = mine.Leak<slope=3.0>(x) y = mine.Leak(t)", [-3, 4]),
        ("y = mine.Leak:less(x)", [-0.5, 4]),
        ("y = mine.Bare(x)", [-0.02, 4]),
        ("y = mine.Pass(x)", [-1, 4]),
        ("y = mine.Own(x)", [-4, 4]),
        ("y = mine.Own<rate=5.0>(x)", [-10, 4]),
        ("y = mine.Hide(x)", [-1, 4]),
        ("y = mine.Shift(x)", [-1, 6]),
        ("c__1 = Neg(x) t = mine.Shift(x) y = Add(t, c__1)", [1, 2]),
        ("low = Neg(x) t = mine.Cap(x) y = Sub(t, low)", [-4, 8]),
        (f"{ONE} y = mine.Cap(x, one)", [1, 4]),
        (f'{ONE} y = mine.Cap(x, "", one)', [-2, 1]),
        ("y = mine.Both(x)", [2, -4]),
        ('"", y = mine.Both(x)', [4, -8]),
        ("y = mine.Same(x)", [-2, 4]),
        ("y = mine.Choose(x)", [-6, 4]),
        ("y = mine.Either<first = p () => (float[] r) { r = Abs(x) }>(x)", [2, 4]),
    ],
)
def test_calls(body, expected):
    assert_allclose(run(body, *LIBRARY), expected, rtol=1e-6)


def test_a_function_keeps_the_meaning_of_its_own_opset():
    x = normal(2, 3, 4)
    old = function("Old (a) => (b) { s = Softmax(a) t = mine.New(s) b = ReduceSum<axes=[1]>(t) }", opset=11)
    new = function("New (a) => (b) { b = Softmax(a) }", opset=13)
    powers = np.exp(np.exp(x) / np.exp(x).sum((1, 2), keepdims=True))
    expected = (powers / powers.sum(-1, keepdims=True)).sum(1, keepdims=True)
    assert_allclose(run("y = mine.Old(x)", old, new, x=x), expected, rtol=1e-5)


def test_a_function_may_have_the_name_of_a_later_operator():
    model = model_of("y = Gelu(x)", {"x": X})
    model.functions.append(onnx.parser.parse_function('<opset_import: ["": 17]> Gelu (a) => (b) { b = Neg(a) }'))
    assert_allclose(through_reference(load_onnx(model), {"x": X})["y"], -X)


def test_a_converter_gets_the_defaults_of_the_function_it_replaces(monkeypatch):
    monkeypatch.setattr(registry, "_converters", dict(registry._converters))
    operator("Leak", domain="mine")(lambda x, *, slope=1.0: ops.multiply(x.tensor(), slope))
    assert_allclose(run("y = mine.Leak(x)", *LIBRARY), X / 2)


def test_a_long_chain_of_calls():
    chain = [function(f"F{n} (a) => (b) {{ b = mine.F{n + 1}(a) }}") for n in range(1500)]
    assert_allclose(run("y = mine.F0(x)", *chain, function("F1500 (a) => (b) { b = Neg(a) }")), -X)


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ([function("F0 (a) => (b) { b = mine.F0(a) }")], "'F0' calls itself"),
        ([function("F0 () => (b) { b = Constant<value_int=1>() }")], "has 0 inputs"),
        ([function("F0 (a, c) => (b) { b = Add(a, c) }")], "cannot have 1 inputs"),
        ([function("F0 (a) => (b) { b = Neg(x) }")], "nothing defines"),
        ([function("F0 (a) => (b) { b = Neg(a) }", opset=999)], "opset 999"),
    ],
)
def test_faulty_functions(functions, message):
    with pytest.raises(ModelImportError, match=message):
        run("y = mine.F0(x)", *functions)
