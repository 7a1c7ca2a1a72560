"""What the stored samples compute. Changing one of these would orphan its sample: add another instead."""

import json
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
from onnx_models import ints, model_of, with_dimensions

from tilewright import ops, te
from tilewright.legacy import auto_scheduler, autotvm
from tilewright.report import Report

X = np.arange(6 * 20, dtype=np.float32).reshape(6, 20) % 5 - 2
W = np.arange(20 * 12, dtype=np.float32).reshape(20, 12) % 7 - 3
LAYER_RESULT = np.maximum(X @ W, 0)


def layer(rows=6):
    x, w = te.placeholder((rows, 20), name="x"), te.placeholder((20, 12), name="w")
    k = te.reduce_axis((0, 20), name="k")
    product = te.compute((rows, 12), lambda i, j: te.sum(x[i, k] * w[k, j], axis=k), name="product")
    return [x, w, te.compute((rows, 12), lambda i, j: te.max(product[i, j], 0.0), name="y")]


def layer_template(rows):
    tensors, config = layer(rows), autotvm.get_config()
    y = tensors[-1]
    s = te.create_schedule(y)
    config.define_split("columns", 12, num_outputs=2)
    config.define_knob("unroll", [0, 1])
    loops = config["columns"].apply(s, y, y.op.axis[1])
    config.define_reorder("order", loops, policy="all")
    config.define_annotate("marks", loops, policy="try_unroll")
    config["order"].apply(s, y, loops)
    config["marks"].apply(s, y, loops)
    return s, tensors


@contextmanager
def registered():
    """For a while, `layer` is an Ansor workload and an AutoTVM template."""
    with (
        patch.dict(auto_scheduler.workload_registry.WORKLOAD_FUNC_REGISTRY, clear=True),
        patch.dict(autotvm.task.task.TASK_TABLE, clear=True),
    ):
        auto_scheduler.register_workload(layer)
        autotvm.template("layer")(layer_template)
        yield


def medley():
    """A scan, a reducer of two values, a guarded read, a gather, a cast and a function."""
    x, places = te.placeholder((6, 20), name="x"), te.placeholder((20,), "int32", name="places")
    state = te.placeholder((6, 20), name="state")
    first = te.compute((1, 20), lambda _, j: x[0, j], name="first")
    later = te.compute((6, 20), lambda t, j: state[t - 1, j] * 0.5 + x[t, places[j]], name="later")
    scan = te.scan(first, later, state)
    moved = te.compute((6, 20), lambda i, j: te.if_then_else(j > 0, te.exp(scan[i, j - 1]), 1.0), name="moved")
    k = te.reduce_axis((0, 20), name="k")
    both = te.comm_reducer(lambda a, b: (a[0] + b[0], te.max(a[1], b[1])), lambda *_: (0, -100), name="both")
    total, most = te.compute((6,), lambda i: both((moved[i, k], moved[i, k // 2]), k), name="fold")
    return [x, places, te.compute((6,), lambda i: (total[i] - most[i]).astype("float64"), name="y")]


def histogram():
    """An update, whose subscripts come from data and so are checked."""
    bins, start = te.placeholder((20,), "int32", name="bins"), te.placeholder((6,), name="start")
    return [bins, start, te.update(start, (20,), lambda i: (bins[i], 1.0), "add", name="counts")]


def scheduled_by_hand(tensors):
    """A schedule of `layer` with most kinds of step."""
    _, w, y = tensors
    s = te.create_schedule(y)
    product = s[y.op.input_tensors[0]]
    copy = s[s.cache_read(w, "local", [product])]
    copy.reorder(*copy.split(copy.op.axis[1], 4))
    copy.storage_align(copy.op.axis[0], 16, 1)
    partial = s[s.rfactor(product.tensor, product.split(product.op.reduce_axis[0], nparts=5)[0])]
    partial.pragma(partial.op.axis[0], "auto_unroll_max_step", 8)
    cache = s[s.cache_write(y, "local")]
    outer = s[y].fuse(*s[y].tile(*y.op.axis, 2, 5)[:2])
    s[y].parallel(outer)
    cache.compute_at(s[y], outer)
    cache.vectorize(cache.op.axis[1])
    return s


def running_total():
    """A model with open sizes and a condition on them, whose state grows."""
    body = (
        "present = Concat<axis=0>(past, x) total = ReduceSum(present, first) last = Gather(x, one) y = Add(total, last)"
    )
    proto = model_of(body, {"x": X, "past": X}, 17, ("y", "present"), {"first": ints([0]), "one": ints(1)})
    return with_dimensions(proto, x=["new", 20], past=["old", 20])


def sorting():
    x = te.placeholder((6, 20), name="x")
    return [x, ops.sort(x, name="y")]


def doubling():
    """A model with a loop, and an output whose shape depends on data."""
    step = "g (int64 i, bool on, v) => (on, next) { next = Add(v, v) }"
    body = f'twice = Loop(count, "", x) <body = {step}> large = Greater(twice, limit) y = Compress(twice, large)'
    proto = model_of(body, {"x": X[0], "count": ints(1)}, 17, ("y",), {"limit": np.float32(4)[...]})
    return with_dimensions(proto, x=["n"], count=[])


def bytes_product():
    a, b, k = te.placeholder((3, 22), "int8"), te.placeholder((22, 18), "int8"), te.reduce_axis((0, 22))
    return [a, b, te.compute((3, 18), lambda i, j: te.sum(a[i, k].astype("int32") * b[k, j].astype("int32"), axis=k))]


def in_words(tensors):
    schedule = te.create_schedule(result := tensors[-1])
    *_, sums = schedule.pack_factors(result, "avx512vnni.dpbusd", result.op.reduce_axis[0], weights=1)
    schedule[sums].tensorize(sums.op.reduce_axis[-2], "avx512vnni.dpbusd")
    return schedule


def keeps_every_figure(text):
    """Whether a stored report, once read and written again, has all that it had."""

    def holds(now, then):
        if isinstance(then, dict):
            return all(holds(now[key], value) for key, value in then.items() if key != "format")
        return len(now) == len(then) and all(map(holds, now, then)) if isinstance(then, list) else now == then

    return holds(json.loads(Report.from_json(text).to_json()), json.loads(text))
