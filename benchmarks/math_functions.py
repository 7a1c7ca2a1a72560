"""Errors and speed of the float32 vector math: python benchmarks/math_functions.py errors|speed"""

import argparse
import ctypes
import ctypes.util
import sys
import timeit
from pathlib import Path

import numpy as np

from tilewright.devices.cpu.code.mathlib import MathFunction
from tilewright.measure import time_interleaved
from tilewright.target import resolve_target

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from elementwise import COUNT, kernel_of, mapped, ulp_errors

NAMES = ["exp", "expm1", "log", "log1p", "log2", "log10", "pow", "tanh", "erf", "sigmoid", "sin", "cos"]


def arity(name):
    return 2 if name == "pow" else 1


def worst_errors(name, targets, stride):
    """Over every `stride`-th float32, against the C library in float64."""
    kernels = [mapped(name, ("float32",) * (arity(name) + 1), 8, target) for target in targets]
    reference = mapped(name, ("float64",) * (arity(name) + 1), 1)
    steps, worst, rng = np.arange(COUNT, dtype=np.uint32) * stride, np.zeros(len(targets)), np.random.default_rng(0)
    for start in range(0, 2**32, COUNT * stride):
        operands = [(steps + np.uint32(start)).view(np.float32)]
        if name == "pow":  # exponents that spread the results over the whole range
            operands.append(rng.uniform(-150, 128, COUNT).astype(np.float32) / np.log2(np.abs(operands[0])))
        exact = reference(*(operand.astype(np.float64) for operand in operands))
        worst = np.maximum(worst, [ulp_errors(kernel(*operands), exact).max() for kernel in kernels])
    return worst


def libmvec_kernel(name, lanes, target):
    """The same loop around glibc's vector function, if there is one."""
    library = ctypes.util.find_library("mvec")
    variant = {"x86_64": {4: "b", 8: "d", 16: "e"}, "aarch64": {4: "n"}}[target.architecture][lanes]
    symbol = f"_ZGV{variant}N{lanes}{'v' * arity(name)}_{name}f"
    if not library or not hasattr(ctypes.CDLL(library, ctypes.RTLD_GLOBAL), symbol):
        return None
    vector = f"<{lanes} x float>"
    function = MathFunction(symbol, (f"declare {vector} @{symbol}({', '.join([vector] * arity(name))})",))
    return kernel_of(function, ("float32",) * (arity(name) + 1), lanes, target)


def speed(name):
    target = resolve_target()
    lanes = target.vector_bytes // 4
    low = 0.01 if name.startswith(("log", "pow")) else -5
    operands = list(np.random.default_rng(0).uniform(low, 5, (arity(name), COUNT)).astype(np.float32))
    out = np.empty(COUNT, np.float32)
    timers = {"ours": mapped(name, ("float32",) * (arity(name) + 1), lanes).bind(operands, [out]).time}
    if peer := libmvec_kernel(name, lanes, target):
        timers["libmvec"] = peer.bind(operands, [out]).time
    if ufunc := getattr(np, name, None):
        timers["NumPy"] = lambda number: timeit.timeit(lambda: ufunc(*operands, out=out), number=number) / number
    ours, *peers = (timing.median for timing in time_interleaved(list(timers.values()), 1.0))
    ratios = [f"{seconds / ours:5.2f}x {peer}" for peer, seconds in zip(list(timers)[1:], peers, strict=True)]
    return "  ".join([f"{ours / COUNT * 1e9:.2f} ns an element", *ratios])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["errors", "speed"])
    parser.add_argument("--stride", type=int, default=61, help="1 tries every float32")
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    options = parser.parse_args()
    targets = ["llvm", "llvm -mcpu=x86-64"] if resolve_target().architecture == "x86_64" else ["llvm"]
    print(resolve_target() if options.what == "speed" else f"worst error in ULP on {targets}")
    with np.errstate(all="ignore"):
        for name in options.only:
            figures = speed(name) if options.what == "speed" else worst_errors(name, targets, options.stride).round(3)
            print(f"{name:8} {figures}", flush=True)


if __name__ == "__main__":
    main()
