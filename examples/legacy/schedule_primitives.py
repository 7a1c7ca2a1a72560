"""Each schedule primitive on symbolic sizes: its loops are printed, and its kernel run at two shapes.

tilewright legacy schedule_primitives.py
"""

import numpy as np
import tvm
from tvm import te
from tvm.contrib import utils

m, n = te.var("m"), te.var("n")
A = te.placeholder((m, n), name="A")
B = te.compute((m, n), lambda i, j: A[i, j] + 1, name="B")
k = te.reduce_axis((0, n), "k")
C = te.compute((m,), lambda i: te.sum(B[i, k] * 2, axis=k), name="C")


def check(func):
    for shape in ((7, 33), (40, 5)):
        a, c = np.random.rand(*shape).astype("float32"), tvm.nd.empty(shape[:1])
        func(tvm.nd.array(a), c)
        tvm.testing.assert_allclose(c.numpy(), ((a + 1) * 2).sum(1), rtol=1e-5)


def show(arrange):
    s = te.create_schedule(C.op)
    arrange(s)
    print(f"# {arrange.__name__}\n{tvm.lower(s, [A, C], simple_mode=True)}\n")
    check(func := tvm.build(s, [A, C]))
    return func


@show
def split(s):
    s[B].split(B.op.axis[0], nparts=4)
    s[C].split(k, factor=16)


@show
def tile_and_fuse(s):
    io, jo, ii, ji = s[B].tile(*B.op.axis, x_factor=10, y_factor=8)
    s[B].parallel(s[B].fuse(io, jo))
    s[B].vectorize(ji)


@show
def reorder(s):
    s[C].reorder(k, C.op.axis[0])


@show
def compute_at(s):
    s[B].compute_at(s[C], C.op.axis[0])


@show
def compute_inline(s):
    s[B].compute_inline()


@show
def rfactor(s):
    partial = s.rfactor(C, s[C].split(k, factor=4)[1])
    s[partial].compute_at(s[C], s[C].op.axis[0])


folder = utils.tempdir()
rfactor.export_library(folder.relpath("row_sums.tar"))
check(tvm.runtime.load_module(folder.relpath("row_sums.tar")))

s = te.create_schedule(C.op)
blocks, threads = s[C].split(C.op.axis[0], factor=64)
s[C].bind(blocks, te.thread_axis("blockIdx.x"))
s[C].bind(threads, te.thread_axis("threadIdx.x"))
s[B].compute_inline()
print(f"# bind\n{tvm.lower(s, [A, C], simple_mode=True)}")
