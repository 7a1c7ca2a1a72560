"""Export a dense layer with its weights, for main.c to call: python export_layer.py FOLDER"""

import sys

import numpy as np

import tilewright as tw
from tilewright import te
from tilewright.export import export_c

x = te.placeholder((64, 256), name="x")
w = te.placeholder((256, 128), name="w")
k = te.reduce_axis((0, 256), name="k")
product = te.compute((64, 128), lambda i, j: te.sum(x[i, k] * w[k, j], axis=k), name="product")
y = te.compute((64, 128), lambda i, j: te.tanh(product[i, j]), name="y")

weights = np.tile(np.arange(1, 129, dtype=np.float32) / 2**14, (256, 1))
kernel = tw.build([x, w, y], constants={w: weights})
print(export_c(kernel, sys.argv[1], prefix="layer"))
