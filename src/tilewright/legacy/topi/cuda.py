"""`tvm.topi.cuda`. Its AutoTVM tasks have no knobs: `tilewright.tune` searches a larger space than they had."""

from tilewright.legacy.topi.generic import default_schedule, every_schedule_is, register_task
from tilewright.legacy.topi.nn import convolution, layers

conv2d_nchw = register_task("conv2d_nchw.cuda", convolution.target_conv2d_nchw, "cuda")
depthwise_conv2d_nchw = register_task("depthwise_conv2d_nchw.cuda", convolution.depthwise_conv2d_nchw, "cuda")
dense_small_batch = register_task("dense_small_batch.gpu", layers.dense, "cuda")
dense_large_batch = register_task("dense_large_batch.gpu", layers.dense, "cuda")
batch_matmul = register_task("batch_matmul.cuda", layers.batch_matmul, "cuda")
__getattr__ = every_schedule_is(lambda outs: default_schedule("cuda", outs))
