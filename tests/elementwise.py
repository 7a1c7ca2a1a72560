"""Kernels that apply one math function to an array, for its tests and its benchmark."""

from functools import cache

import numpy as np

from tilewright.devices.cpu.code.mathlib import math_function
from tilewright.devices.cpu.machine.llvm import compile_module
from tilewright.ir.dtype import DType
from tilewright.loading import load_artifact
from tilewright.runtime import Artifact, Parameter
from tilewright.target import resolve_target

COUNT = 1 << 16
LLVM_TYPES = {"float32": "float", "float64": "double", "uint16": "i16"}


def module_text(function, dtypes, lanes):
    """A tw_main that maps the function over COUNT elements. The last of `dtypes` is the result's."""
    types = [LLVM_TYPES[dtype] if lanes == 1 else f"<{lanes} x {LLVM_TYPES[dtype]}>" for dtype in dtypes]
    lines = []
    for n, dtype in enumerate(dtypes):
        lines += [f"%slot{n} = getelementptr ptr, ptr %args, i64 {n}", f"%base{n} = load ptr, ptr %slot{n}"]
        lines += [f"%at{n} = getelementptr {LLVM_TYPES[dtype]}, ptr %base{n}, i64 %i"]
        lines += [f"%x{n} = load {types[n]}, ptr %at{n}, align 1"]
    operands = ", ".join(f"{kind} %x{n}" for n, kind in enumerate(types[:-1]))
    head = "define void @tw_main(ptr %args, ptr, ptr) {\nentry: br label %loop\nloop:"
    tail = f"""%y = call {types[-1]} @{function.symbol}({operands})
        store {types[-1]} %y, ptr %at{len(dtypes) - 1}, align 1
        %next = add i64 %i, {lanes}
        %more = icmp slt i64 %next, {COUNT}
        br i1 %more, label %loop, label %done
        done: ret void }}"""
    return "\n".join([*function.definitions, head, "%i = phi i64 [0, %entry], [%next, %loop]", *lines, tail])


@cache
def mapped(name, dtypes=("float32", "float32"), lanes=8, target="llvm"):
    target = resolve_target(target)
    return kernel_of(math_function(name, dtypes[0], lanes, target), dtypes, lanes, target)


def kernel_of(function, dtypes, lanes, target):
    roles = ["input"] * (len(dtypes) - 1) + ["output"]
    parameters = tuple(Parameter(f"p{n}", (COUNT,), DType(dtypes[n]), role) for n, role in enumerate(roles))
    return load_artifact(Artifact(target, parameters, compile_module(module_text(function, dtypes, lanes), target)))


def ulp_errors(actual, exact):
    """float32 results against float64 ones. A NaN or an infinity counts as 0 where it is right, else as infinite."""
    rounded = exact.astype(np.float32)
    errors = np.abs(actual - exact) / np.maximum(np.ldexp(1.0, np.frexp(exact)[1] - 24), 2.0**-149)
    is_right_limit = ~np.isfinite(rounded) & ((actual == rounded) | np.isnan(actual) & np.isnan(rounded))
    return np.where(is_right_limit, 0.0, np.where(np.isnan(errors), np.inf, errors))
