"""A model's open dimensions stay open through its shape arithmetic."""

import numpy as np
import pytest
from onnx_models import assert_matches_runtime, floats, ints, model_of, normal, with_dimensions

import tilewright as tw

LISTS = {"first": ints([0]), "second": ints([1]), "third": ints([2]), "rest": ints([-1]), "one": ints(1)}
SIZES = "s = Shape(x) b = Slice(s, first, second) n = Slice(s, second, third) length = Gather(s, one)"


def built(body, dimensions, weights=LISTS):
    proto = model_of(body, dict.fromkeys(dimensions, floats(0)), weights=weights)
    return tw.build(tw.load_onnx(proto := with_dimensions(proto, **dimensions))), proto


def assert_one_kernel_serves(kernel, proto, calls):
    kernel.variants = None
    for shapes in calls:
        feeds = {each.name: normal(*shape) for each, shape in zip(kernel.inputs, shapes, strict=True)}
        assert_matches_runtime(proto, feeds, kernel.run(feeds))


@pytest.mark.parametrize(
    "body",
    [
        "t = Concat<axis=0>(b, n, third, rest) y = Reshape(x, t)",
        "r = Range(one, length, one) y = Cast<to=1>(r)",
        "t = Concat<axis=0>(n, b, second, second) y = Expand(x, t)",
        "h = Div(n, third) y = Slice(x, h, n, second)",
        "y = Slice(x, rest, n, second)",
        "t = Concat<axis=0>(second, second, n) y = Tile(x, t)",
        "t = Concat<axis=0>(n, n) m = ConstantOfShape<value=float[1] {1}>(t) u = Trilu<upper=0>(m) y = MatMul(u, x)",
        "f = Cast<to=1>(length) y = Mul(x, f)",
        "t = Concat<axis=0>(first, n, first, first, b, first) y = Pad(x, t)",
    ],
)
def test_shape_arithmetic_becomes_expressions(body):
    kernel, proto = built(f"{SIZES} {body}", {"x": ["batch", "length", 6]})
    assert_one_kernel_serves(kernel, proto, [[(1, 1, 6)], [(1, 7, 6)], [(3, 20, 6)]])


def test_sizes_may_be_zero():
    kernel, proto = built("j = Concat<axis=1>(x, z) y = Relu(j)", {"x": ["batch", "past"], "z": ["batch", "new"]})
    assert_one_kernel_serves(kernel, proto, [[(2, 0), (2, 3)], [(0, 4), (0, 1)], [(1, 0), (1, 0)]])


def test_images_of_any_size_through_winograd_strides_and_pools():
    body = """a = Conv<pads=[1,1,1,1]>(x, w) r = Relu(a) c = Conv<strides=[2,2], auto_pad="SAME_UPPER">(r, v)
              p = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1, pads=[0,0,1,1]>(c) y = GlobalAveragePool(p)"""
    weights = {"w": normal(64, 64, 3, 3) / 24, "v": normal(8, 64, 3, 3) / 24}
    kernel, proto = built(body, {"x": ["batch", 64, "height", "width"]}, weights)
    assert "winograd" in kernel.source("schedule")
    assert_one_kernel_serves(kernel, proto, [[(1, 64, 1, 1)], [(2, 64, 9, 14)], [(1, 64, 22, 5)]])


def test_a_call_that_broadcasts_gets_open_code_of_its_own():
    kernel, proto = built("y = Add(x, z)", {"x": [None, 4], "z": [None, 4]})
    for rows, others in [(3, 3), (3, 1), (9, 1), (1, 5), (1, 1), (1, 8)]:
        feeds = {"x": normal(rows, 4), "z": normal(others, 4)}
        assert_matches_runtime(proto, feeds, kernel.run(feeds))
    assert len(kernel.variants._kernels.latest()) == 2


def test_a_branch_on_a_size_is_taken_at_each_call():
    branches = "then_branch = a () => (p) { p = Neg(x) }, else_branch = b () => (q) { q = Concat<axis=1>(x, x) }"
    kernel, proto = built(f"{SIZES} c = Equal(length, one) y = If(c) <{branches}>", {"x": ["batch", "length"]})
    for shape in [(2, 5), (2, 1), (3, 1), (1, 2)]:
        assert_matches_runtime(proto, {"x": normal(*shape)}, kernel.run({"x": normal(*shape)}))


@pytest.mark.parametrize(
    ("x", "z", "message"),
    [
        ((2, 3), (4, 3), "dimension 0 of input 'z' is 4.*dimension 0 of input 'x' is 2|'x' is 2.*'z' is 4"),
        ((2, 3), (2, 4), "dimension 1 of input 'z' is 4"),
        ((2, 9), (2, 9), "dimension 1 of input 'x' is 9"),
        ((2, 3, 1), (2, 3), "input 'x'"),
    ],
)
def test_sizes_that_cannot_work_are_named(x, z, message):
    body = f"{SIZES} p = Slice(table, first, n) a = Add(x, z) y = Add(a, p)"
    kernel, _ = built(body, {"x": ["batch", "length"], "z": ["batch", None]}, LISTS | {"table": normal(8)})
    with pytest.raises(tw.CallError, match=message):
        kernel(normal(*x), normal(*z))
    assert kernel(normal(2, 8), normal(2, 8)).shape == (2, 8)


def test_a_size_too_large_for_memory_is_named():
    kernel, _ = built("t = Transpose(x) y = MatMul(x, t)", {"x": ["rows", 1]})
    with pytest.raises(tw.CallError, match="dimension 0 of input 'x'"):
        kernel(np.zeros((10**7, 1), np.float32))
