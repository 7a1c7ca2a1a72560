"""Operators against NumPy, through the reference."""

import inspect
import math
from random import Random

import numpy as np
import pytest
import workloads
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from tilewright import ops, te
from tilewright.errors import DefinitionError
from tilewright.ir import ComputeOp, Dag
from tilewright.reference import reference


def run(operator, *arrays):
    inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    outputs = operator(*inputs)
    return reference([*inputs, *(outputs if isinstance(outputs, list) else [outputs])], *arrays)


def normal(*shape):
    return np.random.default_rng([*shape, 1]).standard_normal(shape)


def check(actual, wanted, tolerance=1e-9):
    assert actual.shape == np.shape(wanted)
    assert_allclose(actual, wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_workloads_match_their_answers(name):
    tensors = workloads.WORKLOADS[name](*workloads.SMALL[name])
    inputs = workloads.inputs_for(name, tensors)
    check(reference(tensors, *inputs), workloads.expected(name, workloads.SMALL[name], inputs), 1e-5)


def test_every_operator_takes_a_name():
    assert all("name" in inspect.signature(getattr(ops, name)).parameters for name in ops.__all__)
    x, w = te.placeholder((1, 4, 5, 5)), te.placeholder((4, 2, 3, 3))
    made = [ops.conv2d(x, w, groups=2, name="mine"), ops.softmax(x, name="mine"), ops.var(x, name="mine")]
    assert [tensor.name for tensor in made] == ["mine"] * 3


UFUNCS = [name for name in ops.__all__ if isinstance(getattr(np, name, None), np.ufunc) and name != "matmul"]


@pytest.mark.parametrize("name", UFUNCS)
def test_functions_that_numpy_has(name):
    ufunc, tested = getattr(np, name), 0
    samples = {
        "d": np.array([-np.inf, -7.5, -2, -0.5, 0, 0.1, 0.5, 1, 2.5, 3, np.inf, np.nan]),
        "i": np.array([-7, -2, -1, 0, 1, 2, 3, 31, 40], np.int32),
    }
    for code, values in samples.items():
        if any(types.startswith(code * ufunc.nin) for types in ufunc.types) and (name, code) != ("reciprocal", "i"):
            second = values[values >= 0] if (name, code) == ("power", "i") else values
            operands = [values[:, None], second][: ufunc.nin]
            with np.errstate(all="ignore"):
                wanted = ufunc(*operands)
            actual = run(getattr(ops, name), *operands)
            assert actual.dtype == wanted.dtype
            check(actual, wanted)
            tested += 1
    assert tested


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "hard_sigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "leaky_relu": lambda x: np.where(x < 0, x / 100, x),
    "elu": lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x),
    "gelu": lambda x: x * special.ndtr(x),
    "round": np.round,
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(name):
    x = np.array([-1000, -4, -2.5, -0.5, 0, 0.5, 1.5, 4, 1000])
    check(run(getattr(ops, name), x), ACTIVATIONS[name](x))


X = normal(3, 4, 5)
SAME_AS_NUMPY = [
    *(("reshape", shape) for shape in [(60,), (2, -1, 3), (3, 1, 20), (5, 4, 3)]),
    *(("transpose", axes) for axes in [None, (1, -1, 0)]),
    *(("tile", reps) for reps in [2, (2, 1), (2, 1, 0, 3)]),
    *(("flip", axis) for axis in [None, (0, -1)]),
    *((name, k) for name in ("tril", "triu") for k in (-1, 2)),
    *((name, axis) for name in ("sum", "prod", "min", "max", "mean", "var", "std") for axis in (None, -1, (0, 2), ())),
    *((name, axis) for name in ("argmax", "argmin", "all", "any") for axis in (None, 1)),
    *((name, axis) for name in ("cumsum", "cumprod") for axis in (0, -1)),
    ("expand_dims", (0, -1)),
    ("broadcast_to", (2, 3, 4, 5)),
    ("repeat", 3, 1),
    ("clip", -0.5, None),
    ("clip", 1, 0.5),
]


@pytest.mark.parametrize("case", SAME_AS_NUMPY, ids=str)
def test_operators_with_numpy_arguments(case):
    name, *arguments = case
    check(run(lambda x: getattr(ops, name)(x, *arguments), X), getattr(np, name)(X, *arguments))


@pytest.mark.parametrize(
    "key", [np.s_[1], np.s_[..., ::-2], np.s_[-1, None, 1:99, 2], np.s_[2:1], np.s_[0, 1, 2]], ids=str
)
def test_slices(key):
    check(run(lambda x: ops.strided_slice(x, key), X), X[key])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(mode):
    widths = [(0, 1), (9, 7), (2, 0)]
    check(run(lambda x: ops.pad(x, widths, mode=mode), X), np.pad(X, widths, mode))
    check(
        run(lambda x: ops.pad(x, [0, (-1, 4), -1], mode=mode), X),
        np.pad(X[:, 1:, 1:-1], [(0, 0), (0, 4), (0, 0)], mode),
    )


def test_joining_and_cutting():
    parts = [normal(2, n) for n in (3, 0, 1, 4, 2, 5)]
    check(run(lambda *xs: ops.concatenate(xs, -1), *parts), np.concatenate(parts, -1))
    check(run(lambda a, b: ops.stack([a, b], -1), X, -X), np.stack([X, -X], -1))
    for sections in (2, [1, 3]):
        for actual, wanted in zip(
            run(lambda x, s=sections: ops.split(x, s, 1), X), np.split(X, sections, 1), strict=True
        ):
            check(actual, wanted)
    check(run(lambda x: ops.squeeze(ops.flatten(x, 1)), X[:1]), X[0].ravel())
    assert_array_equal(reference([ops.arange(9, 0, -4)]), [9, 5, 1])


def test_indices_count_from_the_end():
    check(run(lambda x, i: ops.take(x, i, 1), X, np.array([[-1, 2], [3, -4]])), X.take([[3, 2], [3, 0]], 1))
    order = X.argsort(-1)
    check(run(lambda x, i: ops.take_along_axis(x, i, -1), X, order), np.sort(X, -1))


def test_argmax_ties_and_nan():
    x = np.array([[1, 5, 5, 0], [np.nan, 9, np.nan, 1], [-np.inf] * 4])
    assert_array_equal(run(lambda x: ops.argmax(x, 1), x), [1, 0, 0])
    assert_array_equal(run(lambda x: ops.argmax(x, 1, last=True), x), [2, 2, 3])


def test_variance_survives_a_large_mean():
    x = (1e4 + normal(4, 256)).astype(np.float32)
    check(run(lambda x: ops.var(x, 1, ddof=1), x), x.astype(float).var(1, ddof=1), 1e-4)


@pytest.mark.parametrize(
    "shapes", [((4,), (4,)), ((4,), (2, 4, 3)), ((3, 4), (4,)), ((2, 1, 3, 4), (5, 4, 1)), ((2, 0), (0, 3))]
)
def test_matmul(shapes):
    a, b = (normal(*shape) for shape in shapes)
    check(run(ops.matmul, a, b), a @ b)


def test_matmul_options():
    a, b = normal(2, 4, 3), normal(2, 5, 4)
    check(run(lambda a, b: ops.batch_matmul(a, b, True, True), a, b), a.mT @ b.mT)
    small = np.full((2, 300), 100, np.int8)
    assert_array_equal(run(lambda x, w: ops.dense(x, w, dtype="int32"), small, small), np.full((2, 2), 3_000_000))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("ba", [(2, 3)]),
        ("...ij, ...j", [(2, 1, 3, 4), (5, 4)]),
        ("ab,bc,cd,d->a", [(2, 3), (3, 4), (4, 5), (5,)]),
    ],
)
def test_einsum(equation, shapes):
    arrays = [normal(*shape) for shape in shapes]
    check(run(lambda *xs: ops.einsum(equation, *xs), *arrays), np.einsum(equation, *arrays))


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def test_softmax_and_norms():
    w, b = normal(4), normal(4)[::-1]
    check(run(lambda x: ops.softmax(x, 1), X * 500), special.softmax(X * 500, 1))
    check(run(lambda x: ops.log_softmax(x, (0, 2)), X * 500), special.log_softmax(X * 500, (0, 2)))
    check(run(lambda x: ops.logsumexp(x, 1), X * 500), special.logsumexp(X * 500, 1))
    check(run(lambda *t: ops.layer_norm(*t, axis=1), X, w, b), standardized(X, 1) * w[:, None] + b[:, None])
    check(run(ops.instance_norm, X, w, b), standardized(X, 2) * w[:, None] + b[:, None])
    check(run(ops.rms_norm, X), X / np.sqrt((X * X).mean(-1, keepdims=True) + 1e-5))
    check(run(ops.batch_norm, X, b, w * w), (X - b[:, None]) / np.sqrt(w * w + 1e-5)[:, None])
    grouped = standardized(X.reshape(3, 2, 10), 2).reshape(X.shape) * w[:, None]
    check(run(lambda x, w: ops.group_norm(x, 2, w), X, w), grouped)
    check(run(lambda x, w: ops.group_norm(x, 2, w, axis=-1), X.mT, w), grouped.mT)


def test_half_precision_is_widened_inside_an_operator():
    x = np.full((2, 4096), 300, np.float16)
    for operator, wanted in [(ops.mean, 300), (ops.softmax, 1 / 4096), (ops.rms_norm, 1)]:
        actual = run(operator, x)
        assert actual.dtype == np.float16 and (actual == wanted).all()


def test_attention():
    q, k, v, seen = normal(2, 5, 4), normal(2, 6, 4), normal(6, 3), normal(1, 6) > -1
    seen[0, 0] = True
    scores = np.where(seen & np.tri(5, 6, dtype=bool), q @ k.mT / 2, -np.inf)
    check(run(lambda *t: ops.attention(*t, causal=True), q, k, v, seen), special.softmax(scores, -1) @ v)


def taps_of(x, taps, stride, edges, dilation, fill):
    """For each tap, the strided view of the padded input that it sees."""
    padded = np.pad(x, [(0, 0), (0, 0), *edges], constant_values=fill)
    sizes = [
        (n - (k - 1) * d - 1) // s + 1 for n, k, s, d in zip(padded.shape[2:], taps, stride, dilation, strict=True)
    ]
    for tap in np.ndindex(*taps):
        cuts = (
            slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in zip(tap, sizes, stride, dilation, strict=True)
        )
        yield tap, padded[..., *cuts]


def geometry(seed):
    random = Random(seed)
    count = 1 + seed % 3
    taps, stride, dilation = ([random.randint(1, top) for _ in range(count)] for top in (4, 4, 3))
    edges = [(random.randint(0, k - 1), random.randint(0, k - 1)) for k in taps]
    space = [(k - 1) * d + random.randint(1, 6) for k, d in zip(taps, dilation, strict=True)]
    return space, taps, stride, edges, dilation


def last(x):
    return np.moveaxis(x, 1, -1)


@pytest.mark.parametrize("seed", range(36))
def test_convolution_and_its_adjoint(seed):
    space, taps, stride, edges, dilation = geometry(seed)
    groups, inputs, outputs = [(1, 3, 2), (2, 2, 3), (3, 1, 1), (2, 1, 2)][seed % 4]
    x, w = normal(2, groups * inputs, *space), normal(groups * outputs, inputs, *taps)
    bias = normal(groups * outputs)
    y = sum(
        np.einsum(
            "ngc...,gfc->ngf...",
            view.reshape(2, groups, inputs, *view.shape[2:]),
            w[..., *tap].reshape(groups, outputs, inputs),
        )
        for tap, view in taps_of(x, taps, stride, edges, dilation, 0)
    )
    y = y.reshape(2, -1, *y.shape[3:])
    options = {"stride": stride, "padding": edges, "dilation": dilation, "groups": groups}
    w_last = w.transpose(*range(2, w.ndim), 1, 0)
    check(run(lambda *t: ops.conv(*t, **options), x, w), y)
    check(run(lambda *t: ops.conv(*t, **options, channels_last=True), last(x), w_last, bias), last(y) + bias)

    probe = normal(*y.shape)
    options["output_padding"] = [
        (n + sum(e) - (k - 1) * d - 1) % s for n, k, s, e, d in zip(space, taps, stride, edges, dilation, strict=True)
    ]
    back = run(lambda *t: ops.conv_transpose(*t, **options), probe, w)
    assert back.shape == x.shape and math.isclose((back * x).sum(), (probe * y).sum(), rel_tol=1e-9)
    check(run(lambda *t: ops.conv_transpose(*t, **options, channels_last=True), last(probe), w_last), last(back))


@pytest.mark.parametrize("taps", [3, 4])
def test_a_transposed_convolution_skips_the_zeros_between_strides(taps):
    x, w = te.placeholder((1, 8, 32, 32)), te.placeholder((8, 8, taps, taps))
    needed = 2 * x.size * 8 * taps * taps
    assert needed <= Dag([x, w, ops.conv_transpose2d(x, w, stride=2)]).flops < 1.1 * needed


def test_padding_is_a_stage_only_when_there_is_some():
    x, w = te.placeholder((1, 2, 8, 8)), te.placeholder((4, 2, 3, 3))
    for padding, stages, size in [(0, 1, 3), ("valid", 1, 3), ("same", 2, 4)]:
        y = ops.conv2d(x, w, stride=2, padding=padding)
        assert sum(isinstance(op, ComputeOp) for op in Dag([x, w, y]).ops) == stages and y.shape[-1] == size


@pytest.mark.parametrize("seed", range(12))
def test_pooling(seed):
    space, *window = geometry(seed)
    x = normal(1, 2, *space)
    views = np.array([view for _, view in taps_of(x, *window, np.nan)])
    hit = ~np.isnan(views)
    check(run(lambda x: ops.max_pool(x, *window), x), np.where(hit, views, -np.inf).max(0))
    check(run(lambda x: ops.avg_pool(x, *window, channels_last=True), last(x)), last(np.nansum(views, 0) / len(views)))
    with np.errstate(invalid="ignore"):
        check(run(lambda x: ops.avg_pool(x, *window, count_include_pad=False), x), np.nansum(views, 0) / hit.sum(0))


def test_uneven_pooling():
    x = np.arange(5.0).reshape(1, 1, 5)
    check(run(lambda x: ops.avg_pool(x, 2, ceil_mode=True), x), [[[0.5, 2.5, 4]]])
    check(run(lambda x: ops.max_pool(x, 2, padding=1, ceil_mode=True), x), [[[0, 2, 4]]])
    check(run(lambda x: ops.adaptive_avg_pool(x, 3), x), [[[0.5, 2, 3.5]]])
    check(run(lambda x: ops.global_avg_pool(x, channels_last=True), X), X.mean(1, keepdims=True))
    check(run(ops.global_max_pool, X), X.max(2, keepdims=True))


IMAGE, FILTER = te.placeholder((1, 4, 5, 5), name="image"), te.placeholder((6, 4, 3, 3), name="filter")
REFUSALS = {
    "cannot broadcast": lambda: ops.add(IMAGE, FILTER),
    "needs a tensor, not ndarray": lambda: ops.sum(X),
    "axis 4, but there are 4": lambda: ops.softmax(IMAGE, 4),
    "an axis twice": lambda: ops.mean(IMAGE, (1, -3)),
    r"the shape \(7, -1\)": lambda: ops.reshape(IMAGE, (7, -1)),
    "its size is not 1": lambda: ops.squeeze(IMAGE, 1),
    "order of all 4": lambda: ops.transpose(IMAGE, (1, 0)),
    "differ only along axis 0": lambda: ops.concatenate([IMAGE, FILTER]),
    "3 equal parts": lambda: ops.split(IMAGE, 3, 1),
    "cannot index": lambda: ops.strided_slice(IMAGE, 1),
    "no mode 'mirror'": lambda: ops.pad(IMAGE, 1, mode="mirror"),
    "sum over 5 elements of one and 3": lambda: ops.matmul(IMAGE, FILTER),
    "both sizes": lambda: ops.einsum("abcd,ebcd", IMAGE, FILTER),
    "4 input channels in 2 groups": lambda: ops.conv2d(IMAGE, FILTER, groups=2),
    "stride of 'conv2d' must be 1 or 2 whole numbers": lambda: ops.conv2d(IMAGE, FILTER, stride=0),
    "spans 7 elements": lambda: ops.conv2d(IMAGE, FILTER, dilation=3),
    r"bias of 'conv2d' must have shape \(6,\)": lambda: ops.conv2d(IMAGE, FILTER, IMAGE),
    "and 3 more dimensions": lambda: ops.conv3d(IMAGE, FILTER),
    "needs floats": lambda: ops.layer_norm(IMAGE.astype("int32")),
    "3 equal groups": lambda: ops.group_norm(IMAGE, 3),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises(DefinitionError, match=message):
        REFUSALS[message]()
