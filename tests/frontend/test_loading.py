"""Files, shapes, refusals and operators of the user's own."""

import os
import subprocess
import sys
from typing import Literal

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_cases import through_build, through_reference
from onnx_models import floats, ints, model_of, normal, with_dimensions

from tilewright import ops, te
from tilewright.errors import CallError, ModelImportError, StorageError
from tilewright.files.writing import check_output
from tilewright.frontend import Value, load_onnx, operator, registry
from tilewright.ir import Dag

X, W = normal(2, 8), normal(8, 300)


def product():
    return model_of("y = MatMul(x, w)", {"x": X}, weights={"w": W})


def test_external_data(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(product(), path, save_as_external_data=True, location="weights.bin")
    assert_allclose(through_reference(load_onnx(path), {"x": X})["y"], X @ W, atol=1e-5)
    with pytest.raises(ModelImportError, match="given by its path"):
        load_onnx(onnx.load(path, load_external_data=False))
    (tmp_path / "weights.bin").write_bytes(bytes(100))
    with pytest.raises(ModelImportError, match="data cannot be read.*'w'"):
        load_onnx(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(ModelImportError, match="weights.bin"):
        load_onnx(path)


def saved_apart(folder, **entries):
    """The path of a model whose weights are in weights.bin, with these entries in the description of that."""
    folder.mkdir()
    onnx.save(product(), folder / "model.onnx", save_as_external_data=True, location="weights.bin")
    proto = onnx.load(folder / "model.onnx", load_external_data=False)
    for entry in proto.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("linked", [["weights.bin"], ["model.onnx", "weights.bin"]])
def test_external_data_behind_a_link(tmp_path, link, linked):
    path = saved_apart(tmp_path / "snapshot")
    for number, name in enumerate(linked):
        link(path.with_name(name).rename(tmp_path / f"blob{number}"), path.with_name(name))
    assert_allclose(through_reference(load_onnx(path), {"x": X})["y"], X @ W, atol=1e-5)


def test_external_data_beside_a_linked_model(tmp_path):
    (tmp_path / "latest.onnx").symlink_to(saved_apart(tmp_path / "v2"))
    assert_allclose(through_reference(load_onnx(tmp_path / "latest.onnx"), {"x": X})["y"], X @ W, atol=1e-5)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "../other.bin", "outside the model's folder"),
        ("location", "inner/../../other.bin", "outside the model's folder"),
        ("location", "{root}/other.bin", "outside the model's folder"),
        ("location", "{root}/model/weights.bin", "outside the model's folder"),
        ("location", "", "there is no file"),
        ("offset", "-1", "from offset -1"),
        ("offset", "4", "from offset 4"),
        ("offset", "many", "cannot be read"),
        ("length", "8", "given as 8 bytes"),
    ],
)
def test_external_data_that_is_described_wrongly(tmp_path, key, value, message):
    (tmp_path / "other.bin").write_bytes(W.tobytes())
    with pytest.raises(ModelImportError, match=message):
        load_onnx(saved_apart(tmp_path / "model", **{key: value.format(root=tmp_path)}))


def test_external_data_of_a_functions_default_is_not_replaced(tmp_path):
    shift = "Shift <by: tensor = float[1] {1}> (a) => (b) { c = Constant<value: tensor = @by>() b = Add(a, c) }"
    model = model_of("y = mine.Shift(x)", {"x": X}, functions=f'<domain: "mine", opset_import: ["": 17]> {shift}')
    default = model.functions[0].attribute_proto[0].t
    default.data_location = onnx.TensorProto.EXTERNAL
    default.external_data.add(key="location", value="by.bin")
    floats([5]).tofile(tmp_path / "by.bin")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert_allclose(through_reference(load_onnx(tmp_path / "model.onnx"), {"x": X})["y"], X + 5)
    with pytest.raises(StorageError, match="external data"):
        check_output(tmp_path / "by.bin")


def test_files_that_are_not_whole_models(tmp_path):
    whole, path = model_of("y = Add(x, w)", {"x": X}, weights={"w": X}).SerializeToString(), tmp_path / "model.onnx"
    imports_start = whole.rindex(b"B\x04\n\x00")
    for content in [b"not a model\r\n", b"PK\x03\x04" + bytes(64), *(whole[:n] for n in range(imports_start + 5))]:
        path.write_bytes(content)
        with pytest.raises(ModelImportError, match="truncated"):
            load_onnx(path)
    for source, message in [
        (tmp_path / "absent.onnx", "No such file"),
        (tmp_path, "cannot read"),
        (whole[:-1], "truncated"),
        (7, "not int"),
    ]:
        with pytest.raises(ModelImportError, match=message):
            load_onnx(source)


def test_everything_unsupported_comes_in_one_error():
    body = """[first] a = TfIdfVectorizer(x) [second] b = TfIdfVectorizer(a) [blur] c = Resize<mode="lanczos">(b, "", s)
              [text] d = Cast<to=8>(c) [odd] e = Relu<slope=2>(d) [theirs] f = mine.Unknown(e)
              [sum] g = Add(x, s) [unused] h = StringSplit(x) y = Concat<axis=0>(f, g)"""
    with pytest.raises(ModelImportError) as caught:
        load_onnx(model_of(body, {"x": X}, weights={"s": floats([1, 2, 3])}))
    lines = str(caught.value).splitlines()
    for words in [
        ("TfIdfVectorizer: the operator is not supported", "'first', 'second'"),
        ("mode='lanczos'", "'blur'"),
        ("STRING", "'text'"),
        ("no attribute 'slope'", "'odd'"),
        ("mine.Unknown", "'theirs'"),
        ("cannot broadcast", "'sum'"),
    ]:
        assert any(all(word in line for word in words) for line in lines), words
    assert "unused" not in str(caught.value)


@pytest.mark.parametrize(
    ("body", "opset", "message"),
    [
        ("y = Softmax<axis=1.0>(x)", 17, "must be of the kind INT"),
        ("y = ReduceSum<axes=[0]>(x)", 13, "no attribute 'axes' in opset 13"),
        ("y = Clip(x, x)", 9, "cannot have 2 inputs"),
        ("y = Concat(x, x)", 17, "missing a required.*'axis'"),
        ('y = MatMul("", x)', 17, "'a' cannot be omitted"),
        ("y = Gelu(x)", 17, "does not exist in opset 17"),
        ("y = Add(x, x)", 6, "only those in opsets 7 to"),
        ("y = Relu(x)", 999, "uses opset 999"),
        ("y = Add(x, nowhere)", 17, "nothing defines: at 'nowhere'"),
        ("a = Relu(y) y = Add(a, x)", 17, "cycle"),
        ("y = Relu(x) y = Exp(x)", 17, "defined twice"),
        ("y = Add(x, i)", 17, "one type"),
        ("y = Slice(x, x, x)", 17, "'x' cannot be float32, only int32, int64"),
        ("y = Gather(x, i)", 17, "outside the 2 elements"),
        ("y = Reshape(x, i)", 17, "cannot take the shape"),
        ("y = Transpose<perm=[0,0]>(x)", 17, "an axis twice"),
        ("y = MaxPool<kernel_shape=[2]>(x)", 17, "at least 3 dimensions"),
        ("s = ArgMax<keepdims=0>(x) y = Squeeze(x, s)", 17, r"depends on the data in \['x'\]"),
        ("y = ConstantOfShape(huge)", 17, "limit"),
    ],
)
def test_malformed_nodes(body, opset, message):
    with pytest.raises(ModelImportError, match=message):
        load_onnx(model_of(body, {"x": X}, opset, weights={"i": ints([5]), "huge": ints([2**40, 2**40])}))


def test_nodes_in_any_order_and_weights_listed_as_inputs():
    model = load_onnx(model_of("y = Neg(a) a = Add(x, w)", {"x": X, "w": X}, 9, weights={"w": 2 * X}))
    assert model.input_names == ("x",)
    assert_allclose(through_reference(model, {"x": X})["y"], -3 * X)


def test_open_dimensions():
    proto = with_dimensions(model_of("y = Add(x, z)", {"x": X, "z": X}), x=["batch", 8], z=["batch", None])
    assert load_onnx(proto, {"z": (3, 8)}).is_concrete
    assert load_onnx(proto, {"batch": 3}).specialize({"z": [3, 1]}).outputs["y"].shape == (3, 8)
    model = load_onnx(proto)
    assert not model.is_concrete
    with pytest.raises(CallError, match=r"'x' float32\[batch, 8\], 'z' float32\[batch, \?\] are not fixed"):
        model.specialize()
    assert model.bind({"x": X, "z": X}) is model.bind({"z": X[:1], "x": X[:1]}) is model.formulas()
    assert model.bind({"x": X, "z": X}, fixed=True).outputs["y"].shape == X.shape
    for shapes, message in [
        ({"q": (1,)}, "no input or dimension 'q'"),
        ({"x": (2, 9)}, "cannot have"),
        ({"x": (-1, 8)}, "from 0 up"),
    ]:
        with pytest.raises(CallError, match=message):
            load_onnx(proto, shapes)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"X": X}, r"takes the inputs \['x'\]"),
        ({"x": X.astype(float)}, "dtype float32, not float64"),
        ({"x": X.T}, r"shape \(8, 2\)"),
    ],
)
def test_wrong_feeds(feeds, message):
    with pytest.raises(CallError, match=message):
        load_onnx(product()).bind(feeds)


def test_an_input_that_gives_axes():
    model = load_onnx(model_of("s = Add(n, n) y = Unsqueeze(x, s)", {"x": X, "n": ints([0])}))
    assert not model.is_concrete
    with pytest.raises(CallError, match="depend on the values of 'n'"):
        model.specialize()
    for n in (0, 1):
        assert_array_equal(through_build(model, {"x": X, "n": ints([n])})["y"], np.expand_dims(X, 2 * n), strict=True)


@pytest.fixture
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_converters", {key: list(each) for key, each in registry._converters.items()})


def test_operators_of_the_users_own(own_registry):
    @operator("Scale", domain="mine")
    def scale(x: Value, *, by: float = 2.0, how: Literal["multiply"] = "multiply"):
        return x.like(ops.multiply(x.stored, by))

    operator("Relu", since=14)(lambda x: ops.abs(x.tensor()))
    body = "a = mine.Scale<by=4.0>(x) y = Relu(a)"
    assert_array_equal(through_reference(load_onnx(model_of(body, {"x": X})), {"x": X})["y"], 4 * abs(X))
    assert_array_equal(through_reference(load_onnx(model_of(body, {"x": X}, 13)), {"x": X})["y"], np.maximum(4 * X, 0))
    with pytest.raises(ModelImportError, match="(?s)how='add' is not supported.*'offset' is not supported"):
        load_onnx(model_of('y = mine.Scale<how="add", offset=1>(x)', {"x": X}))


@pytest.mark.parametrize(("count", "shift"), [("m", -3), ("n", 3)])
def test_a_users_operator_keeps_layouts_reads_constants_and_makes_them(own_registry, count, shift):
    @operator("Roll", domain="mine")
    def roll(x: Value, by: Value):
        axis, count = x.position(0), by.number()
        return [x.like(ops.concatenate(ops.split(x.stored, [count], axis)[::-1], axis)), ints(x.shape[::-1])]

    body = f"t = Transpose(x) m = Neg(n) r, back = mine.Roll(t, {count}) u = Transpose(r) y = Reshape(u, back)"
    model = load_onnx(model_of(body, {"x": X, "n": ints(0)}))
    feeds = {"x": X, "n": ints(-3)}
    assert_array_equal(through_reference(model, feeds)["y"], np.roll(X, shift, 1))
    assert "transpose" not in [op.name for op in Dag(model.bind(feeds).tensors).ops]


def test_a_users_operator_may_take_subgraphs(own_registry):
    operator("Second", domain="mine")(lambda *, first, second: second()[0].tensor())
    branches = "first = a () => (float[] t) { t = Relu(x) }, second = b () => (float[] e) { e = Neg(x) }"
    model = load_onnx(model_of(f"y = mine.Second<{branches}>()", {"x": X}))
    assert_array_equal(through_reference(model, {"x": X})["y"], -X)


def test_a_users_operator_that_forgets_its_layout_is_named(own_registry):
    operator("Careless", domain="mine")(lambda x: ops.abs(x.stored))
    with pytest.raises(ModelImportError, match="how its operands are stored: at 'slip'"):
        load_onnx(model_of("t = Transpose(x) [slip] y = mine.Careless(t)", {"x": X}))


def test_the_package_imports_without_onnx():
    code = "import sys, tilewright.frontend; sys.exit('onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("op_type", "converter", "message"),
    [
        ("Absent", None, r"@operator\('Absent', domain='mine'\): at 'slip'"),
        ("Positional", lambda x, gain=1.0: x, "no keyword-only parameter"),
        ("Indexed", lambda x, *, gain: te.compute(x.shape, lambda *i: x[i] * gain), r"read its tensor\(\)"),
        ("Passed", lambda x, *, gain: ops.sum(x), r"pass its tensor\(\)"),
    ],
)
def test_mistakes_with_a_converter_say_what_to_do(own_registry, op_type, converter, message):
    if converter:
        operator(op_type, domain="mine")(converter)
    with pytest.raises(ModelImportError, match=message):
        load_onnx(model_of(f"[slip] y = mine.{op_type}<gain=2.0>(x)", {"x": X[0]}))
