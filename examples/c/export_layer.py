"""Export a dense layer with its weights, for main.c to call: python export_layer.py [FOLDER]"""

import argparse

import numpy as np

import tilewright as tw
from tilewright import te
from tilewright.export import export_c

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", default="build")
folder = parser.parse_args().folder

x = te.placeholder((64, 256), name="x")
w = te.placeholder((256, 128), name="w")
k = te.reduce_axis((0, 256), name="k")
product = te.compute((64, 128), lambda i, j: te.sum(x[i, k] * w[k, j], axis=k), name="product")
y = te.compute((64, 128), lambda i, j: te.tanh(product[i, j]), name="y")

weights = np.tile(np.arange(1, 129, dtype=np.float32) / 2**14, (256, 1))
kernel = tw.build([x, w, y], constants={w: weights})
print(export_c(kernel, folder, prefix="layer"))
