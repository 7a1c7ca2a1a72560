"""`tvm.topi.cuda`. Its AutoTVM tasks have no knobs: `tilewright.tune` searches a larger space than they had."""

from tilewright.legacy.topi.nn import convolution
from tilewright.legacy.topi.schedules import default_for, every_schedule_is, register_task

conv2d_nchw = register_task("conv2d_nchw.cuda", convolution.target_conv2d_nchw, default_for("cuda"))
__getattr__ = every_schedule_is(default_for("cuda"))
