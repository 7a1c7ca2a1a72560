"""Schedule a matrix product by hand: blocking, a packed operand, a write cache, threads.

tilewright legacy gemm_by_hand.py [SIZE]
"""

import sys

import numpy as np
import tvm
from tvm import te

M = K = N = int(sys.argv[1]) if len(sys.argv) > 1 else 1024
BLOCK = 32

dev = tvm.cpu()
a, b = (tvm.nd.array(np.random.rand(*shape).astype("float32"), dev) for shape in ((M, K), (K, N)))
A, B = te.placeholder((M, K), name="A"), te.placeholder((K, N), name="B")
k = te.reduce_axis((0, K), "k")


def report(title, s, C):
    func = tvm.build(s, [A, B, C], target="llvm", name="gemm")
    c = tvm.nd.array(np.zeros((M, N), "float32"), dev)
    seconds = func.time_evaluator("gemm", dev, number=1)(a, b, c).mean
    tvm.testing.assert_allclose(c.numpy(), a.numpy() @ b.numpy(), rtol=1e-5)
    print(f"{title:12} {seconds * 1e3:9.2f} ms")


C = te.compute((M, N), lambda m, n: te.sum(A[m, k] * B[k, n], axis=k), name="C")
s = te.create_schedule(C.op)
report("plain", s, C)

mo, no, mi, ni = s[C].tile(*C.op.axis, BLOCK, BLOCK)
ko, ki = s[C].split(k, factor=4)
s[C].reorder(mo, no, ko, mi, ki, ni)
s[C].vectorize(ni)
report("blocked", s, C)

packed = te.compute((N / BLOCK, K, BLOCK), lambda big, k, little: B[k, big * BLOCK + little], name="packed")
C = te.compute((M, N), lambda m, n: te.sum(A[m, k] * packed[n // BLOCK, k, tvm.tir.indexmod(n, BLOCK)], k), name="C")
s = te.create_schedule(C.op)
cache = s.cache_write(C, "global")
mo, no, mi, ni = s[C].tile(*C.op.axis, BLOCK, BLOCK)
s[cache].compute_at(s[C], no)
mc, nc = s[cache].op.axis
ko, ki = s[cache].split(s[cache].op.reduce_axis[0], factor=4)
s[cache].reorder(ko, mc, ki, nc)
s[cache].unroll(ki)
s[cache].vectorize(nc)
s[packed].vectorize(packed.op.axis[2])
report("packed", s, C)

s[C].parallel(mo)
s[packed].parallel(packed.op.axis[0])
report("parallel", s, C)
print(tvm.lower(s, [A, B, C], simple_mode=True))
