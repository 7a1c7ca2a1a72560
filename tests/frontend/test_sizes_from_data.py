"""Sizes that only a call can tell, in code that is compiled once."""

import numpy as np
import pytest
from onnx_models import assert_matches_runtime, floats, ints, model_of, normal, with_dimensions

import tilewright as tw


def loaded(proto, tmp_path):
    """A kernel that has no compiler to fall back on."""
    tw.build(tw.load_onnx(proto)).save(tmp_path / "kernel.twk")
    return tw.load(tmp_path / "kernel.twk")


@pytest.mark.parametrize(
    ("body", "operands"),
    [
        ("y = Reshape(x, s)", [[6, 4], [-1, 2], [0, -1], [24, 1]]),
        ("u = Unsqueeze(x, one) y = Expand(u, s)", [[1, 1, 1], [4, 3, 6], [1, 0, 6]]),
        ("y = Tile(x, s)", [[1, 2], [0, 3]]),
        ('y = Pad<mode="reflect">(x, s)', [[1, 2, 3, 0], [0, -1, 0, -2]]),
        ("a, b, c = Split<num_outputs=3>(s) y = Slice(x, a, b, one, c)", [[1, 2**63 - 1, 2], [-2, -99, -1], [4, 2, 1]]),
        ('y = Resize<mode="linear">(x, , , s)', [[9, 3], [1, 13], [4, 6]]),
        ('f = Cast<to=1>(s) k = Div(f, ten) y = Resize<mode="nearest">(x, , k)', [[10, 6], [25, 30]]),
    ],
)
def test_operands_that_decide_a_shape_are_read_by_the_call(tmp_path, body, operands):
    feeds = {"x": normal(4, 6), "s": ints(operands[0])}
    proto = model_of(body, feeds, 18, weights={"one": ints([1]), "ten": floats(10)})
    kernel = loaded(proto, tmp_path)
    for each in operands:
        assert_matches_runtime(proto, feeds | {"s": ints(each)}, kernel.run(feeds | {"s": ints(each)}))


@pytest.mark.parametrize(
    ("shape", "error", "message"),
    [
        ([3, -2], tw.CallError, r"needs a size from 0 to .* since 's\[1\]' is -2"),
        ([2**60, 1], tw.CallError, r"needs a size from 0 to .* since 's\[0\]' is 1152921504606846976"),
        ([2**40, 2**40], tw.CallError, "would overflow 64 bits"),
        ([2**22, 2**22], MemoryError, r"not enough memory for a tensor of 70,368,744,177,664 bytes, since 's\[0\]'"),
    ],
)
def test_a_bad_size_is_a_clear_error_and_the_kernel_still_works(shape, error, message):
    kernel = tw.build(tw.load_onnx(model_of("y = ConstantOfShape(s)", {"s": ints([1, 1])})))
    with pytest.raises(error, match=message):
        kernel(ints(shape))
    assert kernel(ints([2, 3])).tolist() == [[0] * 3] * 2


def test_an_output_is_written_to_an_array_of_the_right_shape():
    kernel = tw.build(tw.load_onnx(model_of("y = NonZero(x)", {"x": floats([0, 1, 2])})))
    assert kernel(floats([0, 1, 2]), out=(out := ints([[0, 0]]))) is out and out.tolist() == [[1, 2]]
    with pytest.raises(tw.CallError, match=r"here of shape \(1, 1\)"):
        kernel(floats([0, 0, 2]), out=out)


def test_sizes_that_were_taken_to_be_equal_still_broadcast(tmp_path):
    body = "p = Greater(a, zero) q = Greater(b, zero) u = Compress(a, p) v = Compress(b, q) y = Sub(u, v)"
    proto = model_of(body, dict.fromkeys("ab", floats([0] * 3)), weights={"zero": floats(0)})
    kernel, saved = tw.build(tw.load_onnx(proto)), loaded(proto, tmp_path)
    for a, b in ([1, 0, 2], [3, 5, 0]), ([1, 2, 3], [0, 9, 0]), ([0, 0, 4], [1, 2, 3]), ([0, 0, 0], [0, 1, 0]):
        assert_matches_runtime(proto, feeds := {"a": floats(a), "b": floats(b)}, kernel.run(feeds))
    for each, b in ((kernel, [1, 2, 0]), (saved, [0, 9, 0])):
        with pytest.raises(tw.CallError, match="cannot"):
            each(floats([1, 2, 3]), floats(b))


def test_specialising_puts_a_small_input_in_the_code():
    kernel = tw.build(tw.load_onnx(model_of("y = Reshape(x, s)", {"x": normal(6), "s": ints([2, 3])})))
    assert kernel.specialize(normal(6), ints([3, -1])).outputs[0].shape == (3, 2)


def test_boxes_are_suppressed_as_onnx_runtime_does():
    def feeds(images, classes, count, most, least):
        random = np.random.default_rng(count)
        boxes = floats(random.integers(0, 12, (images, count, 4)))
        scores = floats(random.permutation(images * classes * count).reshape(images, classes, count) / (count + 1))
        return {"boxes": boxes, "scores": scores, "most": ints([most]), "least": floats([least])}

    body = "y = NonMaxSuppression(boxes, scores, most, overlap, least)"
    proto = model_of(body, feeds(1, 1, 1, 1, 0), weights={"overlap": floats([0.3])})
    proto = with_dimensions(proto, boxes=["b", "n", 4], scores=["b", "c", "n"], most=[1], least=[1])
    kernel = tw.build(tw.load_onnx(proto))
    for each in ((2, 3, 200, 1000, 1), (1, 2, 70, 5, -1), (1, 1, 9, 5, 99), (1, 2, 9, 0, 0), (1, 2, 0, 3, 0)):
        assert_matches_runtime(proto, feeds(*each), kernel.run(feeds(*each)))


def test_unique_rows_keep_the_order_in_which_they_come():
    outputs = ("y", "firsts", "kinds", "counts")
    proto = model_of(f"{', '.join(outputs)} = Unique<axis=0, sorted=0>(x)", {"x": floats([[0]])}, outputs=outputs)
    kernel = tw.build(tw.load_onnx(with_dimensions(proto, x=["n", "m"])), "naive")
    for shape in ((50, 3), (1, 1), (30, 1)):
        feeds = {"x": floats(np.random.default_rng(0).integers(0, 3, shape))}
        assert_matches_runtime(proto, feeds, kernel.run(feeds))
