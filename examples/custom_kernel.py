"""All shortest paths in a graph, with a product that no library has: min in place of sum, and + in place of *."""

import argparse

import numpy as np

import tilewright as tw
from tilewright import te

NODES = 200

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=5, help="how long to tune")
seconds = parser.parse_args().seconds

paths = te.placeholder((NODES, NODES), name="paths")
via = te.reduce_axis((0, NODES), name="via")
longer = te.compute(paths.shape, lambda i, j: te.min(paths[i, via] + paths[via, j], axis=via), name="longer")

result = tw.tune([paths, longer], seconds=seconds)
print(f"naive {result.naive}, default {result.default}, tuned {result.best}")

# The best schedule is on record now, so this finds it without measuring, here or in any later process.
extend = tw.build([paths, longer])

# A one-way ring with edges of length 1. Each product doubles the number of edges that a path may have.
distances = np.where(np.roll(np.eye(NODES), 1, axis=1), 1, np.inf).astype(np.float32)
np.fill_diagonal(distances, 0)
for _ in range(NODES.bit_length()):
    distances = extend(distances)
print(f"from node 1 back to node 0 is {distances[1, 0]:g} edges")
