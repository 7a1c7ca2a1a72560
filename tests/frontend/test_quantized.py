"""Quantised files, against ONNX Runtime's unfused operators and against exact arithmetic."""

import platform

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_models import floats, model_of, normal, with_dimensions

import tilewright as tw

RANDOM = np.random.default_rng(0)
M = "com.microsoft."


def codes(dtype, *shape, largest=None):
    """ONNX Runtime's own products saturate on AVX2, unless signed weights keep to seven bits."""
    limits = ml_dtypes.iinfo(dtype)
    return RANDOM.integers(max(limits.min, -(largest or 999)), largest or limits.max, shape, endpoint=True).astype(
        dtype
    )


def scales(*shape, around=0.02):
    return RANDOM.uniform(around / 2, around * 2, shape).astype(np.float32)


def quantised(body, inputs, weights, opset=21):
    model = model_of(body, inputs, opset, weights={name: np.asarray(value) for name, value in weights.items()})
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def theirs(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)[0]


def built(model, **options):
    return tw.build(tw.load_onnx(model), threads=1, **options)


def assert_close(found, wanted):
    """A code may be off by one where the real value is next to a tie."""
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape) and wanted.min() < wanted.max()
    if wanted.dtype.kind == "f":
        assert_allclose(found, wanted, atol=1e-5 * abs(wanted).max(), rtol=0)
    else:
        assert_allclose(found, wanted, atol=found.dtype != np.int32, rtol=0)
        assert np.mean(found != wanted) < 0.02


def held_bytes(kernel):
    sizes = [
        np.prod(each.shape) * each.dtype.bytes
        for each in kernel.artifact.parameters
        if each.role in ("constant", "prepared") and not each.setup_only
    ]
    return sum(sizes)


IMAGE, LAST, ROWS = codes(np.uint8, 2, 6, 9, 9), codes(np.uint8, 2, 9, 9, 6), codes(np.uint8, 5, 40)
WEIGHTS = {
    "s": floats(0.03),
    "z": np.uint8(121),
    "t": floats(0.11),
    "u": np.uint8(99),
    "wide": floats(0.9),
    "small": floats(1 / 256),
    "zero": np.uint8(0),
    "w": codes(np.int8, 40, 19, largest=63),
    "turned": codes(np.int8, 19, 40, largest=63),
    "unsigned": codes(np.uint8, 40, 19),
    "ws": scales(19),
    "wz": np.zeros(19, np.int8),
    "uz": codes(np.uint8, 19),
    "bias": RANDOM.integers(-5000, 5000, 19).astype(np.int32),
    "real": normal(19),
    "taps": codes(np.int8, 19, 6, 3, 3, largest=63),
    "each": codes(np.int8, 6, 1, 3, 3, largest=63),
    "es": scales(6),
    "ez": np.zeros(6, np.int8),
    "other": codes(np.uint8, 40),
    "more": codes(np.uint8, 5, 40),
    "where": RANDOM.random((5, 40)) < 0.5,
    "low": floats(0),
    "high": floats(6),
}
WEIGHTS["bs"] = WEIGHTS["ws"] * WEIGHTS["s"]
REAL = "r = DequantizeLinear(x, s, z) "
CONVOLVED = REAL + (
    "k = DequantizeLinear<axis=0>(taps, ws, wz) b = DequantizeLinear<axis=0>(bias, bs) "
    "c = Conv<pads=[1,1,1,1], strides=[2,1]>(r, k, b) "
)
FUSED = {
    "conv": (IMAGE, CONVOLVED + "y = QuantizeLinear(c, wide, u)"),
    "conv, relu": (IMAGE, CONVOLVED + "d = Relu(c) y = QuantizeLinear(d, t, u)"),
    "conv, clip": (IMAGE, CONVOLVED + "d = Clip(c, low, high) y = QuantizeLinear(d, t, u)"),
    "conv to floats": (IMAGE, CONVOLVED + "y = Tanh(c)"),
    "depthwise": (
        IMAGE,
        REAL + "k = DequantizeLinear<axis=0>(each, es, ez) c = Conv<group=6, pads=[1,1,1,1]>(r, k) "
        "y = QuantizeLinear(c, t, u)",
    ),
    "matmul": (ROWS, REAL + "k = DequantizeLinear(unsigned, ws, uz) c = MatMul(r, k) y = QuantizeLinear(c, wide, u)"),
    "gemm": (ROWS, REAL + "k = DequantizeLinear<axis=0>(turned, ws) y = Gemm<transB=1, alpha=0.5>(r, k, real)"),
    "QLinearConv": (IMAGE, "y = QLinearConv<pads=[1,0,1,0]>(x, s, z, taps, ws, wz, wide, u, bias)"),
    "QLinearConv, channels last": (LAST, f"y = {M}QLinearConv<channels_last=1>(x, s, z, taps, ws, wz, wide, u, bias)"),
    "QLinearMatMul": (ROWS, "y = QLinearMatMul(x, s, z, w, ws, wz, wide, u)"),
    "MatMulInteger": (ROWS, "y = MatMulInteger(x, unsigned, z, uz)"),
    "QGemm": (ROWS, f"y = {M}QGemm<transB=1, alpha=0.5>(x, s, z, turned, ws, wz, bias, wide, u)"),
    "QGemm to floats": (ROWS, f"y = {M}QGemm(x, s, z, w, ws, wz, bias)"),
    "MatMulIntegerToFloat": (ROWS, f"y = {M}MatMulIntegerToFloat(x, unsigned, s, ws, z, uz, real)"),
    "DynamicQuantizeMatMul": (normal(2, 5, 40), f"y = {M}DynamicQuantizeMatMul(x, w, ws, wz, real)"),
    "dynamic": (
        normal(2, 5, 40),
        "q, a, b = DynamicQuantizeLinear(x) i = MatMulInteger(q, w, b, wz) f = Cast<to=1>(i) m = Mul(a, ws) "
        "y = Mul(f, m)",
    ),
}
OTHERS = {
    "scales along the sum": (ROWS[:, :19], REAL + "k = DequantizeLinear<axis=0>(turned, ws) y = MatMul(r, k)"),
    "MaxPool": (IMAGE, REAL + "p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(r) y = QuantizeLinear(p, s, z)"),
    "Transpose": (IMAGE, REAL + "p = Transpose(r) y = QuantizeLinear(p, t, z)"),
    "QLinearAdd": (ROWS, f"y = {M}QLinearAdd(x, s, z, other, t, u, t, z)"),
    "QLinearMul": (ROWS, f"y = {M}QLinearMul(x, s, z, other, t, u, wide, z)"),
    "QLinearSigmoid": (ROWS, f"y = {M}QLinearSigmoid(x, s, z, small, zero)"),
    "QLinearLeakyRelu": (ROWS, f"y = {M}QLinearLeakyRelu<alpha=0.2>(x, s, z, t, u)"),
    "QLinearSoftmax": (ROWS, f"y = {M}QLinearSoftmax<axis=-1, opset=13>(x, s, z, small, zero)"),
    "QLinearGlobalAveragePool": (LAST, f"y = {M}QLinearGlobalAveragePool<channels_last=1>(x, s, z, small, u)"),
    "QLinearAveragePool": (IMAGE, f"y = {M}QLinearAveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x, s, z, t, u)"),
    "QLinearConcat": (ROWS, f"y = {M}QLinearConcat<axis=0>(t, u, x, s, z, more, t, z)"),
    "QLinearWhere": (ROWS, f"y = {M}QLinearWhere(where, x, s, z, more, t, z, t, u)"),
}


@pytest.mark.parametrize("name", [*FUSED, *OTHERS])
def test_against_onnx_runtime(name):
    x, body = (FUSED | OTHERS)[name]
    model = quantised(body, feeds := {"x": x}, WEIGHTS)
    kernel = built(model)
    assert_close(kernel(x), theirs(model, feeds))
    assert ("acc: int32" in kernel.source("loops") or "local: int32" in kernel.source("loops")) == (name in FUSED)


def test_the_mean_of_codes():
    model = quantised(f"y = {M}QLinearReduceMean<axes=[1], keepdims=0>(x, s, z, small, u)", {"x": ROWS}, WEIGHTS)
    assert_close(
        built(model)(ROWS), np.clip(np.rint((ROWS - 121.0).mean(1) * 0.03 * 256) + 99, 0, 255).astype(np.uint8)
    )


@pytest.mark.parametrize("target", ["llvm", "llvm -mcpu=x86-64"][: 1 + (platform.machine() == "x86_64")])
def test_integer_products_never_saturate(target):
    x, w = np.full((3, 512), 255, np.uint8), np.tile(np.int8([[127, -128]]), (512, 16))
    kernel = built(quantised("y = MatMulInteger(x, w)", {"x": x}, {"w": w}), target=target)
    assert_array_equal(kernel(x), x.astype(int) @ w)


def test_dynamic_quantising_sees_only_the_request():
    x, body = FUSED["dynamic"]
    model = with_dimensions(quantised(body, {"x": x}, WEIGHTS), x=["batch", "length", 40])
    kernel = built(model)
    for x in (normal(1, 1, 40), normal(3, 37, 40), abs(normal(2, 5, 40)) + 1):
        assert_close(kernel(x), theirs(model, {"x": x}))
    assert_array_equal(kernel(np.zeros((1, 2, 40), np.float32)), np.zeros((1, 2, 19)))


def blocks(bits=4, level=0, zeros="", depth=96, columns=40, block=32):
    """A MatMulNBits with open rows, and its weights as floats."""
    count = -(-depth // block)
    fields, steps = RANDOM.integers(0, 2**bits, (columns, count, block)), scales(columns, count)
    origins = RANDOM.integers(0, 2**bits, steps.shape) if zeros else np.full(steps.shape, 2 ** (bits - 1))

    def packed(values):
        values = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % (8 // bits))])
        return sum(values[..., n :: 8 // bits] << n * bits for n in range(8 // bits)).astype(np.uint8)

    weights = {"w": packed(fields), "s": steps, "z": floats(origins) if zeros == "float" else packed(origins)}
    settings = f"K={depth}, N={columns}, bits={bits}, block_size={block}, accuracy_level={level}"
    model = quantised(f"y = {M}MatMulNBits<{settings}>(x, w, s{', z' * bool(zeros)})", {"x": normal(1, depth)}, weights)
    real = ((fields - origins[..., None]) * steps[..., None]).reshape(columns, -1)[:, :depth].T
    return with_dimensions(model, x=["rows", depth]), real


@pytest.mark.parametrize(
    ("bits", "level", "zeros", "depth"),
    [
        (4, 0, "", 96),
        (4, 4, "", 96),
        (4, 4, "packed", 80),
        (4, 0, "float", 80),
        (8, 4, "packed", 96),
        (8, 1, "", 96),
        (2, 4, "packed", 96),
    ],
)
def test_weights_in_blocks_serve_one_row_and_many(bits, level, zeros, depth):
    model, real = blocks(bits, level, zeros, depth)
    kernel = built(model)
    for rows in (1, 35):
        x = rounded = normal(rows, depth)
        if level == 4:
            parts = np.pad(x, [(0, 0), (0, -depth % 32)]).reshape(rows, -1, 32)
            largest = abs(parts).max(-1, keepdims=True)
            rounded = (np.rint(parts * (127 / largest)) * (largest / 127)).reshape(rows, -1)[:, :depth]
        assert_close(kernel(x), floats(rounded @ real))
    assert_array_equal(kernel(np.zeros((2, depth), np.float32)), np.zeros((2, 40)))


@pytest.mark.parametrize("level", [0, 4])
def test_four_bit_weights_stay_small(level):
    model, real = blocks(level=level, depth=512, columns=256)
    assert real.size / 2 < held_bytes(built(model)) < real.size * 0.8


@pytest.mark.parametrize(("dtype", "bits"), [(ml_dtypes.int4, 4), (np.int8, 8), (np.float16, 16)])
def test_weights_that_are_only_widened_stay_small(dtype, bits):
    w, s, x = codes(ml_dtypes.int4, 512, 384).astype(dtype), scales(8, 384), normal(3, 512)
    widen = "k = Cast<to=1>(w)" if bits == 16 else "k = DequantizeLinear<axis=0, block_size=64>(w, s)"
    kernel = built(with_dimensions(quantised(f"{widen} y = MatMul(x, k)", {"x": x}, {"w": w, "s": s}), x=["rows", 512]))
    assert_close(kernel(x), floats(x.astype(float) @ (w.astype(float) * (1 if bits == 16 else s.repeat(64, 0)))))
    assert w.size * bits / 8 <= held_bytes(kernel) < w.size * (bits + 1) / 8


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, np.uint8])
def test_a_table_in_blocks_is_gathered(dtype):
    table = codes(dtype, 50, 32 if dtype == np.uint8 else 64)
    feeds, weights = {"x": np.array([[3, -1, 49, 0]])}, {"table": table, "s": scales(50, 2)}
    model = quantised(f"y = {M}GatherBlockQuantized<block_size=32>(table, x, s)", feeds, weights)
    kernel = built(model)
    assert_close(kernel(feeds["x"]), theirs(model, feeds))
    with pytest.raises(tw.CallError, match="50"):
        kernel(feeds["x"] + 1)


NBITS = M + "MatMulNBits<K=40, N=19, block_size={}>(f, {}, {})"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("QuantizeLinear(f, low, z)", "has a zero"),
        ("DequantizeLinear(x, nan, z)", "not finite"),
        ("DequantizeLinear(x, ws)", r"scale .* shape \(19,\)"),
        ("DequantizeLinear(unsigned, ws, z)", "zero point"),
        ("DequantizeLinear(w, ws, uz)", "int8"),
        ("DequantizeLinear<block_size=-2>(x, s)", "block size"),
        ("DequantizeLinear<block_size=7>(x, two)", "does not fit"),
        ("DequantizeLinear<axis=5>(w, ws)", "5"),
        ("MatMulInteger(x, w, uz)", "zero point"),
        ("QLinearConv(image, s, z, taps, es, ez, t, u)", "scale"),
        (NBITS.format(24, "packed", "ws"), "power of two"),
        (NBITS.format(32, "packed", "ws"), "scales"),
        (NBITS.format(64, "unsigned", "ws"), "weights"),
        (NBITS.format(64, "packed", "ws, other"), "zero points"),
        (M + "QLinearAdd(x, s, z, x, s, z)", "scale"),
    ],
)
def test_malformed_parameters_are_named_with_their_node(call, message):
    more = {"nan": floats(np.nan), "two": scales(5, 2), "packed": codes(np.uint8, 19, 1, 32)}
    model = quantised(f"y = {call}", {"x": ROWS, "f": normal(5, 40), "image": IMAGE}, WEIGHTS | more)
    model.graph.node[0].name = "the culprit"
    with pytest.raises(tw.ModelImportError, match=f"{message}.*: at 'the culprit'"):
        built(model)
