"""Rules that differ between opsets, or that ONNX's node cases leave out, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_cases import through_reference
from onnx_models import assert_matches_runtime, floats, ints, model_of, normal

from tilewright.frontend import load_onnx

X = normal(2, 4, 7, 6)
CHANNELS = {name: np.abs(normal(4, seed=n)) for n, name in enumerate("gbmv")}


def compare(body, opset, weights=None, outputs=("y",), x=X):
    """Once with `x` as it is, and once with it stored channels last, as it is after a convolution."""
    for lead, given in [("x = Identity(given)", x), ("x = Transpose<perm=[0,3,1,2]>(given)", x.transpose(0, 2, 3, 1))]:
        feeds = {"given": np.ascontiguousarray(given)}
        model = model_of(f"{lead} {body}", feeds, opset, outputs, weights)
        assert_matches_runtime(model, feeds, through_reference(load_onnx(model), feeds))


CASES = [
    *(
        (f"y = {op}{axis}(x)", opset, {})
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for axis in ("", "<axis=2>")
        for opset in (9, 11, 13)
    ),
    *(
        (f"y = Reduce{op}<axes=[3,1], keepdims=0>(x)", 11, {})
        for op in ("Sum", "Mean", "Max", "L1", "L2", "Prod", "LogSumExp")
    ),
    ("y = ReduceMean<axes=[-2]>(x)", 17, {}),
    ("y = ReduceSum(x, a)", 13, {"a": ints([-1])}),
    ("y = ReduceMin(x)", 9, {}),
    ("i = Mul(x, k) j = Cast<to=6>(i) y = ReduceMean<axes=[2]>(j)", 13, {"k": floats(9)}),
    ("i = Mul(x, k) j = Cast<to=7>(i) y = Div(j, d)", 13, {"k": floats(9), "d": ints([-2, 3, 1, -5, 7, 2])}),
    ("y = ArgMax<axis=2, keepdims=0>(x)", 9, {}),
    ("y = Clip<min=-0.5>(x)", 9, {}),
    ('y = Clip(x, "", high)', 11, {"high": floats(0.25)}),
    ("y = Slice<starts=[1,-3], ends=[99,-1], axes=[1,3]>(x)", 9, {}),
    (
        "y = Slice(x, s, e, a, t)",
        10,
        {"s": ints([-1, -99]), "e": ints([-(2**63), -99]), "a": ints([2, 3]), "t": ints([-2, -1])},
    ),
    ('y = Pad<pads=[0,0,1,2,0,0,3,0], mode="reflect">(x)', 9, {}),
    ("y = Pad<pads=[0,1,-1,2,0,0,3,-2], value=2.5>(x)", 9, {}),
    ('y = Pad<mode="edge">(x, p)', 11, {"p": ints([0, 0, -2, 2, 0, 0, 3, -1])}),
    ("u = Unsqueeze<axes=[0,5]>(x) y = Squeeze<axes=[5]>(u)", 9, {}),
    ("u = Unsqueeze<axes=[-1,1]>(x) y = Squeeze(u)", 11, {}),
    ("a, y = Split<axis=2, split=[3,4]>(x)", 9, {}),
    ("a, y = Split<axis=-1>(x)", 11, {}),
    ("y = Flatten<axis=-1>(x)", 11, {}),
    ("y = Reshape(x, s)", 9, {"s": ints([0, -1, 0])}),
    ("y = Concat<axis=-3>(x, c, x)", 11, {"c": normal(2, 1, 7, 6)}),
    ("y = Gather<axis=2>(x, i)", 11, {"i": ints(-2)}),
    ("y = Gather<axis=1>(x, i)", 11, {"i": ints([[-1, 0], [2, -4]])}),
    ("y = ScatterND(x, i, u)", 11, {"i": ints([[1, -1], [0, 2]]), "u": normal(2, 7, 6)}),
    ("y = PRelu(x, s)", 9, {"s": normal(4, 1, 1)}),
    ("y = Dropout<ratio=0.7>(x)", 9, {}),
    ("y = DepthToSpace<blocksize=2>(x)", 9, {}),
    ("y = LRN<size=3, alpha=0.5>(x)", 9, {}),
    ("y = BatchNormalization<epsilon=0.1>(x, g, b, m, v)", 9, CHANNELS),
    ("y = InstanceNormalization(x, g, b)", 9, CHANNELS),
    ("y = GroupNormalization<num_groups=2>(x, g, b)", 21, CHANNELS),
    ("y = LayerNormalization<axis=2>(x, s)", 17, {"s": normal(7, 6)}),
    ("y = GlobalLpPool<p=3>(x)", 9, {}),
    ("f = Flatten(x) y = Gemm<alpha=0.5, beta=2.0, transB=1>(f, w, c)", 9, {"w": normal(3, 168), "c": normal(2, 1)}),
    ("y = Conv<group=2, dilations=[2,1], strides=[1,2], pads=[2,0,1,1]>(x, w)", 9, {"w": normal(6, 2, 3, 2)}),
    ("y = Conv<group=4>(x, w, b)", 11, {"w": normal(4, 1, 3, 3), **CHANNELS}),
    (
        "y = ConvTranspose<group=2, strides=[2,3], dilations=[2,2], pads=[1,0,2,1], output_padding=[1,2]>(x, w)",
        9,
        {"w": normal(4, 3, 3, 4)},
    ),
    *(
        ("y = ConvTranspose<strides=[2,2], output_shape=[14,12]>(x, w)", opset, {"w": normal(4, 2, 3, 3)})
        for opset in (9, 11)
    ),
    *(
        (f'y = {op}<kernel_shape=[3,4], strides=[2,3], auto_pad="{pad}">({inputs})', opset, {"w": normal(4, 4, 3, 4)})
        for op, inputs in [("Conv", "x, w"), ("ConvTranspose", "x, w"), ("MaxPool", "x"), ("AveragePool", "x")]
        for pad in ("SAME_UPPER", "SAME_LOWER", "VALID")
        for opset in (9, 19)
    ),
    *(
        (f"y = {op}kernel_shape=[2,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)", opset, {})
        for op in ("MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, ")
        for opset in (10, 19)
    ),
    *(
        (f'y = {op}<mode="{mode}">(x, s)', opset, {"s": floats([1, 1, *scales])})
        for op, opset, scales in [("Upsample", 9, [2, 1.5]), ("Resize", 10, [1.7, 3]), ("Resize", 10, [0.6, 0.5])]
        for mode in ("nearest", "linear")
    ),
    *(
        (f'y = Upsample<mode="{mode}", scales=[1.0, 1.0, 2.0, 1.7]>(x)', opset, {})
        for mode in ("nearest", "linear")
        for opset in (7, 8)
    ),
]


@pytest.mark.parametrize(("body", "opset", "weights"), CASES, ids=[f"{body} @{opset}" for body, opset, _ in CASES])
def test_operator(body, opset, weights):
    compare(body, opset, weights)


@pytest.mark.parametrize("order", [0, 1])
def test_max_pool_indices(order):
    body = f"y, i = MaxPool<kernel_shape=[3,2], strides=[2,1], pads=[1,0,1,1], storage_order={order}>(x)"
    compare(body, 12, outputs=("y", "i"), x=X.round())


COORDINATES = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
FILTERS = ['mode="linear"', 'mode="cubic"', *(f'nearest_mode="{mode}"' for mode in ROUNDINGS)]


@pytest.mark.parametrize("how", FILTERS)
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_resize(coordinates, how):
    node = f'y = Resize<coordinate_transformation_mode="{coordinates}", {how}>'
    for scales in ([2, 0.5], [0.6, 1.5]):
        compare(f"{node}(x, none, s)", 11, {"none": floats([]), "s": floats([1, 1, *scales])})
    # From 7 elements to 1, ONNX Runtime's float32 ratio falls just short of the centre element, which `floor` misses.
    height = 14 if how == 'nearest_mode="floor"' else 1
    compare(f"{node}(x, none, none, s)", 11, {"none": floats([]), "s": ints([2, 4, height, 16])})
