"""Whether what a short tuning run hands over is still no slower than the default later, in another process.

Each case is tuned from an empty database. A fresh process then builds every case from its records, and times it in
turns with the default, again and again over about a minute. It needs an idle machine and takes about three minutes.
"""

import argparse
import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from search_quality import TASKS, placeholders

import tilewright as tw
from tilewright import ops
from tilewright.measure import time_kernels
from tilewright.records.timing import ratios

BUDGETS = ({"seconds": 2}, {"trials": 8}, {"trials": 32})
TIMING_SECONDS = 0.1
SLOWER = 1.03  # A ratio above this is beyond the noise of one timing.


def network():
    """Three products, which are cut into tasks."""
    x, *weights = placeholders((40, 200), (200, 520), (520, 72), (72, 10))
    y = x
    for weight in weights:
        y = ops.relu(ops.matmul(y, weight))
    return [x, *weights, y]


WORKLOADS = {**TASKS, "network": network}


def time_later(cases, passes):
    """For each case, the tuned kernel's time over the default's in each pass; None if it is the default kernel."""
    random, pairs = np.random.default_rng(0), {}
    for name, db in cases:
        tensors = WORKLOADS[name]()
        default, tuned = tw.build(tensors, "default"), tw.build(tensors, db=db)
        if default.source() != tuned.source():
            pairs[db] = [default, tuned], [random.random(each.shape, np.float32) for each in default.inputs]
    found = {db: [] for db in pairs}
    for _ in range(passes):
        for db, (kernels, inputs) in pairs.items():
            default, tuned = time_kernels(kernels, inputs, TIMING_SECONDS)
            found[db].append(ratios(tuned.samples, default.samples).median)
    return [found.get(db) for _, db in cases]


def print_table(runs, later):
    print(
        "| Task | Budget | Seconds | Reported | Later: median | Least | Most | Timings lost |\n|---|---|" + "--:|" * 6
    )
    for (name, budget, seconds, reported), passes in zip(runs, later, strict=True):
        cells = ["default", "", "", ""]
        if passes:
            cells = [f"{figure(passes):.2f}" for figure in (statistics.median, min, max)]
            cells.append(f"{sum(each > SLOWER for each in passes)} of {len(passes)}")
        print(f"| {name} | {budget} | {seconds:.1f} | {reported:.2f} | {' | '.join(cells)} |")
    medians = [statistics.median(passes) if passes else 1.0 for passes in later]
    print(f"\nTimes are over the default's. The geometric mean later is {statistics.geometric_mean(medians):.3f}.")
    print(f"Slower than the default in the median: {sum(each > SLOWER for each in medians)} of {len(medians)}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(WORKLOADS), help=f"of {', '.join(WORKLOADS)}")
    parser.add_argument("--passes", type=int, default=24, help="the later timings of each case")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    runs, cases = [], []
    with tempfile.TemporaryDirectory() as folder:
        for name in options.tasks:
            for budget in BUDGETS:
                db = Path(folder, f"{len(cases)}.db")
                result = tw.tune(WORKLOADS[name](), db=db, seed=options.seed, progress=False, **budget)
                [(unit, amount)] = budget.items()
                runs.append((name, f"{amount} {unit}", result.seconds, result.best.median / result.default.median))
                cases.append((name, db))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            print_table(runs, fresh.submit(time_later, cases, options.passes).result())


if __name__ == "__main__":
    main()
