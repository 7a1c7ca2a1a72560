"""GPU kernels as objects: calls, constants, files, and what a machine without the device says."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import workloads

import tilewright as tw
from tilewright import te
from tilewright.devices.gpu.machine import present_cuda_device
from tilewright.errors import CallError, TargetError
from tilewright.machine import Target
from tilewright.target import resolve_target

X, W = np.arange(24, dtype=np.float32).reshape(4, 6), np.arange(6, dtype=np.float32)


def scaled(target):
    """Has a constant, a buffer prepared from it, and scratch memory."""
    x, w = te.placeholder(X.shape, name="x"), te.placeholder(W.shape, name="w")
    y = (x * (w + 1)) + 2
    return tw.build([x, w, y], te.create_schedule(y), target=target, constants={w: W})


def test_calls_with_arrays(target, tmp_path):
    kernel, wanted = scaled(target), X * (W + 1) + 2
    assert (len(kernel.module.setup), len(kernel.module.body), len(kernel.module.scratch)) == (1, 2, 1)
    np.testing.assert_array_equal(kernel(np.asfortranarray(X)), wanted)
    out = np.zeros((6, 4), np.float32).T
    assert kernel(X, out=out) is out
    np.testing.assert_array_equal(out, wanted)
    with pytest.raises(CallError, match="must have shape"):
        kernel(X.T)

    with ThreadPoolExecutor(4) as pool:
        for n, result in enumerate(pool.map(lambda n: kernel(X + n), range(16))):
            np.testing.assert_array_equal(result, (X + n) * (W + 1) + 2)

    x, y = X.copy(), np.zeros_like(X)
    bound = kernel.bind([x], [y])
    assert 0 < bound.time(100) < 1
    x += 1
    bound.run()
    np.testing.assert_array_equal(y, x * (W + 1) + 2)

    kernel.save(tmp_path / "kernel.twk")
    loaded = tw.load(tmp_path / "kernel.twk")
    assert loaded.source() == kernel.source()
    np.testing.assert_array_equal(loaded(X), wanted)


def test_timing_reads_what_the_inputs_hold_now(target):
    length = te.placeholder((1,), "int32", name="length")
    x, k = te.placeholder((1 << 18,), name="x"), te.reduce_axis((0, length[0]), name="k")
    kernel = tw.build([length, x, te.compute((1,), lambda _: te.max(x[k], axis=k))], "naive", target=target)
    count = np.ones(1, np.int32)
    bound = kernel.bind([count, np.ones(x.shape, np.float32)], [np.zeros(1, np.float32)])
    short = min(bound.time() for _ in range(5))
    count[0] = x.shape[0]
    assert bound.time() > 5 * short


def test_empty_and_rank_0_tensors(target):
    x, k = te.placeholder((0, 3)), te.reduce_axis((0, 0))
    copy, total = tw.build([x, x + 1, te.compute((), lambda: te.sum(x[k, 0], axis=k))], target=target)(X[:0, :3])
    assert (copy.shape, total) == ((0, 3), 0)


def test_scratch_memory_is_reused():
    x = y = te.placeholder((1000,))
    for _ in range(9):
        y = y + 1
    assert tw.build([x, y], te.create_schedule(y), target="cuda").module.scratch == (4000, 4000)


def test_a_kernel_for_another_architecture_is_compiled_again(cuda, tmp_path):
    scaled("cuda -arch=sm_75").save(tmp_path / "kernel.twk")
    np.testing.assert_array_equal(tw.load(tmp_path / "kernel.twk")(X), X * (W + 1) + 2)


def test_without_a_device_cuda_prints_and_saves_but_does_not_run(tmp_path):
    if present_cuda_device():
        pytest.skip("this machine has a CUDA device")
    tensors = workloads.matmul(64, 64, 64)
    tw.build(tensors, target="cuda").save(tmp_path / "kernel.twk")
    kernel = tw.load(tmp_path / "kernel.twk")
    assert "__global__" in kernel.source("cuda")
    with pytest.raises(TargetError, match="NVIDIA"):
        kernel(*workloads.inputs_for("matmul", tensors))
    with pytest.raises(TargetError, match="NVIDIA"):
        tw.tune(tensors, target="cuda", trials=1)


def test_missing_packages_are_named():
    script = """
import sys
sys.modules["cuda"] = sys.modules["pyopencl"] = None
import numpy as np, tilewright as tw
x = tw.te.placeholder((4,))
kernel = tw.build([x, x + 1], "naive", target="cuda")
print(kernel.source())
for attempt in (lambda: kernel(np.ones(4, "float32")), lambda: tw.build([x, x + 1], "naive", target="opencl")):
    try:
        attempt()
    except tw.Error as error:
        print(error)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert all(text in output for text in ("__global__", "cuda extra", "opencl extra"))


def test_target_strings():
    target = resolve_target("cuda -arch=sm_75 -assume-no-nan")
    assert (target.gpu.shared_bytes, target.assume_no_nan) == (64 << 10, True)
    assert Target.from_json(target.to_json()) == target
    assert target.machine != resolve_target("cuda -arch=sm_86").machine
    for text, message in [("cuda -arch=sm_12", "known ones are"), ("cuda -mcpu=x", "-arch"), ("cuda -arch=9", "sm_90")]:
        with pytest.raises(TargetError, match=message):
            resolve_target(text)


def test_the_child_of_a_fork_is_told_that_opencl_is_gone(opencl):
    kernel = scaled(opencl)
    kernel(X)
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        try:
            kernel(X)
        except tw.TargetError as error:
            os._exit("forked" not in str(error))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
