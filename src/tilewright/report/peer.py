"""ONNX Runtime on the same file and inputs, as a yardstick for a report. Nothing that it computes is used."""

import os
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np

from tilewright.api.results import TuneResult
from tilewright.api.workload import relative_difference
from tilewright.report.data import Peer

ROUNDS, TURN_SECONDS = 5, 0.05
MOST_NAPS, NAP_SECONDS = 50, 0.01
LONGEST_REASON = 300


def measure_peer(result: TuneResult, path: str | os.PathLike[str]) -> Peer | None:
    """None if it is not installed, or if this machine cannot run the result."""
    if not (find_spec("onnxruntime") and (calls := result._calls())):
        return None
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or it would tell its makers about the user's model.
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # In case it was loaded before.
    name, options = f"ONNX Runtime {onnxruntime.__version__}", onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = result.target.threads, 4
    try:
        session = onnxruntime.InferenceSession(os.fspath(path), options, providers=["CPUExecutionProvider"])
        names = [each.name for each in session.get_outputs()]
        answers = [dict(zip(names, session.run(names, call.feeds), strict=True)) for call in calls]
    except Exception as error:  # Its errors have no base class of their own.
        return Peer(name, refusal=" ".join(str(error).split())[:LONGEST_REASON])
    difference, seconds = 0.0, np.zeros((ROUNDS, 2))
    for call, answer in zip(calls, answers, strict=True):
        difference = max(difference, *(relative_difference(ours, answer[x]) for x, ours in call.run().items()))
        runs = partial(session.run, names, call.feeds), call.run
        seconds += [[_turn(run) for run in runs] for _ in range(ROUNDS)]
    theirs, ours = map(float, np.median(seconds, axis=0))
    return Peer(name, theirs, ours, difference)


def _turn(run: Callable[[], object]) -> float:
    """The usual time of a call among others, once the rival's threads have stopped spinning."""
    for _ in range(MOST_NAPS):
        before = time.process_time()
        time.sleep(NAP_SECONDS)
        if time.process_time() - before < NAP_SECONDS / 4:
            break
    stamps = [time.perf_counter()]
    while stamps[-1] - stamps[0] < TURN_SECONDS:
        run()
        stamps.append(time.perf_counter())
    return float(np.median(np.diff(stamps)))
