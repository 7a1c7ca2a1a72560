import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from property.gradients import check_gradient

import tilewright as tw
from tilewright import ops, te
from tilewright.ir import UpdateOp


def gradient_at(function, values):
    x = te.placeholder(np.shape(values), "float32")
    return tw.build([x, te.gradient(function(x), x)])(np.float32(values))


@pytest.mark.parametrize("seed", range(2000, 2040))
def test_random_formulas_against_finite_differences(seed):
    check_gradient(seed)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ops.max, torch.amax),
        (lambda x: ops.min(x * x), lambda x: (x * x).amin()),
        (lambda x: ops.maximum(x, ops.flip(x)) * x, lambda x: torch.maximum(x, x.flip(0)) * x),
        (ops.abs, torch.abs),
        (ops.prod, torch.prod),
    ],
)
@pytest.mark.parametrize("values", [[3, -1, 3, 1, 3], [2, 0, 5, 1, 2], [0, 4, 0, 1, 2]])
def test_ties_and_zeros_are_as_in_pytorch(ours, theirs, values):
    x = torch.tensor(values, dtype=torch.float32, requires_grad=True)
    assert_allclose(gradient_at(ours, values), torch.autograd.grad(theirs(x).sum(), x)[0], rtol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: te.compute(x.shape, lambda i: te.if_then_else(x[i] > 0, te.sqrt(x[i]), x[i])),
        lambda x: ops.where(x > 0, ops.sqrt(x), x),
    ],
)
def test_an_unused_branch_makes_no_nan(function):
    assert_array_equal(gradient_at(function, [4, 0, -1]), [0.25, 1, 1])


def test_a_strided_dilated_convolution_is_gathered_and_not_scattered():
    x, w = torch.randn(2, 4, 11, 12, requires_grad=True), torch.randn(6, 2, 3, 2, requires_grad=True)
    settings = {"stride": (2, 3), "padding": (1, 0), "dilation": (3, 2), "groups": 2}
    y = torch.nn.functional.conv2d(x, w, **settings)
    dy = torch.randn_like(y)
    image, taps, head = (te.placeholder(tuple(each.shape)) for each in (x, w, y))
    tensors = [image, taps, head, *te.gradient(ops.conv(image, taps, **settings), [image, taps], head)]
    assert not any(isinstance(op, UpdateOp) for op in tw.Dag(tensors).ops)
    found = tw.build(tensors)(x.detach(), w.detach(), dy)
    for ours, theirs in zip(found, torch.autograd.grad(y, [x, w], dy), strict=True):
        assert_allclose(ours, theirs, atol=1e-4)


def test_indices_from_data_add_up_and_are_checked():
    table, rows = te.placeholder((4, 2)), te.placeholder((3,), "int32")
    picked = ops.take(table, rows)
    kernel = tw.build([table, rows, picked, te.gradient(picked, table)])
    assert_array_equal(kernel(np.ones((4, 2), "float32"), np.int32([3, 0, 3]))[1][:, 0], [1, 0, 0, 2])
    with pytest.raises(tw.CallError, match="7"):
        kernel(np.ones((4, 2), "float32"), np.int32([3, 7, 3]))


def test_a_stopped_tensor_is_a_constant():
    assert_array_equal(gradient_at(lambda x: x * te.stop_gradient(x), [2, 3]), [2, 3])


def test_what_has_no_gradient_is_named():
    x, k = te.placeholder((4,)), te.reduce_axis((0, 4))
    odd = te.comm_reducer(lambda a, b: te.sqrt(a * a + b * b), lambda dtype: te.const(0, dtype))
    stages = [
        te.compute((), lambda: odd(x[k], axis=k), "length"),
        te.update(x, (2,), lambda i: (0, x[i]), "multiply", "scaled"),
    ]
    for stage in stages:
        with pytest.raises(tw.DefinitionError, match=f"'{stage.name}' cannot be differentiated"):
            te.gradient(stage, x)
    with pytest.raises(tw.DefinitionError, match="'count' is int32"):
        te.gradient(x, te.placeholder((4,), "int32", "count"))
    with pytest.raises(tw.DefinitionError, match="has shape"):
        te.gradient(x * 2, x, te.placeholder((5,)))


def gaussian_sum(count):
    x, y, k, j = (
        te.placeholder((count, 3)),
        te.placeholder((count, 3)),
        te.reduce_axis((0, 3)),
        te.reduce_axis((0, count)),
    )
    squares = te.compute((count, count), lambda a, b: te.sum((x[a, k] - y[b, k]) ** 2, axis=k))
    total = te.compute((count,), lambda i: te.sum(te.exp(-squares[i, j]), axis=j))
    return [x, y, total, *te.gradient(total, [x, y])]


def test_all_pairs_are_never_stored():
    small, large = (tw.build(gaussian_sum(count), threads=2) for count in (2500, 25_000))
    assert large.artifact.workspace_bytes < 15 * small.artifact.workspace_bytes < 15 * 2500**2 * 4 / 2
    x, y = (torch.randn(2500, 3, requires_grad=True) for _ in range(2))
    total = torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist").square().neg().exp().sum(1)
    for ours, theirs in zip(
        small(x.detach(), y.detach()), [total, *torch.autograd.grad(total.sum(), [x, y])], strict=True
    ):
        assert_allclose(ours, theirs.detach(), rtol=1e-3, atol=1e-3)
