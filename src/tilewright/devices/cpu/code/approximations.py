"""float32 transcendentals as straight-line vector code, by their names. docs/reference/numerics.md has their errors."""

import math

from tilewright.devices.cpu.code.lanewise import Lanes, libm_where

# From tools/fit_polynomials.py, each with the relative error of its fit.
# fmt: off
_EXP = (0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646)  # 1.4e-08
_ERF = (
    -0.12837917, -0.63661957, -0.102776304, 0.019147823, 0.00016950317, -0.001675673, 0.00063735957, -0.00011885951,
    9.387657e-06,
)  # 4.3e-09
_LOG = (
    -0.49999988, 0.33333325, -0.2500161, 0.20002013, -0.1660843, 0.14180596, -0.132475, 0.12914729, -0.0762317,
)  # 4.2e-09
_SIN = (-0.1666666, 0.008333069, -0.00019809777, 2.6060957e-06)  # 6.2e-09
_WIDE_LOG2 = (
    2.885390081790156, 0.9617966732594538, 0.5770835996454322, 0.4116718860718047, 0.340744833591231,
)  # 4.2e-12
_WIDE_EXP2 = (
    0.6931471807045323, 0.24022651066561215, 0.055504103659912415, 0.009618038132043696, 0.0013333935055598405,
    0.0001546675632239361, 1.5196156553872364e-05,
)  # 4.7e-11
# fmt: on

_LOG2_E = 1 / math.log(2)
# The high parts are short enough that their products with the whole numbers used here are exact, even without FMA.
_LN2_HIGH = 0.693145751953125
_LN2_LOW = math.log(2) - _LN2_HIGH
_PI_HIGH = math.floor(math.pi * 2**30) / 2**30
_PI_LOW = (math.pi - _PI_HIGH) + math.sin(math.pi)  # the sine is what math.pi lacks of pi
_LARGEST_REDUCED_ANGLE = 2.0**20

# Adding this rounds to a whole number, and leaves that number in the low bits of the sum.
_ROUNDER = {"float": 1.5 * 2**23, "double": 1.5 * 2**52}
_SIGN = 0x80000000
_EXPONENT = 0x7F800000


def exp(x: Lanes) -> Lanes:
    return _exp(x.at_most(89.0))


def sigmoid(x: Lanes) -> Lanes:
    small = _exp(-abs(x))
    return small.replaced(x >= 0.0, 1.0) / (small + 1.0)


def _exp(x: Lanes) -> Lanes:
    """For x <= 89. A softmax mask gives zero without an underflow, which Intel CPUs handle slowly."""
    r, n, biased = _reduce_by_ln2(x.at_least(-176.0), bias=2 * 127)
    if x.out.can_scale:
        return r.polynomial((1.0, 1.0, *_EXP)).scaled(n, ~(x < -104.0))
    # With the power of two in two halves, overflow and denormals need no special case. At -176 both are exactly 0.
    first_half = (biased << 22) & _EXPONENT
    second_half = (biased << 23) - first_half
    return r.polynomial((1.0, 1.0, *_EXP)) * first_half.as_float() * second_half.as_float()


def expm1(x: Lanes) -> Lanes:
    r, _, biased = _reduce_by_ln2(x.at_least(-18.0).at_most(89.0), bias=126)
    half_scale = (biased << 23).as_float()  # the scale itself may be 2**128
    result = half_scale.fma(_expm1_near_zero(r), half_scale - 0.5) * 2.0
    return result.replaced(abs(x) < 2.0**-25, x)


def tanh(x: Lanes) -> Lanes:
    magnitude = abs(x).at_most(10.0)
    scale, fraction = _exp_parts(magnitude + magnitude)
    return _with_sign(scale.fma(fraction, scale - 1.0) / scale.fma(fraction, scale + 1.0), x)


def erf(x: Lanes) -> Lanes:
    """1 - exp(log(erfc)): one formula for the whole range, that keeps its precision both at 0 and in the tails."""
    magnitude = abs(x).at_most(3.93)
    scale, fraction = _exp_parts(magnitude.fma(magnitude.long_polynomial(_ERF), -magnitude))
    return _with_sign((-scale).fma(fraction, x.like(1.0) - scale), x)


def _exp_parts(x: Lanes) -> tuple[Lanes, Lanes]:
    """A power of two and a fraction with exp(x) = scale * (1 + fraction), for a result that levels off at 1.

    Such a result hides the error of taking ln 2 in one piece, which grows with x.
    """
    n, biased = _round(x, _LOG2_E, bias=127)
    return (biased << 23).as_float(), _expm1_near_zero(n.fma(-math.log(2), x))


def _expm1_near_zero(r: Lanes) -> Lanes:
    return (r * r).fma(r.polynomial(_EXP), r)


def _reduce_by_ln2(x: Lanes, bias: int) -> tuple[Lanes, Lanes, Lanes]:
    """r, n and the bits of n + bias, where x = n ln 2 + r."""
    n, biased = _round(x, _LOG2_E, bias)
    return n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x)), n, biased


def _round(x: Lanes, factor: float, bias: int) -> tuple[Lanes, Lanes]:
    """The whole number n nearest to x * factor, and an integer whose low bits are n + bias."""
    rounder = _ROUNDER[x.value.element] + bias
    shifted = x.fma(factor, rounder)
    return shifted - rounder, shifted.bits()


def _with_sign(magnitude: Lanes, x: Lanes) -> Lanes:
    return (magnitude.bits() | (x.bits() & _SIGN)).as_float()


def log(x: Lanes) -> Lanes:
    return _with_log_limits(_log(*_split_denormal_too(x)), x)


def log1p(x: Lanes) -> Lanes:
    total = x + 1.0
    lost = (x - (total - 1.0)) / total
    return _with_log_limits(_log(*_split(total), lost), total).replaced(x.equals(0.0), x)


def log2(x: Lanes) -> Lanes:
    return _with_log_limits(_wide_log2(x).cast("fptrunc", "float"), x)


def log10(x: Lanes) -> Lanes:
    return _with_log_limits((_wide_log2(x) * math.log10(2)).cast("fptrunc", "float"), x)


def _log(mantissa: Lanes, exponent: Lanes, correction: Lanes | None = None) -> Lanes:
    r = mantissa - 1.0
    tail = exponent * _LN2_LOW if correction is None else exponent.fma(_LN2_LOW, correction)
    return exponent.fma(_LN2_HIGH, (r * r).fma(r.long_polynomial(_LOG), tail) + r)


def _wide_log2(x: Lanes) -> Lanes:
    """In float64, good to about 2**-37, so that results which float32 can hold come out exact."""
    mantissa, exponent = (part.cast("fpext", "double") for part in _split_denormal_too(x))
    s = (mantissa - 1.0) / (mantissa + 1.0)
    return s.fma((s * s).polynomial(_WIDE_LOG2), exponent)


def _split(x: Lanes) -> tuple[Lanes, Lanes]:
    """The mantissa, from sqrt(1/2) to sqrt(2), and the exponent of a positive normal number."""
    root_half = 0x3F3504F3
    offset = x.bits() - root_half
    return ((offset & 0x007FFFFF) + root_half).as_float(), offset.binary("ashr", 23).cast("sitofp", "float")


def _split_denormal_too(x: Lanes) -> tuple[Lanes, Lanes]:
    is_denormal = x < 2.0**-126
    mantissa, exponent = _split(x.replaced(is_denormal, x * 2.0**23))
    return mantissa, exponent - x.like(0.0).replaced(is_denormal, 23.0)


def _with_log_limits(result: Lanes, x: Lanes) -> Lanes:
    limit = x.replaced(x < 0.0, math.nan).replaced(x.equals(0.0), -math.inf)
    return limit.replaced((x > 0.0) & (x < math.inf), result)


def pow(x: Lanes, y: Lanes) -> Lanes:
    """2 ** (y log2 |x|) in float64, then C's rules for signs and limits."""
    base = abs(x)
    limit = base.replaced(base.equals(0.0), -math.inf).cast("fpext", "double")
    logarithm = limit.replaced((base > 0.0) & (base < math.inf), _wide_log2(base))
    exponent = (logarithm * y.cast("fpext", "double")).at_least(-200.0).at_most(200.0)
    n, biased = _round(exponent, 1.0, bias=1023)
    wide = (exponent - n).polynomial((1.0, *_WIDE_EXP2)) * (biased << 52).as_float()
    magnitude = wide.cast("fptrunc", "float")
    magnitude = magnitude.replaced(y.equals(0.0) | base.equals(1.0) & ~y.is_nan() | x.equals(1.0), 1.0)

    is_whole = y.intrinsic("trunc").equals(y)
    half = y * 0.5
    is_odd = is_whole & ~half.intrinsic("trunc").equals(half)
    signed = magnitude.replaced(is_odd, _with_sign(magnitude, x))
    return signed.replaced((x < 0.0) & (base < math.inf) & ~is_whole, math.nan)


def sin(x: Lanes) -> Lanes:
    wide = abs(x).cast("fpext", "double")
    n, parity = _round(wide, 1 / math.pi, bias=0)
    result = (_sine(wide, n, parity).bits() ^ (x.bits() & _SIGN)).as_float()
    return libm_where(abs(x) > _LARGEST_REDUCED_ANGLE, "sin", x, result)


def cos(x: Lanes) -> Lanes:
    wide = x.cast("fpext", "double")
    n, parity = _round(wide + math.pi / 2, 1 / math.pi, bias=0)
    result = _sine(wide, n - 0.5, parity).replaced(abs(x) < 2.0**-12, 1.0)
    return libm_where(abs(x) > _LARGEST_REDUCED_ANGLE, "cos", x, result)


def _sine(angle: Lanes, half_turns: Lanes, parity: Lanes) -> Lanes:
    """sin(angle - half_turns * pi), negated if `parity` is odd. The subtraction cancels, so it is done in float64."""
    r = half_turns.fma(-_PI_LOW, half_turns.fma(-_PI_HIGH, angle)).cast("fptrunc", "float")
    square = r * r
    result = (square * r).fma(square.polynomial(_SIN), r).at_least(-1.0).at_most(1.0)
    return (result.bits() ^ (parity.cast("trunc", "i32") << 31)).as_float()
