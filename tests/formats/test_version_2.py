"""Files with what version 2 added, updates and checks of indices, open whole."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from formats.computations import histogram
from formats.write_samples import CPUS
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.runtime.twk import read_twk
from tilewright.target import resolve_target

SAMPLES = Path(__file__).parent / "v2"
BINS, START = np.arange(20, dtype=np.int32) ** 2 % 6, np.arange(6, dtype=np.float32)
COUNTS = START + np.bincount(BINS, minlength=6)


def test_a_definition_with_an_update_means_what_it_did():
    text, fresh = (SAMPLES / "histogram.json").read_text(), tw.Dag(histogram())
    dag = tw.Dag.from_json(text)
    assert json.loads(text)["version"] == 2
    assert (str(dag), dag.structural_hash) == (str(fresh), fresh.structural_hash)
    assert_array_equal(tw.build(dag.arguments)(BINS, START), COUNTS)


@pytest.mark.parametrize("name", CPUS)
def test_a_saved_kernel_keeps_its_checks(name):
    artifact, _ = read_twk(SAMPLES / f"histogram-{name}.twk")
    assert artifact.target.architecture == name
    assert [(check.lowest, check.highest) for check in artifact.checks] == [(0, 5)]


@pytest.mark.skipif(sys.platform != "linux", reason="the stored objects are for Linux")
def test_a_saved_kernel_runs_and_reports_a_bad_index():
    kernel = tw.load(SAMPLES / f"histogram-{resolve_target().architecture}.twk")
    assert_array_equal(kernel(BINS, START), COUNTS)
    with pytest.raises(tw.CallError, match="77"):
        kernel(np.full(20, 77, np.int32), START)
