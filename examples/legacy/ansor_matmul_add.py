"""Tune a matrix product plus a matrix with Ansor's interface, then resume the search from its log.

tilewright legacy ansor_matmul_add.py [TRIALS [SIZE]]
"""

import sys

import numpy as np
import tvm
from tvm import auto_scheduler, te

LOG = "matmul_add.json"


@auto_scheduler.register_workload
def matmul_add(n, dtype):
    A, B, C = (te.placeholder((n, n), name=name, dtype=dtype) for name in "ABC")
    k = te.reduce_axis((0, n), name="k")
    product = te.compute(
        (n, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="matmul", attrs={"layout_free_placeholders": [B]}
    )
    return [A, B, C, te.compute((n, n), lambda i, j: product[i, j] + C[i, j], name="out")]


def main(trials=32, size=1024):
    target = tvm.target.Target("llvm")
    task = auto_scheduler.SearchTask(func=matmul_add, args=(size, "float32"), target=target)
    print(task.compute_dag)
    options = auto_scheduler.TuningOptions(trials, measure_callbacks=[auto_scheduler.RecordToFile(LOG)])
    task.tune(options)

    model = auto_scheduler.XGBModel()
    model.update_from_file(LOG)
    preload = auto_scheduler.PreloadMeasuredStates(LOG)
    task.tune(options, search_policy=auto_scheduler.SketchPolicy(task, model, init_search_callbacks=[preload]))

    sch, args = task.apply_best(LOG)
    print(tvm.lower(sch, args, simple_mode=True), task.print_best(LOG), sep="\n\n")
    func = tvm.build(sch, args, target)
    a, b, c = (np.random.rand(size, size).astype("float32") for _ in range(3))
    arrays = [*map(tvm.nd.array, (a, b, c)), tvm.nd.empty((size, size))]
    timing = func.time_evaluator(func.entry_name, tvm.cpu(), min_repeat_ms=50)(*arrays)
    np.testing.assert_allclose(arrays[-1].numpy(), a @ b + c, rtol=1e-4)
    print(f"{np.median(timing.results) * 1e3:.3f} ms")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
