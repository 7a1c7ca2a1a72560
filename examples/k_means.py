"""k-means clustering, as a function that is written in index formulas and called on NumPy arrays."""

import argparse

import numpy as np

import tilewright as tw
from tilewright import ops, te


@tw.jit
def nearest(points, centres):
    d = te.reduce_axis((0, points.shape[1]), name="d")
    shape = (points.shape[0], centres.shape[0])
    distances = te.compute(shape, lambda i, c: te.sum((points[i, d] - centres[c, d]) ** 2, axis=d), name="distances")
    return ops.argmin(distances, axis=1)


@tw.jit
def improved(points, centres):
    owner = nearest(points, centres)  # On tensors it is a plain function, so all this becomes one kernel.
    belongs = te.compute((centres.shape[0], points.shape[0]), lambda c, i: (owner[i] == c).astype(points.dtype))
    return belongs @ points / ops.maximum(ops.sum(belongs, axis=1, keepdims=True), 1)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=5, help="how long to tune")
seconds = parser.parse_args().seconds

rng = np.random.default_rng(0)
truth = 10 * rng.standard_normal((8, 16), np.float32)
points = np.tile(truth, (500, 1)) + rng.standard_normal((4000, 16), np.float32)
centres = points[:8]

result = improved.tune(points, centres, seconds=seconds)
print(f"a step takes {result.default} by default, and {result.best} tuned")
for _ in range(10):
    centres = improved(points, centres)
print(f"the clusters have {np.bincount(nearest(points, centres)).tolist()} points")
