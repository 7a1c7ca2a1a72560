import hashlib
import subprocess
import sys
from pathlib import Path

import handwritten
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tilewright.errors import StorageError, TargetError
from tilewright.loading import load, load_artifact
from tilewright.runtime.twk import write_twk
from tilewright.target import resolve_target

X, W, B = np.arange(30, dtype=np.float32).reshape(3, 10)
ARCHITECTURE = resolve_target().architecture


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "affine.twk"
    load_artifact(handwritten.affine(10, "llvm -num-cores=64"), [W, B]).save(path)
    return path


def test_round_trip(saved, tmp_path):
    kernel = load(saved)
    assert_array_equal(kernel(X), X * W**2 + B)
    assert kernel.artifact == handwritten.affine(10, "llvm -num-cores=64")
    assert "fmul" in kernel.source("llvm")
    assert all(array.ctypes.data % 64 == 0 for array in kernel.stored.values())
    kernel.save(tmp_path / "again.twk")
    assert (tmp_path / "again.twk").read_bytes() == saved.read_bytes()


def test_packed_weights_are_saved_in_place_of_the_originals(saved):
    assert (W**2).tobytes() in saved.read_bytes() and W.tobytes() not in saved.read_bytes()


def test_a_file_from_a_cross_compiler_is_set_up_when_opened(tmp_path):
    write_twk(tmp_path / "raw.twk", handwritten.affine(10), {1: W, 3: B})
    assert_array_equal(load(tmp_path / "raw.twk")(X), X * W**2 + B)


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_constants_with_one_element_or_none(tmp_path, shape):
    ones = np.ones(shape, np.float32)
    load_artifact(handwritten.subtraction(shape, ("input", "constant", "output")), [ones]).save(tmp_path / "k.twk")
    assert_array_equal(load(tmp_path / "k.twk")(ones * 3), ones * 2)


@pytest.mark.skipif(sys.platform != "linux", reason="the stored objects are for Linux")
def test_format_1_still_opens():
    kernel = load(Path(__file__).parent / "data" / f"affine-v1-{ARCHITECTURE}.twk")
    assert_array_equal(kernel.run({"x": X})["y"], X * W**2 + B)


def test_opening_needs_no_heavy_package(saved):
    script = f"""import sys; sys.modules.update(onnx=None, lightgbm=None, matplotlib=None, rich=None)
import numpy as np, tilewright
print(tilewright.load({str(saved)!r})(np.ones(10, np.float32))[0])"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "120.0\n"


def with_checksum(body):
    return body + hashlib.sha256(body).digest()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is not a saved Tilewright kernel"),
        (lambda data: b"PK\x03\x04" + data, "is not a saved Tilewright kernel"),
        (lambda data: data[:-1], r"is damaged: it has \d+ bytes"),
        (lambda data: data + b"\n", r"is damaged: it has \d+ bytes"),
        (lambda data: data[:-40] + bytes([data[-40] ^ 1]) + data[-39:], "checksum does not match"),
        (lambda data: data[:8] + b"\x05" + data[9:], "has format 5, and this Tilewright reads up to 4"),
        (lambda data: with_checksum(data[:-32].replace(b'"sections"', b'"sectoins"')), "does not describe a kernel"),
    ],
)
def test_damage_is_reported(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(StorageError, match=message):
        load(saved)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        {"x86_64": ("-mattr=+xop,+avx512f", "lacks"), "aarch64": ("-mattr=+sve2,+cssc,+mops", "lacks")}[ARCHITECTURE],
        ("-mtriple=" + {"x86_64": "aarch64", "aarch64": "x86_64"}[ARCHITECTURE] + "-linux-gnu", "and this machine is"),
    ],
)
def test_a_cpu_without_the_instructions_refuses(tmp_path, target, message):
    load_artifact(handwritten.affine(10, f"llvm {target}"), [W, B]).save(tmp_path / "k.twk")
    with pytest.raises(TargetError, match=f"cannot run .*k.twk: it was compiled for .* {message}"):
        load(tmp_path / "k.twk")


def test_bad_paths_are_reported(saved, tmp_path):
    for path in (tmp_path, tmp_path / "absent" / "k.twk", saved / "k.twk"):
        with pytest.raises(StorageError, match="cannot read"):
            load(path)
        with pytest.raises(StorageError, match="cannot write"):
            load(saved).save(path)


def test_a_failed_write_leaves_the_old_file_and_no_other(saved, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(StorageError, match="No space left"):
        load_artifact(handwritten.subtraction((2,))).save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]
