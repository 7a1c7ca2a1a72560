"""Tune 160 unrolled steps of conjugate gradient: over 1,200 stages, which are cut into a few distinct tasks.

tilewright legacy conjugate_gradient.py [TRIALS [STEPS]]
"""

import sys

import numpy as np
import tvm
from tvm import auto_scheduler, te
from tvm.contrib import tedd

N = 512


def main(trials=2000, steps=160):
    @auto_scheduler.register_workload
    def conjugate_gradient(n, steps):
        """`steps` unrolled iterations on A x = b: a deep graph whose stage names repeat."""

        def dot(u, v):
            r = te.reduce_axis((0, n), name="k")
            return te.compute((1,), lambda _: te.sum(u[r] * v[r], axis=r), name="dot")

        def apply(v):
            r = te.reduce_axis((0, n), name="k")
            return te.compute((n,), lambda i: te.sum(a[i, r] * v[r], axis=r), name="Av")

        def ratio(top, bottom):
            return te.compute((1,), lambda _: top[0] / bottom[0], name="ratio")

        def axpy(scale, u, v, sign=1.0):
            return te.compute((n,), lambda i: v[i] + sign * scale[0] * u[i], name="axpy")

        a = te.placeholder((n, n), name="A")
        b = te.placeholder((n,), name="b")
        x0 = te.placeholder((n,), name="x0")
        ax = apply(x0)
        x = x0
        p = residual = te.compute((n,), lambda i: b[i] - ax[i], name="r")
        energy = dot(residual, residual)
        for _ in range(steps):
            ap = apply(p)
            alpha = ratio(energy, dot(p, ap))
            x, residual = axpy(alpha, p, x), axpy(alpha, ap, residual, -1.0)
            energy, previous = dot(residual, residual), energy
            p = axpy(ratio(energy, previous), p, residual)
        return [a, b, x0, x]

    target = tvm.target.Target("llvm")
    task = auto_scheduler.SearchTask(func=conjugate_gradient, args=(N, steps), target=target)
    print(task.compute_dag)
    task.tune(auto_scheduler.TuningOptions(trials, measure_callbacks=[auto_scheduler.RecordToFile("cg.json")]))
    sch, args = task.apply_best("cg.json")
    func = tvm.build(sch, args, target)

    # Ill-conditioned enough that 160 steps in float32 do not reach a residual of zero and divide by it.
    rng = np.random.default_rng(0)
    basis, _ = np.linalg.qr(rng.standard_normal((N, N)))
    a, b = (basis * np.geomspace(1, 1000, N)) @ basis.T, rng.standard_normal(N)
    arrays = [tvm.nd.array(x.astype("float32")) for x in (a, b, np.zeros(N), np.zeros(N))]
    func(*arrays)
    residual = np.linalg.norm(a @ arrays[-1].numpy() - b) / np.linalg.norm(b)
    print(f"Relative residual: {residual:.2g}")
    assert residual < 0.01 or steps < 160
    print(func.time_evaluator(func.entry_name, tvm.cpu(), number=3, repeat=3)(*arrays))

    tedd.viz_dataflow_graph(te.create_schedule(conjugate_gradient(N, steps)[-1].op), dot_file_path="cg.dot")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
