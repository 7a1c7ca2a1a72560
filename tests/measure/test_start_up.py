import subprocess
import sys

import ml_dtypes

from tilewright.ir import dtype as dt


def test_a_worker_loads_no_slow_library():
    slow = {"ml_dtypes", "lightgbm", "onnx", "matplotlib", "rich", "typer"}
    script = "import sys, tilewright.measure.worker; print(*sys.modules)"
    assert not slow & set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_what_is_known_of_bfloat16_without_its_library_is_right():
    facts = ml_dtypes.finfo(ml_dtypes.bfloat16)
    assert (dt.epsilon("bfloat16"), dt.finite_range("bfloat16")[1]) == (float(facts.eps), float(facts.max))
