"""What objects show in a notebook: well-formed, with names as text, and at no cost."""

import functools
from xml.etree import ElementTree

import numpy as np
from onnx import TensorProto, helper
from rich.console import Console

import tilewright as tw
from tilewright import display, ops, te
from tilewright.api import status_line
from tilewright.measure.stopwatch import Stopwatch

NAME = "<script>alert(1)</script> & $x$"
TAGS = {"div", "strong", "table", "thead", "tbody", "tr", "th", "td", "details", "summary", "pre"}


def shown(thing):
    root = ElementTree.fromstring(thing._repr_html_().replace("<details open>", "<details>"))
    assert {element.tag for element in root.iter()} <= TAGS
    return "|".join(root.itertext())


def two_products(size=96):
    x = te.placeholder((size, 96), name=f"{NAME}\0\ud800")
    w = te.placeholder((96, 96), name="w")
    return [x, w, ops.matmul(ops.relu(ops.matmul(x, w, name=NAME)), w, name="second")]


def test_kernels_and_schedules(tmp_path):
    tensors = two_products()
    kernel = tw.build(tensors)
    kernel.save(tmp_path / "kernel.twk")
    assert f"input|{NAME}\\x00\\ud800|float32|(96, 96)" in shown(kernel)
    assert shown(tw.load(tmp_path / "kernel.twk")) == shown(kernel)
    assert "def schedule(tensors)" in shown(kernel)
    assert NAME in shown(tw.build(two_products(te.var("n"))))
    assert f"1|{NAME}|1|0" in shown(tw.partition(tensors))
    assert NAME in shown(tw.Dag(tensors))
    schedule = te.create_schedule(tensors)
    schedule[tensors[2]].split(tensors[2].op.axis[0], 5)
    assert all(text in shown(schedule) for text in ("Schedule of 1 step|", NAME, "range(5)", "factor=5"))


def test_a_model():
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, ["<b>", 4])] for name in (NAME, "<i>")]
    model = tw.load_onnx(
        helper.make_model(helper.make_graph([helper.make_node("Relu", [NAME], ["<i>"])], "<u>", *ends))
    )
    assert f"input|{NAME!r} float32[<b>, 4]|output|'<i>'" in shown(model)


def test_a_result_shows_what_is_known_and_measures_nothing(monkeypatch):
    result = tw.tune(two_products(), trials=0, inputs=[np.ones((96, 96), np.float32), None])
    with monkeypatch.context() as patch:
        patch.delattr(Stopwatch, "time_task")
        assert f"default|{result.default}|1.00x" in shown(result)
        assert "naive" not in shown(result)
        assert f"{NAME}|1|0" in shown(result.tasks[0])
    naive, best = result.naive, result.tasks[0].best
    assert f"naive|{naive}" in shown(result)
    assert f"{best}|1.00x" in shown(result)


def test_a_timing():
    assert shown(tw.Timing((1e-3, 2e-3, 3e-3))) == "2.00 ms ± 50.0%|3 samples|1.00 ms\n2.00 ms\n3.00 ms"


def test_long_tables_and_listings_are_cut_short():
    assert "and 7 more" in display.table(["n"], [[n] for n in range(display.MOST_ROWS + 7)])
    assert "and 7 more lines" in display.listing("text", "line\n" * (display.MOST_LINES + 7))


def test_progress_in_a_notebook_rewrites_one_line_and_then_blanks_it(monkeypatch, capsys):
    monkeypatch.setattr(status_line, "Console", functools.partial(Console, force_jupyter=True))
    with status_line.StatusLine(None) as line:
        line.draw(0.0, "0 trials", "building", always=True)
        line.draw(0.5, "8 trials", "two\nlines")
    drawn = [part.rstrip() for part in capsys.readouterr().err.split("\r")]
    assert drawn == ["", "0 trials  building", '8 trials  "two\\nlines"', ""]
