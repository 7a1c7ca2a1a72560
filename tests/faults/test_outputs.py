"""No output takes the place of an input or a store, whatever it is called."""

import os
import shutil
import sys
from pathlib import Path

import learning_data
import numpy as np
import onnx.parser
import pytest

import tilewright as tw
import tilewright.legacy as tvm
from tilewright.cli import main
from tilewright.dataset import Dataset, learn
from tilewright.files.protection import protecting_afresh
from tilewright.legacy import auto_scheduler, autotvm
from tilewright.records import Database
from tilewright.report import Report, write_report

TESTS = Path(__file__).parents[1]
MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
scale (float[4] x) => (float[4] y) { y = Mul(x, w) }
"""
KERNELS = """
from sizes_of_outputs import N
from tilewright import te

def double():
    a = te.placeholder((N,))
    return [a, te.compute((N,), lambda i: a[i] * 2)]
"""


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name in ("records.db", "report.json", "ansor.log", "autotvm.log"):
        shutil.copy(TESTS / "formats/v1" / name, name)
    for name in ("graph.npz", "trees.json"):
        shutil.copy(TESTS / "learn/v1" / name, name)
    shutil.copy(Path(tw.__file__).parent / "cost/ranker.json", "ranker.json")
    Path("kernels.py").write_text(KERNELS)
    Path("sizes_of_outputs.py").write_text("N = 4")
    model = onnx.parser.parse_model(MODEL)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.ones(4, "f"), name) for name in ("w", "unused"))
    onnx.save(model, "model.onnx", save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    with protecting_afresh():
        yield
    sys.modules.pop("sizes_of_outputs", None)


@pytest.fixture(scope="module")
def kernel():
    a = tw.te.placeholder((4,))
    return tw.build([a, tw.te.compute((4,), lambda i: a[i] * 2)], threads=1)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refused(capsys, command):
    before = contents()
    with pytest.raises(SystemExit) as stop:
        main(command.split())
    assert stop.value.code == 1 and "name another file" in capsys.readouterr().err
    assert contents() == before


COMMANDS = [
    ("dataset predict graph.npz --model trees.json -o out.csv", "trees.json"),
    ("dataset predict graph.npz --model trees.json -o out.csv", "graph.npz"),
    ("dataset train graph.npz -o out.json", "graph.npz"),
    ("dataset train graph.npz -o out.json", "records.db"),
    ("report report.json -o out.json", "report.json"),
    ("report report.json -o out.json", "ansor.log"),
    ("report model.onnx --db records.db -o out.html", "records.db"),
    ("tune model.onnx -o out.csv", "model.onnx"),
    ("tune model.onnx -o out.csv", "unused"),
    ("tune model.onnx --cost-model ranker.json -o out.json", "ranker.json"),
    ("tune kernels.py:double -o out.json", "kernels.py"),
    ("tune kernels.py:double -o out.json", "sizes_of_outputs.py"),
    ("export model.onnx -o out.twk", "w"),
    ("export model.onnx -o out.h", "model.onnx"),
]


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(("command", "victim"), COMMANDS)
def test_a_command_spares_its_inputs_and_every_store(command, victim, link, capsys):
    link(victim, command.split()[-1])
    refused(capsys, command)


@pytest.mark.parametrize("spelling", ["trees.json", "./trees.json", "here/trees.json", "missing/../trees.json"])
def test_by_any_spelling(spelling, capsys):
    os.symlink(".", "here")
    refused(capsys, f"dataset predict graph.npz --model trees.json -o {spelling}")


def test_a_database_is_spared_before_it_is_made(capsys, monkeypatch):
    refused(capsys, "tune model.onnx --db new.json -o new.json")
    monkeypatch.setenv("TILEWRIGHT_DB", "new.json")
    refused(capsys, "report report.json -o new.json")


@pytest.mark.parametrize("suffix", ["-wal", "-shm", "-journal"])
def test_the_companions_of_a_database_are_spared(suffix, kernel):
    with pytest.raises(tw.StorageError, match="part of the database"):
        kernel.save(f"records.db{suffix}")


def test_a_database_in_use_is_spared_with_its_log(kernel):
    with Database("records.db") as db:
        db.create()
        os.link("records.db-wal", "other")
        with pytest.raises(tw.StorageError, match="records.db-wal, a record database"):
            kernel.save("other")


def test_the_files_of_a_data_set_are_spared(capsys):
    Dataset("set").add(learning_data.tile_rows())
    refused(capsys, f"dataset train set -o {next(Path('set/tile').iterdir())}")


def legacy_module():
    a = tvm.te.placeholder((4,))
    b = tvm.te.compute((4,), lambda i: a[i] * 2)
    return tvm.build(tvm.te.create_schedule(b.op), [a, b])


def ansor_records():
    return zip(*auto_scheduler.load_records("ansor.log"), strict=True)


CALLS = {
    "out.twk": lambda kernel, path: kernel.save(path),
    "out.h": lambda kernel, path: tw.export_c(kernel, ".", "out"),
    "out.json": lambda _, path: write_report(Report.from_json(Path("report.json").read_text()), path),
    "out.csv": lambda _, path: learn.write_submission(path, {"graph": [0]}),
    "out.model": lambda _, path: learn.Predictor.load("trees.json").save(path),
    "out.log": lambda _, path: auto_scheduler.save_records(path, *ansor_records()),
    "out.tsv": lambda _, path: auto_scheduler.task_scheduler.LogEstimatedLatency(path),
    "out.xgb": lambda _, path: auto_scheduler.XGBModel().save(path),
    "out.so": lambda _, path: legacy_module().export_library(path),
    "out.ll": lambda _, path: legacy_module().save(path),
}


@pytest.mark.parametrize("victim", ["model.onnx", "w", "records.db"])
@pytest.mark.parametrize("name", CALLS)
def test_a_call_spares_what_the_program_has_read_and_every_store(name, victim, kernel):
    tw.load_onnx("model.onnx")
    os.symlink(victim, name)
    before = contents()
    with pytest.raises(tw.StorageError, match=victim):
        CALLS[name](kernel, name)
    assert contents() == before


def test_a_log_is_not_replaced_by_what_is_made_of_it():
    (model := auto_scheduler.XGBModel()).update_from_file("ansor.log", 1)
    before = contents()
    with pytest.raises(tw.StorageError, match="the input"):
        model.save("./ansor.log")
    with pytest.raises(tw.StorageError, match="the input"):
        auto_scheduler.measure_record.distill_record_file("ansor.log", "./ansor.log")
    with pytest.raises(tw.StorageError, match="the input"):
        autotvm.record.pick_best("autotvm.log", "./autotvm.log")
    assert contents() == before


def test_a_program_may_save_again_what_it_loaded(kernel, capsys):
    kernel.save("k.twk")
    tw.load("k.twk").save("k.twk")
    assert tw.load("k.twk")(np.ones(4, "f")).tolist() == [2] * 4
    learn.Predictor.load("trees.json").save("trees.json")
    refused(capsys, "export k.twk -o k.twk")


def test_the_name_of_an_input_is_free_once_the_input_is_gone(kernel):
    tw.load_onnx("model.onnx")
    os.remove("model.onnx")
    kernel.save("model.onnx")
    kernel.save("model.onnx")
    assert tw.load("model.onnx")(np.ones(4, "f")).tolist() == [2] * 4
