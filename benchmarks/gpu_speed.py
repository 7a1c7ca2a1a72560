"""Tilewright against PyTorch on this machine's CUDA device, in float32 with TF32 off.

    python benchmarks/gpu_speed.py [NAME ...] [--seconds S]

Both are called from Python on the same tensors and timed in turns by device events, each call from a flushed cache.
A ratio is the time of PyTorch's best spelling over Tilewright's, so above 1 Tilewright is faster.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F

import tilewright as tw
from tilewright import ops, te

ROUNDS = 31
FLUSH_BYTES = 1 << 30  # Clearing this also keeps the device busy while Python queues the call.


def product(n):
    a, b = te.placeholder((n, n), name="A"), te.placeholder((n, n), name="B")
    return [a, b, ops.matmul(a, b)], [torch.matmul]


def softmax(rows, columns):
    x = te.placeholder((rows, columns), name="X")
    return [x, ops.softmax(x)], [lambda x: torch.softmax(x, -1)]


def layer_norm(rows, columns):
    x, weight, bias = (te.placeholder(shape) for shape in ((rows, columns), (columns,), (columns,)))
    return [x, weight, bias, ops.layer_norm(x, weight, bias)], [lambda x, w, b: F.layer_norm(x, w.shape, w, b)]


def erosion(channels, size, window):
    """Spelled as a convolution with one-hot filters and then a minimum, as image libraries on PyTorch do."""
    image = te.placeholder((1, channels, size, size), name="image")
    edge, taps = window // 2, window * window
    planes = ops.reshape(ops.pad(image, [0, 0, edge, edge], 1e4), (channels, 1, size + 2 * edge, -1))
    eye = te.compute((taps, taps), lambda i, j: te.if_then_else(i == j, 1, 0))
    shifted = ops.conv2d(planes, ops.reshape(eye, (taps, 1, window, window)))

    def by_pooling(x):
        return -F.max_pool2d(-x, window, 1, edge)

    def by_windows(x):
        return F.pad(x, [edge] * 4, value=1e4).unfold(2, window, 1).amin(-1).unfold(3, window, 1).amin(-1)

    return [image, ops.reshape(ops.min(shifted, 1), image.shape)], [by_pooling, by_windows]


ROWS = {
    "product 4096": (product, (4096,), 0.8),
    "softmax 8192x4096": (softmax, (8192, 4096), 1.0),
    "softmax 32768x1024": (softmax, (32768, 1024), 1.0),
    "layer_norm 32768x768": (layer_norm, (32768, 768), 1.0),
    "erosion 16x1024x1024 3x3": (erosion, (16, 1024, 3), 1.0),
}


def median_seconds(calls):
    flush, events = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda"), [[] for _ in calls]
    for _ in range(ROUNDS + 3):
        for call, pairs in zip(calls, events, strict=True):
            pairs.append([torch.cuda.Event(enable_timing=True) for _ in range(2)])
            flush.zero_()
            pairs[-1][0].record()
            call()
            pairs[-1][1].record()
    torch.cuda.synchronize()
    return [statistics.median(start.elapsed_time(end) for start, end in pairs[3:]) * 1e-3 for pairs in events]


def compare(name, seconds, db):
    define, sizes, goal = ROWS[name]
    tensors, peers = define(*sizes)
    result = tw.tune(tensors, seconds=seconds, target="cuda", db=db, progress=False)
    kernels = [tw.build(tensors, "default", target="cuda", db=db), result.kernel]
    inputs = [torch.randn(tensor.shape, device="cuda") for tensor in tensors[:-1]]
    wanted = peers[0](*(x.double() for x in inputs))
    errors = [((each(*inputs) - wanted).norm() / wanted.norm()).item() for each in kernels + peers]
    if not all(error < 1e-5 for error in errors):
        raise SystemExit(f"{name}: relative errors of {errors} against float64")
    default, tuned, *theirs = median_seconds([lambda each=each: each(*inputs) for each in kernels + peers])
    times = " | ".join(f"{value * 1e6:.1f}" for value in (min(theirs), default, tuned))
    ratios = f"{min(theirs) / default:.2f}x | {min(theirs) / tuned:.2f}x"
    print(f"| {name} | {times} | {ratios} | {goal}x | {result.trials} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="run only the rows that start with one of these")
    parser.add_argument("--seconds", type=float, default=20, help="for tuning each row")
    options = parser.parse_args()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {options.seconds:g} s of tuning for each\n")
    print("| Kernel | PyTorch µs | Default µs | Tuned µs | Default | Tuned | Goal | Trials |\n" + "|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name in ROWS:
            if name.startswith(tuple(options.names) or ""):
                compare(name, options.seconds, Path(folder) / "records.db")


if __name__ == "__main__":
    main()
