"""The row for a process that starts, loads a model that an earlier process has loaded, and answers one request."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zoo

from suite.case import check
from suite.findings import Effort, Finding
from suite.sessions import ONNX_RUNTIME, THREADS
from suite.streams import texts
from suite.turns import in_silence, race

MODULES = {ONNX_RUNTIME: "onnxruntime", "untuned": "tilewright"}

# The peak comes from /proc, as getrusage would count that of the parent before the exec.
PEAK = 'print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], flush=True)'
PROGRAM = """
import sys
import numpy as np
import {module} as runtime

model, request, threads, answer = sys.argv[1:]
options = runtime.SessionOptions()
options.intra_op_num_threads = int(threads)
outputs = runtime.InferenceSession(model, options).run(None, dict(np.load(request)))
{peak}
np.save(answer, outputs[0])
"""


class Start(NamedTuple):
    seconds: float
    peak_bytes: int
    answer: np.ndarray


def second_process(effort: Effort) -> list[Finding]:
    return compete(zoo.path("minilm"), texts(1, 32), effort.choose(11, 2))


def compete(model: Path, feeds: dict[str, np.ndarray], rounds: int) -> list[Finding]:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "request.npz"), **feeds)
        turns = {who: partial(_start, module, model, Path(folder)) for who, module in MODULES.items()}
        first = {who: turn() for who, turn in turns.items()}  # Ours compiles, and fills the cache.
        timed = race(turns, rounds, in_silence)
    for who, starts in timed.samples.items():
        for start in starts:
            check(who, start.answer, first[ONNX_RUNTIME].answer)
    seconds = {who: [start.seconds for start in starts] for who, starts in timed.samples.items()}
    peaks = {who: [start.peak_bytes for start in starts] for who, starts in timed.samples.items()}
    return [
        Finding("to the first answer", ONNX_RUNTIME, seconds, timed.busy_cores),
        Finding("peak memory", ONNX_RUNTIME, peaks, unit="bytes"),
    ]


def environment_in(folder: Path) -> dict[str, str]:
    """A process finds its modules' bytecode, as it does after a plain `pip install`."""
    ours = {"TILEWRIGHT_CACHE": str(folder / "cache"), "TILEWRIGHT_DB": str(folder / "records.db")}
    return os.environ | ours | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}


def _start(module: str, model: Path, folder: Path) -> Start:
    answer = folder / "answer.npy"
    program = PROGRAM.format(module=module, peak=PEAK)
    command = [sys.executable, "-c", program, model, folder / "request.npz", str(THREADS), answer]
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment_in(folder), stdout=subprocess.PIPE) as process:
        kilobytes = process.stdout.readline()
        seconds = time.perf_counter() - start
    if process.returncode:
        raise RuntimeError(f"the process with {module} ended with status {process.returncode}")
    return Start(seconds, int(kilobytes) * 1024, np.load(answer))
