import json
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import onnx.parser
import pytest

import tilewright as tw
from tilewright.cli import main
from tilewright.records import Database

KERNELS = """
from tilewright import te

print("loading")


def product(n, dtype="float32"):
    a, b = te.placeholder((n, n), dtype, name="A"), te.placeholder((n, n), dtype, name="B")
    k = te.reduce_axis((0, n), name="k")
    return [a, b, te.compute((n, n), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="C")]


def broken():
    return 1 / 0


if __name__ == "__main__":
    raise SystemExit("this must not run")
"""

MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
layers (float[rows, 16] x, float[16, 16] w) => (float[rows, 16] y) {
    [first] a = MatMul(x, w)
    [second] b = MatMul(a, w)
    [scores] y = Softmax(b)
}
"""

PRODUCT = ("kernels.py:product", "--args", "24")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder with a kernel file and a model, and returns its output or its error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "kernels.py").write_bytes(KERNELS.replace("\n", "\r\n").encode("utf-8-sig"))
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "model.onnx")

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        out, err = capsys.readouterr()
        assert stop.value.code == status, out + err
        return err if status else out

    return run


def test_a_kernel_is_tuned_recorded_reported_merged_and_forgotten(run, tmp_path):
    facts = json.loads(run("tune", *PRODUCT, "--trials", "4", "--json", "--report", "run.json"))
    assert 0 < facts["trials"] <= 4 and facts["best_s"] > 0 and facts["default_s"] > 0 and facts["naive_s"] > 0
    assert [task["best_s"] for task in facts["tasks"]] == [facts["best_s"]]
    assert facts == json.loads((tmp_path / "run.json").read_text())
    assert "product(24)" in run("report", "run.json", "-o", "run.csv")
    assert "whole, measured" in (tmp_path / "run.csv").read_text()
    assert run("show", *PRODUCT).strip() == facts["tasks"][0]["schedule"].strip()

    [task] = json.loads(run("db", "list", "--json"))["tasks"]
    assert task["shapes"] == [[24, 24]] * 3 and "24x24" in run("db")
    assert "def schedule" in run("db", "show", str(task["id"]))
    assert f"{task['trials']} new trials" in run("db", "merge", run("db", "path").strip(), "--db", "other.db")
    run("db", "forget", str(task["id"]))
    assert "no tasks" in run("db") and "1 task" in run("db", "--db", "other.db")


def test_a_model_is_reported_by_its_own_node_names_without_tuning(run):
    facts = json.loads(run("report", "model.onnx", "--shape", "x=8x16", "--no-naive", "--json"))
    assert {node for task in facts["tasks"] for node in task["nodes"]} == {"first", "second", "scores"}
    assert (facts["trials"], facts["naive_s"]) == (0, None)
    assert sum(task["share"] for task in facts["tasks"]) == pytest.approx(1)


@pytest.mark.parametrize(("what", "sign"), [("dag", "sum("), ("loops", "for "), ("llvm", "define"), ("asm", "tw_main")])
def test_show_prints_each_listing(run, what, sign):
    assert sign in run("show", "kernels.py:product", what, "--args", "8, int32", "--schedule", "naive")


def test_arguments_may_be_named(run):
    assert run("show", "kernels.py:product", "dag", "--args", "dtype=int32, n=8") == run(
        "show", "kernels.py:product", "dag", "--args", "8,int32"
    )


def test_tasks_are_listed_with_their_numbers_and_shapes(run):
    assert run("show", "kernels.py:product", "tasks", "--args", "8") == "task 1 'C', 1x: 8x8, 8x8 -> 8x8\n"


def test_a_report_is_written_even_if_nobody_reads_the_output(run, tmp_path):
    command = [sys.executable, "-m", "tilewright", "report", *PRODUCT, "--no-naive", "-o", "run.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as reporter:
        reporter.stdout.close()
    assert "whole, measured" in (tmp_path / "run.csv").read_text()


def test_export_writes_a_kernel_that_loads_and_files_for_c(run, tmp_path):
    run("export", *PRODUCT, "-o", "f.twk")
    x = np.arange(24 * 24, dtype=np.float32).reshape(24, 24) % 7
    np.testing.assert_array_equal(tw.load("f.twk")(x, x), x @ x)
    run("export", "f.twk", "-o", "c/product.h")
    assert "product_" in (tmp_path / "c/product.h").read_text() and (tmp_path / "c/product.o").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune absent.py:f", "no file absent.py"),
        ("tune kernels.py", "name the function"),
        ("tune kernels.py:other", "it defines product, broken"),
        ("tune kernels.py:product", "pass arguments with --args"),
        ("tune kernels.py:broken", "kernels.py, line 14: ZeroDivisionError"),
        ("tune kernels.py:product --args 8,float8", "unsupported dtype"),
        ("tune kernels.py:product --args 8 --report r.pdf", "must end in"),
        ("tune kernels.py:product --args 8 --db model.onnx", "not a Tilewright database"),
        ("tune model.onnx --shape x=8xa", "as in input_ids=1x128"),
        ("tune model.onnx --size rows", "--size takes a name"),
        ("tune model.onnx --size columns=1,2", "no open size 'columns'"),
        ("export model.onnx -o m.twk --state auto", "no such pair"),
        ("export model.onnx -o m.twk --state y", "--state takes"),
        ("show absent.onnx", "absent.onnx"),
        ("report absent.json", "cannot read absent.json"),
        ("db forget 7", "no task 7"),
    ],
)
def test_a_mistake_is_one_clear_message(run, arguments, message):
    error = run(*arguments.split(), status=1)
    assert error.count("error: ") == 1 and message in error and "Traceback" not in error


def test_doctor_reports_every_check_and_fails_if_one_does(run, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["doctor", "--db", "model.onnx"])
    verdicts = [line.split()[0] for line in capsys.readouterr().out.splitlines() if not line.startswith(" ")]
    assert (stop.value.code, verdicts) == (1, ["ok"] * 7 + ["FAILED"])


def test_ctrl_c_ends_with_the_best_so_far(run):
    command = [sys.executable, "-m", "tilewright", "tune", "kernels.py:product", "--args", "96", "--seconds", "100"]
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A suite run in the background ignores Ctrl-C.
    with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE, preexec_fn=listen) as tuner, Database() as db:
        while tuner.poll() is None and sum(map(db.count, db.tasks())) < 3:
            time.sleep(0.05)
        tuner.send_signal(signal.SIGINT)
        facts = json.loads(tuner.communicate(timeout=60)[0])
    assert tuner.returncode == 0 and facts["trials"] > 0 and facts["best_s"] > 0


@pytest.mark.parametrize("command", [("tune", "--trials", "0"), ("report",)])
def test_a_warning_is_printed_without_its_file_and_line(run, tmp_path, capsys, command):
    (tmp_path / "kernels.py").write_text(f"import warnings\nwarnings.warn('take care')\n{KERNELS}")
    with pytest.raises(SystemExit, match="0"):
        main([*command, *PRODUCT, "--no-naive"])
    assert "warning: take care" in capsys.readouterr().err.splitlines()


def test_other_commands_do_not_import_the_data_set_modules():
    script = """
import atexit, sys
from tilewright.cli import main
atexit.register(lambda: print(*sys.modules))
main(["--help"])"""
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "Collect measurements" in shown and "tilewright.cli.tuning" in shown and "tilewright.dataset" not in shown
