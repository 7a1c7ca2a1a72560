"""Tune a dense layer on this machine, and race it against NumPy: python examples/demo.py [--seconds 15]"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import tilewright as tw
from tilewright import te

ROWS, INPUTS, OUTPUTS = 250, 500, 750  # no vector width divides these


def dense_layer():
    x = te.placeholder((ROWS, INPUTS), name="x")
    w = te.placeholder((INPUTS, OUTPUTS), name="w")
    bias = te.placeholder((OUTPUTS,), name="bias")
    k = te.reduce_axis((0, INPUTS), name="k")
    total = te.compute((ROWS, OUTPUTS), lambda i, j: te.sum(x[i, k] * w[k, j], axis=k), name="total")
    return [x, w, bias, te.compute(total.shape, lambda i, j: te.max(total[i, j] + bias[j], 0.0), name="y")]


def numpy_layer(x, w, bias, out):
    np.matmul(x, w, out=out)
    out += bias
    return np.maximum(out, 0, out=out)


def race(functions, arrays, out, rounds=5):
    """Median seconds per call. The functions take turns, so that a drift in the machine's speed affects them alike."""
    samples = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            time.sleep(0.12)  # the previous function's threads may still be spinning
            end = time.perf_counter() + 0.05
            while (start := time.perf_counter()) < end:
                function(*arrays, out=out)
                samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in samples.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="how long to tune")
    seconds = parser.parse_args().seconds

    tensors = dense_layer()
    print(f"Tuning this for {seconds:g} s:\n\n{tw.Dag(tensors)}\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:  # without db=, the records are kept and a second run resumes
        result = tw.tune(tensors, seconds=seconds, db=Path(folder, "records.db"), progress=True)
    print(f"\nThe best of {result.trials} schedules on {result.target}:\n\n{result.schedule.to_python()}")

    functions = {
        "naive": tw.build(tensors, schedule="naive"),
        "default": tw.build(tensors, schedule="default"),
        "tuned": result.kernel,
        "NumPy": numpy_layer,
    }
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(tensor.shape, np.float32) for tensor in tensors[:-1]]
    expected = numpy_layer(*arrays, out=np.empty((ROWS, OUTPUTS), np.float32))
    for function in functions.values():
        np.testing.assert_allclose(function(*arrays, out=np.full_like(expected, np.nan)), expected, atol=1e-3)

    times = race(functions, arrays, np.empty_like(expected))
    print(f"{'':8}{'time':>11}{'GFLOP/s':>10}{'against NumPy':>16}")
    for name, each in times.items():
        gigaflops = 2 * ROWS * INPUTS * OUTPUTS / each / 1e9
        print(f"{name:8}{each * 1e3:8.2f} ms{gigaflops:10.1f}{times['NumPy'] / each:15.2f}x")
    print("\nAll four give the same answer.")


if __name__ == "__main__":
    main()
