"""Default schedules on all of this machine's cores: a large product against one thread, and models against peers.

It downloads nothing, so the models have seeded weights.
"""

import tempfile
from functools import partial
from pathlib import Path

import exporting
import numpy as np
import torch
from suite.architectures import seeded
from suite.case import check, random_arrays
from suite.sessions import ONNX_RUNTIME, THREADS, session
from suite.turns import race, speedup

import tilewright as tw
from tilewright import te
from tilewright.target import resolve_target

ROUNDS, SIDE = 7, 2048
MODELS = ("ResNet-18", "ResNet-50", "MobileNetV2", "MiniLM")


def product() -> None:
    a, b = te.placeholder((SIDE, SIDE)), te.placeholder((SIDE, SIDE))
    x, y, out = random_arrays(*[a.shape] * 3)
    counts = sorted({THREADS, *(2**power for power in range(THREADS.bit_length()))})
    calls = {str(n): partial(tw.build([a, b, a @ b], "default", threads=n), x, y, out=out) for n in counts}
    for threads, call in calls.items():
        out.fill(np.nan)
        call()
        check(f"the kernel for {threads} threads", out, x @ y)
    samples = race(calls, ROUNDS).samples
    for threads in list(calls)[1:]:
        print(f"A product of {SIDE}³ on {threads} threads: {speedup(samples['1'], samples[threads])[0]:.1f}x one")


def model(name: str, file: Path) -> None:
    module, x = seeded(name)
    feeds = {module.main_input_name: x.numpy()}
    exporting.write(exporting.FirstOutput(module, list(feeds)), file, feeds, ["output"])
    calls = {
        "ours": partial(tw.build(tw.load_onnx(file), "default").run, feeds),
        ONNX_RUNTIME: partial(session(file).run, None, feeds),
        "PyTorch": partial(module, x),
    }
    check(name, calls["ours"]()["output"], calls[ONNX_RUNTIME]()[0], 1e-3)
    ours, *peers = race(calls, ROUNDS).samples.items()
    print(f"{name}: " + ", ".join(f"{speedup(times, ours[1])[0]:.2f}x {peer}" for peer, times in peers), flush=True)


def main() -> None:
    print(resolve_target())
    torch.set_num_threads(THREADS)
    product()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        for name in MODELS:
            model(name, Path(folder, f"{name}.onnx"))


if __name__ == "__main__":
    main()
