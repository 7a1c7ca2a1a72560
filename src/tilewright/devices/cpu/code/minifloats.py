"""Between float32 and the bits of floats of 8 bits or fewer. Past the range, they do what ml_dtypes does."""

import math

from tilewright.devices.cpu.code.halves import shift_rounding_to_even
from tilewright.devices.cpu.code.lanewise import Lanes
from tilewright.ir import DType
from tilewright.ir import dtype as dt

_INFINITY, _NAN = 0x7F800000, 0x7FC00000
# The codes, without their sign, for what is too large and for a NaN. The last type has neither.
_SPECIAL = {dt.FLOAT8_E4M3: (0x7F, 0x7F), dt.FLOAT8_E5M2: (0x7C, 0x7E), dt.FLOAT4_E2M1: (0x7, 0x0)}
_ONLY_NAN = 0x80  # Of the other types, which give it for what is too large, and have no negative zero.


def _layout(dtype: DType) -> tuple[int, int, float]:
    """The bits of the fraction, what rebiases the exponent in a float32, and the least normal value."""
    fraction = dtype.precision - 1
    bias = 1 - fraction - round(math.log2(dtype.smallest))
    return fraction, (127 - bias) << 23, 2.0 ** (1 - bias)


def from_minifloat(dtype: DType, code: Lanes) -> Lanes:
    (fraction, rebias, _), sign = _layout(dtype), 1 << dtype.bits - 1
    bits = code.cast("zext", "i32")
    magnitude = bits & (sign - 1)
    denormal = (magnitude.cast("sitofp", "float") * dtype.smallest).bits()
    result = ((magnitude << (23 - fraction)) + rebias).replaced(magnitude < (1 << fraction), denormal)
    too_large, nan = _SPECIAL.get(dtype, (0, 0))
    if dtype not in _SPECIAL:
        result = result.replaced(bits.equals(_ONLY_NAN), _NAN)
    elif nan:
        result = result.replaced(magnitude >= too_large, _NAN)
        result = result if too_large == nan else result.replaced(magnitude.equals(too_large), _INFINITY)
    return (result | ((bits & sign) << (32 - dtype.bits))).as_float()


def to_minifloat(dtype: DType, x: Lanes) -> Lanes:
    fraction, rebias, least_normal = _layout(dtype)
    magnitude, sign = abs(x), (x.bits() >> 31) << (dtype.bits - 1)
    normal = shift_rounding_to_even(magnitude.bits() - rebias, 23 - fraction)
    magic = dtype.smallest * 2.0**23  # Its last place is worth one denormal, so adding it does the rounding.
    code = normal.replaced(magnitude < least_normal, (magnitude + magic).bits() - x.like(magic).bits())
    if dtype not in _SPECIAL:
        signed = (code | sign).replaced(code.equals(0), 0).replaced(code >= _ONLY_NAN, _ONLY_NAN)
        return signed.replaced(x.is_nan(), _ONLY_NAN).cast("trunc", "i8")
    too_large, nan = _SPECIAL[dtype]
    code = code.replaced(code > too_large, too_large) | sign
    return code.replaced(x.is_nan(), sign | nan if nan else sign ^ (1 << dtype.bits - 1)).cast(
        "trunc", f"i{dtype.bits}"
    )
