"""`precision=`, and floats of few bits."""

import json

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_models import model_of, normal

import tilewright as tw
from tilewright import ops, te
from tilewright.ir.dtype import CODED
from tilewright.records import Database
from tilewright.report import make_report
from tilewright.target import resolve_target

X, W = normal(48, 96), normal(96, 64)
EXACT = X.astype(float) @ W
ROUNDED = X.astype(ml_dtypes.bfloat16).astype(float) @ W.astype(ml_dtypes.bfloat16).astype(float)
BF16 = "llvm -mtriple=x86_64-linux-gnu -mcpu=cooperlake"
HOST_ROUNDS = any(resolve_target().has([feature]) for feature in ("avx512bf16", "bf16"))


def product(dtype="float32"):
    x, w = te.placeholder(X.shape, dtype), te.placeholder(W.shape, dtype)
    return [x, w, x @ w]


def test_nothing_is_rounded_unless_asked():
    assert "dpbf16" in tw.build(product(), target=BF16, precision="bfloat16").source("asm")
    for dtype in ("float32", "bfloat16", "float16"):
        assert "dpbf16" not in tw.build(product(dtype), target=BF16).source("asm")


def test_only_the_operands_are_rounded():
    schedule = tw.build(tensors := product(), target=BF16, precision="bfloat16").source("schedule")
    scope = {"tensors": tensors}
    exec(schedule, scope)
    assert_allclose(tw.build(tensors, scope["schedule"](tensors))(X, W), ROUNDED, atol=2e-5)


def test_every_door_takes_it():
    model = model_of("y = MatMul(x, w)", {"x": X}, weights={"w": W})
    session = tw.InferenceSession(model.SerializeToString(), precision="bfloat16")
    function = tw.jit(lambda x, w: x @ w, precision="bfloat16")
    for found in (session.run(None, {"x": X})[0], function(X, W), tw.build(product(), precision="bfloat16")(X, W)):
        assert_allclose(found, ROUNDED if HOST_ROUNDS else EXACT, atol=2e-5)
    assert session.kernel.target.precision == function.specialize(X, W).target.precision == "bfloat16"
    with pytest.raises(tw.TargetError, match="'float32', 'bfloat16', 'tf32', not 'half'"):
        tw.build(product(), precision="half")


def test_neither_the_cache_nor_a_record_serves_another_precision(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "cache"))
    result = tw.tune(product(), trials=6, inputs=[X, W], precision="bfloat16", db=(path := tmp_path / "records.db"))
    assert tw.build(product(), db=path, precision="bfloat16").target.precision == "bfloat16"
    assert_allclose(tw.build(product(), db=path)(X, W), EXACT, atol=2e-5)
    with Database(path) as db:
        assert {trial.status for trial in db.trials(result.tasks[0].task)} <= {"ok", "slow", "duplicate"}
    assert result.error == pytest.approx(abs(result.kernel(X, W) - EXACT).max() / abs(EXACT).max(), abs=1e-6)
    report = make_report(result, "product", naive=False)
    assert json.loads(report.to_json())["error"] == result.error and f"{result.error:.2g}" in report.rounding


def test_a_product_of_bytes_is_tuned_and_held_against_its_own_ceiling():
    a, b = te.placeholder((40, 128), "uint8"), te.placeholder((128, 48), "int8")
    result = tw.tune([a, b, ops.integer_matmul(a, b)], trials=0)
    report = make_report(result, "product", naive=False)
    assert (result.error, report.tasks[0].arithmetic) == (None, "int8")
    assert report.ceilings.peak("int8") == report.ceilings.narrow["int8"] > 0


@pytest.mark.parametrize("name", [each for each in CODED if each.is_float])
def test_small_floats_convert_as_ml_dtypes_does(name):
    kind = getattr(ml_dtypes, name)
    codes = np.arange(2 ** ml_dtypes.finfo(kind).bits, dtype=np.uint8).view(kind)
    values = np.unique(codes.astype(np.float32))
    ties = (values[1:] + values[:-1]) / 2
    near = np.concatenate([values, ties, np.nextafter(ties, 1e9), np.nextafter(ties, -1e9), np.float32([1e9, -1e-30])])
    for given, to in ((codes, np.float32), (near[~np.isnan(near)], kind)):
        x = te.placeholder(given.shape, given.dtype.name)
        found = tw.build([x, ops.cast(x, np.dtype(to).name)])(given)
        assert_array_equal(found.astype(np.float32), given.astype(to).astype(np.float32))


@pytest.mark.parametrize("name", ["int4", "uint4", "int2"])
def test_quantising_to_few_bits_saturates(name):
    limits, values = ml_dtypes.iinfo(getattr(ml_dtypes, name)), np.arange(-20, 20, 0.25, np.float32)
    x, scale = te.placeholder(values.shape), te.placeholder(())
    kernel = tw.build([x, scale, ops.dequantize(ops.quantize(x, scale, dtype=name), scale)])
    assert_array_equal(kernel(values, np.float32(0.5)), np.clip(np.rint(values * 2), limits.min, limits.max) / 2)
