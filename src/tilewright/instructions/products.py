"""The formulas that the built-in instructions have. All multiply two operands, and add in 32 bits."""

from collections.abc import Sequence

from tilewright.ir import Axis, ComputeOp, DType, Expr, Op, PlaceholderOp, arith, builtin_reducer
from tilewright.ir import dtype as dt

SHORT_NAMES = {"u": dt.UINT8, "s": dt.INT8}


def products(first: DType, second: DType, equation: str, **extents: int) -> ComputeOp:
    """As in `einsum`. Each operand's letters are its layout."""
    *layouts, kept = equation.replace("->", ",").split(",")
    axes = {name: Axis(name, extent, reduces=name not in kept) for name, extent in extents.items()}
    total = dt.FLOAT32 if first.is_float else dt.INT32

    def read(name: str, dtype: DType, layout: Sequence[str]) -> Expr:
        tensor = PlaceholderOp(name, tuple(extents[each] for each in layout), dtype).output()
        return arith.cast(total, tensor.load([axes[each].var for each in layout]))

    term = arith.combine(Op.MUL, *map(read, "ab", (first, second), layouts))
    summed = tuple(axis for axis in axes.values() if axis.reduces)
    return ComputeOp("sum", tuple(map(axes.__getitem__, kept)), (term,), builtin_reducer(Op.ADD, total), summed)


def lanewise(first: DType, second: DType, lanes: int) -> ComputeOp:
    """Each lane multiplies one word of each operand."""
    return products(first, second, "ik,ik->i", i=lanes, k=32 // first.bits)
