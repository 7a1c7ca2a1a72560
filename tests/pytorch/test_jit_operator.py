import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import tilewright as tw
from tilewright import ops, te


@tw.jit
def distances(p, q, scale=1.0):
    k = te.reduce_axis((0, p.shape[1]))
    return te.compute((p.shape[0], q.shape[0]), lambda i, j: te.sum(abs(p[i, k] - q[j, k]) * scale, axis=k))


@tw.jit
def picks(parts, rows):
    chosen = ops.take(ops.concatenate(parts, 0), rows)
    return ops.tanh(chosen), ops.argmax(chosen, 1), ops.sum(chosen * chosen)


def points(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def test_tensors_give_tensors_with_gradients():
    p, q = points(5, 3), points(3, 4).T
    ours, theirs = distances(p, q, scale=2.0), 2 * torch.cdist(p, q, 1)
    torch.testing.assert_close(ours, theirs)
    head = torch.randn_like(ours)
    torch.testing.assert_close(torch.autograd.grad(ours, [p, q], head), torch.autograd.grad(theirs, [p, q], head))


def test_a_float_that_changes_is_right_in_both_directions():
    p, q = points(5, 3), points(4, 3)
    for scale in (0.5, 1.5, -3.0):
        ours, theirs = distances(p, q, scale), scale * torch.cdist(p, q, 1)
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(torch.autograd.grad(ours.sum(), p), torch.autograd.grad(theirs.sum(), p))


def test_it_passes_gradcheck_twice_over():
    rows = torch.tensor([0, 4, 4, 2])

    def function(a, b):
        return picks([a, b], rows)[::2]

    assert torch.autograd.gradcheck(function, (points(2, 3), points(3, 3)))
    assert torch.autograd.gradgradcheck(function, (points(2, 3), points(3, 3)))


def test_it_passes_opcheck():
    for call in distances.operator(points(5, 3), points(4, 3)), picks.operator([points(2, 3)], torch.tensor([1, 0, 1])):
        assert set(torch.library.opcheck(*call).values()) == {"SUCCESS"}


def test_one_tensor_given_twice_gets_both_gradients():
    p = points(4, 2)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sum(), p) for each in (distances(p, p), torch.cdist(p, p, 1)))
    )


def test_fake_tensors_give_shapes_and_types():
    with FakeTensorMode():
        results = picks([torch.empty(2, 3), torch.empty(4, 3)], torch.empty(7, dtype=torch.int64))
    assert [(*each.shape, each.dtype) for each in results] == [
        (7, 3, torch.float32),
        (7, torch.int64),
        (torch.float32,),
    ]


@pytest.mark.parametrize("backend", ["aot_eager", "tilewright"])
def test_it_is_compiled_with_no_graph_break_and_for_any_size(backend):
    @torch.compile(backend=backend, fullgraph=True)
    def loss(p, q, scale):
        return distances(p * 2, q=q, scale=scale).sin().sum()

    for count, scale in [(5, 0.5), (6, 0.5), (9, 0.5), (6, 2.0)]:
        p, q = points(count, 3), points(4, 3)
        with torch.compiler.set_stance("fail_on_recompile" if count == 9 else "default"):
            ours, theirs = loss(p, q, scale), (torch.cdist(p * 2, q, 1) * scale).sin().sum()
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(torch.autograd.grad(ours, [p, q]), torch.autograd.grad(theirs, [p, q]))


def test_a_function_that_branches_on_a_size_is_traced_for_each():
    @tw.jit
    def halved(x):
        return ops.strided_slice(x, slice(2)) if x.shape[0] == 4 else x * 2

    compiled = torch.compile(lambda x: halved(x).sum() / halved(x).shape[0], backend="aot_eager", dynamic=True)
    assert [compiled(torch.ones(count)).item() for count in (5, 4, 6)] == [2, 1, 2]


def test_arrays_may_come_beside_tensors_and_out_is_still_written():
    p, q = torch.randn(5, 3), np.ones((2, 3), "float32")
    torch.testing.assert_close(distances(p, q), expected := torch.cdist(p, torch.ones(2, 3), 1))
    distances(p, q, out=(out := torch.empty(5, 2)))
    torch.testing.assert_close(out, expected)


def test_a_bad_index_and_a_stage_without_a_gradient_are_named():
    with pytest.raises(tw.CallError, match="9"):
        picks([points(2, 3)], torch.tensor([9]))
    running = tw.jit(lambda x: ops.cumprod(x, 0, name="running"))
    with pytest.raises(tw.DefinitionError, match="'running.*cannot be differentiated"):
        running(points(4)).sum().backward()
