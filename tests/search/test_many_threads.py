"""Default schedules for 8 to 64 threads give most of them work, also in small or thin layers."""

import numpy as np
import pytest
from workloads import conv_relu, matmul

import tilewright as tw
from tilewright import ops, te
from tilewright.search import default_schedule, estimate
from tilewright.target import resolve_target
from tilewright.task import Task

TARGET = "llvm -mtriple=x86_64-unknown-linux-gnu -mcpu=skylake-avx512"


def attention():
    q, k, v = (te.placeholder((1, 12, 128, 32)) for _ in "qkv")
    return [q, k, v, ops.attention(q, k, v)]


LAYERS = {
    "few rows": lambda: matmul(128, 384, 384),
    "one row": lambda: matmul(1, 1000, 2048),
    "few results": lambda: matmul(16, 16, 50_000),
    "small image": lambda: conv_relu(7, 256, 512, 3, 1),
    "attention": attention,
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_estimate_falls_with_the_threads(name):
    tasks = {n: Task(tw.Dag(LAYERS[name]()), resolve_target(TARGET, n)) for n in (1, 8, 64)}
    seconds = {n: estimate(task, default_schedule(task)).seconds for n, task in tasks.items()}
    assert seconds[1] > 4 * seconds[8] and seconds[1] > 16 * seconds[64]


@pytest.mark.parametrize("threads", [16, 64])
@pytest.mark.parametrize("shape", [(128, 384, 384), (1, 1000, 2048), (16, 16, 50_000)])
def test_such_schedules_are_right(shape, threads):
    tensors, draw = matmul(*shape), np.random.default_rng(0).integers
    a, b = (draw(-3, 4, each.shape).astype(np.float32) for each in tensors[:2])
    np.testing.assert_array_equal(tw.build(tensors, "default", threads=threads)(a, b), a @ b)
