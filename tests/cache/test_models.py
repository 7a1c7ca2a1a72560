"""A model's kernel and weights, served from the cache."""

import gc
import os
import subprocess
import sys
import weakref

import numpy as np
import onnx
import pytest
from decoders import decoder, request
from numpy.testing import assert_allclose, assert_array_equal
from onnx_models import model_of, normal, with_dimensions

import tilewright as tw
from tilewright.api.builder import Builder

X, W = normal(5, 24), normal(24, 40)
COMPILER = ("onnx", "tilewright.schedule", "tilewright.lower", "tilewright.graph")


def saved(path, weight=W, **options):
    proto = model_of("p = MatMul(x, w) y = Add(p, z)", {"x": X, "z": X @ W}, weights={"w": weight})
    onnx.save(with_dimensions(proto, x=["rows", 24], z=[None, 40]), path, **options)
    return path


def answer(kernel, x=X):
    return kernel(x, np.zeros((len(x), 40), np.float32))


@pytest.fixture
def builds(monkeypatch):
    made, build = [], Builder.kernel
    monkeypatch.setattr(Builder, "kernel", lambda *arguments: made.append(1) or build(*arguments))
    return made


def test_a_second_process_imports_no_compiler(tmp_path):
    tw.build(tw.load_onnx(path := saved(tmp_path / "model.onnx")))
    program = f"""
import sys, numpy as np, tilewright as tw
[y] = tw.InferenceSession(sys.argv[1]).run(None, {{"x": np.ones((3, 24), "f"), "z": np.zeros((3, 40), "f")}})
print(y.sum(), *(name for name in {COMPILER} if name in sys.modules))
"""
    output = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True, check=True).stdout
    assert [float(word) for word in output.split()] == [pytest.approx(3 * W.sum(), rel=1e-4)]


@pytest.mark.parametrize("options", [{}, {"save_as_external_data": True, "location": "data", "size_threshold": 0}])
def test_changed_weights_are_seen_whatever_the_dates(options, tmp_path, builds):
    path = saved(tmp_path / "model.onnx", **options)
    for _ in range(2):
        assert_allclose(answer(tw.build(tw.load_onnx(path))), X @ W, atol=1e-4)
    assert len(builds) == 1
    dates = {file: file.stat().st_mtime_ns for file in tmp_path.iterdir() if file.is_file()}
    for file in dates:
        file.unlink()
    saved(path, 2 * W, **options)
    for file, date in dates.items():
        os.utime(file, ns=(date, date))
    assert_allclose(answer(tw.build(tw.load_onnx(path))), 2 * X @ W, atol=1e-4)


def test_options_and_records_are_part_of_the_key(tmp_path, builds):
    path = saved(tmp_path / "model.onnx")
    for _ in range(2):
        tw.build(tw.load_onnx(path), threads=1)
        tw.build(tw.load_onnx(path), "naive", threads=1)
        tw.build(tw.load_onnx(path), threads=2)
        tw.build(tw.load_onnx(path, {"rows": 5}), threads=1)
    assert len(builds) == 4
    tw.tune(tw.load_onnx(path), trials=1, threads=1, sizes={"rows": 5})
    tw.build(tw.load_onnx(path), threads=1)
    assert len(builds) == 5


def test_a_model_stays_what_it_was_when_its_file_changes(tmp_path):
    kernel = tw.build(tw.load_onnx(path := saved(tmp_path / "model.onnx")))
    saved(path, 2 * W)
    assert_allclose(kernel(X, np.ones((1, 40), np.float32)), X @ W + 1, atol=1e-4)  # It broadcasts, so it is compiled.


def test_a_kernel_does_not_hold_the_weights_twice(tmp_path):
    model = tw.load_onnx(saved(tmp_path / "model.onnx"))
    [weights] = map(weakref.ref, model.formulas().constants.values())
    kernel = tw.build(model)
    del model
    gc.collect()
    assert weights() is None
    assert_allclose(answer(kernel), X @ W, atol=1e-4)


def test_damaged_entries_are_built_again(tmp_path, folder):
    tw.build(tw.load_onnx(path := saved(tmp_path / "model.onnx")))
    for entry in (file for file in folder.rglob("*") if file.is_file() and file.stat().st_size):
        content = bytearray(entry.read_bytes())
        content[len(content) * 3 // 4] ^= 0x40
        entry.unlink()
        entry.write_bytes(content)
        entry.chmod(0o400)
    assert_allclose(answer(tw.build(tw.load_onnx(path))), X @ W, atol=1e-4)


def test_state_is_cached_apart(tmp_path, builds):
    onnx.save(decoder(), path := tmp_path / "decoder.onnx")
    first, second = (tw.build(tw.load_onnx(path, state=True), "naive").start() for _ in range(2))
    for past in (0, 2):
        assert_array_equal(first.run(request(1, 2, past))["logits"], second.run(request(1, 2, past))["logits"])
    assert len(builds) == 1
    assert len(tw.build(tw.load_onnx(path), "naive").inputs) == 6
