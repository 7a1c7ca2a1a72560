"""Tilewright against PyTorch on this machine's CUDA device, with TF32 off.

    python benchmarks/gpu_speed.py [NAME ...] [--seconds S]

Both are called from Python on the same tensors and timed in turns by device events, each call from a flushed cache.
A ratio is the time of PyTorch's best spelling over Tilewright's, so above 1 Tilewright is faster.
"""

import argparse
import statistics
import tempfile
import traceback
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from suite.architectures import seeded

import tilewright as tw
from tilewright import ops, te

TARGET, DEVICE = "cuda -preview", "cuda"
ROUNDS = 31
FLUSH_BYTES = 1 << 30  # Clearing this also keeps the device busy while Python queues the call.


def product(n, dtype):
    a, b = te.placeholder((n, n), dtype, "A"), te.placeholder((n, n), dtype, "B")
    return [a, b, ops.matmul(a, b)], [torch.matmul]


def attention(*shape):
    q, k, v = (te.placeholder(shape, "bfloat16", name) for name in "qkv")
    return [q, k, v, ops.attention(q, k, v)], [F.scaled_dot_product_attention]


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

    peers = [by_pooling, torch.compile(by_pooling), torch.compile(by_windows)]
    return [image, ops.reshape(ops.min(shifted, 1), image.shape)], peers


def min_plus(n):
    a, b, k = te.placeholder((n, n), name="A"), te.placeholder((n, n), name="B"), te.reduce_axis((0, n))
    result = te.compute((n, n), lambda i, j: te.min(a[i, k] + b[k, j], axis=k))
    return [a, b, result], [torch.compile(lambda a, b: (a[:, :, None] + b).amin(1))]


def stencil_chain(size, sweeps):
    def sweep(u):
        shape = [each - 2 for each in u.shape]
        return te.compute(shape, lambda i, j: (u[i, j + 1] + u[i + 1, j] + u[i + 1, j + 2] + u[i + 2, j + 1]) / 4)

    def by_slices(u):
        for _ in range(sweeps):
            u = (u[:-2, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + u[2:, 1:-1]) / 4
        return u

    result = grid = te.placeholder((size, size), name="grid")
    for _ in range(sweeps):
        result = sweep(result)
    return [grid, result], [torch.compile(by_slices)]


#: A definition with PyTorch's spellings of it, its arguments, and the goal.
KERNELS = {
    "product 4096 float16": (product, (4096, "float16"), 0.9),
    "product 4096 float32": (product, (4096, "float32"), 0.95),
    "attention 4x16x4096x64": (attention, (4, 16, 4096, 64), 0.8),
    "softmax 8192x4096": (softmax, (8192, 4096), 1.0),
    "layer_norm 32768x768": (layer_norm, (32768, 768), 1.0),
    "erosion 16x1024x1024 3x3": (erosion, (16, 1024, 3), 1.5),
    "min_plus 1024": (min_plus, (1024,), 1.5),
    "stencil_chain 8192 x4": (stencil_chain, (8192, 4), 1.5),
}
MODELS = {"MiniLM": 1.2, "ResNet-50": 1.2}


def median_seconds(calls, flush_bytes=FLUSH_BYTES):
    flush, events = torch.empty(flush_bytes, dtype=torch.uint8, device=DEVICE), [[] for _ in calls]
    for _ in range(ROUNDS + 3):
        for call, pairs in zip(calls, events, strict=True):
            pairs.append([torch.cuda.Event(enable_timing=True) for _ in range(2)])
            flush.zero_()
            pairs[-1][0].record()
            call()
            pairs[-1][1].record()
    torch.cuda.synchronize()
    return [statistics.median(start.elapsed_time(end) for start, end in pairs[3:]) * 1e-3 for pairs in events]


def check(results, wanted, tolerance):
    errors = [((each - wanted).norm() / wanted.norm()).item() for each in results]
    if not all(error < tolerance for error in errors):
        raise AssertionError(f"relative errors of {errors}")


def kernel_row(name, seconds, db):
    define, arguments, goal = KERNELS[name]
    tensors, peers = define(*arguments)
    dtype = getattr(torch, str(tensors[0].dtype))
    options = {"target": TARGET, "db": db, "precision": "bfloat16" if dtype == torch.bfloat16 else None}
    result = tw.tune(tensors, seconds=seconds, progress=False, **options)
    inputs = [torch.randn(tensor.shape, dtype=dtype, device=DEVICE) for tensor in tensors[:-1]]
    calls = [partial(each, *inputs) for each in (tw.build(tensors, "default", **options), result.kernel, *peers)]
    wanted = peers[0](*(x.double() if dtype == torch.float32 else x.float() for x in inputs))
    check([call() for call in calls], wanted, max(torch.finfo(dtype).eps, 1e-5))
    default, tuned, *theirs = median_seconds(calls)
    times = " | ".join(f"{value * 1e6:.1f}" for value in (min(theirs), default, tuned))
    return f"{times} | {min(theirs) / default:.2f}x | {min(theirs) / tuned:.2f}x | {goal}x | {result.trials}"


@torch.no_grad()
def model_row(name, seconds, db):
    """Against eager mode, untuned. Nothing is flushed, so the host's time counts on both sides."""
    module, x = (each.to(DEVICE) for each in seeded(name))
    ours = torch.compile(module, backend="tilewright", options={"target": TARGET, "db": db, "freeze": True})
    check([ours(x)[0]], module(x)[0], 1e-3)
    default, theirs = median_seconds([partial(ours, x), partial(module, x)], flush_bytes=0)
    return f"{theirs * 1e6:.1f} | {default * 1e6:.1f} | | {theirs / default:.2f}x | | {MODELS[name]}x |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="run only the rows that start with one of these")
    parser.add_argument("--seconds", type=float, default=10, help="for tuning each kernel")
    options = parser.parse_args()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {options.seconds:g} s of tuning for each\n")
    print("| Kernel | PyTorch µs | Default µs | Tuned µs | Default | Tuned | Goal | Trials |\n" + "|---" * 8 + "|")
    rows, failed = dict.fromkeys(KERNELS, kernel_row) | dict.fromkeys(MODELS, model_row), []
    with tempfile.TemporaryDirectory() as folder:
        for name in [name for name in rows if name.startswith(tuple(options.names) or "")]:
            try:
                print(f"| {name} | {rows[name](name, options.seconds, Path(folder) / 'records.db')} |", flush=True)
            except Exception:  # One bad row must not hide the others.
                traceback.print_exc(limit=-3)
                failed.append(name)
    if failed:
        raise SystemExit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
