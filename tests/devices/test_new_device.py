"""A device from outside the package needs no change inside it."""

import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
from tilewright import te
from tilewright.devices import DEVICES
from tilewright.export import export_c
from tilewright.target import is_present, resolve_target

X = np.arange(30, dtype=np.float32).reshape(5, 6)
W = np.arange(42, dtype=np.float32).reshape(6, 7) % 5
WANTED = X @ (W + 1) - 2


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """What installing a package with this entry point leaves on the path."""
    (metadata := tmp_path / "toy-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: toy\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[tilewright.devices]\ntoy = toy_device:Toy\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    DEVICES.pop("toy", None)


def layer():
    x, w = te.placeholder(X.shape, name="x"), te.placeholder(W.shape, name="w")
    return x, w, x @ (w + 1) - 2


def test_it_reads_its_own_options_and_the_shared_ones(toy):
    target = resolve_target("toy -model=tin -assume-no-nan")
    assert (target.kind, target.cpu, target.assume_no_nan) == ("toy", "tin", True)
    assert tw.Target.from_json(target.to_json()) == target
    assert is_present("toy") and not is_present("abacus")
    with pytest.raises(tw.TargetError, match="the options are -model, -assume-no-nan"):
        resolve_target("toy -mcpu=znver3")


def test_it_builds_runs_and_saves(toy, tmp_path):
    x, w, y = layer()
    kernel = tw.build([x, w, y], "default", target="toy", constants={w: W})
    assert kernel.source().startswith("def main(")
    np.testing.assert_array_equal(kernel(X), WANTED)
    kernel.save(tmp_path / "toy.twk")
    np.testing.assert_array_equal(tw.load(tmp_path / "toy.twk")(X), WANTED)
    with pytest.raises(tw.TargetError, match="C export is for CPU kernels"):
        export_c(kernel, tmp_path)


def test_it_tunes_and_its_records_serve_a_build(toy):
    result = tw.tune(list(layer()), target="toy", trials=4)
    assert result.trials >= 2 and result.ceilings is None
    np.testing.assert_array_equal(result.kernel(X, W), WANTED)
    assert tw.build(list(layer()), target="toy").source() == result.kernel.source()


def test_a_kernel_whose_device_is_gone_is_refused(toy, tmp_path):
    tw.build(list(layer()), "naive", target="toy").save(tmp_path / "toy.twk")
    (tmp_path / "toy-1.0.dist-info" / "entry_points.txt").unlink()
    del DEVICES["toy"]
    with pytest.raises(tw.StorageError, match="no device is installed for its kind 'toy'"):
        tw.load(tmp_path / "toy.twk")


@pytest.mark.parametrize("target", ["llvm", "cuda"])
def test_loading_a_kernel_imports_none_of_its_devices_compiler(target, tmp_path):
    tw.build(list(layer()), "naive", target=target).save(tmp_path / "saved.twk")
    script = f"import sys, tilewright; tilewright.load({str(tmp_path / 'saved.twk')!r}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    parts = {part for name in modules if name.startswith("tilewright.") for part in name.split(".")}
    assert "runtime" in parts and parts.isdisjoint({"compiler", "schedule", "lower", "rules", "cost", "passes", "code"})
