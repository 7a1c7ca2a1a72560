"""Types and extreme values: a result has ONNX's type, and nothing on the way to it overflows or drops digits."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_cases import through_build, through_reference
from onnx_models import floats, ints, model_of

from tilewright.frontend import load_onnx
from tilewright.frontend.schemas import type_rules
from tilewright.ir import dtype as dt


def run(body, feeds, weights=None, opset=22, through=through_reference):
    return through(load_onnx(model_of(body, feeds, opset, weights=weights)), feeds)["y"]


def halves(values):
    return np.array(values, np.float16)


def exact_power(base, exponent, dtype):
    """None where an integer result does not fit."""
    if abs(base) == 1:
        return base if exponent % 2 else 1
    if abs(exponent) > 255:
        if not dtype.is_float:
            return None if exponent > 0 else 0
        return math.copysign(math.inf if exponent > 0 else 0, base if exponent % 2 else 1)
    power = Fraction(base) ** exponent
    if dtype.is_float:
        return dtype.convert(float(power))
    return int(power) if dtype.convert(int(power)) == int(power) else None


@pytest.mark.parametrize("base_type", sorted(type_rules("Pow", 15, 2)[0].dtypes))
def test_powers_of_every_pair_of_types(base_type):
    feeds, weights, nodes, expected = {}, {}, [], {}
    bases = [-1, -3, 2]
    feeds["x"] = np.array(bases, base_type.numpy)[:, None]
    for dtype in sorted(type_rules("Pow", 15, 2)[1].dtypes):
        wanted = [0, 3, -1, -3, 19, 39, 255, 2049, 2**24 + 1, 2**32, 2**53 + 1, -(2**63) + 1, 2**64 - 1]
        exponents = [n for n in wanted if dtype.convert(n) == n]
        feeds[dtype + "s"] = np.array(exponents, dtype.numpy)
        weights[dtype + "c"] = feeds[dtype + "s"][-1]
        for name, used in ((dtype + "s", exponents), (dtype + "c", exponents[-1:])):
            nodes.append(f"y{name} = Pow(x, {name})")
            expected[f"y{name}"] = [exact_power(*pair, base_type) for pair in itertools.product(bases, used)]
    model = load_onnx(model_of(" ".join(nodes), feeds, 15, list(expected), weights))
    through = through_build if base_type == "float32" else through_reference
    for name, actual in through(model, feeds).items():
        assert actual.dtype.name == base_type
        pairs = [
            (got.item(), right) for got, right in zip(actual.flat, expected[name], strict=True) if right is not None
        ]
        compare = assert_allclose if base_type.is_float else assert_array_equal
        compare(*zip(*pairs, strict=True), err_msg=name)


def test_a_power_keeps_the_digits_of_a_wider_exponent():
    feeds = {"x": floats([2, -1, -0.0]), "n": np.array([100.000003, 2**24 + 1, -(2**24) - 1])}
    assert_allclose(run("y = Pow(x, n)", feeds), [2**100.000003, -1, -np.inf], rtol=1e-7)
    assert_array_equal(run("y = Pow(x, n)", {"x": ints([9, 2]), "n": floats([0.5, 70])}), [3, 2**63 - 1])


def convolution_and_norm(dtype, x, w, gain, mean=0, variance=0, operator="Conv"):
    numbers = {"w": [[[w]]], "g": [gain], "b": [0], "m": [mean], "v": [variance]}
    weights = {name: np.array(value, dtype) for name, value in numbers.items()}
    body = f"c = {operator}(x, w) y = BatchNormalization(c, g, b, m, v)"
    return run(body, {"x": np.array([[[x]]], dtype)}, weights, through=through_build)


@pytest.mark.parametrize(
    ("dtype", "x", "w", "gain", "mean", "variance"),
    [
        (np.float16, 0.004, 30, 20, 0, 0),
        (np.float16, 6e4, 1e-4, 1e-2, 0, 1e4),
        (np.float16, 1001, 1, 100, 1000, 1),
        (ml_dtypes.bfloat16, 129, 1, 1.7, 128, 1),
        (np.float32, 1e-30, 1e37, 20, 0, 0),
        (np.float32, 1e30, 1e-30, 1e-20, 0, 1),
        (np.float32, np.inf, 1e-30, 1e-20, 0, 1),
        (np.float32, 1e7 + 1, 1, 1.1, 1e7, 1),
        (np.float32, 3, 1, 1e38, 4, 1),
    ],
)
@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_a_batch_norm_after_a_convolution(operator, dtype, x, w, gain, mean, variance):
    actual = convolution_and_norm(dtype, x, w, gain, mean, variance, operator)
    x, w, gain, mean, variance = np.array([x, w, gain, mean, variance], dtype).astype(float)
    assert actual.dtype == dtype
    expected = (x * w - mean) * gain / math.sqrt(variance + 1e-5)
    assert_allclose(actual.astype(float), expected, rtol=2 * dt.parse(actual.dtype).epsilon)


BIG = halves([[300, 300]])
ONES = {"g": halves([1]), "b": halves([0])}


@pytest.mark.parametrize(
    ("body", "feeds", "opset", "expected"),
    [
        ("y = Gemm<alpha=0.125, transB=1>(x, x)", {"x": BIG}, 13, [[22500]]),
        ("y = Gemm<transB=1>(x, w, c)", {"x": BIG, "w": BIG / 2, "c": halves([-6e4])}, 13, [[30000]]),
        ("y = Conv(x, x, b)", {"x": halves([[[300]]]), "b": halves([-6e4])}, 22, [[[30000]]]),
        ("y = ConvTranspose(x, x, b)", {"x": halves([[[300]]]), "b": halves([-6e4])}, 22, [[[30000]]]),
        ('y = Einsum<equation="ij,ij,i->i">(x, x, s)', {"x": BIG, "s": halves([0.125])}, 13, [22500]),
        ("y = Mean(x, x)", {"x": halves([6e4])}, 13, [6e4]),
        ("y = BatchNormalization<epsilon=1e-12>(x, g, b, b, b)", {"x": halves([[2**-10]]), **ONES}, 15, [[976.5]]),
        (
            "y, m, v = BatchNormalization<training_mode=1>(x, g, b, b, g)",
            {"x": halves([[0], [900]]), **ONES},
            15,
            [[-1], [1]],
        ),
        ("y = Clip<min=0.0>(x)", {"x": halves([-1, 6e4])}, 7, [0, 6e4]),
        ("y = Elu<alpha=1e6>(x)", {"x": halves([-(2**-10)])}, 22, [-976]),
    ],
)
def test_16_bit_operators_round_once(body, feeds, opset, expected):
    assert_allclose(run(body, feeds, opset=opset), halves(expected), rtol=1e-3, strict=True)


LONG = 2**62 + 1


@pytest.mark.parametrize(
    ("body", "feeds", "expected"),
    [
        ("y = ReduceMean<keepdims=0>(x)", {"x": ints([LONG, LONG, LONG + 4])}, LONG + 1),
        ("y = ReduceMean<keepdims=0>(x)", {"x": ints([-LONG, -LONG, -LONG - 4])}, -LONG - 1),
        ("y = ReduceMean<keepdims=0>(x)", {"x": np.uint64([2**64 - 1, 2**64 - 3])}, 2**64 - 2),
        ("y = Gemm<alpha=-1.0, beta=2.0>(x, w, w)", {"x": ints([[LONG]]), "w": ints([[1]])}, [[2 - LONG]]),
        ("y = Gemm<alpha=0.5>(x, w)", {"x": np.int32([[2**30 + 2]]), "w": np.int32([[1]])}, [[2**29 + 1]]),
        ("y = Shrink<bias=1.5>(x)", {"x": ints([LONG, 0, -LONG, 1])}, [LONG - 2, 0, 2 - LONG, 0]),
        (
            'y = Resize<coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7.0>(x, r, "", s)',
            {"x": ints([LONG, 1]), "r": floats([0, 2]), "s": ints([3])},
            [LONG, 1, 7],
        ),
    ],
)
def test_integers_never_pass_through_a_float_that_is_too_short(body, feeds, expected):
    assert_array_equal(run(body, feeds), np.array(expected, feeds["x"].dtype), strict=True)


@pytest.mark.parametrize(
    "node",
    [
        *(f"Reduce{kind}(x)" for kind in ("Sum", "Prod", "Mean", "L1", "L2", "SumSquare", "Max")),
        *(f"{operator}(x, x)" for operator in ("MatMul", "Gemm", "Div", "Mod", "PRelu", "Max", "Sum", "Mean")),
        *(f"{operator}(x)" for operator in ("Abs", "Erf", "Relu", "Shrink", "Sign")),
        "CumSum(x, axis)",
        "CumProd(x, axis)",
        'Einsum<equation="ij->i">(x)',
        'Einsum<equation="ij,jk,kl">(x, x, x)',
    ],
)
def test_a_result_has_the_type_of_its_operands(node):
    operator = node.partition("(")[0].partition("<")[0]
    opset = min(onnx.defs.onnx_opset_version(), 29)
    if not onnx.defs.has(operator):
        pytest.skip("the installed onnx is older than this operator")
    for dtype in type_rules(operator, opset, 1)[0].dtypes:
        feeds = {"x": np.ones((2, 2), dtype.numpy)}
        model = load_onnx(model_of(f"y = {node}", feeds, opset, weights={"axis": ints(0)}))
        assert model.specialize().outputs["y"].dtype == dtype


SCALARS = {"tiny": floats(1e-25), "half": floats(0.5), "zero": floats(0), "hidden": floats([[0, 0], [-np.inf] * 2])}
EYE = floats([[1, 0], [0, 1]])


@pytest.mark.parametrize(
    ("scores", "size"),
    [
        ("a = Mul(q, half) b = Mul(q, half) s = MatMul(a, b)", 2e19),
        ("p = MatMul(q, q) a = Div(p, tiny) s = Div(a, tiny)", 1e-20),
    ],
)
def test_attention_keeps_its_scales_where_they_prevent_overflow(scores, size):
    actual = run(
        f"{scores} w = Softmax(s) y = MatMul(w, v)", {"q": EYE * size, "v": EYE}, SCALARS, through=through_build
    )
    assert_array_equal(actual, EYE)


def test_attention_keeps_a_nan_that_a_hidden_row_multiplies_by_zero():
    body = "s = Add(x, hidden) u = Softmax(s) bad = IsNaN(u) w = Where(bad, zero, u) y = MatMul(w, v)"
    actual = run(body, {"x": 0 * EYE, "v": floats([[np.inf, 1], [1, 3]])}, SCALARS, through=through_build)
    assert_array_equal(actual, [[np.inf, 2], [np.nan, 0]])


def test_a_batch_norm_with_parameters_for_each_element():
    x, gain = floats([[[1, 2], [3, 4]]]), floats([[1, 2], [3, 4]])
    actual = run("y = BatchNormalization<spatial=0, epsilon=0.0>(x, g, g, g, g)", {"x": 2 * x, "g": gain}, opset=7)
    assert_allclose(actual, [np.sqrt(gain) * gain + gain], rtol=1e-6)


@pytest.mark.parametrize("is_constant", [False, True])
def test_an_infinite_weight_of_a_transposed_convolution_reaches_only_its_own_outputs(is_constant):
    x, w = {"x": floats([[[1, 2]]])}, {"w": floats([[[np.inf, 1, 1]]])}
    feeds, weights = (x, w) if is_constant else (x | w, None)
    assert_array_equal(
        run("y = ConvTranspose(x, w)", feeds, weights, through=through_build), [[[np.inf, np.inf, 3, 2]]]
    )


def test_attention_scales_before_its_product():
    q, k = floats([[[[2e19] * 4]]]), floats([[[[6e18] * 4, [0] * 4]]])
    y = run("y = Attention(q, k, v)", {"q": q, "k": k, "v": floats([[[[5], [7]]]])}, opset=23, through=through_build)
    assert_array_equal(y, [[[[5]]]])
