"""TVM's boxed numbers, arrays and registries, as Python's own types with the few members that scripts use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilewright import te
from tilewright.adapter import Expr, Operand
from tilewright.legacy.error import RegistryError


def _boxed(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: box(operation(self, other))


class _Number:
    dtype: str

    def __getnewargs__(self) -> Any:
        return self.dtype, self.value

    @property
    def value(self: Any) -> Any:
        return self.real  # A plain int or float.


class IntImm(_Number, int):
    def __new__(cls, dtype: str, value: int) -> IntImm:
        kind: type[IntImm] = cls if dtype == "int32" else _TypedInt
        number = int.__new__(kind, value)
        number.dtype = dtype
        return number

    def astype(self, dtype: Any) -> Expr:
        return te.const(int(self), dtype)

    __add__, __radd__, __sub__, __rsub__ = map(_boxed, (int.__add__, int.__radd__, int.__sub__, int.__rsub__))
    __mul__, __rmul__, __floordiv__, __mod__ = map(_boxed, (int.__mul__, int.__rmul__, int.__floordiv__, int.__mod__))


class FloatImm(_Number, float):
    def __new__(cls, dtype: str, value: float) -> FloatImm:
        kind: type[FloatImm] = cls if dtype == "float32" else _TypedFloat
        number = float.__new__(kind, value)
        number.dtype = dtype
        return number


class _Typed(Operand):
    """A number that is not of a bare literal's type, and so enters a formula as a constant of its own."""

    def as_expr(self: Any) -> Expr:
        return te.const(self.value, self.dtype)


class _TypedInt(IntImm, _Typed):
    pass


class _TypedFloat(FloatImm, _Typed):
    pass


class Array(tuple[Any, ...]):
    """A tuple that can be joined with lists, as the slices of TVM's arrays could."""

    def __getitem__(self, key: Any) -> Any:
        return Array(super().__getitem__(key)) if isinstance(key, slice) else super().__getitem__(key)

    def __add__(self, other: Any) -> Array:
        return Array((*self, *other))

    def __radd__(self, other: Any) -> Any:
        return type(other)((*other, *self))


def box(value: Any) -> Any:
    """`value` with its numbers and sequences boxed."""
    if isinstance(value, list | tuple):
        return Array(map(box, value))
    if type(value) is int:
        return IntImm("int32", value)
    return FloatImm("float32", value) if type(value) is float else value


def boxed_range(bounds: Any) -> Any:
    """An axis's `dom` with its numbers boxed."""
    return type(bounds)(*box(bounds))


class Registry(dict[str, Any]):
    """Functions by name. One that is given no name goes by its attribute `named_by`."""

    def __init__(self, noun: str, named_by: str = "__name__") -> None:
        self._noun, self._named_by = noun, named_by

    def register(self, func_name: Any, f: Any = None, override: bool = False) -> Any:
        """Takes a name and a function, or decorates: bare, or with a name."""
        if callable(func_name):
            return self.register(getattr(func_name, self._named_by), func_name, override)
        if f is None:
            return lambda function: self.register(func_name, function, override)
        if func_name in self and not override:
            raise RegistryError(f"the {self._noun} {func_name!r} has been registered already; pass override=True")
        self[func_name] = f
        return f
