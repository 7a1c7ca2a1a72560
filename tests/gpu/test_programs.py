"""Open sizes, state, control flow, the cache, gradients and PyTorch, on a GPU."""

import numpy as np
import onnxruntime
import pytest
from decoders import decoder, no_past, request
from gpu import fuzz
from numpy.testing import assert_allclose, assert_array_equal
from onnx_models import assert_matches_runtime, floats, ints, model_of, normal, with_dimensions
from property import flow

import tilewright as tw
from tilewright import ops, te
from tilewright.api import cached_code


def layer():
    x = te.placeholder((te.var("n"), te.var("k")), name="x")
    w = te.placeholder((x.shape[1], 24), name="w")
    return [x, w, ops.softmax(ops.matmul(x, w))]


def test_one_saved_kernel_serves_every_size(open_target, tmp_path):
    tw.build(layer(), target=open_target).save(tmp_path / "layer.twk")
    kernel = tw.load(tmp_path / "layer.twk")
    for n, k in [(70, 33), (1, 1), (0, 5), (3, 0), (129, 300), (70, 33)]:
        x, w = normal(n, k) / 4, normal(k, 24) / 4
        assert_allclose(kernel(x, w), tw.reference(layer(), x, w), rtol=1e-4, atol=1e-6, strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_random_definitions_with_open_sizes(open_target, seed):
    fuzz.run_case("open", seed, open_target)


@pytest.mark.parametrize("seed", range(3))
def test_random_branches_loops_and_sizes_from_data(open_target, seed):
    flow.check(seed, open_target)


def test_a_long_sum_of_open_length_is_accurate(open_target):
    x = te.placeholder((te.var("n"),))
    values = np.full(3_000_000, 0.1, np.float32)
    assert_allclose(tw.build([x, ops.sum(x)], target=open_target)(values), values.sum(dtype=np.float64), rtol=1e-5)


def test_threads_inside_a_long_sums_rounds_keep_their_own_totals(open_target):
    x = te.placeholder((te.var("n"), 12, 3))
    k = te.reduce_axis((0, x.shape[0]))
    total = te.compute((12, 3), lambda i, j: te.sum(x[k, i, j], axis=k))
    s = te.create_schedule(total)
    rounds, lanes = s[total].split(k, 2)
    block, thread = s[total].split(total.op.axis[0], 6)
    s[total].reorder(block, rounds, thread, total.op.axis[1], lanes)
    s[total].bind(block, "blockIdx.x")
    s[total].bind(thread, "threadIdx.x")
    s[total].vectorize(lanes)
    kernel = tw.build([x, total], s, target=open_target)
    for values in (floats(range(36 * n)).reshape(n, 12, 3) % 7 for n in (9, 3000)):
        assert_array_equal(kernel(values), values.sum(0))


def test_a_scan_of_one_step_that_reads_other_columns(open_target):
    x = te.placeholder((2, n := te.var("n")))
    state = te.placeholder(x.shape)
    update = te.compute(x.shape, lambda t, j: state[t - 1, n - 1 - j] + x[t, j])
    kernel = tw.build([x, te.scan(te.compute((1, n), lambda _, j: x[0, j]), update, state)], target=open_target)
    values = normal(2, 700)
    assert_array_equal(kernel(values), [values[0], values[0, ::-1] + values[1]])


@pytest.mark.parametrize("is_argument", [True, False])
def test_results_of_one_stage_in_different_memories(open_target, is_argument):
    x = te.placeholder((8,))
    first, second = te.compute((8,), lambda i: (x[i] + 1, x[i] * 2))
    y = te.compute((3, 8), lambda row, i: first[7 - i] * (not is_argument) + second[i] + row)
    s = te.create_schedule([first, y] if is_argument else y)
    s[first].set_scope("local")
    s[first].bind(first.op.axis[0], "threadIdx.x")
    s[y].bind(y.op.axis[0], "blockIdx.x" if is_argument else "threadIdx.y")
    s[y].bind(y.op.axis[1], "threadIdx.x")
    tensors, values = [x, *[first] * is_argument, y], floats(range(8))
    np.testing.assert_equal(tw.build(tensors, s, target=open_target)(values), tw.reference(tensors, values))


def test_a_loop_that_ends_in_a_branch_with_barriers(opencl):
    fuzz.run_case("open", 1974, opencl)


def test_a_bad_index_is_reported_and_the_kernel_stays_usable(open_target):
    table, rows = te.placeholder((te.var("n"),), name="table"), te.placeholder((te.var("m"),), "int32", name="rows")
    kernel = tw.build([table, rows, te.compute(rows.shape, lambda i: table[rows[i]])], target=open_target)
    with pytest.raises(tw.CallError, match="'table' at the index 5"):
        kernel(floats(range(5)), np.int32([1, 5]))
    assert_array_equal(kernel(floats(range(6)), np.int32([1, 5])), [1, 5])


def test_too_little_memory_is_an_error_and_the_kernel_stays_usable(open_target):
    body = "t = Expand(x, shape) u = CumSum(t, axis) y = ReduceMax<keepdims=0>(u)"
    proto = model_of(body, {"x": floats([1]), "shape": ints([3])}, weights={"axis": ints(0)})
    kernel = tw.build(tw.load_onnx(proto), target=open_target)
    with pytest.raises(tw.OutOfMemoryError):
        kernel(floats([1]), ints([2**38]))
    assert kernel(floats([2]), ints([5])) == 10


def test_sorting_and_updates(open_target):
    body = "v, i = TopK(x, three) w = Neg(v) y = ScatterElements<axis=1>(x, i, w)"
    proto = model_of(body, {"x": normal(2, 9)}, weights={"three": ints([3])})
    kernel = tw.build(tw.load_onnx(with_dimensions(proto, x=["n", "m"])), target=open_target)
    for shape in [(2, 9), (40, 300)]:
        assert_matches_runtime(proto, feeds := {"x": normal(*shape)}, kernel.run(feeds))


def test_a_decoder_keeps_its_cache_on_the_device(open_target):
    kernel = tw.build(tw.load_onnx(decoder(), state=True), target=open_target)
    runtime = onnxruntime.InferenceSession(decoder().SerializeToString())
    for batch, steps in [(1, [5, 1, 1, 70, 1]), (3, [1, 9, 1]), (2, [40, 2])]:
        session, past, length = kernel.start(), no_past(batch), 0
        for new in steps:
            logits, *presents = runtime.run(None, request(batch, new, length) | past)
            assert_allclose(session.run(request(batch, new, length))["logits"], logits, rtol=1e-4, atol=2e-4)
            past, length = dict(zip(past, presents, strict=True)), length + new
        for name, value in session.state.items():
            assert_allclose(value, past[name], rtol=1e-4, atol=2e-4, strict=True)


def test_code_comes_from_the_disk_cache(open_target, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path))
    first = tw.build(layer(), target=open_target)
    monkeypatch.setattr(cached_code, "compile_program", lambda *_: pytest.fail("it was compiled again"))
    x, w = normal(5, 7), normal(7, 24)
    assert_array_equal(tw.build(layer(), target=open_target)(x, w), first(x, w))


def test_torch_compile_runs_both_directions(open_target, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    torch._dynamo.reset()
    place = "cuda" if open_target != "opencl" and torch.cuda.is_available() else "cpu"
    network = torch.nn.Sequential(torch.nn.Linear(12, 20), torch.nn.GELU(), torch.nn.LayerNorm(20)).to(place)
    fast = torch.compile(
        network, backend="tilewright", dynamic=True, options={"target": open_target, "fallback": False}
    )
    for rows in (5, 33):
        x, head = torch.randn(rows, 12, device=place), torch.randn(rows, 20, device=place)
        ours, theirs = ([y, *torch.autograd.grad(y, [*network.parameters()], head)] for y in (fast(x), network(x)))
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


def test_a_jit_function_has_gradients(open_target):
    torch = pytest.importorskip("torch")
    place = "cuda" if open_target != "opencl" and torch.cuda.is_available() else "cpu"

    @tw.jit(target=open_target)
    def picked(table, rows):
        return ops.tanh(ops.take(table, rows))

    table, rows = torch.randn(6, 4, device=place, requires_grad=True), torch.tensor([0, 5, 5, 2], device=place)
    ours, theirs = ([y, *torch.autograd.grad(y.sum(), table)] for y in (picked(table, rows), table[rows].tanh()))
    torch.testing.assert_close(ours, theirs)
