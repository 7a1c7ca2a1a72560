"""The reference logs, their workloads and their answers, which live beside the repository."""

import functools
import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import tilewright.legacy as tvm

SHARED = Path(__file__).resolve().parents[3] / "shared"
REPLAYS, LOGS = SHARED / "legacy", SHARED / "data" / "legacy-logs"
needs_replays = pytest.mark.skipif(not REPLAYS.is_dir(), reason=f"the reference records are not in {REPLAYS}")
needs_logs = pytest.mark.skipif(not LOGS.is_dir(), reason=f"the public logs are not in {LOGS}")


@functools.cache
def reference_workloads():
    """Functions by name. They leave the registry again, so that tests may use the same names."""
    tvm.install()
    registry = tvm.auto_scheduler.workload_registry.WORKLOAD_FUNC_REGISTRY
    before = dict(registry)
    registry.clear()
    runpy.run_path(str(REPLAYS / "workloads.py"))
    workloads = dict(registry)
    registry.clear()
    registry.update(before)
    return workloads, runpy.run_path(str(REPLAYS / "answers.py"))


def run(schedule, tensors, *arrays, target="llvm"):
    """Build and call in TVM's way, and return the outputs: the tensors that come after the given inputs."""
    device = tvm.device(target)
    outputs = [tvm.nd.empty(tensor.shape, tensor.dtype, device) for tensor in tensors[len(arrays) :]]
    tvm.build(schedule, tensors, target)(*(tvm.nd.array(array, device) for array in arrays), *outputs)
    return outputs[0].numpy() if len(outputs) == 1 else [output.numpy() for output in outputs]


def check_record(inp, target="llvm"):
    workloads, answers = reference_workloads()
    name, *sizes = json.loads(inp.task.workload_key)
    dag = tvm.auto_scheduler.ComputeDAG(workloads[name](*sizes))
    schedule, tensors = dag.apply_steps_from_state(inp.state, inp.task.layout_rewrite_option)
    random = np.random.default_rng(0)
    arrays = [random.uniform(-1, 1, tensor.shape).astype("float32") for tensor in tensors[:-1]]
    if name == "conjugate_gradient":
        arrays[0] = arrays[0] @ arrays[0].T + np.diag(np.full(sizes[0], sizes[0], "float32"))
    expected = answers[name](sizes, *(array.astype("float64") for array in arrays))
    actual = run(schedule, tensors, *arrays, target=target)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max())
