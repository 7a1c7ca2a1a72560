"""All that differs between CUDA C++ and OpenCL C."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from tilewright.ir import dtype as dt
from tilewright.ir.dtype import DType


class Dialect(ABC):
    """Values of the 16-bit float types are held as their bits, and bool is a byte in memory."""

    types: ClassVar[dict[DType, str]]
    long_suffix: ClassVar[str]
    helper_qualifier: ClassVar[str]
    float_from_bits: ClassVar[str]
    float_to_bits: ClassVar[str]
    from_float16: ClassVar[str]  # The bodies of two helpers whose parameter is `a`.
    to_float16: ClassVar[str]
    max_arguments: ClassVar[int]  # Of 8 bytes each, in the least room that the standard promises.
    has_shuffles: ClassVar[bool]  # Whether the threads of a warp can read each other's registers.
    static_shared_bytes: ClassVar[float] = math.inf  # More must be asked for at launch.

    def stored_type(self, dtype: DType) -> str:
        return self.types[dt.UINT8 if dtype == dt.BOOL else dtype]

    @abstractmethod
    def preamble(self, has_float64: bool) -> list[str]: ...

    @abstractmethod
    def signature(self, name: str, parameters: str, block: Sequence[int], resident_blocks: int) -> str: ...

    @abstractmethod
    def pointer(self, dtype: DType, name: str, writable: bool, restricted: bool) -> str: ...

    @abstractmethod
    def barrier(self, orders_global: bool) -> str: ...

    @abstractmethod
    def index(self, tag: str) -> str: ...

    @abstractmethod
    def shared_array(self, dtype: DType, name: str, size: int) -> str: ...

    @abstractmethod
    def vector_type(self, dtype: DType, lanes: int) -> str: ...

    @abstractmethod
    def vector_at(self, vector_type: str, address: str, shared: bool, writable: bool) -> str: ...

    @abstractmethod
    def vector_of(self, vector_type: str, values: Sequence[str]) -> str: ...

    @abstractmethod
    def lane(self, vector: str, lane: int) -> str: ...

    @abstractmethod
    def function(self, name: str, dtype: DType) -> str:
        """The spelling of a function from C's math library, or of "popcount"."""

    def nan_aware(self, name: str) -> str | None:
        """A one-instruction body for the float32 "min" or "max" of `a` and `b` in which NaN wins."""
        return None


_SIZED = {dt.FLOAT32: "float", dt.FLOAT64: "double", dt.INT16: "short", dt.INT32: "int", dt.BOOL: "bool"}


class CudaCpp(Dialect):
    types = _SIZED | {
        dt.INT8: "signed char",
        dt.INT64: "long long",
        dt.UINT8: "unsigned char",
        dt.UINT32: "unsigned",
        dt.UINT64: "unsigned long long",
        **dict.fromkeys((dt.UINT16, dt.FLOAT16, dt.BFLOAT16), "unsigned short"),
    }
    long_suffix = "LL"
    helper_qualifier = "static __device__ __forceinline__"
    float_from_bits = "__uint_as_float"
    float_to_bits = "__float_as_uint"
    from_float16 = 'float r; asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(a)); return r;'
    to_float16 = 'unsigned short r; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(r) : "f"(a)); return r;'
    max_arguments = 512
    has_shuffles = True
    static_shared_bytes = 48 << 10

    def __init__(self, arch: str) -> None:
        self._capability = int(arch.removeprefix("sm_"))

    def preamble(self, has_float64: bool) -> list[str]:
        return ["template <typename T, int N> struct alignas(sizeof(T) * N) Vector { T lane[N]; };"]

    def signature(self, name: str, parameters: str, block: Sequence[int], resident_blocks: int) -> str:
        bounds = f"{block[0] * block[1] * block[2]}" + (f", {resident_blocks}" if resident_blocks else "")
        return f'extern "C" __global__ void __launch_bounds__({bounds})\n{name}({parameters})'

    def pointer(self, dtype: DType, name: str, writable: bool, restricted: bool) -> str:
        return f"{'' if writable else 'const '}{self.stored_type(dtype)}* {'__restrict__ ' * restricted}{name}"

    def barrier(self, orders_global: bool) -> str:
        return "__syncthreads();"

    def index(self, tag: str) -> str:
        return tag

    def shared_array(self, dtype: DType, name: str, size: int) -> str:
        return f"__shared__ __align__(16) {self.stored_type(dtype)} {name}[{size}];"

    def vector_type(self, dtype: DType, lanes: int) -> str:
        return f"Vector<{self.stored_type(dtype)}, {lanes}>"

    def vector_at(self, vector_type: str, address: str, shared: bool, writable: bool) -> str:
        return f"*({'' if writable else 'const '}{vector_type}*){address}"

    def vector_of(self, vector_type: str, values: Sequence[str]) -> str:
        return f"{vector_type}{{{{{', '.join(values)}}}}}"

    def lane(self, vector: str, lane: int) -> str:
        return f"{vector}.lane[{lane}]"

    def function(self, name: str, dtype: DType) -> str:
        if name == "popcount":
            return "__popcll" if dtype.bytes == 8 else "__popc"
        return name + "f" * (dtype == dt.FLOAT32)

    def nan_aware(self, name: str) -> str | None:
        if self._capability < 80:
            return None
        return f'float r; asm("{name}.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r;'


class OpenClC(Dialect):
    types = _SIZED | {
        dt.INT8: "char",
        dt.INT64: "long",
        dt.UINT8: "uchar",
        dt.UINT32: "uint",
        dt.UINT64: "ulong",
        **dict.fromkeys((dt.UINT16, dt.FLOAT16, dt.BFLOAT16), "ushort"),
    }
    long_suffix = "L"
    helper_qualifier = "static inline"
    float_from_bits = "as_float"
    float_to_bits = "as_uint"
    from_float16 = "return vload_half(0, (const __private half*)&a);"
    to_float16 = "ushort r; vstore_half_rte(a, 0, (__private half*)&r); return r;"
    max_arguments = 128
    has_shuffles = False

    def preamble(self, has_float64: bool) -> list[str]:
        return ["#pragma OPENCL EXTENSION cl_khr_fp64 : enable"] if has_float64 else []

    def signature(self, name: str, parameters: str, block: Sequence[int], resident_blocks: int) -> str:
        return f"__kernel __attribute__((reqd_work_group_size{tuple(block)}))\nvoid {name}({parameters})"

    def pointer(self, dtype: DType, name: str, writable: bool, restricted: bool) -> str:
        return f"__global {'' if writable else 'const '}{self.stored_type(dtype)}* {'restrict ' * restricted}{name}"

    def barrier(self, orders_global: bool) -> str:
        return f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' * orders_global});"

    def index(self, tag: str) -> str:
        return f"{'get_group_id' if tag.startswith('block') else 'get_local_id'}({'xyz'.index(tag[-1])})"

    def shared_array(self, dtype: DType, name: str, size: int) -> str:
        return f"__local {self.stored_type(dtype)} {name}[{size}] __attribute__((aligned(16)));"

    def vector_type(self, dtype: DType, lanes: int) -> str:
        return f"{self.stored_type(dtype)}{lanes}"

    def vector_at(self, vector_type: str, address: str, shared: bool, writable: bool) -> str:
        return f"*({'__local' if shared else '__global'} {'' if writable else 'const '}{vector_type}*){address}"

    def vector_of(self, vector_type: str, values: Sequence[str]) -> str:
        return f"({vector_type})({', '.join(values)})"

    def lane(self, vector: str, lane: int) -> str:
        return f"{vector}.s{lane:x}"

    def function(self, name: str, dtype: DType) -> str:
        return name
