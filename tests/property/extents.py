"""Extents that are expressions of open sizes, written as Python source."""

import operator


def _operation(symbol, function, swapped=False):
    def apply(self, other):
        if not isinstance(other, int):
            return NotImplemented
        a, b = (other, self) if swapped else (self, other)
        return Open(function(int(a), int(b)), f"({a} {symbol} {b})")

    return apply


class Open(int):
    """It prints as its expression. As a number it is its value in the largest call, which bounds work and sums."""

    def __new__(cls, largest, text):
        extent = super().__new__(cls, largest)
        extent.text = text
        return extent

    def __repr__(self):
        return self.text

    __add__, __radd__ = _operation("+", operator.add), _operation("+", operator.add, swapped=True)
    __mul__, __rmul__ = _operation("*", operator.mul), _operation("*", operator.mul, swapped=True)
    __sub__, __floordiv__ = _operation("-", operator.sub), _operation("//", operator.floordiv)


def is_open(*extents):
    return any(isinstance(extent, Open) for extent in extents)


def are_same(a, b):
    return repr(a) == repr(b)


def always_fits(a, b):
    return are_same(a, b) or (a <= b and not is_open(a, b))
