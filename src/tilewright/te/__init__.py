"""The expression language: tensors defined by index formulas."""

from tilewright.ir import ComputeOp, PlaceholderOp, ScanOp, Tensor, UpdateOp
from tilewright.schedule import Schedule, Stage, create_schedule, thread_axis
from tilewright.te import products  # noqa: F401  (gives `@` its meaning)
from tilewright.te.functions import (
    abs,
    acos,
    acosh,
    all,
    any,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cast,
    ceil,
    const,
    cos,
    cosh,
    div,
    erf,
    exp,
    expm1,
    floor,
    floordiv,
    floormod,
    fmod,
    if_then_else,
    indexdiv,
    indexmod,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    log10,
    max_value,
    min_value,
    nearbyint,
    popcount,
    power,
    round,
    rsqrt,
    sigmoid,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trunc,
    truncdiv,
    truncmod,
)
from tilewright.te.gradient import gradient, stop_gradient
from tilewright.te.reducers import comm_reducer, max, min, prod, sum
from tilewright.te.scan import scan
from tilewright.te.tensors import compute, placeholder, reduce_axis, size_var, var
from tilewright.te.update import update

# fmt: off
__all__ = [
    "ComputeOp", "PlaceholderOp", "ScanOp", "Schedule", "Stage", "Tensor", "abs", "acos", "acosh", "all", "any",
    "asin", "asinh", "atan", "atan2", "atanh", "cast", "ceil", "comm_reducer", "compute", "const", "cos", "cosh",
    "create_schedule", "div", "erf", "exp", "expm1", "floor", "floordiv", "floormod", "fmod", "if_then_else",
    "indexdiv", "indexmod", "isfinite", "isinf", "isnan", "log", "log10", "log1p", "log2", "max", "max_value", "min",
    "min_value", "nearbyint", "placeholder", "popcount", "power", "prod", "reduce_axis", "round", "rsqrt", "scan",
    "sigmoid", "sin", "sinh", "size_var", "sqrt", "sum", "tan", "tanh", "thread_axis", "trunc", "truncdiv",
    "truncmod", "update", "UpdateOp", "var", "gradient", "stop_gradient",
]
# fmt: on
