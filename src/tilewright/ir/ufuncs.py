"""What NumPy's functions do when they are given a symbolic value."""

from typing import Any

import numpy as np

from tilewright.ir.truth import NotAPythonValue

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


def apply(operand: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if ufunc in _REFLECTED and method == "__call__" and not options and isinstance(inputs[0], np.generic | np.ndarray):
        left = np.asarray(inputs[0])[()]  # A comparison has made its scalar an array.
        return getattr(operand, _REFLECTED[ufunc])(left)
    raise refusal(f"NumPy's {ufunc.__name__}")


def refusal(subject: str) -> NotAPythonValue:
    return NotAPythonValue(
        f"{subject} needs numbers, but these have no values until the kernel runs; "
        "use the functions of ops on whole tensors, and those of te in a formula"
    )
