"""Files with a precision or an instruction open whole."""

import shutil
from pathlib import Path

import numpy as np
from formats.computations import bytes_product, keeps_every_figure, layer

import tilewright as tw
from tilewright.records import Database
from tilewright.report import Report
from tilewright.schedule import steps_from_json
from tilewright.task import Task

SAMPLES = Path(__file__).parent / "narrow"


def test_a_task_and_its_records_keep_their_precision(tmp_path):
    task = Task.from_json((SAMPLES / "rounded-task.json").read_text())
    assert task.target.precision == "bfloat16"
    with Database(shutil.copy(SAMPLES / "rounded-records.db", tmp_path)) as db:
        assert db.count(Task(tw.Dag(layer()), task.target)) > 0


def test_a_report_keeps_its_error():
    text = (SAMPLES / "rounded-report.json").read_text()
    assert Report.from_json(text).error == 0 and keeps_every_figure(text)


def test_steps_for_an_instruction_replay():
    tensors, random = bytes_product(), np.random.default_rng(0)
    schedule = tw.Schedule.replay(tensors[-1], steps_from_json((SAMPLES / "words.json").read_text()))
    a, b = (random.integers(-128, 128, each.shape, np.int8) for each in tensors[:2])
    np.testing.assert_array_equal(tw.build(tensors, schedule)(a, b), a.astype(int) @ b)
