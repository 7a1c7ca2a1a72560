"""Folding, layouts and recognised patterns: the graph has the expected stages, and the numbers do not change."""

import numpy as np
import pytest
from onnx_cases import through_build, through_reference
from onnx_models import assert_matches_runtime, floats, ints, model_of, normal

from tilewright.frontend import load_onnx
from tilewright.ir import Dag, PlaceholderOp


def stages(body, feeds, weights, outputs=("y",), run=through_reference):
    """The computed operations, once the model has matched ONNX Runtime."""
    proto = model_of(body, feeds, 17, outputs, weights)
    model = load_onnx(proto)
    assert_matches_runtime(proto, feeds, run(model, feeds))
    computed = [op for op in Dag(model.specialize().tensors).ops if not isinstance(op, PlaceholderOp)]
    assert all(op.attrs["node"] for op in computed)
    return computed


def absorbed(computed):
    return {name.partition("_")[0] for op in computed for name in op.attrs.get("absorbed", ())}


def test_shape_arithmetic_folds_away():
    body = """s = Shape(x) n = Gather(s, zero) twice = Mul(n, two) u = Unsqueeze(twice, front)
              t = Concat<axis=0>(u, rest) y = Reshape(x, t)"""
    weights = {"zero": ints(0), "two": ints(2), "front": ints([0]), "rest": ints([-1])}
    (only,) = stages(body, {"x": normal(3, 8)}, weights)
    assert only.attrs["node"] == "Reshape_5" and only.output().shape == (6, 4)


NORM = {name: np.abs(normal(6, seed=n)) + 0.1 for n, name in enumerate(["gain", "shift", "mean", "var"])}


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("Conv(x, w)", (6, 4, 3, 3)),
        ("Conv<group=2>(x, w, mean)", (6, 2, 1, 1)),
        ("ConvTranspose<group=2>(x, w)", (4, 3, 2, 2)),
    ],
)
def test_batch_norm_joins_the_convolution(node, shape):
    body = f"c = {node} y = BatchNormalization(c, gain, shift, mean, var)"
    arguments = (body, {"x": normal(1, 4, 5, 5)}, {"w": normal(*shape), **NORM})
    assert absorbed(stages(*arguments)) == {node.partition("(")[0].partition("<")[0]}
    assert not absorbed(stages(*arguments, outputs=("y", "c")))


def test_a_vision_block_stays_channels_last():
    body = """a = Conv<pads=[1,1,1,1]>(x, w) r = Relu(a) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
              b = Conv(p, v) g = GlobalAveragePool(b) s = Sigmoid(g) m = Mul(b, s) k = Mul(m, gain) sum = Add(k, p)
              up = Resize(sum, "", scales) both = Concat<axis=1>(up, r) pooled = GlobalAveragePool(both)
              flat = Flatten(pooled) y = Gemm<transB=1>(flat, head)"""
    weights = {"w": normal(8, 3, 3, 3), "v": normal(8, 8, 1, 1), "gain": normal(8, 1, 1), "head": normal(5, 16)}
    computed = stages(body, {"x": normal(1, 3, 6, 6)}, {**weights, "scales": floats([1, 1, 2, 2])}, run=through_build)
    assert [op.attrs["node"] for op in computed if op.name == "transpose"] == ["Conv_0"]


def test_an_image_becomes_tokens_and_back_without_moving():
    body = """a = Conv(x, w) flat = Reshape(a, merged) tokens = Transpose<perm=[0,2,1]>(flat) mixed = MatMul(tokens, m)
              back = Transpose<perm=[0,2,1]>(mixed) image = Reshape(back, parted) b = Conv(image, w)
              y = GlobalMaxPool(b)"""
    weights = {"w": normal(4, 4, 1, 1), "m": normal(4, 4), "merged": ints([2, 4, 15]), "parted": ints([2, 4, 3, 5])}
    assert [op.name for op in stages(body, {"x": normal(2, 4, 3, 5)}, weights)].count("transpose") == 1


NUMBERS = {"one": 1, "two": 2, "three": 3, "half": 0.5, "root": 2**0.5, "eps": 1e-3, "k": 0.044715, "c": 0.7978846}
SCALARS = {name: floats(value) for name, value in (NUMBERS | {"zero": 0, "low": -1e30}).items()}
CENTRED = "m = ReduceMean<axes=[-1]>(x) d = Sub(x, m)"
SPREAD = "e = Add(v, eps) s = Sqrt(e) y = Div(d, s)"
TANH = "t = Mul(cube, k) u = Add(x, t) z = Mul(u, c) h = Tanh(z) g = Add(h, one) a = Mul(x, half) y = Mul(a, g)"
PATTERNS = [
    (f"{CENTRED} q = Pow(d, two) v = ReduceMean<axes=[2]>(q) {SPREAD}", "Sqrt"),
    (f"{CENTRED} q = Mul(d, d) v = ReduceMean<axes=[-1]>(q) {SPREAD}", "Sqrt"),
    (f"{CENTRED} q = Mul(d, d) v = ReduceMean<axes=[1]>(q) {SPREAD}", None),
    ("u = Div(x, root) e = Erf(u) g = Add(e, one) a = Mul(x, g) y = Mul(a, half)", "Erf"),
    ("u = Div(x, root) e = Erf(u) g = Add(one, e) a = Mul(half, g) y = Mul(x, a)", "Erf"),
    ("u = Div(x, two) e = Erf(u) g = Add(e, one) a = Mul(x, g) y = Mul(a, half)", None),
    (f"cube = Pow(x, three) {TANH}", "Tanh"),
    (f"square = Mul(x, x) cube = Mul(square, x) {TANH}", "Tanh"),
    (f"cube = Pow(x, two) {TANH}", None),
]


@pytest.mark.parametrize(("body", "sign"), PATTERNS)
def test_layer_norm_and_gelu_are_recognised_and_near_misses_are_not(body, sign):
    found = absorbed(stages(body, {"x": normal(2, 5, 9)}, SCALARS))
    assert sign in found if sign else not found


ATTENTIONS = [
    ("p = MatMul(q, k) s = Div(p, three) t = Add(s, mask) w = Softmax(t)", {"MatMul", "Div", "Add", "Softmax"}),
    (
        "a = Mul(q, half) b = Mul(k, c) p = MatMul(a, b) t = Add(mask, p) w = Softmax(t)",
        {"MatMul", "Add", "Softmax"},
    ),
    ("p = MatMul(q, k) t = Where(seen, p, low) u = Softmax(t) w = Cast<to=1>(u)", {"Softmax", "Cast"}),
    (
        "p = MatMul(q, k) t = Add(p, blind) u = Softmax(t) bad = IsNaN(u) w = Where(bad, zero, u)",
        {"MatMul", "Add", "Softmax", "IsNaN", "Where"},
    ),
    ("p = MatMul(q, k) w = Softmax<axis=2>(p)", set()),
]


@pytest.mark.parametrize(("body", "parts"), ATTENTIONS)
def test_attention_is_recognised(body, parts):
    feeds = {"q": normal(1, 2, 5, 4), "k": normal(1, 2, 4, 6), "v": normal(1, 2, 6, 3), "mask": normal(1, 1, 1, 6)}
    seen = np.tri(5, 6, -1, dtype=bool)  # The first query sees nothing.
    weights = {**SCALARS, "seen": seen, "blind": floats(np.where(seen, 0, -np.inf))}
    del weights["k"]
    assert absorbed(stages(f"{body} y = MatMul(w, v)", feeds, weights, run=through_build)) == parts


def test_outputs_may_be_inputs_constants_or_each_other():
    body = "y = Relu(x) again = Identity(y) same = Identity(x) fixed = Neg(w)"
    stages(
        body, {"x": normal(3), "unread": normal(2)}, {"w": normal(2)}, ("y", "again", "same", "fixed"), through_build
    )


def test_a_constant_condition_keeps_one_branch():
    body = """n = Size(x) big = Greater(n, four)
              y = If(big) <then_branch = a () => (float[] t) { t = Relu(x) },
                           else_branch = b () => (float[] e) { e = Exp(x) }>"""
    (only,) = stages(body, {"x": normal(5)}, {"four": ints(4)})
    assert only.attrs["node"] == "Relu_0"


def test_a_long_chain_of_nodes():
    body = " ".join(f"v{n + 1} = Neg(v{n})" for n in range(3000))
    assert len(stages(body, {"v0": normal(2)}, {}, ("v3000",))) == 3000


def formulas(body, feeds, weights, outputs=("y",)):
    return load_onnx(model_of(body, feeds, 17, outputs, weights)).bind(feeds)


def test_only_a_node_whose_inputs_are_all_constants_is_folded():
    """Record keys depend on it."""
    made = formulas("w = CastLike(n, x) y = Pow(x, w)", {"x": normal(2)}, {"n": ints([2, 3])})
    assert [array.dtype for array in made.constants.values()] == ["int64"]


def test_an_input_that_gives_axes_is_a_constant_for_every_node():
    body = "a = Neg(n) b = Squeeze(x, n) y = Concat<axis=0>(a, b)"
    made = formulas(body, {"x": ints([[1], [2]]), "n": ints([1])}, {})
    assert [array.tolist() for array in made.constants.values()] == [[-1]]


def test_the_outputs_of_one_node_keep_the_order_of_its_stages():
    body = "y, m, v = BatchNormalization<training_mode=1>(x, gain, shift, mean, var)"
    dag = Dag(formulas(body, {"x": normal(2, 6)}, NORM, ("y", "m", "v")).tensors)
    assert [op.name for op in dag.ops if op.name in ("y", "m", "v")] == ["m", "v", "y"]


def test_a_folded_output_names_its_node():
    assert formulas("y = Shape(x)", {"x": normal(2)}, {}).outputs["y"].op.attrs["node"] == "Shape_0"


def test_batch_norm_joins_a_convolution_of_halves():
    weights = {name: array.astype(np.float16) for name, array in {"w": normal(6, 4, 1), **NORM}.items()}
    body = "c = Conv(x, w) y = BatchNormalization(c, gain, shift, mean, var)"
    assert len(formulas(body, {"x": normal(1, 4, 5).astype(np.float16)}, weights).constants) == 2


def test_only_one_batch_norm_joins_a_convolution():
    norm = "BatchNormalization({}, gain, shift, mean, var)"
    body = f"c = Conv(x, w) n = {norm.format('c')} y = {norm.format('n')}"
    assert absorbed(stages(body, {"x": normal(1, 4, 5)}, {"w": normal(6, 4, 1), **NORM})) == {"Conv"}
