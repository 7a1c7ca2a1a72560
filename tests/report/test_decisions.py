"""What a report says beyond the times: where each task comes from, the room that is left, and the peer."""

import dataclasses
import os
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import model_of, normal

import tilewright as tw
from tilewright.measure import Ceilings
from tilewright.records import Timing
from tilewright.report import Report, TaskRow, Times, make_report, write_report

WEIGHTS = {"a": normal(64, 64), "b": normal(64, 64, seed=1), "head.weight": normal(64, 10)}
BODY = (
    '[node_1] p = MatMul(x, a) r = Relu(p) [node_2] q = MatMul(r, b) s = Relu(q) [node_3] y = MatMul(s, "head.weight")'
)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder, proto = tmp_path_factory.mktemp("model"), model_of(BODY, {"x": normal(48, 64)}, weights=WEIGHTS)
    for number, node in enumerate(proto.graph.node[:3:2]):
        scopes = f": Net/block1.{number}: Block/block1.{number}.fc: torch.nn.Linear/linear: aten.linear.default"
        node.metadata_props.add(key="namespace", value=scopes)
    onnx.save(proto, folder / "net.onnx")
    return tw.tune(tw.load_onnx(folder / "net.onnx"), trials=0, db=folder / "records.db"), folder / "net.onnx"


def test_tasks_are_named_by_module_and_the_peer_is_timed_on_the_same_inputs(tuned, tmp_path, monkeypatch):
    result, path = tuned
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    report = make_report(result, "net", naive=False, onnx=path)
    assert [row.title for row in report.tasks] == ["block1.*.fc: matmul + relu", "head: y"]
    assert report.peer.seconds > 0 and report.peer.own_seconds > 0 and report.peer.difference < 1e-5
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    assert [time for _, time in report.history] == [result.default.median, result.best.median]
    assert Report.from_json(report.to_json()) == report
    for name in ("r.html", "r.csv"):
        write_report(report, tmp_path / name)
        assert all(text in (tmp_path / name).read_text() for text in ("block1.*.fc", report.peer.name))


def test_a_peer_that_differs_refuses_or_is_absent_is_reported_as_such(tuned, tmp_path, monkeypatch):
    result, path = tuned
    other = model_of(BODY, {"x": normal(48, 64)}, weights=WEIGHTS | {"head.weight": 2 * WEIGHTS["head.weight"]})
    onnx.save(other, tmp_path / "other.onnx")
    assert make_report(result, "net", False, tmp_path / "other.onnx").peer.difference == pytest.approx(0.5)
    onnx.save(model_of("y = mine.Unknown(x)", {"x": np.float32([1])}), tmp_path / "other.onnx")
    remark = make_report(result, "net", False, tmp_path / "other.onnx").remarks[0]
    assert remark.startswith(f"ONNX Runtime {onnxruntime.__version__} could not run") and "Unknown" in remark
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert make_report(result, "net", False, path).peer is None


@pytest.mark.parametrize(
    ("changes", "room", "advice"),
    [
        ({}, 0.25, "(most in 2). More tuning may pay"),
        ({"earlier_trials": 30}, 0.25, "unlikely to pay"),
        ({"cold_bytes": 9 * 10**6}, 0.05, "can gain little"),
    ],
)
def test_the_room_is_the_time_above_the_ceilings(changes, room, advice):
    times = Times(None, Timing((1e-3,)), Timing((1e-3,)))
    at_peak = TaskRow("a", (), 1, (), (), 10**8, 0, 2, times, "")
    at_half = dataclasses.replace(at_peak, name="b", flops=10**8 // 2, **changes)
    report = Report("m", "a CPU", {}, 4, 1.0, times, (at_peak, at_half), (), Ceilings(1e11, 1e11, 1e10))
    assert report.to_dict()["room"] == pytest.approx(room) and advice in report.outlook
