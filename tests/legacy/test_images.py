"""topi's image operators, and its NumPy references, against PyTorch."""

import numpy as np
import pytest
import torch
from legacy.legacy_helpers import run
from torch.nn import functional

import tilewright as tw
from tilewright.legacy import te, topi
from tilewright.legacy.topi import image, nn, testing


def random(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype("float32")


X = random(2, 4, 7, 6)


def computed(operator, *arrays):
    inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    out = operator(*inputs)
    return run(te.create_schedule(out.op), [*inputs, out], *arrays)


def torchs(function, *arrays, **options):
    return function(*(torch.from_numpy(np.ascontiguousarray(array)) for array in arrays), **options).numpy()


def check(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5)


RESIZES = [
    ("linear", "half_pixel", {"mode": "bilinear"}),
    ("linear", "align_corners", {"mode": "bilinear", "align_corners": True}),
    ("nearest_neighbor", "asymmetric", {"mode": "nearest"}),
    ("nearest_neighbor", "tf_half_pixel_for_nn", {"mode": "nearest-exact"}),
    ("cubic", "half_pixel", {"mode": "bicubic"}),
]


@pytest.mark.parametrize("size", [(10, 4), (1, 13)])
@pytest.mark.parametrize(("method", "mode", "options"), RESIZES)
def test_resize(method, mode, options, size):
    actual = computed(lambda x: image.resize2d(x, [0.0] * 4, size, "NCHW", method, mode, bicubic_alpha=-0.75), X)
    check(actual, torchs(functional.interpolate, X, size=size, **options))


def test_cubic_resizing_without_the_outside():
    actual = computed(lambda x: image.resize2d(x, (14, 9), method="cubic", bicubic_exclude=1), X)
    check(actual, torchs(functional.interpolate, X, size=(14, 9), mode="bicubic", antialias=True))


@pytest.mark.parametrize("mode", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("method", ["nearest_neighbor", "linear", "cubic"])
def test_resizing_agrees_with_its_reference(method, mode):
    x = te.placeholder(X.shape)
    actual = tw.reference([x, image.resize(x, (6, 21), "NHWC", method, mode)], X)
    check(actual, testing.resize2d_python(X, (1.5, 3), "NHWC", method, mode))


def test_the_spellings_of_each_release():
    expected = testing.bilinear_resize_python(X, (9, 5), "NCHW", "align_corners")
    check(expected, torchs(functional.interpolate, X, size=(9, 5), mode="bilinear", align_corners=True))
    mode = {"coordinate_transformation_mode": "align_corners"}
    x = te.placeholder(X.shape)
    for out in (
        image.resize(x, (9, 5), align_corners=True),
        image.resize(x, (9, 5), **mode),
        image.resize2d(x, (9, 5), "NCHW", **mode),
        image.resize2d(x, size=(9, 5), **mode),
        image.resize2d(x, roi=(0, 0, 1, 1), size=(9, 5), coordinate_transformation_mode="tf_crop_and_resize"),
    ):
        check(tw.reference([x, out], X), expected)


def test_other_ranks_and_upsampling():
    check(
        computed(lambda x: image.resize1d(x, [0, 0], [9]), X[0]),
        torchs(functional.interpolate, X[0], size=9, mode="linear"),
    )
    volume = torchs(functional.interpolate, X[None], scale_factor=2, mode="trilinear")
    check(computed(lambda x: nn.upsampling3d(x, 2, 2, 2, method="trilinear"), X[None]), volume)
    whole = np.arange(24).reshape(1, 2, 3, 4) + 2**53 + 1
    np.testing.assert_array_equal(computed(lambda x: nn.upsampling(x, 2, 3), whole), whole.repeat(2, 2).repeat(3, 3))
    check(testing.upsampling_python(X, (2, 3)), X.repeat(2, 2).repeat(3, 3))


def test_crop_and_resize():
    boxes, images = np.array([[0.5, 0.2, 1, 0.6], [0, 0, 1.5, 1]], "float32"), np.array([1, 0], "int32")
    actual = computed(lambda *xs: image.crop_and_resize(*xs, (4, 3), extrapolation_value=9), X, boxes, images)
    check(actual[0], X[1, :, 3:7, 1:4])
    check(actual[1, :, :3, ::2], X[0, :, ::3, ::5])
    assert (actual[1, :, 3] == 9).all()


@pytest.mark.parametrize("align", [True, False])
@pytest.mark.parametrize(
    ("method", "padding"),
    [("bilinear", "zeros"), ("bilinear", "reflection"), ("nearest", "border"), ("bicubic", "zeros")],
)
def test_grid_sample(method, padding, align):
    grid = 2 * random(2, 2, 5, 3, seed=1)
    actual = computed(lambda x, g: image.grid_sample(x, g, method, "NCHW", padding, align), X, grid)
    options = {"mode": method, "padding_mode": padding, "align_corners": align}
    check(actual, torchs(functional.grid_sample, X, np.moveaxis(grid, 1, -1), **options))


def test_affine_grid():
    expected = torchs(functional.affine_grid, matrices := random(2, 2, 3), size=(2, 1, 5, 3), align_corners=True)
    check(computed(lambda m: image.affine_grid(m, (5, 3)), matrices), np.moveaxis(expected, -1, 1))


def test_grey_dilation():
    offsets = random(4, 2, 3)
    windows = np.lib.stride_tricks.sliding_window_view(X, (2, 3), (2, 3))
    expected = (windows + offsets[:, None, None]).max((4, 5))
    check(computed(lambda x, w: image.dilation2d_nchw(x, w, 1, 0, 1), X, offsets), expected)


@pytest.mark.parametrize("count_pad", [True, False])
@pytest.mark.parametrize("ceil", [True, False])
def test_pooling_references(count_pad, ceil):
    window = (3, 3), (2, 2), (1, 1), (1, 1), (1, 1)
    options = {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": ceil}
    mean = torchs(functional.avg_pool2d, X, count_include_pad=count_pad, **options)
    check(testing.poolnd_python(X, *window, "avg", count_pad, ceil), mean)
    check(computed(lambda x: nn.pool(x, (3, 3), (2, 2), (1,) * 4, "avg", ceil, "NCHW", count_pad), X), mean)
    check(testing.poolnd_python(X, *window, "max", count_pad, ceil), torchs(functional.max_pool2d, X, **options))
    check(
        testing.adaptive_pool(X, (3, 4), "avg", "NCHW"), torchs(functional.adaptive_avg_pool2d, X, output_size=(3, 4))
    )


def test_convolution_references():
    w, volume, cube = random(4, 2, 3, 3), random(1, 2, 4, 5, 6), random(3, 2, 2, 3, 3)
    depthwise = torchs(functional.conv2d, X, w.reshape(8, 1, 3, 3), stride=2, padding=1, groups=4)
    check(testing.depthwise_conv2d_python_nchw(X, w, 2, "SAME"), depthwise)
    last = testing.depthwise_conv2d_python_nhwc(X.transpose(0, 2, 3, 1), w.transpose(2, 3, 0, 1), 2, 1)
    check(last, depthwise.transpose(0, 2, 3, 1))
    plain = torchs(functional.conv2d, X, w.swapaxes(0, 1), padding=1)
    check(
        testing.conv2d_hwcn_python(X.transpose(2, 3, 1, 0), w.transpose(2, 3, 0, 1), 1, 1), plain.transpose(2, 3, 1, 0)
    )
    transposed = torchs(functional.conv_transpose2d, X, w, stride=2, padding=1, output_padding=(1, 0))
    check(testing.conv2d_transpose_nchw_python(X, w, 2, 1, (1, 0)), transposed)
    check(testing.conv3d_ncdhw_python(volume, cube, 2, 1), torchs(functional.conv3d, volume, cube, stride=2, padding=1))
    line = torchs(functional.conv1d, X[:, :2, 0], w[..., 0], padding=1, dilation=2)
    check(testing.conv1d_ncw_python(X[:, :2, 0], w[..., 0], 1, 1, 2), line)


def test_product_references():
    x, w, bias = random(3, 5), random(4, 5), random(4)
    check(testing.dense(x, w, bias, True, True), torchs(functional.linear, x, w, bias).clip(0))
    check(testing.dense(x, w, bias), torchs(functional.linear, x, w))
    assert testing.dense(*[np.full((1, 3), 100, "int8")] * 2, None, out_dtype="int32") == 30_000
    check(testing.batch_matmul(X[0], X[1]), torchs(torch.bmm, X[0], X[1].swapaxes(1, 2)))
    check(testing.log_softmax_python(x), torchs(functional.log_softmax, x, dim=1))


@pytest.mark.parametrize(("dtype", "mean"), [("float32", 1e4), ("float64", 1e9)])
def test_layer_norm_of_values_far_from_zero(dtype, mean):
    x, ones = random(3, 500).astype(dtype) + mean, np.ones(500, dtype)
    centred = x - x.mean(1, np.float64, keepdims=True)
    expected = centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5)
    check(computed(lambda x, gamma: topi.nn.layer_norm(x, gamma, None, [1]), x, ones), expected.astype(dtype))
