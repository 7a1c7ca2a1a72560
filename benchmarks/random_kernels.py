"""How near the default schedule and a short search come to a long search, on kernels that are drawn at random.

The kernels are of the standard corpus's families, with sizes from a seed. Each search starts from an empty database.
The three results are then timed in turns, and a figure is the fastest one's time over its own.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from random import Random

import numpy as np

import tilewright as tw
from tilewright.dataset.corpus import FAMILIES, WORK, drawn_kernel
from tilewright.measure.timing import time_kernels
from tilewright.records import ratios
from tilewright.records.timing import format_seconds
from tilewright.runtime import aligned_copy

TIMINGS, TIMING_SECONDS = 3, 0.25


def compare(tensors: list, weights: list, budgets: list[float]) -> tuple[list[float], float, float]:
    """The speeds of the default and of each search, the fastest one's seconds, and the last one's trials a second."""
    rng = np.random.default_rng(0)
    arrays = {each: aligned_copy(rng.standard_normal(each.shape).astype(each.dtype.numpy)) for each in tensors[:-1]}
    constants = {each: arrays.pop(each) for each in weights}
    kernels = [tw.build(tensors, "default", constants=constants)]
    for seconds in budgets:
        with tempfile.TemporaryDirectory() as folder:
            start = time.monotonic()
            result = tw.tune(tensors, seconds, constants=constants, db=Path(folder, "records.db"), progress=False)
        kernels.append(result.kernel)
        rate = result.trials / (time.monotonic() - start)
    timings = [time_kernels(kernels, list(arrays.values()), TIMING_SECONDS) for _ in range(TIMINGS)]
    times = [
        statistics.median(ratios(each[n].samples, each[0].samples).median for each in timings)
        for n in range(len(kernels))
    ]
    return [min(times) / each for each in times], min(times) * timings[0][0].median, rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=20270102)
    parser.add_argument("--kernels", type=int, default=12)
    parser.add_argument("--seconds", type=float, nargs="+", default=[5, 90], help="of each search")
    options = parser.parse_args()
    random, rows = Random(options.seed), []
    searches = " | ".join(f"{seconds:g} s" for seconds in options.seconds)
    print(f"| Kernel | Best | Default | {searches} | Trials a second |\n|---|{'--:|' * (len(options.seconds) + 3)}")
    for family in random.sample(list(FAMILIES), options.kernels):
        tensors, weights = drawn_kernel(family, random, *random.choice(WORK))
        speeds, seconds, rate = compare(tensors, weights, options.seconds)
        rows.append([*speeds, rate])
        name = f"{family}, {'x'.join(map(str, tensors[-1].shape))}"
        print(f"| {name} | {format_seconds(seconds)} | {cells(rows[-1])} |", flush=True)
    for title, fold in (("Mean", statistics.geometric_mean), ("Least", min)):
        print(f"| {title} | | {cells([fold(column) for column in zip(*rows, strict=True)])} |")


def cells(figures: list[float]) -> str:
    return " | ".join([*(f"{speed:.2f}" for speed in figures[:-1]), f"{figures[-1]:.0f}"])


if __name__ == "__main__":
    main()
