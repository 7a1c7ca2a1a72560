"""Tune a matrix product's tile sizes with an AutoTVM template.

tilewright legacy autotvm_matmul.py [TRIALS [SIZE]]
"""

import logging
import sys

import numpy as np
import tvm
from tvm import autotvm, te


@autotvm.template("example/matmul")
def matmul(n, dtype):
    A, B = (te.placeholder((n, n), name=name, dtype=dtype) for name in "AB")
    k = te.reduce_axis((0, n), name="k")
    C = te.compute((n, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    s = te.create_schedule(C.op)
    y, x = s[C].op.axis

    cfg = autotvm.get_config()
    cfg.define_split("tile_y", y, num_outputs=2)
    cfg.define_split("tile_x", x, num_outputs=2)
    yo, yi = cfg["tile_y"].apply(s, C, y)
    xo, xi = cfg["tile_x"].apply(s, C, x)
    s[C].reorder(yo, xo, k, yi, xi)
    s[C].vectorize(xi)
    return s, [A, B, C]


def main(trials=20, size=512):
    task = autotvm.task.create("example/matmul", args=(size, "float32"), target="llvm")
    print(task.config_space)
    logging.getLogger("autotvm").setLevel(logging.DEBUG)
    logging.getLogger("autotvm").addHandler(logging.StreamHandler(sys.stdout))
    option = autotvm.measure_option(builder="local", runner=autotvm.LocalRunner(number=5))
    autotvm.tuner.RandomTuner(task).tune(trials, option, callbacks=[autotvm.callback.log_to_file("matmul.log")])

    with autotvm.apply_history_best("matmul.log"), tvm.target.Target("llvm"):
        func = tvm.build(*matmul(size, "float32"))
    a, b = (np.random.rand(size, size).astype("float32") for _ in range(2))
    c = tvm.nd.empty((size, size))
    func(tvm.nd.array(a), tvm.nd.array(b), c)
    tvm.testing.assert_allclose(c.numpy(), a @ b, rtol=1e-4)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
