"""`tvm.topi`. Old logs number stages and loops, so each operator has exactly those that TVM gave it."""

# fmt: off
# isort: off
# ruff: noqa: F401
from tilewright.legacy.topi import cuda, generic, image, nn, testing, utils, x86
from tilewright.legacy.topi.pointwise import (
    abs, add, cast, ceil, clip, cos, divide, elemwise_sum, equal, erf, exp, floor, floor_divide, floor_mod, full,
    full_like, greater, greater_equal, identity, left_shift, less, less_equal, log, logical_and, logical_not,
    logical_or, maximum, minimum, mod, multiply, negative, not_equal, power, right_shift, round, rsqrt, sigmoid, sin,
    sqrt, subtract, tan, tanh, trunc, where,
)
from tilewright.legacy.topi.reduction import (
    all, any, argmax, argmin, cumsum, einsum, matmul, max, min, prod, sum, tensordot,
)
from tilewright.legacy.topi.transform import (
    broadcast_to, concatenate, expand_dims, flip, gather, repeat, reshape, split, squeeze, stack, strided_slice, take,
    tile, transpose,
)
