"""Numbers that come out wrong if they are rounded to float32 on their way to 16 bits."""

from fractions import Fraction

import numpy as np

from tilewright.ir.dtype import DType


def near_ties(source, half):
    """Values on, just under and just over the middle between two 16-bit floats; and the nearest such floats."""
    digits, values, wanted = 11 if half == "float16" else 8, [], []
    exponents = (-14, 0, 15) if half == "float16" else (-126, 0, 127)
    for exponent in exponents if source == "float64" else (25, DType(source).bits - 2):
        step = Fraction(2) ** (exponent - digits + 1)
        nudge = step / 2**40 if source == "float64" else 1
        for count in (2 ** (digits - 1), 2 ** (digits - 1) + 1):
            values += [(count + Fraction(1, 2)) * step + side * nudge for side in (-1, 0, 1)]
            wanted += [float(n * step) for n in (count, count + count % 2, count + 1)]
    if not DType(source).is_unsigned:
        values, wanted = [*values, *(-x for x in values)], [*wanted, *(-x for x in wanted)]
    if source == "float64":
        values, wanted = [*values, 1e300, 1e-300, -np.inf, np.nan], [*wanted, np.inf, 0, -np.inf, np.nan]
    return np.array([float(x) if source == "float64" else int(x) for x in values], source), wanted


NARROWINGS = [("float64", "float16"), *((source, "bfloat16") for source in ("float64", "int32", "int64", "uint64"))]
