"""From a log, time one workload tuned and untuned.

tilewright legacy time_from_log.py [LOG]

The log's workload must be the `matmul` below. Without a log, the script tunes for a moment to make one.
"""

import sys

import numpy as np
from tvm import auto_scheduler, te
from tvm.auto_scheduler import measure


@auto_scheduler.register_workload
def matmul(m, n, k):
    a = te.placeholder((m, k), name="A")
    b = te.placeholder((k, n), name="B")
    r = te.reduce_axis((0, k), name="k")
    return [a, b, te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), name="C")]


log = sys.argv[1] if len(sys.argv) > 1 else "matmul.json"
if len(sys.argv) == 1:
    options = auto_scheduler.TuningOptions(4, measure_callbacks=[auto_scheduler.RecordToFile(log)])
    auto_scheduler.SearchTask(matmul, (256, 256, 256), target="llvm").tune(options)

inputs, results = auto_scheduler.RecordReader(log).read_lines()
best = inputs[np.argmin([np.mean([cost.value for cost in result.costs]) for result in results])]
task = auto_scheduler.SearchTask(workload_key=best.task.workload_key, target="llvm")

# The initial state is the definition's plain serial loops: "naive", and far slower than Tilewright's "default".
states = {"tuned": best.state, "untuned": task.compute_dag.get_init_state()}
to_measure = [auto_scheduler.MeasureInput(task, state) for state in states.values()]
built = measure.local_builder_build(to_measure, timeout=15, n_parallel=1)
timed = auto_scheduler.LocalRunner(timeout=60, number=1, repeat=3, min_repeat_ms=20).run(to_measure, built)

for name, build, result in zip(states, built, timed, strict=True):
    assert result.error_no == measure.MeasureErrorNo.NO_ERROR, result.error_msg
    seconds = np.median([cost.value for cost in result.costs])
    print(f"{name}: runs in {seconds * 1e3:.3f} ms (compiled in {build.time_cost * 1e3:.0f} ms)")
