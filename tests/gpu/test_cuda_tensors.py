"""PyTorch and CuPy tensors on a CUDA device, and what happens when a kernel faults."""

import dataclasses

import numpy as np
import pytest

import tilewright as tw
from tilewright import te
from tilewright.devices.gpu.runtime.module import GpuModule
from tilewright.errors import CallError
from tilewright.measure import Measurer
from tilewright.measure.pool import LocalWorkers
from tilewright.records import Candidate
from tilewright.runtime import Artifact
from tilewright.target import resolve_target
from tilewright.task import Task

SHAPE = (64, 96)


@pytest.fixture
def torch(cuda):
    return pytest.importorskip("torch")


def twice_plus_one(launches=1, dtype="float32"):
    x = te.placeholder(SHAPE, dtype, name="x")
    y = x * 2 + 1
    return tw.build([x, y], "default" if launches == 1 else te.create_schedule(y), target="cuda")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int64"])
def test_torch_tensors_are_used_in_place(torch, dtype):
    kernel = twice_plus_one(dtype=dtype)
    x = torch.randint(-9, 9, SHAPE, device="cuda").to(getattr(torch, dtype))
    assert torch.equal(kernel(x), x * 2 + 1)
    out, allocations = torch.empty_like(x), torch.cuda.memory_stats()["allocation.all.allocated"]
    assert kernel(x, out=out) is out
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == allocations
    assert torch.equal(out, x * 2 + 1)


@pytest.mark.parametrize("launches", [1, 2])
def test_work_is_queued_on_the_callers_stream(torch, launches):
    kernel, x, stream = twice_plus_one(launches), torch.zeros(SHAPE, device="cuda"), torch.cuda.Stream()
    assert len(kernel.module.body) == launches
    out = kernel(x.fill_(0))
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(500_000_000)
        kernel(x.fill_(3), out=out)
        assert not stream.query()
    stream.synchronize()
    assert (out == 7).all()


def test_a_graph_follows_new_tensors_on_several_streams(torch):
    kernel, streams, results = twice_plus_one(2), [torch.cuda.Stream() for _ in range(3)], []
    for n in range(30):
        with torch.cuda.stream(streams[n % 3]):
            results.append(kernel(torch.full(SHAPE, float(n), device="cuda")))
    torch.cuda.synchronize()
    assert all((result == 2 * n + 1).all() for n, result in enumerate(results))
    np.testing.assert_array_equal(kernel(np.ones(SHAPE, np.float32)), 3)


@pytest.mark.parametrize("launches", [1, 2])
def test_a_call_can_be_captured_in_the_callers_graph(torch, launches):
    kernel, x, graph = twice_plus_one(launches), torch.zeros(SHAPE, device="cuda"), torch.cuda.CUDAGraph()
    out = kernel(x)
    with torch.cuda.graph(graph):
        kernel(x, out=out)
    x.fill_(5)
    graph.replay()
    assert (out == 11).all()


def test_strided_and_misaligned_tensors_are_copied(torch):
    kernel = twice_plus_one()
    x = torch.rand(SHAPE[0] * SHAPE[1] + 1, device="cuda")[1:].view(SHAPE)
    out = torch.empty(SHAPE[::-1], device="cuda").T
    assert kernel(x, out=out) is out
    assert torch.equal(out, x * 2 + 1)


def test_wrong_tensors_are_refused(torch):
    kernel, x = twice_plus_one(), torch.zeros(SHAPE, device="cuda")
    for inputs, out, message in [
        ((x.double(),), None, "must have dtype float32"),
        ((x.T,), None, "must have shape"),
        ((x,), x, "overlaps"),
        ((x,), x[:1].clone().expand(SHAPE), "share memory"),
        ((x, x), None, "2 inputs"),
        ((x.cpu(),), x, "not on the CUDA device"),
    ]:
        with pytest.raises(CallError, match=message):
            kernel(*inputs, out=out)


def test_symbolic_sizes(torch):
    x = te.placeholder((te.var("n"),))
    kernel = tw.build([x, x + 1], target="cuda")
    assert all((kernel(torch.ones(n, device="cuda")) == 2).all() for n in (5, 300))


def test_cupy_arrays(cuda):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.arange(SHAPE[0] * SHAPE[1], dtype="float32").reshape(SHAPE)
        result = twice_plus_one(2)(x)
        assert isinstance(result, cupy.ndarray)
        assert (result == x * 2 + 1).all()


def test_a_fault_costs_one_worker(cuda):
    class Sabotaged(LocalWorkers):
        """Makes the next kernel that it compiles write to a bad address."""

        armed = False

        def compile(self, requests, deadline):
            replies = super().compile(requests, deadline)
            for position, reply in replies.items() if self.armed else ():
                artifact = Artifact.from_bytes(reply.blobs[0])
                plan = GpuModule.from_bytes(artifact.code)
                source = plan.source.rstrip()[:-1] + "*(volatile int*)8 = 0; }"
                code = dataclasses.replace(plan, source=source, binary=b"").to_bytes()
                broken = dataclasses.replace(artifact, code=code).to_bytes()
                replies[position] = dataclasses.replace(reply, blobs=(broken,))
            return replies

    x = te.placeholder(SHAPE)
    y = x + 1
    task, candidates = Task(tw.Dag([x, y]), resolve_target("cuda")), []
    for axis in y.op.axis:
        schedule = te.create_schedule(y)
        schedule[y].bind(axis, "threadIdx.x")
        candidates.append(Candidate(schedule.steps))
    workers = Sabotaged(1)
    with Measurer(task.target, workers) as measurer:
        bench = measurer.open(task, baseline=())
        workers.armed = True
        (faulty,) = bench.measure(candidates[:1])
        workers.armed = False
        (sound,) = bench.measure(candidates[1:])
    assert (faulty.status, sound.status) == ("crashed", "ok")
    assert "ILLEGAL_ADDRESS" in faulty.error
