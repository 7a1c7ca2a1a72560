"""`tvm.contrib`."""

# ruff: noqa: F401
from tilewright.legacy.contrib import cc, nvcc, pickle_memoize, tedd, utils
