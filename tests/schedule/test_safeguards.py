"""Winograd's form and skipped zeros give the formula's result on data that does not suit them."""

import numpy as np
import pytest
from workloads import erosion

import tilewright as tw
from tilewright import ops, te
from tilewright.measure.cold import FILLER, cold_timer

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1, 13, 14, 16)).astype("float32")
W = RANDOM.normal(size=(3, 3, 16, 8)).astype("float32")


@pytest.fixture(scope="module", params=[2, 4])
def convolutions(request):
    """In Winograd's form, and summed plainly."""
    x, w = te.placeholder(X.shape), te.placeholder(W.shape)
    y = ops.conv2d(x, w, padding=1, channels_last=True)
    s = te.create_schedule(y)
    s.winograd(y, request.param)
    return tw.build([x, w, y], s), tw.build([x, w, y], "naive")


@pytest.mark.parametrize("place", [(0, 0, 0, 0), (0, 6, 7, 3), (0, 12, 13, 15), (0, 4, 3)])
@pytest.mark.parametrize("value", [-3e8, 5e3, 2e37, np.nan, np.inf])
def test_a_wild_pixel_reaches_only_the_outputs_that_read_it(convolutions, place, value):
    x = X.copy()
    x[place] = value
    found, wanted = (kernel(x, W / 16) for kernel in convolutions)
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


def test_a_weight_that_is_not_finite(convolutions):
    w = W.copy()
    w[0, 1, 2, 3] = np.inf
    np.testing.assert_allclose(*(kernel(X, w) for kernel in convolutions), rtol=1e-4, atol=1e-4)


def test_a_huge_weight_spares_the_outputs_where_it_meets_padding(convolutions):
    w = W.copy()
    w[0, 0, 2, 3] = 3e8
    found, wanted = (kernel(X, w) for kernel in convolutions)
    np.testing.assert_allclose(found[:, 0], wanted[:, 0], rtol=1e-4, atol=1e-4)


def test_a_channel_counts_by_its_weights(convolutions):
    x, w = X.copy(), W.copy()
    x[..., 0] *= 1e6
    w[:, :, 0] /= 1e6
    x[0, 6, 7, 3] = 1e5
    np.testing.assert_allclose(*(kernel(x, w) for kernel in convolutions), rtol=1e-4, atol=1e-3)


def test_only_the_tiles_near_a_wild_pixel_leave_winograds_form(convolutions):
    kernel, x = convolutions[0], X.copy()
    x[0, 0, 0] = np.nan
    np.testing.assert_array_equal(kernel(x, W)[:, 4:], kernel(X, W)[:, 4:])
    assert (kernel(X, W) != convolutions[1](X, W)).mean() > 0.5


@pytest.mark.parametrize("value", [2.0, np.nan, np.inf])
@pytest.mark.parametrize("computed", [False, True])
def test_a_skipped_zero_still_makes_a_nan(value, computed):
    x, k = te.placeholder((4,)), te.reduce_axis((0, 4))
    a = x * 3 if computed else x
    tensors = [x, te.compute((5,), lambda i: te.sum(a[k] * te.if_then_else(k == i, 1.0, 0.0), axis=k))]
    kernel, values = tw.build(tensors), np.array([1, value, 3, 4], np.float32)
    assert "skip_zeros" in kernel.source("schedule")
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(kernel(values), (np.eye(5, 4) * values * (3 if computed else 1)).sum(1))


@pytest.mark.parametrize("value", [0.0, -np.inf])
def test_a_window_that_is_separated_after_its_zeros_are_skipped(value):
    tensors = erosion(2, 20, 5)
    kernel, image = tw.build(tensors), RANDOM.normal(size=(1, 2, 20, 20)).astype("float32")
    assert "skip_zeros" in kernel.source("schedule") and "separate" in kernel.source("schedule")
    image[0, 1, 9, 9] = value
    np.testing.assert_array_equal(kernel(image), tw.reference(tensors, image))
    assert np.isnan(kernel(image)).sum() == (25 if value else 0)


def test_a_heavy_feature_hides_no_wild_pixel_from_the_others(convolutions):
    x, w = X.copy(), W.copy()
    w[:, :, 0, 0] *= 1e9
    x[0, 6, 7, 3] = 1e6
    found, wanted = (kernel(x, w)[..., 1:] for kernel in convolutions)
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("value", [2.0, np.inf])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_transposed_convolution_multiplies_no_weight_by_its_own_padding(value, stride):
    torch = pytest.importorskip("torch")
    x, w = te.placeholder((1, 3, 5, 5)), te.placeholder((3, 2, 3, 3))
    data, weights = np.ones(x.shape, "float32"), np.ones(w.shape, "float32")
    weights[1, 0, 0, 0] = value
    wanted = torch.conv_transpose2d(torch.tensor(data), torch.tensor(weights), stride=stride).numpy()
    tensors = [x, w, ops.conv_transpose(x, w, stride=stride)]
    kernel = tw.build(tensors, constants={w: weights})
    assert "skip_zeros" in kernel.source("schedule") and not np.isnan(wanted).any()
    np.testing.assert_array_equal(kernel(data), wanted)
    np.testing.assert_array_equal(tw.build(tensors, "naive")(data, weights), wanted)


def test_a_cold_timing_takes_winograds_way():
    """Its filler is no transformed filter, so only the plain way gives the convolution with a filter of it."""
    x, w = te.placeholder(X.shape), te.placeholder(W.shape)
    y = ops.conv2d(x, w, padding=1, channels_last=True)
    s = te.create_schedule(y)
    s.winograd(y, 2)
    kernel, found = tw.build([x, w, y], s, constants={w: W}), np.zeros(y.shape, "float32")
    cold_timer(kernel.artifact, [X], [found])(1)
    filler = np.full(W.nbytes, FILLER, "uint8").view("float32").reshape(W.shape)
    assert np.isclose(found, tw.reference([x, w, y], X, filler), atol=1e-5).mean() < 0.1


@pytest.mark.parametrize(("dtype", "last"), [("float32", True), ("float16", True), ("bfloat16", False)])
def test_a_large_filter_takes_winograds_form_by_default_and_stays_small_in_16_bits(dtype, last):
    shapes = ((1, 9, 10, 32), (3, 3, 32, 40)) if last else ((1, 32, 9, 10), (40, 32, 3, 3))
    x, w = (te.placeholder(shape, dtype) for shape in shapes)
    tensors, random = [x, w, ops.conv2d(x, w, padding=1, channels_last=last)], np.random.default_rng(0)
    data, weights = (random.integers(-2, 3, each.shape).astype(each.dtype.numpy) for each in (x, w))
    data.flat[[5, 1500]] = np.inf, 4096
    kernel = tw.build(tensors, "default", constants={w: weights})
    assert "winograd" in kernel.source("schedule")
    assert dtype == "float32" or sum(each.nbytes for each in kernel.stored.values()) < 2.1 * weights.nbytes
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(
            *(each.astype("float32") for each in (kernel(data), tw.reference(tensors, data, weights)))
        )


def test_a_quantised_filter_is_not_stored_in_winograds_form():
    x, codes = te.placeholder((1, 9, 10, 32)), te.placeholder((3, 3, 32, 40), "int8")
    tensors = [x, codes, ops.conv2d(x, ops.cast(codes, "float32") * 0.5, padding=1, channels_last=True)]
    kernel = tw.build(tensors, "default", constants={codes: np.ones(codes.shape, np.int8)})
    assert sum(each.nbytes for each in kernel.stored.values()) < 2 * codes.size  # Its panels have padding.
