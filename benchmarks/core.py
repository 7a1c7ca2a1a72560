"""What using the tuner costs. It takes about a minute.

Each part's figures are stored beside those of compare.py, and a part that has figures is skipped.
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import workloads
from suite import FOLDER, contest, figures
from suite.case import check
from suite.results import Results

import tilewright as tw

MILLISECOND = (400, 400, 400)  # a product that takes about that long on two cores
WORKLOADS = {
    "matmul": (257, 509, 1021),
    "dense_relu": (128, 512, 256),
    "conv_relu": (56, 64, 64, 3, 1),
    "conv_nchw": (28, 32, 64, 3, 1),
    "depthwise": (56, 64, 3, 1),
    "softmax": (1536, 128),
    "frobenius": (4, 256, 256),
    "min_plus": (256,),
    "erosion": (3, 128, 5),
    "conjugate_gradient": (80, 2),
}


def trial_rate(seconds: float, scratch: Path) -> dict:
    """The whole call counts, from starting the workers to the final round. So does every process's memory."""
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.25):
            total, root = 0, psutil.Process()
            for process in [root, *root.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    total += process.memory_info().rss
            peak = max(peak, total)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    result = tw.tune(workloads.matmul(*MILLISECOND), seconds=seconds, db=scratch / "rate.db", seed=0)
    elapsed = time.perf_counter() - start
    done.set()
    return {"kernel": result.best.median, "trials": result.trials, "seconds": elapsed, "bytes": peak}


def overheads(_seconds: float, _scratch: Path) -> dict:
    builds = []
    for extra in range(0, 40, 8):  # new shapes, so that no cache helps
        tensors, start = workloads.matmul(*(size + 8 + extra for size in MILLISECOND)), time.perf_counter()
        tw.build(tensors)
        builds.append(time.perf_counter() - start)
    return {"build": statistics.median(builds)}


def ten_workloads(seconds: float, scratch: Path) -> dict:
    """Each is tuned briefly, and must then give NumPy's answer."""
    errors = {}
    for name, arguments in WORKLOADS.items():
        tensors = workloads.WORKLOADS[name](*arguments)
        inputs = workloads.inputs_for(name, tensors)
        kernel = contest.tune(tensors, seconds / 10, scratch / name).kernel
        errors[name] = check(name, kernel(*inputs), workloads.expected(name, arguments, inputs))
    return {"seconds": seconds / 10, "errors": errors}


PARTS = {"rate": trial_rate, "overheads": overheads, "workloads": ten_workloads}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"by default, all of: {' '.join(PARTS)}")
    parser.add_argument("--seconds", type=float, default=20, help="for a product; a workload gets a tenth")
    parser.add_argument("--again", action="store_true", help="also measure the parts that have figures")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="for the results (%(default)s)")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part called {unknown.pop()!r}")
    path, machine = options.folder / "results.json", contest.machine_facts()
    for part in options.parts:
        if options.again or part not in Results(path).facts:
            with tempfile.TemporaryDirectory() as scratch:
                measured = PARTS[part](options.seconds, Path(scratch))
            Results(path).note(**{part: measured}, **machine)
        for what, figure in figures.core(part, Results(path).facts[part]):
            print(f"{what}: {figure}", flush=True)


if __name__ == "__main__":
    main()
