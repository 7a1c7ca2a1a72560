"""Element types: their widths, kinds and limits, and which type holds the values of two others."""

from __future__ import annotations

import enum
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.caching import cached_property
from tilewright.errors import DefinitionError
from tilewright.forking import delaying_forks


class Kind(enum.Enum):
    BOOL = enum.auto()
    SIGNED = enum.auto()
    UNSIGNED = enum.auto()
    FLOAT = enum.auto()


class DType(str):
    """An element type. `DType("float32")` is the one object that describes that type.

    It also equals its name, so that it can be given to NumPy, stored as text, or compared with a string.
    """

    kind: Kind
    is_float: bool
    #: Whether it is a signed integer.
    is_signed: bool
    is_unsigned: bool
    #: Whether it is for storage only: arithmetic on it happens in float32.
    is_narrow_float: bool
    bits: int
    #: Of one element in an array, where a 4-bit type takes a whole byte.
    bytes: int
    #: The bits of a float's significand, counting the implied one. An integer's are those of its magnitude.
    precision: int
    #: The least and the greatest finite value.
    limits: tuple[Any, Any]
    #: The least value above zero.
    smallest: float

    def __new__(cls, name: str) -> DType:
        return _BY_NAME[name]

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return DType, (str(self),)

    @property
    def widened(self) -> DType:
        """float32 for a narrow float, and otherwise itself."""
        return FLOAT32 if self.is_narrow_float else self

    @property
    def arithmetic(self) -> DType:
        """The type in which sums and products of its values are computed."""
        return INT32 if self is BOOL else self.widened

    @property
    def unsigned(self) -> DType:
        """The unsigned integer of its width."""
        return DType(f"uint{self.bits}")

    @property
    def epsilon(self) -> float:
        """The gap between 1 and a float's next value."""
        return 2.0 ** (1 - self.precision)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        name = "int64" if self is INDEX else str(self)
        if not hasattr(np, name):
            with delaying_forks(gives_way=False):
                import ml_dtypes  # noqa: F401  (teaches NumPy its names; it takes over a second, in every worker too)
        return np.dtype(name)

    def holds(self, other: DType) -> bool:
        """Whether every finite value of `other` is one of its own."""
        reaches = self.limits[0] <= other.limits[0] and other.limits[1] <= self.limits[1]
        return reaches and self.precision >= other.precision and self.smallest <= other.smallest

    def convert(self, value: float) -> float:
        """`value` as this type holds it: integers wrap, and a float made an integer truncates and saturates."""
        if self is BOOL:
            return bool(value)
        if self.is_float:
            return self._rounded(value)
        low, high = self.limits
        if isinstance(value, float):
            return 0 if value != value else int(min(max(value, low), high))
        return int((int(value) - low) % (high - low + 1) + low)

    def _rounded(self, value: float) -> float:
        """Once: the steps on the way round to odd."""
        if isinstance(value, int) and self is not FLOAT64 and (excess := value.bit_length() - FLOAT64.precision) > 0:
            value = (value >> excess | (value % 2**excess != 0)) << excess
        wide = np.array(value, np.float64)
        with np.errstate(over="ignore"):
            return float((rounded_to_odd(wide) if self.is_narrow_float else wide).astype(self.numpy))


_BY_NAME: dict[str, DType] = {}


def _declare(name: str, kind: Kind, bits: int, precision: int, limits: tuple[Any, Any], smallest: float = 1) -> DType:
    dtype = _BY_NAME[name] = str.__new__(DType, name)
    dtype.kind, dtype.bits, dtype.precision, dtype.limits, dtype.smallest = kind, bits, precision, limits, smallest
    dtype.is_float, dtype.is_signed, dtype.is_unsigned = kind is Kind.FLOAT, kind is Kind.SIGNED, kind is Kind.UNSIGNED
    dtype.is_narrow_float = dtype.is_float and bits < 32
    dtype.bytes = -(-bits // 8)
    return dtype


def _signed(name: str, bits: int) -> DType:
    return _declare(name, Kind.SIGNED, bits, bits - 1, (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1))


def _unsigned(name: str, bits: int) -> DType:
    return _declare(name, Kind.UNSIGNED, bits, bits, (0, 2**bits - 1))


def _float(name: str, exponent: int, fraction: int, largest: float | None = None, bias: int | None = None) -> DType:
    """IEEE 754's form with so many bits. One that has no infinity uses their codes for numbers up to `largest`."""
    bias = bias or 2 ** (exponent - 1) - 1
    largest = largest or (2 - 2.0**-fraction) * 2.0**bias
    smallest = 2.0 ** (1 - bias - fraction)
    return _declare(name, Kind.FLOAT, 1 + exponent + fraction, fraction + 1, (-largest, largest), smallest)


BOOL = _declare("bool", Kind.BOOL, 1, 1, (0, 1))
INT2, INT4, INT8, INT16, INT32, INT64 = (_signed(f"int{2**n}", 2**n) for n in range(1, 7))
UINT2, UINT4, UINT8, UINT16, UINT32, UINT64 = (_unsigned(f"uint{2**n}", 2**n) for n in range(1, 7))
FLOAT4_E2M1 = _float("float4_e2m1fn", exponent=2, fraction=1, largest=6.0)
FLOAT8_E4M3 = _float("float8_e4m3fn", exponent=4, fraction=3, largest=448.0)
FLOAT8_E5M2 = _float("float8_e5m2", exponent=5, fraction=2)
# These two have a NaN in place of a negative zero.
FLOAT8_E4M3UZ = _float("float8_e4m3fnuz", exponent=4, fraction=3, largest=240.0, bias=8)
FLOAT8_E5M2UZ = _float("float8_e5m2fnuz", exponent=5, fraction=2, largest=57344.0, bias=16)
FLOAT16 = _float("float16", exponent=5, fraction=10)
BFLOAT16 = _float("bfloat16", exponent=8, fraction=7)
FLOAT32 = _float("float32", exponent=8, fraction=23)
FLOAT64 = _float("float64", exponent=11, fraction=52)

#: The type of loop variables and subscripts: exact 64-bit arithmetic. No tensor has it.
INDEX = _signed("index", 64)

#: What a tensor may have on any device.
STORABLE = (BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
#: The codes of quantised tensors, which only a CPU has. An array gives each element a whole byte.
CODED = (INT2, UINT2, INT4, UINT4, FLOAT4_E2M1, FLOAT8_E4M3, FLOAT8_E5M2, FLOAT8_E4M3UZ, FLOAT8_E5M2UZ)


def parse(dtype: Any) -> DType:
    """The type that a user gave by its name or as a NumPy type."""
    if isinstance(dtype, str):
        name = {"float": "float32", "int": "int32", "uint1": "bool"}.get(dtype, dtype)
    else:
        try:
            name = np.dtype(dtype).name
        except TypeError:
            name = repr(dtype)
    if name not in STORABLE + CODED:
        raise DefinitionError(f"unsupported dtype {name!r}; choose from {', '.join(STORABLE + CODED)}")
    return DType(name)


@cache
def promote(a: DType, b: DType) -> DType:
    """NumPy's rule: the narrowest type that holds the values of both, or else float64."""
    if a is b:
        return a
    given = (INT64 if side is INDEX else side for side in (a, b))
    candidates = (*given, INT8, INT16, INT32, INT64, FLOAT16, FLOAT32)
    return next((each for each in candidates if each.holds(a) and each.holds(b)), FLOAT64)


def rounded_to_odd(values: NDArray[np.float64]) -> NDArray[np.float32]:
    """The nearest float32 toward zero, with its last bit set if anything was lost.

    Rounding that to fewer bits gives what rounding `values` would, where the nearest float32 might land on a tie.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = values.astype(np.float32)
    too_far, too_near = np.abs(nearest) > np.abs(values), np.abs(nearest) < np.abs(values)
    return np.asarray((nearest.view(np.uint32) - too_far) | too_far | too_near).view(np.float32)
