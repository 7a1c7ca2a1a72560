"""The automatic space, random schedules, tuning, and a whole model."""

import math
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
import workloads
from gpu import fuzz
from gpu.cases import CASES, layer_norm, of_one, random_layer
from gpu.resnet import resnet18

import tilewright as tw
from tilewright import ops, te
from tilewright.search import Choices, automatic_space, estimate
from tilewright.target import resolve_target
from tilewright.task import Task

HOPPER = "cuda -arch=sm_90"


@pytest.mark.parametrize("kind", ["any", "space", "workload"])
def test_random_schedules(target, kind):
    """A device compiles far faster than PoCL, so it takes more."""
    for seed in range(3 * len(CASES)) if target == "cuda" else range(0, len(CASES), 4):
        fuzz.run_case(kind, seed, target)


def test_each_patch_of_an_update_is_estimated_as_a_launch():
    def seconds(count):
        parts = [te.placeholder((4, 8)) for _ in range(count)]
        task = Task(tw.Dag([*parts, ops.concatenate(parts)]), resolve_target(HOPPER))
        return estimate(task, automatic_space(task)(Choices())).seconds

    assert seconds(20) == pytest.approx(2 * seconds(10), rel=0.1)


def test_random_schedules_are_free_of_races_on_opencl(opencl):
    if not shutil.which("oclgrind"):
        pytest.skip("oclgrind is not installed")
    command = ["oclgrind", "--data-races", "--uniform-writes", sys.executable, "-m", "gpu.fuzz"]
    command += ["--kind", "any", "space", "workload", "open"]  # The simulator looks for races around tensor cores.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])}
    done = subprocess.run(
        [*command, "--cases", str(len(CASES))], env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout
    assert "Kernel:" not in done.stderr, done.stderr  # Each of its reports names the kernel.


@pytest.mark.parametrize(
    ("tensors", "launches"),
    [
        (workloads.matmul(4096, 4096, 4096), 1),
        (workloads.conv_relu(224, 16, 64, 3, 1), 1),
        (workloads.softmax(8192, 4096), 1),
        (layer_norm(4096, 768), 1),
        (workloads.erosion(16, 512, 3), 1),
        (of_one(ops.sum, 4096, 4096), 2),
    ],
)
def test_default_schedules_fuse_and_fill_the_device(tensors, launches):
    plan = tw.build(tensors, "default", target=HOPPER).module
    assert len(plan.body) == launches
    assert plan.body[0].grid[0] >= resolve_target(HOPPER).gpu.multiprocessors
    assert "Vector<float, 4>" in plan.source


@pytest.mark.parametrize(("made", "read"), [((3, 5), (3, 6)), ((1, 2), (9, 40))])
def test_a_guarded_producer_that_is_smaller_than_its_consumer(target, made, read):
    x = te.placeholder((*made, 3))
    sums = ops.sum(x, axis=2)
    grown = te.compute(read, lambda i, j: te.if_then_else((i < made[0]) & (j < made[1]), sums[i, j], -1.0))
    array = np.arange(x.size, dtype=np.float32).reshape(x.shape)
    expected = np.full(read, -1, np.float32)
    expected[: made[0], : made[1]] = array.sum(axis=2)
    np.testing.assert_array_equal(tw.build([x, grown], "default", target=target)(array), expected)


def test_a_row_is_read_once():
    source = tw.build(workloads.softmax(8192, 1000), "default", target=HOPPER).source()
    assert source.count("&x_") == 1
    assert source.count("expf(") == 4  # once for each lane


def test_the_formula_prefers_shared_tiles_for_a_large_product():
    task = Task(tw.Dag(workloads.matmul(2048, 2048, 2048)), resolve_target(HOPPER))
    space = automatic_space(task)
    tiled, direct = (estimate(task, space(Choices({"2.sketch": name}))) for name in ("tiled", "direct"))
    assert tiled.seconds < direct.seconds / 2
    assert len(tiled.features) == len(direct.features)


def test_tuning(target, tmp_path):
    tensors = workloads.softmax(16, 200)
    result = tw.tune(tensors, trials=3, target=target, db=tmp_path / "records.db")
    inputs = workloads.inputs_for("softmax", tensors)
    assert result.trials == 3
    assert result.best.median <= result.default.median
    np.testing.assert_allclose(result.kernel(*inputs), workloads.expected("softmax", (), inputs), rtol=1e-5)
    assert tw.build(tensors, target=target, db=tmp_path / "records.db").source() == result.kernel.source()


def test_resnet18_matches_onnx_runtime(target):
    onnxruntime = pytest.importorskip("onnxruntime")
    size = 224 if target == "cuda" else 32
    model, feeds = resnet18(size), {"image": np.random.default_rng(1).standard_normal((1, 3, size, size), np.float32)}
    (wanted,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    (actual,) = tw.build(tw.load_onnx(model), target=target).run(feeds).values()
    np.testing.assert_allclose(actual, wanted, atol=1e-4 * np.abs(wanted).max())


@pytest.mark.parametrize("limits", [{}, {"max_threads": 256, "shared_bytes": 32 << 10, "multiprocessors": 8}])
def test_default_schedules_fit_the_device_at_any_size(limits):
    target = resolve_target(HOPPER)
    target = replace(target, device=replace(target.device, name="imaginary", **limits))
    for seed in range(30):
        plan = tw.build(random_layer(Random(seed)), "default", target=target).module
        assert all(math.prod(launch.block) <= target.device.max_threads for launch in plan.body)
