"""The back end of torch.compile against Inductor, and gradients of formulas against PyTorch's own.

Each first call is timed in a new process with empty caches. Steady calls are then timed in turns, in one more.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

import torch
from suite.architectures import seeded
from suite.turns import race, speedup

import tilewright as tw
from tilewright import ops, te
from tilewright.records.timing import format_seconds

ROUNDS = 9
MODELS = ("ResNet-50", "MobileNetV2", "ViT-S/16", "MiniLM", "SmolLM2-135M")


def model_call(name: str, backend: str | None, freeze: bool) -> partial:
    module, x = seeded(name)
    torch._inductor.config.freezing = freeze
    return partial(torch.compile(module, backend=backend) if backend else module, x)


def first_call(name: str, freeze: bool, backend: str) -> float:
    call, start = model_call(name, backend, freeze), time.perf_counter()
    call()
    return time.perf_counter() - start


def steady_calls(name: str, freeze: bool) -> dict:
    calls = {backend or "eager": model_call(name, backend, freeze) for backend in (None, "inductor", "tilewright")}
    ours, theirs = (calls[each]()[0] for each in ("tilewright", "eager"))
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()
    return race(calls, ROUNDS).samples


def in_new_process(folder: str, *arguments: object) -> dict:
    caches = dict.fromkeys(["TMPDIR", "TORCHINDUCTOR_CACHE_DIR"], folder)
    caches |= {"TILEWRIGHT_CACHE": f"{folder}/tilewright", "TILEWRIGHT_DB": f"{folder}/records.db"}
    command = [sys.executable, __file__, "--child", json.dumps(arguments)]
    return json.loads(subprocess.check_output(command, env=os.environ | caches).splitlines()[-1])


def models(names: list[str]) -> None:
    print("| Model | Frozen | Eager | Inductor | Ours | Speed-up | Inductor's first call | Ours | Share |")
    print("|---|---|" + "--:|" * 7)
    for freeze in (True, False):
        ratios = []
        for name in names:
            with tempfile.TemporaryDirectory() as folder:
                theirs, ours = (
                    in_new_process(folder, "first_call", name, freeze, x) for x in ("inductor", "tilewright")
                )
                samples = in_new_process(folder, "steady_calls", name, freeze)
            ratios.append(speedup(samples["inductor"], samples["tilewright"])[0])
            starts = f"{theirs:.0f} s | {ours:.0f} s | {ours / theirs:.2f}"
            print(
                f"| {name} | {'yes' if freeze else 'no'} | {times(samples)} | {ratios[-1]:.2f}x | {starts} |",
                flush=True,
            )
        print(f"| Mean | {'yes' if freeze else 'no'} | | | | {statistics.geometric_mean(ratios):.2f}x | | | |")


def times(samples: dict) -> str:
    return " | ".join(format_seconds(statistics.median(each)) for each in samples.values())


@tw.jit
def gaussian_sum(x, y, weights):
    k, j = te.reduce_axis((0, x.shape[1])), te.reduce_axis((0, y.shape[0]))
    squares = te.compute((x.shape[0], y.shape[0]), lambda a, b: te.sum((x[a, k] - y[b, k]) ** 2, axis=k))
    return te.compute(x.shape[:1], lambda i: te.sum(te.exp(-squares[i, j]) * weights[j], axis=j))


@tw.jit
def l1_distances(x, y):
    k = te.reduce_axis((0, x.shape[1]))
    return te.compute((x.shape[0], y.shape[0]), lambda i, j: te.sum(abs(x[i, k] - y[j, k]), axis=k))


@tw.jit
def soft_min_plus(a, b):
    return -ops.logsumexp(te.compute((*a.shape, b.shape[1]), lambda i, k, j: -(a[i, k] + b[k, j])), 1)


#: Ours, the ways that PyTorch's users would write it, and the inputs' shapes.
KERNELS = {
    "Gaussian kernel sum": (
        gaussian_sum,
        [
            lambda x, y, weights: ((-(x[:, None] - y).square().sum(-1)).exp() * weights).sum(1),
            lambda x, y, weights: (2 * x @ y.T - x.square().sum(1, True) - y.square().sum(1)).exp() @ weights,
        ],
        [(10_000, 3), (10_000, 3), (10_000,)],
    ),
    "L1 distances": (
        l1_distances,
        [lambda x, y: (x[:, None] - y).abs().sum(-1), lambda x, y: torch.cdist(x, y, 1)],
        [(1024, 64), (1024, 64)],
    ),
    "Soft min-plus product": (
        soft_min_plus,
        [lambda a, b: -(-(a[:, :, None] + b)).logsumexp(1)],
        [(384, 384), (384, 384)],
    ),
}


def both_ways(function, inputs: list, head: torch.Tensor) -> list:
    return [result := function(*inputs), *torch.autograd.grad(result, inputs, head)]


def kernels(names: list[str]) -> None:
    print("| Forward and backward | Eager | Inductor | Ours | Speed-up | Our workspace |\n|---|" + "--:|" * 5)
    ratios = []
    for name in names:
        ours, forms, shapes = KERNELS[name]
        torch.manual_seed(0)
        inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
        step = partial(both_ways, inputs=inputs, head=torch.randn_like(ours(*inputs)))
        for own, theirs in zip(step(ours), step(forms[0]), strict=True):
            assert (own - theirs).norm() < 1e-4 * theirs.norm()
        sides = {"eager": forms, "inductor": list(map(torch.compile, forms)), "ours": [ours]}
        found = race({(side, n): partial(step, x) for side in sides for n, x in enumerate(sides[side])}, 5).samples
        best = {side: min((found[side, n] for n in range(len(sides[side]))), key=statistics.median) for side in sides}
        ratios.append(min(speedup(best[side], best["ours"])[0] for side in ("eager", "inductor")))
        print(f"| {name} | {times(best)} | {ratios[-1]:.1f}x | {workspace(ours, inputs) / 1e6:.2f} MB |", flush=True)
    print(f"| Mean | | | | {statistics.geometric_mean(ratios):.1f}x | |")


def workspace(function, inputs: list) -> int:
    """The larger of the two directions'."""
    *sources, result = function.tensors(*inputs)
    head = te.placeholder(result.shape)
    both = [*sources, result], [*sources, head, *te.gradient(result, sources, head)]
    return max(tw.build(each).artifact.workspace_bytes for each in both)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="parts of the names of some rows; by default, all")
    parser.add_argument("--child", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        with torch.no_grad():
            print(json.dumps(globals()[options.child[0]](*options.child[1:])))
        return
    for table, rows in ((models, MODELS), (kernels, KERNELS)):
        if names := [name for name in rows if any(part.lower() in name.lower() for part in options.rows or [""])]:
            table(names)
            print()


if __name__ == "__main__":
    main()
