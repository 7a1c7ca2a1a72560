"""The examples run as a user runs them, with short budgets."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

import tilewright as tw

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, *arguments):
    done = subprocess.run([sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_demo_times_four_versions():
    output = run("demo.py", "--seconds", "1")
    assert re.findall(r"^(\w+) +[\d.]+ ms", output, re.MULTILINE) == ["naive", "default", "tuned", "NumPy"]


def test_the_custom_kernel_finds_the_way_round_the_ring():
    assert "is 199 edges" in run("custom_kernel.py", "--seconds", "1")


def test_k_means_finds_its_eight_clusters():
    assert f"have {[500] * 8} points" in run("k_means.py", "--seconds", "1")


def test_the_hand_schedule_prints_its_loops():
    output = run("hand_schedule.py")
    assert all(word in output for word in ("parallel", "unroll", "vectorize", "matches NumPy"))


def test_a_model_is_tuned_and_saved(tmp_path):
    model = parser.parse_model(
        '<ir_version: 10, opset_import: ["": 20]> layer (float[4, 24] x) => (float[4, 10] y) '
        "{ product = MatMul(x, w) y = Relu(product) }"
    )
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((4, 24), np.float32), rng.standard_normal((24, 10), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    onnx.save(model, tmp_path / "layer.onnx")
    assert "gives y of shape (4, 10)" in run("onnx_model.py", tmp_path / "layer.onnx", "--seconds", "1")
    np.testing.assert_allclose(tw.load(tmp_path / "layer.twk")(x), np.maximum(x @ w, 0), atol=1e-5)
