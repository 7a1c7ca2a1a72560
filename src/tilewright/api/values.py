"""Which Python values cannot change, which code depends on its arguments alone, and when two values are the same."""

import dataclasses
import re
import sys
from decimal import Decimal
from fractions import Fraction
from operator import is_
from types import (
    BuiltinMethodType,
    CodeType,
    EllipsisType,
    GenericAlias,
    MethodType,
    NoneType,
    NotImplementedType,
    UnionType,
)
from typing import Any

import numpy as np

#: Two of these that have one type and compare equal are the same.
EXACT_TYPES = frozenset({NoneType, bool, int, str, bytes, EllipsisType, NotImplementedType})
# Equality is too loose for these: 0.0 == -0.0.
_PRINTED_TYPES = frozenset({float, complex, Decimal, Fraction, range, slice})
CONSTANT_TYPES = EXACT_TYPES | _PRINTED_TYPES | {object, CodeType, re.Pattern, GenericAlias, UnionType}

# What these give depends on their arguments alone, so their code need not be read.
_PURE_PACKAGES = {"tilewright", "numpy", "ml_dtypes", "builtins", "math", "cmath", "statistics", "numbers", "fractions"}
_PURE_PACKAGES |= {"operator", "itertools", "functools", "collections", "heapq", "bisect", "copy", "re", "string"}
_PURE_PACKAGES |= {"abc", "contextlib", "dataclasses", "enum", "types", "typing", "logging", "warnings", "reprlib"}
_IMPURE_NAMES = {
    "builtins": {"eval", "exec", "globals", "locals", "vars", "input", "__import__"},
    "numpy": {"load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "open_memmap"},
}
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


def package_of(module: object) -> str:
    """The modules that are written in C, such as `_operator`, count as their public ones."""
    return module.partition(".")[0].removeprefix("_") if isinstance(module, str) else ""


def is_pure(module: object, name: object = None) -> bool:
    """Of the function or class `name` in a module; or with no name, of all that the module holds."""
    package = package_of(module)
    if package not in _PURE_PACKAGES or str(module).startswith("numpy.random"):
        return False
    return package not in _IMPURE_NAMES if name is None else name not in _IMPURE_NAMES.get(package, ())


def is_pure_class(kind: type) -> bool:
    """A class that is made at run time can bear the name of the module that made it."""
    is_modules_own = is_written_in_c(kind) or getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind
    return is_modules_own and is_pure(kind.__module__, kind.__name__)


def is_written_in_c(kind: type) -> bool:
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


def is_constant(value: object) -> bool:
    # An element of a structured array is a view of it.
    return type(value) in CONSTANT_TYPES or (isinstance(value, np.generic | np.dtype) and type(value) is not np.void)


def is_same(one: Any, other: Any) -> bool:
    """Whether no code could tell them apart but by identity. Whatever can change is the same only as itself."""
    kind = type(one)
    if one is other or kind is not type(other):
        return one is other
    if isinstance(one, tuple) and (kind is tuple or not getattr(one, "__dict__", None)):
        return len(one) == len(other) and (all(map(is_, one, other)) or all(map(is_same, one, other)))
    if kind in EXACT_TYPES or kind is MethodType or kind is BuiltinMethodType or isinstance(one, np.dtype):
        return bool(one == other)
    if kind in _PRINTED_TYPES:
        return repr(one) == repr(other)
    if isinstance(one, np.generic):
        return is_constant(one) and one.dtype == other.dtype and one.tobytes() == other.tobytes()
    if kind is frozenset:
        return is_same(tuple(one), tuple(other))
    if dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        return is_same(_fields(one), _fields(other))
    return False


def _fields(instance: Any) -> tuple[object, ...]:
    if hasattr(instance, "__dict__"):
        return tuple(vars(instance).values())
    return tuple(getattr(instance, name, None) for name in instance.__dataclass_fields__)
