"""What a call and a parallel loop cost, with next to no work in them: python benchmarks/call_overhead.py"""

import sys
import timeit
from pathlib import Path

import numpy as np

import tilewright as tw
from tilewright.loading import load_artifact
from tilewright.measure import time_interleaved
from tilewright.target import resolve_target

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from handwritten import subtraction


def main():
    a, b, c = np.ones((3, 4, 4), np.float32)
    kernel = load_artifact(subtraction((4, 4), target="llvm -num-cores=1"))
    jitted = tw.jit(lambda x, y: x - y, threads=1)
    jitted(a, b)
    names = {"np": np, "kernel": kernel, "jitted": jitted, "a": a, "b": b, "c": c}

    def timer(statement):
        repeat = timeit.Timer(statement, globals=names).timeit
        return lambda number: repeat(number) / number

    statements = ["np.subtract(a, b)", "kernel(a, b)", "kernel(a, b, out=c)", "kernel(a, b.T)", "jitted(a, b)"]
    timers = {statement: timer(statement) for statement in statements}
    timers["native call, one thread"] = kernel.bind([a, b], [c]).time
    timers["native call, all threads"] = load_artifact(subtraction((4, 4))).bind([a, b], [c]).time
    print(resolve_target())
    for name, timing in zip(timers, time_interleaved(list(timers.values()), 3.0), strict=True):
        print(f"{name:26} {timing.median * 1e6:6.2f} us")


if __name__ == "__main__":
    main()
