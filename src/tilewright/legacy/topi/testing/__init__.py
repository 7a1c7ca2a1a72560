"""`tvm.topi.testing`: NumPy versions of the operators, which scripts check their kernels against."""

# fmt: off
# isort: off
# ruff: noqa: F401
from tilewright.legacy.topi.testing.convolution import (
    conv1d_ncw_python, conv2d_hwcn_python, conv2d_nchw_python, conv2d_nhwc_python, conv2d_transpose_nchw_python,
    conv3d_ncdhw_python, conv3d_ndhwc_python, depthwise_conv2d_python_nchw, depthwise_conv2d_python_nhwc, dilate_python,
)
from tilewright.legacy.topi.testing.images import (
    adaptive_pool, bilinear_resize_python, poolnd_python, resize1d_python, resize2d_python, resize3d_python,
    upsampling_python,
)
from tilewright.legacy.topi.testing.layers import (
    batch_matmul, dense, log_softmax_python, random_bsr_matrix, softmax_python,
)
from tilewright.legacy.topi.testing.targets import (
    dispatch, get_broadcast_schedule, get_conv2d_nchw_implement, get_elemwise_schedule, get_injective_schedule,
    get_reduce_schedule,
)
