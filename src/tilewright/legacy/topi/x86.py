"""`tvm.topi.x86`. Its AutoTVM tasks have no knobs: `tilewright.tune` searches a larger space than they had."""

from tilewright.legacy.topi.generic import default_schedule, every_schedule_is, register_task
from tilewright.legacy.topi.nn import convolution, layers

conv2d_nchw = register_task("conv2d_nchw.x86", convolution.target_conv2d_nchw, "llvm")
depthwise_conv2d_nchw = convolution.depthwise_conv2d_nchw
dense_nopack = register_task("dense_nopack.x86", layers.dense, "llvm")
dense_pack = register_task("dense_pack.x86", layers.dense, "llvm")
batch_matmul = register_task("batch_matmul.x86", layers.batch_matmul, "llvm")
__getattr__ = every_schedule_is(lambda outs: default_schedule("llvm", outs))
