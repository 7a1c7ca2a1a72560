"""The operator library. Each function adds `te` stages, and gives the last of them the name in `name=`."""

# fmt: off
# isort: off
from tilewright.ops.activations import (
    elu, gelu, hard_sigmoid, hard_swish, leaky_relu, mish, relu, sigmoid, silu, softplus,
)
from tilewright.ops.convolution import (
    conv, conv1d, conv2d, conv3d, conv_transpose, conv_transpose1d, conv_transpose2d, conv_transpose3d, depthwise_conv,
    depthwise_conv1d, depthwise_conv2d, depthwise_conv3d,
)
from tilewright.ops.indexing import take, take_along_axis
from tilewright.ops.integer import integer_conv, integer_matmul
from tilewright.ops.linear import batch_matmul, dense, einsum
from tilewright.ops.normalization import (
    batch_norm, group_norm, instance_norm, layer_norm, log_softmax, rms_norm, softmax,
)
from tilewright.ops.ordering import argsort, sort, top_k
from tilewright.ops.pointwise import (
    abs, acos, acosh, add, asin, asinh, atan, atan2, atanh, bitwise_and, bitwise_not, bitwise_or, bitwise_xor, cast,
    ceil, clip, cos, cosh, divide, elementwise, equal, erf, exp, expm1, floor, floor_divide, fmod, greater,
    greater_equal, identity, isfinite, isinf, isnan, left_shift, less, less_equal, log, log10, log1p, log2, logical_and,
    logical_not, logical_or, logical_xor, maximum, minimum, mod, multiply, negative, not_equal, power, reciprocal,
    right_shift, round, rsqrt, sign, sin, sinh, sqrt, square, subtract, tan, tanh, trunc, where,
)
from tilewright.ops.pooling import adaptive_avg_pool, avg_pool, global_avg_pool, global_max_pool, max_pool
from tilewright.ops.quantization import dequantize, dynamic_quantize, quantize
from tilewright.ops.reductions import all, any, argmax, argmin, logsumexp, max, mean, min, prod, std, sum, var
from tilewright.ops.running import cumprod, cumsum
from tilewright.ops.shapes import (
    broadcast_to, concatenate, expand_dims, flatten, flip, pad, repeat, reshape, split, squeeze, stack, strided_slice,
    tile, transpose, tril, triu,
)
from tilewright.ops.sources import arange, full
from tilewright.ops.transformers import attention, softmax_matmul
from tilewright.te.products import matmul

__all__ = [
    "abs", "acos", "acosh", "adaptive_avg_pool", "add", "all", "any", "arange", "argmax", "argmin", "asin", "asinh",
    "atan", "atan2", "atanh", "attention", "avg_pool", "batch_matmul", "batch_norm", "bitwise_and", "bitwise_not",
    "bitwise_or", "bitwise_xor", "broadcast_to", "cast", "ceil", "clip", "concatenate", "conv", "conv1d", "conv2d",
    "conv3d", "conv_transpose", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "cos", "cosh", "cumprod",
    "cumsum", "dense", "depthwise_conv", "depthwise_conv1d", "depthwise_conv2d", "depthwise_conv3d", "divide", "einsum",
    "elementwise", "elu", "equal", "erf", "exp", "expand_dims", "expm1", "flatten", "flip", "floor", "floor_divide",
    "fmod", "full", "gelu", "global_avg_pool", "global_max_pool", "greater", "greater_equal", "group_norm",
    "hard_sigmoid", "hard_swish", "identity", "instance_norm", "isfinite", "isinf", "isnan", "layer_norm", "leaky_relu",
    "left_shift", "less", "less_equal", "log", "log10", "log1p", "log2", "log_softmax", "logical_and", "logical_not",
    "logical_or", "logical_xor", "logsumexp", "matmul", "max", "max_pool", "maximum", "mean", "min", "minimum", "mish",
    "mod", "multiply", "negative", "not_equal", "pad", "power", "prod", "reciprocal", "relu", "repeat", "reshape",
    "right_shift", "rms_norm", "round", "rsqrt", "sigmoid", "sign", "silu", "sin", "sinh", "softmax", "softmax_matmul",
    "softplus", "split", "sqrt", "square", "squeeze", "stack", "std", "strided_slice", "subtract", "sum", "take",
    "take_along_axis", "tan", "tanh", "tile", "transpose", "tril", "triu", "trunc", "var", "where",
    "dequantize", "dynamic_quantize", "integer_conv", "integer_matmul", "quantize", "argsort", "sort", "top_k",
]
# fmt: on
