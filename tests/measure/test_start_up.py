import subprocess
import sys


def test_a_worker_loads_no_slow_library():
    slow = {"ml_dtypes", "lightgbm", "onnx", "matplotlib", "rich", "typer"}
    script = "import sys, tilewright.measure.worker; print(*sys.modules)"
    assert not slow & set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
