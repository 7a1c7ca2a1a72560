"""Element types, named by strings."""

from typing import Any

import numpy as np

from tilewright.errors import DefinitionError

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
    """Floats beat integers, then the wider type wins, then the unsigned one."""
    if a == b:
        return a
    if is_float(a) and is_float(b):
        return "float64" if "float64" in (a, b) else "float32"
    if is_float(a) or is_float(b):
        return a if is_float(a) else b
    return max(a, b, key=_integer_rank)


def _integer_rank(dtype: str) -> float:
    if dtype == INDEX:
        return 4.25  # Just above int32, which it passes for in a definition.
    return 0 if dtype == "bool" else size(dtype) + 0.5 * (dtype in UNSIGNED)


def convert(value: float, dtype: str) -> float:
    """`value` as `dtype` holds it: integers wrap, and a float made an integer truncates and saturates."""
    if dtype == "bool":
        return bool(value)
    if is_float(dtype):
        with np.errstate(over="ignore"):
            return float(np.float64(value).astype(to_numpy(dtype)))
    low, high = integer_range(dtype)
    if isinstance(value, float):
        return 0 if value != value else int(min(max(value, low), high))
    return (int(value) - low) % (high - low + 1) + low
