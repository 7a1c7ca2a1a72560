"""What the choice of layouts gains over the defined ones, with default schedules, and what it adds to a build.

python benchmarks/layouts.py            # stacks of convolutions, from few channels to many
python benchmarks/layouts.py corpus     # the layout collection's standard networks
"""

import itertools
import statistics
import sys
import time

import numpy as np

import tilewright as tw
from tilewright import ops, te
from tilewright.dataset.networks import standard_networks
from tilewright.measure import time_kernels
from tilewright.target import resolve_target

# The channels from layer to layer, the image's side, and the window's.
STACKS = [
    ((1, 4, 4, 1), 512, 3),
    ((3, 3, 3, 3), 512, 3),
    ((3, 4, 4, 3), 512, 1),
    ((3, 6, 6, 3), 256, 5),
    ((3, 12, 12, 3), 256, 3),
    ((3, 4, 4, 16, 16), 256, 3),
    ((32, 64, 32), 56, 3),
]


def stack(channels, side, taps):
    """As an ONNX model is imported: channels first outside, and last within."""
    random, weights = np.random.default_rng(0), {}
    x = te.placeholder((1, channels[0], side, side), name="x")
    y = ops.transpose(x, (0, 2, 3, 1))
    for before, after in itertools.pairwise(channels):
        w = te.placeholder((taps, taps, before, after), name="w")
        weights[w] = random.standard_normal(w.shape, np.float32) / (taps * before**0.5)
        y = ops.relu(ops.conv2d(y, w, padding=taps // 2, channels_last=True))
    return [x, *weights, ops.transpose(y, (0, 3, 1, 2))], weights


def compare(name, computation, constants=None):
    start = time.process_time()
    moved = tw.partition(computation, constants=constants, layouts="auto").program.layouts
    heading = f"{name:42} {len(moved)} nodes moved, chosen in {time.process_time() - start:.2f} s"
    if not moved:
        print(heading, flush=True)
        return 1.0
    kernels = [tw.build(computation, "default", constants=constants, layouts=x) for x in ("defined", "auto")]
    x = np.random.default_rng(0).standard_normal(kernels[0].inputs[0].shape, np.float32)
    np.testing.assert_allclose(kernels[1](x), kernels[0](x), rtol=1e-3, atol=1e-4)
    defined, chosen = time_kernels(kernels, [x], 0.5)
    print(f"{heading}: {defined} to {chosen}, {defined.median / chosen.median:.2f}x", flush=True)
    return defined.median / chosen.median


def main():
    print(resolve_target())
    if sys.argv[1:] == ["corpus"]:
        gains = [compare(source.name, source.definition) for source in standard_networks()]
    else:
        gains = [compare(f"{c} at {side}, {k}x{k}", *stack(c, side, k)) for c, side, k in STACKS]
    print(f"geometric mean {statistics.geometric_mean(gains):.2f}x, least {min(gains):.2f}x")


if __name__ == "__main__":
    main()
