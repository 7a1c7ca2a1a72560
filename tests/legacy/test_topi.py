"""Each operator against NumPy, and the stages that old logs count on."""

import numpy as np
import pytest
from legacy.legacy_helpers import run
from numpy.lib.stride_tricks import sliding_window_view

import tilewright as tw
import tilewright.legacy as tvm
from tilewright.legacy import te, topi
from tilewright.legacy.topi import nn
from tilewright.legacy.topi.testing import conv2d_nchw_python as conv
from tilewright.legacy.topi.testing import conv2d_nhwc_python, dilate_python, softmax_python

IMAGE, MATRIX = (2, 4, 7, 6), (3, 4)


def windows(x, fill):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=fill)
    return sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]


def depthwise(x, w):
    return conv(x, w.reshape(8, 1, 3, 3), 2, 1, 4)


def flipped(w):
    return w.swapaxes(0, 1)[..., ::-1, ::-1]


def standardised(x, mean, variance):
    return (x - mean) / np.sqrt(variance + 1e-5)


def positions(x):
    return topi.cast(x * 9, "int32")


# fmt: off
CASES = {
    "floor_mod": (lambda a, b: topi.floor_mod(a, b), np.mod, [MATRIX, (4,)], "T_floor_mod"),
    "where": (lambda a, b: topi.where(topi.less(a, b), a, 2.0), lambda a, b: np.where(a < b, a, 2), [MATRIX, (3, 1)],
              "T_less T_where"),
    "clip": (lambda a: topi.clip(a, -0.2, 0.3), lambda a: a.clip(-0.2, 0.3), [MATRIX], "compute"),
    "elemwise_sum": (lambda a: topi.elemwise_sum([a, a, topi.full_like(a, 3)]), lambda a: 2 * a + 3, [MATRIX],
                     "T_full_like T_elemwise_sum"),
    "max": (lambda a: topi.max(a, (3, 1), True), lambda a: a.max((1, 3), keepdims=True), [IMAGE], "x_red"),
    "argmin": (lambda a: topi.argmin(a, 2), lambda a: a.argmin(2), [IMAGE], "x_red_temp x_red"),
    "last argmax": (lambda a: topi.argmax(topi.full_like(a, -1), None, False, True), lambda a: 11, [MATRIX], None),
    "reshape": (lambda a: topi.reshape(a, (2, 6)), lambda a: a.reshape(2, 6), [MATRIX], "T_reshape"),
    "axes": (lambda a: topi.squeeze(topi.transpose(topi.expand_dims(a, -2, 2))), lambda a: a.T, [MATRIX],
             "T_expand_dims T_transpose T_squeeze"),
    "stack": (lambda a: topi.stack(topi.split(topi.concatenate([a, a]), 3), -1),
              lambda a: np.stack(np.split(np.concatenate([a, a]), 3), -1), [MATRIX], None),
    "slice": (lambda a: topi.strided_slice(a, [5, 1], [0, 9], [-2], [2, 1]), lambda a: a[:, 1:, 5:0:-2], [IMAGE],
              "T_strided_slice"),
    "take": (lambda a, b: topi.take(a, positions(b), 1), lambda a, b: a.take((b * 9).astype(int), 1, mode="clip"),
             [MATRIX, (2, 5)], None),
    "flat take": (lambda a, b: topi.take(a, positions(b), mode="wrap"),
                  lambda a, b: a.take((b * 9).astype(int), mode="wrap"), [MATRIX, (5,)], None),
    "repeats": (lambda a: topi.flip(topi.tile(topi.repeat(a, 2, 1), (2, 1))),
                lambda a: np.tile(a.repeat(2, 1), (2, 1))[::-1], [MATRIX], "T_repeat T_tile T_reverse_sequence"),
    "matmul": (lambda a, b: topi.matmul(a, b, True, True), lambda a, b: a.T @ b.T, [MATRIX, (5, 3)], "T_matmul"),
    "tensordot": (lambda a, b: topi.tensordot(a, b, ([1, 3], [1, 0])),
                  lambda a, b: np.tensordot(a, b, ([1, 3], [1, 0])), [IMAGE, (6, 4, 2)], "T_tensordot"),
    "dense": (nn.dense, lambda a, w, b: a @ w.T + b, [MATRIX, (5, 4), (5,)], "T_matmul_NT compute T_add"),
    "batch_matmul": (nn.batch_matmul, lambda a, b: a @ b.swapaxes(1, 2), [(2, 3, 4), (1, 5, 4)], "T_batch_matmul_NT"),
    "conv2d": (lambda x, w: nn.conv2d(x, w, (2, 1), (0, 1, 2, 3), 2),
               lambda x, w: conv(x, dilate_python(w, (1, 1, 2, 2)), (2, 1), (0, 1, 2, 3)), [IMAGE, (3, 4, 2, 3)],
               "pad_temp conv2d_nchw"),
    "nhwc": (lambda x, w: nn.conv2d_nhwc(x, w, 2, "SAME", 1), lambda x, w: conv2d_nhwc_python(x, w, 2, (1, 1, 0, 1)),
             [IMAGE, (2, 3, 6, 5)], "pad_temp conv2d_nhwc"),
    "hwcn": (lambda x, w: nn.conv2d_hwcn(x, w, 1, 1, 1),
             lambda x, w: conv2d_nhwc_python(np.moveaxis(x, 3, 0), w, 1, 1).transpose(1, 2, 3, 0),
             [IMAGE, (2, 3, 7, 5)], "pad_temp conv2d_hwcn"),
    "groups": (lambda x, w: nn.group_conv2d_nchw(x, w, 1, "VALID", 1, 2), lambda x, w: conv(x, w, 1, 0, 2),
               [IMAGE, (6, 2, 3, 3)], "pad_temp group_conv2d_nchw"),
    "depthwise": (lambda x, w: nn.depthwise_conv2d_nchw(x, w, 2, 1, 1), depthwise, [IMAGE, (4, 2, 3, 3)],
                  "PaddedInput DepthwiseConv2d"),
    "transposed": (lambda x, w: nn.conv2d_transpose_nchw(x, w, (2, 2), 1, "float32", (1, 0)),
                   lambda x, w: conv(dilate_python(x, (1, 1, 2, 2)), flipped(w), 1, (1, 1, 2, 1)),
                   [IMAGE, (4, 2, 3, 3)], "data_dilate data_pad kernel_transform compute"),
    "conv1d": (nn.conv1d_ncw, lambda x, w: conv(x[..., None], w[..., None], 1, 0)[..., 0], [(2, 3, 9), (4, 3, 2)],
               "pad_temp conv1d_ncw"),
    "conv3d": (lambda x, w: nn.conv3d_ncdhw(x, w, 1, 0, 1, 1),
               lambda x, w: np.einsum("ncdhwzyx,fczyx->nfdhw", sliding_window_view(x, (2, 3, 1), (2, 3, 4)), w),
               [(1, 2, 3, 4, 5), (3, 2, 2, 3, 1)], "pad_temp conv3d_ncdhw"),
    "max pool": (lambda x: nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "max"),
                 lambda x: windows(x, -9).max((4, 5)), [IMAGE], "pad_temp pool_max"),
    "avg pool": (lambda x: nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "avg", count_include_pad=False),
                 lambda x: np.nanmean(windows(x, np.nan), (4, 5)), [IMAGE], "pad_temp pool_sum pool_avg"),
    "ceil pool": (lambda x: nn.pool1d(x, (2,), (2,), (1,), (0, 0), "avg", True),
                  lambda x: np.stack([x[..., :2].mean(2), x[..., 2]], 2), [(2, 2, 3)], None),
    "adaptive": (lambda x: nn.adaptive_pool(x, (2, 1), "avg"),
                 lambda x: np.stack([x[:, :, :4].mean((2, 3)), x[:, :, 3:].mean((2, 3))], 2)[..., None], [IMAGE],
                 "adaptive_pool_sum adaptive_pool_avg"),
    "flatten": (lambda x: nn.leaky_relu(nn.flatten(x), 0.1), lambda x: np.maximum(x, x / 10).reshape(2, -1), [IMAGE],
                "compute compute"),
    "prelu": (nn.prelu, lambda x, slope: np.where(x > 0, x, x * slope[:, None, None]), [IMAGE, (4,)], "compute"),
    "scale_shift": (nn.scale_shift_nchw, lambda x, a, b: x * a[:, None, None] + b[:, None, None], [IMAGE, (4,), (4,)],
                    "ScaleShift"),
    "global_pool": (lambda x: nn.global_pool(x, "max"), lambda x: x.max((2, 3), keepdims=True), [IMAGE], None),
    "depthwise_nhwc": (lambda x, w: nn.depthwise_conv2d_nhwc(x, w, 2, 1, 1),
                       lambda x, w: depthwise(x.transpose(0, 3, 1, 2), w.transpose(2, 3, 0, 1)).transpose(0, 2, 3, 1),
                       [(2, 7, 6, 4), (3, 3, 4, 2)], None),
    "log_softmax": (nn.log_softmax, lambda x: np.log(softmax_python(x)), [MATRIX], "T_softmax_maxelem compute compute"),
    "batch_norm": (lambda x, g, b: nn.batch_norm(x, g, b, b, g * g)[0],
                   lambda x, g, b: standardised(x, b, g * g) * g + b, [MATRIX, (4,), (4,)], None),
    "layer_norm": (lambda x, g, b: nn.layer_norm(x, g, b, [-1]),
                   lambda x, g, b: standardised(x, x.mean(1)[:, None], x.var(1)[:, None]) * g + b, [MATRIX, (4,), (4,)],
                   "x_red_temp T_layer_norm"),
}
# fmt: on


@pytest.mark.parametrize("name", CASES)
def test_operator(name):
    operator, expected, shapes, stages = CASES[name]
    random = np.random.default_rng(0)
    arrays = [random.uniform(-1, 1, shape).astype("float32") for shape in shapes]
    inputs = [te.placeholder(shape, name="x") for shape in shapes]
    out = operator(*inputs)
    actual, wanted = tw.reference([*inputs, out], *arrays), expected(*arrays)
    tvm.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)
    if stages:
        computed = [op for op in tw.Dag([*inputs, out]).ops if isinstance(op, te.ComputeOp)]
        assert [op.name for op in computed] == stages.split()


@pytest.mark.parametrize(
    ("operator", "loops"),
    [
        (nn.conv2d_nchw, "nn ff yy xx rc ry rx"),
        (nn.conv2d_nhwc, "nn yy xx ff ry rx rc"),
        (nn.conv2d_hwcn, "yy xx ff nn rx ry rc"),
    ],
)
def test_loop_order(operator, loops):
    op = operator(te.placeholder((3,) * 4), te.placeholder((3,) * 4), 1, 0, 1).op
    assert [axis.var.name for axis in op.axis + op.reduce_axis] == loops.split()


def test_ready_made_schedules():
    x, data = te.placeholder((5, 9)), np.random.default_rng(0).random((5, 9), "float32")
    y = nn.softmax(x + 1)
    for schedule in (topi.generic.schedule_softmax, topi.generic.schedule_reduce, topi.x86.schedule_softmax):
        np.testing.assert_allclose(run(schedule([y]), [x, y], data), softmax_python(data), rtol=1e-5)
    with tvm.target.cuda():
        assert "threadIdx" in str(tvm.lower(topi.cuda.schedule_softmax(y), [x, y]))


def test_traverse_inline_stops_at_a_reduction():
    x = te.placeholder((4, 4), name="x")
    y = nn.relu(topi.sum(x * 2, 1) + 1)
    s, reached = te.create_schedule(y.op), []
    topi.utils.traverse_inline(s, y.op, lambda op: reached.append(op.name))
    assert reached == ["T_multiply_red", "T_add", "compute"]
    assert [stage.name for stage in s.stages if stage.inlined] == ["T_add"]


@pytest.mark.parametrize("name", ["pad", "dilate", "conv2d", "dense", "softmax"])
def test_an_operator_can_be_imported_from_its_own_module(name):
    tvm.install()
    exec(f"from tvm.topi.nn.{name} import {name}", names := {})
    assert callable(names[name])
    assert names[name] is getattr(nn, name)


@pytest.mark.parametrize("operator", [topi.cuda.conv2d_nchw, topi.x86.conv2d_nchw])
def test_a_targets_convolution_has_its_own_parameters(operator):
    x, w = te.placeholder((1, 3, 8, 8), "int8"), te.placeholder((4, 3, 3, 3), "int8")
    y = operator(data=x, kernel=w, strides=2, padding=1, dilation=1)
    assert (y.shape, y.dtype) == ((1, 4, 4, 4), "float32")
