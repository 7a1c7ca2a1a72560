"""`tvm.te`: the native expression language, with TVM's leniency and its extra names."""

# fmt: off
# isort: off
# ruff: noqa: F401, F403
from typing import Any

from tilewright import te as _native
from tilewright.legacy.te import operation, schedule
from tilewright.te import *
from tilewright.legacy.te.operation import (  # type: ignore[assignment]
    comm_reducer, compute, max, min, placeholder, prod, reduce_axis, scan, sum, tag_scope,
)
from tilewright.legacy.te.intrinsics import decl_tensor_intrin
from tilewright.legacy.te.schedule import Schedule, Stage, create_schedule, thread_axis  # type: ignore[assignment]


def const(value: float, dtype: Any = "int32") -> Any:  # type: ignore[no-redef]
    return _native.const(value, dtype)
