"""Tune a workload whose stages share names, print the best schedule, and run the printed text again.

tilewright legacy erosion.py [TRIALS]
"""

import sys

import numpy as np
import tvm
from numpy.lib.stride_tricks import sliding_window_view
from tvm import auto_scheduler, te, topi

TRIALS = int(sys.argv[1]) if len(sys.argv) > 1 else 64


@auto_scheduler.register_workload
def erosion(channels, size, window):
    """A minimum filter spelled as a one-hot convolution; several stages share one name."""
    image = te.placeholder((1, channels, size, size), name="image")
    edge, taps = window // 2, window * window
    padded = topi.nn.pad(image, [0, 0, edge, edge], [0, 0, edge, edge], pad_value=1e4)
    planes = topi.reshape(padded, [channels, 1, size + 2 * edge, size + 2 * edge])
    eye = te.compute((taps, taps), lambda i, j: te.if_then_else(i == j, 1, 0))
    shifted = topi.nn.conv2d_nchw(planes, topi.reshape(eye, [taps, 1, window, window]), 1, 0, 1)
    return [image, topi.reshape(topi.min(shifted, 1), [1, channels, size, size])]


def from_text(text, sizes):
    """The printed statements need only a fresh schedule `s`, and `te`."""
    args = erosion(*sizes)
    s = te.create_schedule(args[-1].op)
    exec(text, {"s": s, "te": te})
    return tvm.build(s, args, "llvm")


def check(func, channels, size, window):
    image = np.random.rand(1, channels, size, size).astype("float32")
    padded = np.pad(image, [(0, 0), (0, 0), (window // 2,) * 2, (window // 2,) * 2], constant_values=1e4)
    out = tvm.nd.empty(image.shape)
    func(tvm.nd.array(image), out)
    tvm.testing.assert_allclose(out.numpy(), sliding_window_view(padded, (window, window), (2, 3)).min((-1, -2)))


task = auto_scheduler.SearchTask(func=erosion, args=(3, 32, 5), target="llvm")
print(task.compute_dag)
task.tune(auto_scheduler.TuningOptions(TRIALS, measure_callbacks=[auto_scheduler.RecordToFile("erosion.json")]))
text = task.print_best("erosion.json")
print(text)

best, again = tvm.build(*task.apply_best("erosion.json"), "llvm"), from_text(text, (3, 32, 5))
assert again.get_source("asm") == best.get_source("asm")
check(again, 3, 32, 5)
check(from_text(text, (2, 21, 3)), 2, 21, 3)
print("The printed schedule gives the same kernel, and a right one at other sizes.")
