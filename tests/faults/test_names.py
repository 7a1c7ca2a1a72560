"""One model, whose every name is hostile, from its file through a tuning run into every output."""

import ast
import csv
import io
import json
import shutil
import subprocess
from contextlib import redirect_stderr, redirect_stdout
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest
from onnx import helper

import tilewright as tw
from tilewright import te
from tilewright.cli import main
from tilewright.records import Database, Trial
from tilewright.target import resolve_target
from tilewright.task import Task

HOSTILE = '=1+2"\'); DROP TABLE tasks;-- */ """ ??/\n#error injected\rinjected()\\\n'
HOSTILE += "<script>$^{$[/b]\x1b[2J\x9b\u202e{{7}}%s層"
X, W = np.arange(32, dtype=np.float32).reshape(4, 8) % 5, np.arange(64, dtype=np.float32).reshape(8, 8) % 3 - 1
RESULT = np.maximum(X @ W, 0)


def command(*arguments):
    with redirect_stdout(io.StringIO()) as text, redirect_stderr(text), pytest.raises(SystemExit) as ending:
        main([str(each) for each in arguments])
    assert not ending.value.code, text.getvalue()
    return text.getvalue()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The folder of a finished run, and what it printed."""
    folder = tmp_path_factory.mktemp("names")
    x, w, middle, y = (HOSTILE + letter for letter in "xwmy")
    nodes = [helper.make_node("MatMul", [x, w], [middle], HOSTILE), helper.make_node("Relu", [middle], [y], "@" + y)]
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, X.shape)] for name in (x, y)]
    graph = helper.make_graph(nodes, HOSTILE, *ends, [onnx.numpy_helper.from_array(W, w)])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "m.onnx")
    reports = [part for kind in ("html", "csv", "json") for part in ("--report", folder / f"r.{kind}")]
    return folder, command("tune", folder / "m.onnx", "--trials", 0, "--threads", 1, "--db", folder / "r.db", *reports)


def assert_inert(text):
    assert all(character.isprintable() or character == "\n" for character in text)
    assert "\n#error" not in text


@pytest.mark.parametrize("what", ["dag", "tasks", "schedule", "loops", "llvm", "asm", "cuda"])
def test_listings(run, what):
    text = command("show", run[0] / "m.onnx", what, *(["--target", "cuda"] if what == "cuda" else []))
    assert_inert(text.expandtabs())
    if what == "schedule":
        assert "injected" not in {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}


def test_the_terminal_and_the_database(run):
    folder, printed = run
    listed, shown = (command("db", *words, "--db", folder / "r.db") for words in (["list"], ["show", 1]))
    assert "DROP" in listed and "DROP" in shown
    assert_inert(printed + listed + shown)
    [task] = json.loads(command("db", "list", "--json", "--db", folder / "r.db"))["tasks"]
    assert HOSTILE in task["name"] and task["trials"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_reports(run):
    folder, _ = run
    assert HOSTILE in json.loads((folder / "r.json").read_text())["tasks"][0]["nodes"]
    with open(folder / "r.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))
    assert len(rows) == 5 and len({len(row) for row in rows}) == 1 and HOSTILE in rows[1][2]
    assert not any(cell.startswith(("=", "+", "-", "@")) for row in rows for cell in row)
    page = Page((folder / "r.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags and "<script>" in page.text and "{{7}}" in page.text


def test_a_saved_kernel_keeps_the_names_and_shows_them_inertly(run):
    folder, _ = run
    command("export", folder / "m.onnx", "-o", folder / "m.twk")
    kernel = tw.load(folder / "m.twk")
    np.testing.assert_array_equal(kernel.run({HOSTILE + "x": X})[HOSTILE + "y"], RESULT)
    with pytest.raises(tw.CallError) as refusal:
        kernel.run({})
    assert_inert(f"{kernel!r} {refusal.value} {tw.load_onnx(folder / 'm.onnx')!r}")


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_the_c_header(run):
    command("export", run[0] / "m.onnx", "-o", run[0] / "m.h")
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", "-x", "c", run[0] / "m.h"], check=True)


@pytest.mark.parametrize("name", ["a\0b", "\ud800", "x" * 100_000], ids=["nul", "surrogate", "long"])
def test_names_that_no_onnx_file_holds_can_be_stored(name):
    x = te.placeholder((4,), name=name)
    task = Task(tw.Dag([x, te.compute((4,), lambda i: x[i] + 1, name=name)]), resolve_target())
    with Database() as db:
        db.add(task, Trial(status="error", error=name, choices={name: name}))
        [stored], [trial] = db.tasks(), db.trials(task)
    assert stored.load().dag.outputs[0].name == name and trial.choices == {name: name}
