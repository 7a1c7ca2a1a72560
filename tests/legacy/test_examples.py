"""The examples check their own results; these run them with small budgets."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from legacy.legacy_helpers import REPLAYS, needs_replays

from tilewright.legacy import auto_scheduler, autotvm
from tilewright.legacy.importing import run_script

EXAMPLES = Path(__file__).parents[2] / "examples" / "legacy"


@pytest.fixture
def example(capsys):
    def run(name, *arguments):
        run_script(EXAMPLES / name, list(map(str, arguments)))
        return capsys.readouterr().out

    return run


def test_timing_from_a_new_log(example):
    assert re.search(r"\ntuned: runs in .*\nuntuned: runs in", example("time_from_log.py"))


@needs_replays
def test_timing_from_one_of_tvms_logs(example):
    assert "untuned: runs in" in example("time_from_log.py", REPLAYS / "tuned" / "matmul-257x509x1021.json")


def test_conjugate_gradient(example):
    assert "axpy_477(i) = " in example("conjugate_gradient.py", 4)
    assert len(Path("cg.json").read_text().splitlines()) == 4
    assert Path("cg.dot").read_text().count("shape=box") > 1200


def test_erosion(example):
    text = example("erosion.py", 4)
    in_dag = re.findall(r"^(\w+)(?:\(.*?\) \S*=| = PLACEHOLDER)", text, re.MULTILINE)
    assert len(in_dag) == len(set(in_dag)) == 9
    looked_up = re.findall(r"^(\w+) = s.stages\[(\d+)\]", text, re.MULTILINE)
    assert looked_up
    assert all(in_dag[int(position)] == name for name, position in looked_up)


def test_autotvm_softmax(example):
    assert "tuned: " in example("autotvm_softmax.py", 5)
    assert len({inp.config.index for inp, _ in autotvm.record.load_from_file("softmax.log")}) == 5


def test_gemm_by_hand(example):
    assert "in parallel(2)" in example("gemm_by_hand.py", 64)


def test_schedule_primitives(example):
    assert "in blockIdx.x((m + 63) // 64)" in example("schedule_primitives.py")


def test_tuple_inputs(example):
    assert "T.v0" in example("tuple_inputs.py")


def test_ansor_resumes_without_repeating_itself(example):
    example("ansor_matmul_add.py", 3, 64)
    states = [inp.state for inp, _ in auto_scheduler.load_records("matmul_add.json")]
    assert len(states) == len(set(states)) == 6


def test_autotvm_matmul(example):
    assert example("autotvm_matmul.py", 3, 32).count("GFLOPS") == 3


def test_the_command_runs_a_script_as_python_would():
    Path("neighbour.py").write_text("import tvm.te\nfrom tvm import relay\n")
    Path("script.py").write_text("import sys, neighbour\nprint(__name__, sys.argv[1:])\nneighbour.relay.build(0)\n")
    command = [sys.executable, "-m", "tilewright", "legacy", "script.py", "--help", "-x", "1"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "__main__ ['--help', '-x', '1']\n")
    assert 'most recent call last):\n  File "script.py", line 3' in result.stderr
    assert "tvm.relay.build is not part of Tilewright: export the model to ONNX" in result.stderr


def test_no_tvm_package_is_installed():
    assert subprocess.run([sys.executable, "-c", "import tilewright, tvm"], capture_output=True).returncode == 1
