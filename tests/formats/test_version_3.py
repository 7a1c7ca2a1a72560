"""Files with open sizes and state open whole."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from formats.computations import LAYER_RESULT, W, X, keeps_every_figure, layer
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright import te
from tilewright.records import Database
from tilewright.report import Report
from tilewright.target import resolve_target

SAMPLES = Path(__file__).parent / "v3"


def test_an_open_definition_means_what_it_did():
    text, fresh = (SAMPLES / "open-layer.json").read_text(), tw.Dag(layer(te.var("rows")))
    dag = tw.Dag.from_json(text)
    assert json.loads(text)["version"] == 3
    assert (str(dag), dag.structural_hash) == (str(fresh), fresh.structural_hash)
    assert_array_equal(tw.build(dag.arguments, "naive")(X, W), LAYER_RESULT)


@pytest.mark.skipif(sys.platform != "linux", reason="the stored objects are for Linux")
def test_a_saved_kernel_keeps_its_sizes_their_conditions_and_its_state():
    session = tw.load(SAMPLES / f"open-total-{resolve_target().architecture}.twk").start()
    assert_array_equal(session.run({"x": X[:2]})["y"], [X[:2].sum(0) + X[1]])
    with pytest.raises(tw.CallError, match="dimension 0 of input 'x'"):
        session.run({"x": X[:1]})
    assert_array_equal(session.run({"x": X[2:]})["y"], [X.sum(0) + X[3]])


def test_a_report_keeps_each_size():
    text = (SAMPLES / "open-report.json").read_text()
    report = Report.from_json(text)
    assert [row.sizes for row in report.sizes] == [{"rows": 1}, {"rows": 40}]
    assert keeps_every_figure(text)


def test_records_keep_the_sizes_that_they_were_timed_at(tmp_path):
    with Database(shutil.copy(SAMPLES / "open-records.db", tmp_path)) as db:
        stored = [(task.sizes[0][1], db.count(task)) for task in db.tasks()]
    assert sorted(rows for rows, count in stored if count) == [1, 40]
