"""`tvm.topi.nn`."""

# fmt: off
# isort: off
# ruff: noqa: F401
from tilewright.legacy.topi.nn.convolution import (
    conv1d, conv1d_ncw, conv1d_nwc, conv2d, conv2d_hwcn, conv2d_nchw, conv2d_nhwc, conv2d_transpose_nchw, conv3d_ncdhw,
    conv3d_ndhwc, depthwise_conv2d_nchw, depthwise_conv2d_nhwc, group_conv2d_nchw, group_conv2d_nhwc,
)
from tilewright.legacy.topi.image.resizing import upsampling, upsampling3d
from tilewright.legacy.topi.nn.layers import (
    batch_matmul, batch_norm, dense, flatten, layer_norm, leaky_relu, log_softmax, matmul, prelu, relu,
    scale_shift_nchw, softmax, sparse_dense,
)
from tilewright.legacy.topi.nn.pooling import adaptive_pool, global_pool, pool, pool1d, pool2d, pool3d
from tilewright.legacy.topi.windows import dilate, get_pad_tuple, pad
