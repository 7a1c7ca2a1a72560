"""A deep graph: unrolled conjugate-gradient steps on an 80x80 system, against the same loop in NumPy.

python benchmarks/programs.py [SECONDS]      # of tuning; 20 by default
"""

import multiprocessing
import resource
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import tilewright as tw
from tilewright.measure import time_interleaved
from tilewright.target import resolve_target

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from workloads import ANSWERS, conjugate_gradient

SIZE, STEPS = 80, 160


def peak_megabytes(who=resource.RUSAGE_SELF):
    return resource.getrusage(who).ru_maxrss >> 10


def build(steps):
    tensors = conjugate_gradient(SIZE, steps)
    start = time.perf_counter()
    kernel = tw.build(tensors, "default")
    seconds, megabytes = time.perf_counter() - start, peak_megabytes()
    stages, tasks, arena = len(tw.Dag(tensors).ops), len(tw.partition(tensors).tasks), kernel.artifact.workspace_bytes
    print(
        f"{steps:5} steps: {stages} stages, {tasks} tasks, built in {seconds:.2f} s and {megabytes} MB; arena {arena} B"
    )


def system():
    """Ill-conditioned enough to need all the steps: a residual that vanishes would time denormal arithmetic."""
    random = np.random.default_rng(0)
    basis, _ = np.linalg.qr(random.standard_normal((SIZE, SIZE)))
    matrix = basis * np.geomspace(1e-3, 1, SIZE) @ basis.T
    return [array.astype(np.float32) for array in (matrix, random.standard_normal(SIZE), np.zeros(SIZE))]


def tune(seconds):
    tensors, inputs = conjugate_gradient(SIZE, STEPS), system()
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        result = tw.tune(tensors, seconds, db=Path(folder) / "records.db", inputs=inputs)
        elapsed = time.perf_counter() - start
    memory = f"{peak_megabytes()} MB here and {peak_megabytes(resource.RUSAGE_CHILDREN)} MB in the largest worker"
    print(f"tuned in {elapsed:.1f} s, {result.trials} trials, {memory}")

    solvers = {"NumPy": lambda *arrays: ANSWERS["conjugate_gradient"]((SIZE, STEPS), *arrays)}
    solvers |= {"default": tw.build(tensors, "default"), "tuned": result.kernel}
    timers = [lambda n, solve=solve: timeit.timeit(lambda: solve(*inputs), number=n) / n for solve in solvers.values()]
    timings = time_interleaved(timers, 3.0)
    for (name, solve), timing in zip(solvers.items(), timings, strict=True):
        residual = np.linalg.norm(inputs[0] @ solve(*inputs) - inputs[1]) / np.linalg.norm(inputs[1])
        print(f"{name:8} {timing!s:>18} {timings[0].median / timing.median:5.1f}x NumPy, residual {residual:.1e}")


def main():
    print(resolve_target())
    seconds = float(sys.argv[1]) if sys.argv[1:] else 20.0
    for measure, amount in [(build, STEPS), (build, 10 * STEPS), (tune, seconds)]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:  # Each has its own peak memory.
            process.submit(measure, amount).result()


if __name__ == "__main__":
    main()
