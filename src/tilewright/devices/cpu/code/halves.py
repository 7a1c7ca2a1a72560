"""Between wider floats and the bits of float16 or bfloat16, in integer code.

LLVM's own conversions call compiler-rt on a CPU with no instruction for them, and kernels link only against libc.
"""

from tilewright.devices.cpu.code.lanewise import Lanes

_REBIAS = (127 - 15) << 23
_INFINITY = 0x7F800000
_SMALLEST_NORMAL_HALF = 2.0**-14


def from_bfloat16(half: Lanes) -> Lanes:
    return (half.cast("zext", "i32") << 16).as_float()


def to_bfloat16(x: Lanes) -> Lanes:
    bits = x.bits()
    # Rounding could carry a NaN's payload into its exponent, and truncating could leave it none.
    return shift_rounding_to_even(bits, 16).replaced(x.is_nan(), (bits >> 16) | 0x40).cast("trunc", "i16")


def from_float16(half: Lanes) -> Lanes:
    bits = half.cast("zext", "i32")
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + _REBIAS
    # Give a denormal the leading one that it lacks, and subtract that again.
    denormal = ((normal + (1 << 23)).as_float() - _SMALLEST_NORMAL_HALF).bits()
    result = normal.replaced(magnitude < 0x0400, denormal).replaced(magnitude >= 0x7C00, normal | _INFINITY)
    return (result | ((bits & 0x8000) << 16)).as_float()


def to_float16(x: Lanes) -> Lanes:
    magnitude = abs(x)
    bits = magnitude.bits()
    normal = shift_rounding_to_even(bits - _REBIAS, 13)
    # The last place of 0.5 is worth as much as that of a float16 denormal, so this addition does the rounding.
    denormal = (magnitude + 0.5).bits() - x.like(0.5).bits()
    result = normal.replaced(magnitude < _SMALLEST_NORMAL_HALF, denormal).replaced(magnitude >= 2.0**16, 0x7C00)
    result = result.replaced(x.is_nan(), ((bits >> 13) & 0x03FF) | 0x7E00)
    return (result | ((x.bits() >> 16) & 0x8000)).cast("trunc", "i16")


def rounded_to_odd(x: Lanes) -> Lanes:
    """A float64 as the float32 that rounds to 16 bits in the same way: see `dtype.rounded_to_odd`."""
    nearest = x.cast("fptrunc", "float")
    reached, wanted = abs(nearest.cast("fpext", "double")), abs(x)
    too_far, too_near = ((reached > wanted).cast("zext", "i32"), (reached < wanted).cast("zext", "i32"))
    return ((nearest.bits() - too_far) | too_far | too_near).as_float()


def shift_rounding_to_even(bits: Lanes, count: int) -> Lanes:
    return (bits + ((1 << count - 1) - 1) + ((bits >> count) & 1)) >> count
