"""Tunes one row with MetaSchedule: metaschedule_tuning.py ROW FOLDER THREADS TRIALS

This runs in MetaSchedule's own environment, where `tvm` is Apache TVM and there is no Tilewright.
"""

import importlib.util
import json
import platform
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tvm
from tvm import te, topi
from tvm.s_tir import meta_schedule
from tvm.s_tir.transform import RemoveWeightLayoutRewriteBlock


def matmul(m, n, k):
    a, b, r = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B"), te.reduce_axis((0, k), name="k")
    return [a, b, te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), name="C")]


def conv2d(size, inputs, outputs, k, stride, padding):
    """The batch norm is folded into the filter and the bias, and the tuner is free to choose the filter's layout."""
    x, w = te.placeholder((1, size, size, inputs), name="X"), te.placeholder((k, k, inputs, outputs), name="W")
    bias, padded = te.placeholder((outputs,), name="bias"), topi.nn.pad(x, [0, padding, padding, 0])
    ry, rx, c = axes = [te.reduce_axis((0, n), name=name) for n, name in ((k, "ry"), (k, "rx"), (inputs, "c"))]
    side = (size + 2 * padding - k) // stride + 1
    total = te.compute(
        (1, side, side, outputs),
        lambda n, i, j, f: te.sum(padded[n, i * stride + ry, j * stride + rx, c] * w[ry, rx, c, f], axis=axes),
        name="conv",
        attrs={"layout_free_placeholders": [w]},
    )
    return [x, w, bias, topi.nn.relu(total + bias)]


def softmax(rows, columns):
    x = te.placeholder((rows, columns), name="X")
    return [x, topi.nn.softmax(x)]


def import_only_cpu_intrinsics():
    """Left alone, the tuner starts by parsing the tensor intrinsics of every GPU and DSP, for most of a minute."""
    name = "tvm.s_tir.tensor_intrin"
    sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))
    importlib.import_module(f"{name}.{'x86' if platform.machine() == 'x86_64' else 'arm_cpu'}")


def build(module, target, _parameters=None):
    """The default spends longer than its own time limit on importing tensor intrinsics that float32 does not use."""
    return tvm.driver.build(RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module), target=target)


def filter_order(schedule, shape):
    """Where each element of the filter that the kernel takes comes from."""
    order = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    for step in schedule.trace.insts:
        if step.kind.name == "TransformLayout":
            order = step.inputs[1].map_tensor(tvm.runtime.tensor(order)).numpy()
    return order


def main(row, folder, threads, trials):
    operator, sizes = row.split(":")
    tensors = {"matmul": matmul, "conv2d": conv2d, "softmax": softmax}[operator](*map(int, sizes.split(",")))
    function = te.create_prim_func(tensors)
    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu(), "num-cores": threads})
    import_only_cpu_intrinsics()
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as work:
        builder = meta_schedule.builder.LocalBuilder(f_build=build, max_workers=threads)
        records = meta_schedule.tune_tir(function, target, work, trials, builder=builder, seed=1)
        seconds, measured = time.monotonic() - start, len(records)
        schedule = meta_schedule.tir_integration.compile_tir(records, function, target)
    build(schedule.mod, target).export_library(str(folder / "kernel.so"))
    if operator == "conv2d":
        np.save(folder / "filter_order.npy", filter_order(schedule, [int(size) for size in tensors[1].shape]))
    (folder / "tuning.json").write_text(
        json.dumps({"version": tvm.__version__, "trials": measured, "seconds": seconds})
    )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
