"""Schedule a product by hand: a tile of sums in registers, vectors along its rows, and rows of tiles in parallel."""

import numpy as np

import tilewright as tw
from tilewright import te

a, b = te.placeholder((96, 200), name="A"), te.placeholder((200, 128), name="B")
k = te.reduce_axis((0, 200), name="k")
c = te.compute((96, 128), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="C")

s = te.create_schedule(c.op)
sums = s.cache_write(c, "local")
rows, columns, _, lanes = s[c].tile(*s[c].op.axis, 6, 16)
s[c].parallel(rows)
s[c].vectorize(lanes)

s[sums].compute_at(s[c], columns)
row, lanes = s[sums].op.axis
s[sums].reorder(*s[sums].op.reduce_axis, row, lanes)
s[sums].unroll(row)
s[sums].vectorize(lanes)

print(tw.lower([a, b, c], s))

rng = np.random.default_rng(0)
x, y = rng.random(a.shape, np.float32), rng.random(b.shape, np.float32)
np.testing.assert_allclose(tw.build([a, b, c], s)(x, y), x @ y, rtol=1e-5)
print("It matches NumPy.")
