"""Transforms and sampling at lengths and sizes that ONNX's own cases do not reach."""

import numpy as np
import pytest
from onnx_models import assert_matches_runtime, floats, ints, model_of, normal, with_dimensions

import tilewright as tw
from tilewright.reference import reference


def evaluated(proto, feeds):
    formulas = tw.load_onnx(proto).bind(feeds)
    return {"y": reference(formulas.tensors, *feeds.values(), *formulas.constants.values())}


@pytest.mark.parametrize("length", [1, 65, 97, 400, 2 * 263, 263, 4096])
def test_a_transform_of_any_length(length):
    x = normal(2, length, 2)
    wanted = np.fft.ifft(x.astype(np.float64).view(complex)[..., 0])
    found = evaluated(model_of("y = DFT<inverse=1>(x)", {"x": x}), {"x": x})["y"].copy().view(np.complex64)[..., 0]
    np.testing.assert_allclose(found, wanted, atol=2e-6 * abs(wanted).max())


def test_a_short_time_transform_serves_every_length_of_signal():
    weights = {"step": ints(160), "size": ints(400)}
    proto = model_of("w = HannWindow(size) y = STFT(x, step, w)", {"x": normal(1, 400, 1)}, weights=weights)
    kernel = tw.build(tw.load_onnx(with_dimensions(proto, x=["batch", "samples", 1])))
    for x in (normal(2, 4000, 1), normal(1, 400, 1)):
        frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 400, 1)[:, ::160] * np.hanning(401)[:-1]
        np.testing.assert_allclose(kernel(x).view(np.complex64)[..., 0], np.fft.rfft(frames), atol=2e-5)
    with pytest.raises(tw.CallError, match="frames of 400 do not fit"):
        kernel(normal(1, 399, 1))


@pytest.mark.parametrize(
    ("mode", "padding"), [("bilinear", "zeros"), ("nearest", "reflection"), ("bilinear", "border")]
)
def test_a_grid_reaches_far_outside_an_image_of_any_size(mode, padding):
    feeds = {"x": normal(2, 3, 5, 7), "grid": normal(2, 4, 19, 2) * 3}
    proto = model_of(f'y = GridSample<mode="{mode}", padding_mode="{padding}">(x, grid)', feeds)
    proto = with_dimensions(proto, x=["n", 3, "h", "w"], grid=["n", 4, "k", 2])
    assert_matches_runtime(proto, feeds, tw.build(tw.load_onnx(proto)).run(feeds))


def test_an_infinite_pixel_spoils_only_what_reads_it():
    feeds = {"x": floats([[[[np.inf, 1], [1, 1]]]]), "grid": floats([[[[-9, -9], [0.9, 0.9], [1e30, 0]]]])}
    found = tw.build(tw.load_onnx(model_of("y = GridSample(x, grid)", feeds))).run(feeds)["y"]
    np.testing.assert_allclose(found.ravel(), [0, 0.36, 0], rtol=1e-6)


@pytest.mark.parametrize(
    "node",
    [
        'RoiAlign<output_height=2, output_width=3, mode="avg">(x, boxes, images)',
        "MaxRoiPool<pooled_shape=[2, 3]>(x, rois)",
    ],
)
def test_regions_may_be_empty_or_overhang(node):
    boxes, images = floats([[1, 1, 7.3, 5], [-40, -30, 50, 60], [3, 3, 3, 3], [20, 20, 30, 30]]), ints([1, 0, 0, 1])
    feeds = {"x": normal(2, 3, 8, 9), "boxes": boxes, "images": images, "rois": floats(np.c_[images, boxes])}
    kernel = tw.build(tw.load_onnx(proto := model_of(f"y = {node}", feeds)))
    assert_matches_runtime(proto, feeds, kernel.run(feeds))
    with pytest.raises(tw.CallError, match="at the index 2"):
        kernel.run(feeds | {"images": images + 1, "rois": feeds["rois"] + 1})


def test_a_determinant_exchanges_rows():
    proto = with_dimensions(model_of("y = Det(x)", {"x": normal(1, 1, 1)}), x=[3, "n", "n"])
    kernel = tw.build(tw.load_onnx(proto), "naive")
    for size in (1, 2, 9):
        x = np.stack([normal(size, size), np.eye(size, dtype=np.float32)[::-1], np.zeros((size, size), np.float32)])
        np.testing.assert_allclose(kernel(x), np.linalg.det(x), rtol=1e-4)
