"""Python's operators, for everything that can stand in a formula."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from tilewright.ir.truth import needs_numbers

# NumPy calls one of these for `np.float32(2) * x`, and x answers with its reflected operator.
_REFLECTED = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__",
    np.remainder: "__rmod__",
    np.divmod: "__rdivmod__",
    np.power: "__rpow__",
    np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__",
    np.bitwise_xor: "__rxor__",
    np.left_shift: "__rlshift__",
    np.right_shift: "__rrshift__",
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
    np.equal: "__eq__",
    np.not_equal: "__ne__",
}


class Operand:
    """Each operator only looks up its meaning by name, since the code that builds its result builds on this class."""

    __slots__ = ()

    #: Filled in by `ir/operators.py`. Tensors have a table of their own.
    meanings: ClassVar[dict[str, Callable[..., Any]]] = {}

    def operate(self, name: str, *operands: Any) -> Any:
        return self.meanings[name](*operands)

    def as_expr(self) -> Any:
        raise NotImplementedError

    def astype(self, dtype: Any) -> Any:
        """Converted to another type: an integer wraps, and a float made an integer truncates and saturates."""
        return self.operate("cast", self, dtype)

    def equal(self, other: Any) -> Any:
        """`==` on values, which never asks whether the two are the same object."""
        return self.operate("eq", self, other)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        is_operator = ufunc in _REFLECTED and method == "__call__" and not options
        if not is_operator or not isinstance(inputs[0], np.generic | np.ndarray):
            raise needs_numbers(f"NumPy's {ufunc.__name__}")
        left = np.asarray(inputs[0])[()]  # A comparison has made its scalar an array.
        return getattr(self, _REFLECTED[ufunc])(left)

    # fmt: off
    def __add__(self, other: Any) -> Any: return self.operate("add", self, other)
    def __radd__(self, other: Any) -> Any: return self.operate("add", other, self)
    def __sub__(self, other: Any) -> Any: return self.operate("sub", self, other)
    def __rsub__(self, other: Any) -> Any: return self.operate("sub", other, self)
    def __mul__(self, other: Any) -> Any: return self.operate("mul", self, other)
    def __rmul__(self, other: Any) -> Any: return self.operate("mul", other, self)
    def __truediv__(self, other: Any) -> Any: return self.operate("div", self, other)
    def __rtruediv__(self, other: Any) -> Any: return self.operate("div", other, self)
    def __floordiv__(self, other: Any) -> Any: return self.operate("floordiv", self, other)
    def __rfloordiv__(self, other: Any) -> Any: return self.operate("floordiv", other, self)
    def __mod__(self, other: Any) -> Any: return self.operate("floormod", self, other)
    def __rmod__(self, other: Any) -> Any: return self.operate("floormod", other, self)
    def __pow__(self, other: Any) -> Any: return self.operate("power", self, other)
    def __rpow__(self, other: Any) -> Any: return self.operate("power", other, self)
    def __and__(self, other: Any) -> Any: return self.operate("and", self, other)
    def __rand__(self, other: Any) -> Any: return self.operate("and", other, self)
    def __or__(self, other: Any) -> Any: return self.operate("or", self, other)
    def __ror__(self, other: Any) -> Any: return self.operate("or", other, self)
    def __xor__(self, other: Any) -> Any: return self.operate("xor", self, other)
    def __rxor__(self, other: Any) -> Any: return self.operate("xor", other, self)
    def __lshift__(self, other: Any) -> Any: return self.operate("shl", self, other)
    def __rlshift__(self, other: Any) -> Any: return self.operate("shl", other, self)
    def __rshift__(self, other: Any) -> Any: return self.operate("shr", self, other)
    def __rrshift__(self, other: Any) -> Any: return self.operate("shr", other, self)
    def __lt__(self, other: Any) -> Any: return self.operate("lt", self, other)
    def __le__(self, other: Any) -> Any: return self.operate("le", self, other)
    def __gt__(self, other: Any) -> Any: return self.operate("gt", self, other)
    def __ge__(self, other: Any) -> Any: return self.operate("ge", self, other)
    def __eq__(self, other: object) -> Any: return self.operate("==", self, other)
    def __ne__(self, other: object) -> Any: return self.operate("!=", self, other)
    def __divmod__(self, other: Any) -> Any: return self // other, self % other
    def __rdivmod__(self, other: Any) -> Any: return other // self, other % self
    def __pos__(self) -> Any: return self
    def __neg__(self) -> Any: return self.operate("neg", self)
    def __invert__(self) -> Any: return self.operate("not", self)
    def __abs__(self) -> Any: return self.operate("abs", self)
    def __round__(self, digits: Any = None, /) -> Any: return self.operate("round", self, digits)
    # fmt: on

    __hash__ = object.__hash__


class Scalar(Operand):
    """An operand that is one value, and not a whole tensor."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return bool(self.as_expr())
