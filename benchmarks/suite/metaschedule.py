"""MetaSchedule as a peer. It tunes once, in an environment of its own, and its kernels are timed in this process."""

import ctypes
import json
import os
import site
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np

from suite import FOLDER
from suite.case import Case, Peer, aligned
from suite.convolutions import folded
from suite.libraries import THREADS
from suite.results import TUNER

ROWS = ("matmul:512,512,512", "conv2d:56,64,64,3,1,1", "softmax:1536,128")
TRIALS = 256
# Later releases of apache-tvm-ffi crash this release of TVM.
PACKAGES = ["apache-tvm==0.27.0.post1", "apache-tvm-ffi==0.1.14.post0", "xgboost-cpu", "psutil", "cloudpickle"]
ENVIRONMENT = FOLDER / "metaschedule-environment"
PYTHON = ENVIRONMENT / "bin" / "python"
SITE = Path(sysconfig.get_path("purelib", "venv", vars={"base": ENVIRONMENT}))

os.environ["TVM_NUM_THREADS"] = str(THREADS)  # by itself it takes half of an x86's CPUs


def is_tuned(row: str, folder: Path) -> bool:
    return (_home(row, folder) / "tuning.json").exists()


def tune_once(row: str, folder: Path, trials: int = TRIALS) -> None:
    if is_tuned(row, folder):
        return
    if not (ENVIRONMENT / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", *PACKAGES], check=True)
        (ENVIRONMENT / "installed").touch()
    home, script = _home(row, folder), Path(__file__).with_name("metaschedule_tuning.py")
    home.mkdir(parents=True, exist_ok=True)
    print(f"MetaSchedule is tuning {row}, which takes minutes. Its log is {home / 'log.txt'}", flush=True)
    with (home / "log.txt").open("w") as log:
        command = [PYTHON, "-P", script, row, home, str(THREADS), str(trials)]
        subprocess.run(command, check=True, stdout=log, stderr=subprocess.STDOUT)


def peer(row: str, folder: Path, case: Case) -> Peer:
    site.addsitedir(str(SITE))  # last on the path, so that it adds only what this environment lacks
    import tvm_ffi

    ctypes.CDLL(SITE / "tvm" / "lib" / "libtvm_runtime.so", ctypes.RTLD_GLOBAL)  # the thread pool, without the compiler
    home, operands, result = _home(row, folder), list(case.inputs), aligned(np.full(case.expected.shape, np.nan))
    if case.constants:
        weights, bias = folded(*case.constants.values())
        operands += [aligned(weights.ravel()[np.load(home / "filter_order.npy")]), bias]
    function = tvm_ffi.load_module(home / "kernel.so")["main"]
    arguments = [tvm_ffi.from_dlpack(array) for array in [*operands, result]]
    tuning = json.loads((home / "tuning.json").read_text())
    setup = f"{tuning['trials']} trials in {tuning['seconds']:.0f} s (TVM {tuning['version']})"
    return Peer(TUNER, setup, lambda: function(*arguments), lambda _: result)


def _home(row: str, folder: Path) -> Path:
    return folder / "metaschedule" / row.replace(":", "-")
