"""A large program is compiled in pieces, on several threads."""

import gc
import shutil
import subprocess

import numpy as np
import pytest

import tilewright as tw
from tilewright import te
from tilewright.devices.cpu.code import module
from tilewright.devices.cpu.machine import pieces
from tilewright.devices.cpu.machine.archives import archive_of, objects_in

WIDTHS = (8, 24, 40, 16)
ARRAYS = [
    np.random.default_rng(n).standard_normal(shape, np.float32)
    for n, shape in enumerate([(70, 8), (8, 24), (24, 40), (40, 16)])
]


def layers():
    inputs = [te.placeholder((te.var("rows"), WIDTHS[0]))]
    value = inputs[0]
    for shape in zip(WIDTHS, WIDTHS[1:], strict=False):
        inputs.append(te.placeholder(shape))
        value = tw.ops.tanh(tw.ops.matmul(value, inputs[-1]))
    return [*inputs, value]


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", "off")
    monkeypatch.setattr(module, "PIECE_CHARACTERS", 1)


def test_pieces_call_each_other_and_are_the_same_on_any_number_of_cores(small_pieces, monkeypatch, tmp_path):
    kernel = tw.build(layers(), "default", threads=2)
    assert len([*objects_in(kernel.artifact.code)]) > 3
    kernel.save(tmp_path / "layers.twk")
    expected = ARRAYS[0]
    for weights in ARRAYS[1:]:
        expected = np.tanh(expected @ weights)
    for each in (kernel, tw.load(tmp_path / "layers.twk")):
        np.testing.assert_allclose(each(*ARRAYS), expected, atol=1e-4)
    monkeypatch.setattr(pieces, "MOST_THREADS", 1)
    assert tw.build(layers(), "default", threads=2).artifact.code == kernel.artifact.code


def test_a_failure_in_another_thread_reaches_the_caller(small_pieces, monkeypatch):
    def failing(text, target):
        if "@tw_main" not in text:
            raise MemoryError
        return b""

    monkeypatch.setattr(pieces, "compile_module", failing)
    before = gc.get_threshold()
    with pytest.raises(tw.Error, match="memory"):
        tw.build(layers(), "default")
    assert gc.get_threshold() == before


def test_an_archive_is_one_that_ar_reads(tmp_path):
    members = [b"odd", b"", b"even"]
    assert [*objects_in(archive_of(members))] == members
    if not shutil.which("ar"):
        pytest.skip("binutils is not installed")
    (tmp_path / "code.a").write_bytes(archive_of(members))
    assert subprocess.check_output(["ar", "p", tmp_path / "code.a"]) == b"oddeven"
