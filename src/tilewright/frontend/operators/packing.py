"""Pack and Unpack."""

from tilewright.errors import ModelImportError
from tilewright.frontend.lists import moved
from tilewright.frontend.registry import translation
from tilewright.graph import Value, as_size, call
from tilewright.graph.assumptions import require
from tilewright.ir import DType, index
from tilewright.ir import dtype as dt
from tilewright.ops import bit_fields
from tilewright.ops.arguments import one_axis
from tilewright.ops.bit_fields import Grouping


def _grouping(bits: int, radix: int, digits: int) -> Grouping:
    if 1 <= bits <= 8 and not (radix or digits):
        return Grouping(2**bits, 1)
    if not bits and 2 <= radix <= 256 and 1 <= digits < 63 and radix**digits < 2**63:
        return Grouping(radix, digits)
    raise ModelImportError("it needs either bits from 1 to 8, or a radix from 2 to 256 whose groups fit in an int64")


@translation("Pack")
def pack(
    x: Value, *, axis: int = -1, bits: int = 0, radix: int = 0, group_size: int = 0, output_type: DType = dt.UINT8
) -> Value:
    if output_type not in (dt.UINT8, dt.UINT32):
        raise ModelImportError(f"its words are uint8 or uint32, not {output_type}")
    axis, grouping = one_axis(x.name, axis, x.ndim), _grouping(bits, radix, group_size)
    return moved(
        call(bit_fields.pack, moved(x, axis, x.ndim - 1), grouping=grouping, dtype=output_type), x.ndim - 1, axis
    )


@translation("Unpack")
def unpack(x: Value, count: Value, *, axis: int = -1, bits: int = 0, radix: int = 0, group_size: int = 0) -> Value:
    axis, grouping, size = one_axis(x.name, axis, x.ndim), _grouping(bits, radix, group_size), as_size(count)
    require(
        index.equal(grouping.words(size, x.dtype.bits), x.shape[axis]), f"{x.shape[axis]} words are not {size} codes"
    )
    return moved(call(bit_fields.unpack, moved(x, axis, x.ndim - 1), grouping=grouping, count=size), x.ndim - 1, axis)
