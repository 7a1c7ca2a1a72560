"""`tvm.contrib`."""

# ruff: noqa: F401
from tilewright.legacy.contrib import cc, nvcc, pickle_memoize, tedd, utils
from tilewright.legacy.unsupported import left_out_of

__getattr__ = left_out_of(__name__)
