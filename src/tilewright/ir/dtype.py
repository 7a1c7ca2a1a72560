"""Element types, named by strings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import DefinitionError
from tilewright.forking import delaying_forks

# The type of loop variables and subscripts: exact 64-bit arithmetic. No tensor has it.
INDEX = "index"

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
HALVES = ("float16", "bfloat16")  # Storage only: arithmetic on them happens in float32.
FLOATS = (*HALVES, "float32", "float64")
STORABLE = ("bool", *SIGNED, *UNSIGNED, *FLOATS)

_NUMPY: dict[str, np.dtype[Any]] = {
    **{name: np.dtype(name) for name in STORABLE if name != "bfloat16"},
    INDEX: np.dtype("int64"),
}
_INTEGER_RANGES = {
    "bool": (0, 1),
    **{
        name: (int(np.iinfo(_NUMPY[name]).min), int(np.iinfo(_NUMPY[name]).max)) for name in (*SIGNED, *UNSIGNED, INDEX)
    },
}


def parse(dtype: Any) -> str:
    """The name of a dtype that a user gave as a string or a NumPy type."""
    if isinstance(dtype, str):
        name = {"float": "float32", "int": "int32", "uint1": "bool"}.get(dtype, dtype)
    else:
        try:
            name = np.dtype(dtype).name
        except TypeError:
            name = repr(dtype)
    if name not in STORABLE:
        raise DefinitionError(f"unsupported dtype {name!r}; choose from {', '.join(STORABLE)}")
    return name


def to_numpy(dtype: str) -> np.dtype[Any]:
    if dtype == "bfloat16":
        with delaying_forks(gives_way=False):
            import ml_dtypes  # Takes over a second to load, in every worker too.

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return _NUMPY[dtype]


def size(dtype: str) -> int:
    return 2 if dtype in HALVES else _NUMPY[dtype].itemsize


def is_float(dtype: str) -> bool:
    return dtype in FLOATS


def is_signed(dtype: str) -> bool:
    return dtype in SIGNED or dtype == INDEX


def integer_range(dtype: str) -> tuple[int, int]:
    return _INTEGER_RANGES[dtype]


def epsilon(dtype: str) -> float:
    """The gap between 1 and the next value of a float type."""
    return 2.0**-7 if dtype == "bfloat16" else float(np.finfo(_NUMPY[dtype]).eps)


def finite_range(dtype: str) -> tuple[float, float]:
    if is_float(dtype):
        largest = (2 - epsilon(dtype)) * 2.0**127 if dtype == "bfloat16" else float(np.finfo(_NUMPY[dtype]).max)
        return -largest, largest
    return integer_range(dtype)


def arithmetic_type(dtype: str) -> str:
    """The type in which sums and products of `dtype` values are computed."""
    return "float32" if dtype in HALVES else "int32" if dtype == "bool" else dtype


def promote(a: str, b: str) -> str:
    """NumPy's rule: the narrowest type that holds the values of both, or else float64."""
    if a == b:
        return a
    if a in HALVES and b in HALVES:
        return "float32"
    common = np.promote_types(*(_NUMPY["float16" if side == "bfloat16" else side] for side in (a, b))).name
    return "bfloat16" if common == "float16" and "bfloat16" in (a, b) else common


def rounded_to_odd(values: NDArray[np.float64]) -> NDArray[np.float32]:
    """The nearest float32 toward zero, with its last bit set if anything was lost.

    Rounding that to 16 bits gives what rounding `values` would, where the nearest float32 might land on a tie.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = values.astype(np.float32)
    too_far, too_near = np.abs(nearest) > np.abs(values), np.abs(nearest) < np.abs(values)
    return np.asarray((nearest.view(np.uint32) - too_far) | too_far | too_near).view(np.float32)


def _as_float(value: float, dtype: str) -> float:
    """Rounded once."""
    if isinstance(value, int) and dtype != "float64" and (excess := value.bit_length() - 53) > 0:
        value = (value >> excess | (value % 2**excess != 0)) << excess  # To odd, as above.
    wide = np.array(value, np.float64)
    with np.errstate(over="ignore"):
        return float((rounded_to_odd(wide) if dtype in HALVES else wide).astype(to_numpy(dtype)))


def convert(value: float, dtype: str) -> float:
    """`value` as `dtype` holds it: integers wrap, and a float made an integer truncates and saturates."""
    if dtype == "bool":
        return bool(value)
    if is_float(dtype):
        return _as_float(value, dtype)
    low, high = integer_range(dtype)
    if isinstance(value, float):
        return 0 if value != value else int(min(max(value, low), high))
    return (int(value) - low) % (high - low + 1) + low
