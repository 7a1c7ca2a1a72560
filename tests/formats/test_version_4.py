"""Files with control flow, sorting and sizes from data open whole."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from formats.computations import X, keeps_every_figure, sorting
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.target import resolve_target

SAMPLES = Path(__file__).parent / "v4"


def test_a_definition_that_sorts_means_what_it_did():
    text, fresh = (SAMPLES / "sorting.json").read_text(), tw.Dag(sorting())
    dag = tw.Dag.from_json(text)
    assert json.loads(text)["version"] == 4
    assert (str(dag), dag.structural_hash) == (str(fresh), fresh.structural_hash)
    assert_array_equal(tw.build(dag.arguments, "naive")(X), np.sort(X))


def test_a_report_keeps_its_peer_and_its_room():
    assert '"peer": {' in (text := (SAMPLES / "peer-report.json").read_text()) and keeps_every_figure(text)


@pytest.mark.skipif(sys.platform != "linux", reason="the stored objects are for Linux")
def test_a_saved_kernel_still_loops_and_finds_its_sizes():
    kernel = tw.load(SAMPLES / f"doubling-{resolve_target().architecture}.twk")
    x = np.float32([1, -3, 5, 0.25])
    assert_array_equal(kernel(x, np.array(0)), [5])
    assert_array_equal(kernel(x, np.array(3)), [8, 40])
