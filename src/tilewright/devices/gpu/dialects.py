"""All that differs between CUDA C++ and OpenCL C."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from tilewright.ir import DType
from tilewright.ir import dtype as dt


class Dialect(NamedTuple):
    """Texts with fields in braces are for `str.format`. A 16-bit float is held as its bits, and a bool as a byte."""

    types: Mapping[DType, str]
    long_suffix: str
    preamble: str
    float64_preamble: str
    signature: str
    helper_qualifier: str
    restrict: str
    address_spaces: Mapping[str, str]  # By a buffer's scope.
    indices: Mapping[str, str]  # By what a thread tag starts with.
    barrier: str
    global_barrier: str  # It orders the block's accesses to global memory too.
    await_copies: str  # If copies can be asynchronous: see `Barrier.in_flight`.
    closes_branches: bool  # With a barrier, if they hold one. PoCL miscompiles a loop that ends in such a branch.
    shared_array: str
    vector_type: str
    vector_of: str
    lane: str
    float32_suffix: str  # Of the functions in C's math library.
    popcount: str
    long_popcount: str
    float_from_bits: str
    float_to_bits: str
    from_float16: str  # The bodies of two helpers whose parameter is `a`.
    to_float16: str
    nan_aware: str  # If there is one, a one-instruction body for the float32 min or max in which NaN wins.
    max_arguments: int  # Of 8 bytes each, in the least room that the standard promises.
    has_shuffles: bool  # Whether the threads of a warp can read each other's registers.
    static_shared_bytes: float  # More must be asked for at launch.

    def stored_type(self, dtype: DType) -> str:
        return self.types[dt.UINT8 if dtype == dt.BOOL else dtype]

    def pointer_type(self, element: str, scope: str, writable: bool) -> str:
        return f"{self.address_spaces[scope]}{'' if writable else 'const '}{element}*"

    def math_function(self, name: str, dtype: DType) -> str:
        return name + self.float32_suffix if dtype == dt.FLOAT32 else name


_C_TYPES = {dt.FLOAT32: "float", dt.FLOAT64: "double", dt.INT16: "short", dt.INT32: "int", dt.BOOL: "bool"}
_UNSIGNED_16_BITS = (dt.UINT16, dt.FLOAT16, dt.BFLOAT16)

CUDA = Dialect(
    types={
        **_C_TYPES,
        dt.INT8: "signed char",
        dt.INT64: "long long",
        dt.UINT8: "unsigned char",
        dt.UINT32: "unsigned",
        dt.UINT64: "unsigned long long",
        **dict.fromkeys(_UNSIGNED_16_BITS, "unsigned short"),
    },
    long_suffix="LL",
    preamble="template <typename T, int N> struct alignas(sizeof(T) * N) Vector { T lane[N]; };",
    float64_preamble="",
    signature='extern "C" __global__ void __launch_bounds__({bounds})\n{name}({parameters})',
    helper_qualifier="static __device__ __forceinline__",
    restrict="__restrict__",
    address_spaces={"global": "", "shared": ""},
    indices={"blockIdx": "blockIdx.{letter}", "threadIdx": "threadIdx.{letter}"},
    barrier="__syncthreads();",
    global_barrier="__syncthreads();",
    await_copies='asm volatile("cp.async.commit_group;\\ncp.async.wait_group {in_flight};" : : : "memory");',
    closes_branches=False,
    shared_array="__shared__ __align__(16) {element} {name}[{size}];",
    vector_type="Vector<{element}, {lanes}>",
    vector_of="{vector}{{{{{values}}}}}",
    lane="{name}.lane[{lane}]",
    float32_suffix="f",
    popcount="__popc",
    long_popcount="__popcll",
    float_from_bits="__uint_as_float",
    float_to_bits="__float_as_uint",
    from_float16='float r; asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(a)); return r;',
    to_float16='unsigned short r; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(r) : "f"(a)); return r;',
    nan_aware='float r; asm("{name}.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r;',
    max_arguments=512,
    has_shuffles=True,
    static_shared_bytes=48 << 10,
)

OPENCL = Dialect(
    types={
        **_C_TYPES,
        dt.INT8: "char",
        dt.INT64: "long",
        dt.UINT8: "uchar",
        dt.UINT32: "uint",
        dt.UINT64: "ulong",
        **dict.fromkeys(_UNSIGNED_16_BITS, "ushort"),
    },
    long_suffix="L",
    preamble="",
    float64_preamble="#pragma OPENCL EXTENSION cl_khr_fp64 : enable",
    signature="__kernel __attribute__((reqd_work_group_size{block}))\nvoid {name}({parameters})",
    helper_qualifier="static inline",
    restrict="restrict",
    address_spaces={"global": "__global ", "shared": "__local "},
    indices={"blockIdx": "get_group_id({number})", "threadIdx": "get_local_id({number})"},
    barrier="barrier(CLK_LOCAL_MEM_FENCE);",
    global_barrier="barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
    await_copies="",
    closes_branches=True,
    shared_array="__local {element} {name}[{size}] __attribute__((aligned(16)));",
    vector_type="{element}{lanes}",
    vector_of="({vector})({values})",
    lane="{name}.s{lane:x}",
    float32_suffix="",
    popcount="popcount",
    long_popcount="popcount",
    float_from_bits="as_float",
    float_to_bits="as_uint",
    from_float16="return vload_half(0, (const __private half*)&a);",
    to_float16="ushort r; vstore_half_rte(a, 0, (__private half*)&r); return r;",
    nan_aware="",
    max_arguments=128,
    has_shuffles=False,
    static_shared_bytes=math.inf,
)


def cuda_dialect(arch: str) -> Dialect:
    return CUDA if int(arch.removeprefix("sm_")) >= 80 else CUDA._replace(nan_aware="", await_copies="")
