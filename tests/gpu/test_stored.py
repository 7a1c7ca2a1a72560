"""What was stored for a GPU still runs."""

from pathlib import Path

import numpy as np
from formats.computations import LAYER_RESULT, W, X
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.schedule import steps_from_json
from tilewright.task import Task

SAMPLES = Path(__file__).parents[1] / "formats"


def test_launch_plans_of_both_versions(on_cuda):
    on_cuda("sm_80")
    assert_array_equal(tw.load(SAMPLES / "v1/layer-cuda.twk")(X), LAYER_RESULT)
    kernel = tw.load(SAMPLES / "gpu/open-layer-cuda.twk")
    for rows in (6, 1):
        assert_array_equal(kernel(X[:rows]), LAYER_RESULT[:rows])


def test_a_task_and_steps_for_tensor_cores(on_cuda):
    task = Task.from_json((SAMPLES / "gpu/tf32-task.json").read_text())
    schedule = tw.Schedule.replay(task.dag.arguments, steps_from_json((SAMPLES / "gpu/tf32-steps.json").read_text()))
    kernel = tw.build(task.dag.arguments, schedule, target=on_cuda("sm_80"), precision=task.target.precision)
    assert "tf32" in kernel.source()
    assert_array_equal(kernel(np.resize(X, (64, 20)), W), np.resize(LAYER_RESULT, (64, 12)))
