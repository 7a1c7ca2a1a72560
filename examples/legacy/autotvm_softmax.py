"""Make softmax an AutoTVM task with a compute and a schedule function, tune it, and build the best.

tilewright legacy autotvm_softmax.py [TRIALS]
"""

import sys

import numpy as np
import tvm
import tvm.topi.testing
from tvm import autotvm, te, topi
from tvm.autotvm.task.space import OtherOptionEntity, SplitEntity

TRIALS = int(sys.argv[1]) if len(sys.argv) > 1 else 32
SHAPE = (384, 128)
fallbacks = []


@autotvm.register_topi_compute("softmax.example")
def softmax(cfg, x):
    return topi.nn.softmax(x)


@autotvm.register_topi_schedule("softmax.example")
def schedule_softmax(cfg, outs):
    norm = outs[0]
    exp, total = norm.op.input_tensors
    peak = exp.op.input_tensors[1]
    s = te.create_schedule(norm.op)
    row, column = s[norm].op.axis

    cfg.define_split("rows", row, num_outputs=2, max_factor=32)
    cfg.define_split("lanes", column, num_outputs=2, filter=lambda split: split.size[-1] >= 4)
    cfg.define_knob("keep_exp", [True, False])
    fallbacks.append(cfg.is_fallback)
    if cfg.is_fallback:
        cfg.fallback_split("rows", [-1, 8])
        cfg["lanes"] = SplitEntity([-1, 8])
        cfg["keep_exp"] = OtherOptionEntity(True)

    blocks, row = cfg["rows"].apply(s, norm, row)
    s[norm].parallel(blocks)
    s[norm].vectorize(cfg["lanes"].apply(s, norm, column)[1])
    s[peak].compute_at(s[norm], row)
    s[total].compute_at(s[norm], row)
    if cfg["keep_exp"].val:
        s[exp].compute_at(s[norm], row)
        s[exp].vectorize(cfg["lanes"].apply(s, exp, exp.op.axis[1])[1])
    else:
        s[exp].compute_inline()
    return s


def build_and_time():
    with tvm.target.Target("llvm"):
        x = te.placeholder(SHAPE, name="x")
        y = softmax(x)
        func = tvm.build(schedule_softmax([y]), [x, y])
    data, out = np.random.rand(*SHAPE).astype("float32"), tvm.nd.empty(SHAPE)
    seconds = func.time_evaluator(func.entry_name, tvm.cpu(), number=20)(tvm.nd.array(data), out).mean
    tvm.testing.assert_allclose(out.numpy(), tvm.topi.testing.softmax_python(data), rtol=1e-5)
    return seconds


print(f"fallback: {build_and_time() * 1e6:.1f} us")
assert fallbacks[-1]

task = autotvm.task.create("softmax.example", args=(te.placeholder(SHAPE),), target="llvm")
print(task.config_space)
autotvm.tuner.XGBTuner(task).tune(
    n_trial=TRIALS,
    measure_option=autotvm.measure_option(autotvm.LocalBuilder(), autotvm.LocalRunner(number=5)),
    callbacks=[autotvm.callback.progress_bar(TRIALS), autotvm.callback.log_to_file("softmax.log")],
)

with autotvm.apply_history_best("softmax.log"):
    print(f"tuned: {build_and_time() * 1e6:.1f} us")
assert not fallbacks[-1]
