"""Operations with several outputs, an argmax written as a reducer of pairs, and a scan.

tilewright legacy tuple_inputs.py
"""

import numpy as np
import tvm
from tvm import te

m, n = te.var("m"), te.var("n")
data = np.random.rand(6, 19).astype("float32")


def run(s, tensors, *arrays):
    print(tvm.lower(s, tensors, simple_mode=True), end="\n\n")
    values = [tvm.nd.array(array) for array in arrays]
    tvm.build(s, tensors)(*values)
    return [value.numpy() for value in values]


A = te.placeholder((m, n), name="A")
B0, B1 = te.compute((m, n), lambda i, j: (A[i, j] + 2, A[i, j] * 3), name="B")
C = te.compute((m, n), lambda i, j: B0[i, j] - B1[i, j], name="C")
s = te.create_schedule(C.op)
s[B0].compute_at(s[C], C.op.axis[0])  # B1 moves with it: they are one stage.
tvm.testing.assert_allclose(run(s, [A, C], data, 0 * data)[1], 2 - 2 * data, atol=1e-6)


def keep_larger(x, y):
    return tvm.tir.Select(x[1] >= y[1], x[0], y[0]), tvm.tir.Select(x[1] >= y[1], x[1], y[1])


argmax = te.comm_reducer(keep_larger, lambda t0, t1: (tvm.tir.const(-1, t0), tvm.te.min_value(t1)), name="argmax")
k = te.reduce_axis((0, n), "k")
where, largest = te.compute((m,), lambda i: argmax((k.var, A[i, k]), axis=k), name="T")
_, *found = run(te.create_schedule(where.op), [A, where, largest], data, np.zeros(6, "int32"), np.zeros(6, "float32"))
tvm.testing.assert_allclose(found, [data.argmax(1), data.max(1)])

state = te.placeholder((m, n), name="state")
first = te.compute((1, n), lambda _, j: A[0, j], name="first")
update = te.compute((m, n), lambda t, j: state[t - 1, j] + A[t, j], name="update")
sums = te.scan(first, update, state, inputs=[A])
s = te.create_schedule(sums.op)
s[update].vectorize(s[update].split(update.op.axis[1], factor=8)[1])
tvm.testing.assert_allclose(run(s, [A, sums], data, 0 * data)[1], data.cumsum(0), rtol=1e-6)
