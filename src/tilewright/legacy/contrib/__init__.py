"""`tvm.contrib`."""

# ruff: noqa: F401
from tilewright.legacy.contrib import nvcc, tedd, utils
