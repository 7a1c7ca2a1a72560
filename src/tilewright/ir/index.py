"""Index arithmetic in a normal form: a constant plus ordered, scaled terms. Division floors.

A term is a variable or anything that is not linear, such as a quotient, a minimum or a value read from
a tensor. Each constructor folds with the ranges of its operands, so there is no separate simplifier.
Products with sizes are multiplied out, so that two ways to write one size give one expression.
"""

import math
from collections.abc import Iterable
from functools import lru_cache, reduce
from operator import attrgetter
from typing import Any, NamedTuple

from tilewright.errors import DefinitionError
from tilewright.ir import dtype as dt
from tilewright.ir.dtype import INDEX
from tilewright.ir.expr import CONST, FALSE, LINEAR, ONE, TRUE, ZERO, Expr, Op, const, is_open, make
from tilewright.ir.monomials import Monomial, polynomial_range

Terms = dict[Expr, int]
Index = Expr | int

_LOWEST, _HIGHEST = INDEX.limits
_PROMISED = "promised"
_MAX_TERMS = 4096  # Of a product with sizes.
_LARGEST_MULTIPLE = 4096  # Of an extent, which still fits 64 bits.


def as_index(value: Index) -> Expr:
    return value if isinstance(value, Expr) else const(int(value))


def as_size(value: Expr) -> Any:
    """A Python int where the value is known."""
    return value.value if value.op is Op.CONST else value


def terms_of(value: Expr) -> tuple[Terms, int]:
    if value.op is LINEAR:
        return dict(zip(value.args, value.value[0], strict=True)), value.value[1]
    return ({}, value.value) if value.op is CONST else ({value: 1}, 0)


def stride_along(offset: Expr, variable: Expr) -> int | None:
    """How far `offset` moves at each step of `variable`; None if not evenly."""
    terms = terms_of(offset)[0]
    return None if any(variable in term.vars and term is not variable for term in terms) else terms.get(variable, 0)


def linear(parts: Iterable[tuple[Index, int]], constant: int = 0) -> Expr:
    """`constant` plus each value times its factor."""
    terms: Terms = {}
    for value, factor in parts:
        if not isinstance(value, Expr):
            constant += value * factor
        elif value.op is CONST:
            constant += value.value * factor
        elif value.op is LINEAR:
            constant += value.value[1] * factor
            for term, coefficient in zip(value.args, value.value[0], strict=True):
                terms[term] = terms.get(term, 0) + coefficient * factor
        else:
            terms[value] = terms.get(value, 0) + factor
    return _from_terms(terms if all(terms.values()) else {x: n for x, n in terms.items() if n}, constant)


def _from_terms(terms: Terms, constant: int) -> Expr:
    if not terms:
        return const(constant)
    pairs = tuple(terms.items())
    if len(pairs) == 1 and constant == 0 and pairs[0][1] == 1:
        return pairs[0][0]
    found = (_sum if any(map(_reads_data, terms)) else _recent_sum)(pairs)  # A cache must not keep tensors alive.
    if found.rejoins and (rejoined := _rejoin(terms, constant)) is not None:
        return rejoined
    low, high = found.low + constant, found.high + constant
    if low < 0 < high:
        low, high = max(low, found.least + constant), min(high, found.most + constant)
    return _node(LINEAR, found.terms, low, high, (found.factors, constant), found.may_wrap)


class _Sum(NamedTuple):
    """What a sum is, whatever its constant. The copies of an unrolled statement differ in little else."""

    terms: tuple[Expr, ...]
    factors: tuple[int, ...]
    rejoins: bool
    low: Any
    high: Any
    least: Any  # Its range as a polynomial in sizes.
    most: Any
    may_wrap: bool


def _sum(pairs: tuple[tuple[Expr, int], ...]) -> _Sum:
    terms = dict(pairs)
    ordered, factors = zip(*sorted(pairs, key=lambda pair: (-abs(pair[1]), pair[0].rank)), strict=True)
    low, high = least, most = range_of(terms)
    may_wrap = False
    if high - low == math.inf:
        ends = (abs(end * factor) for term, factor in pairs for end in (term.lo, term.hi) if math.isfinite(end))
        may_wrap = sum(ends) > _HIGHEST // 2
        if any(term.op is Op.MUL for term in terms):
            least, most = polynomial_range(terms, 0)
    return _Sum(ordered, factors, len(pairs) > 1 and _rejoin(terms, 0) is not None, low, high, least, most, may_wrap)


_recent_sum = lru_cache(maxsize=4096)(_sum)
_reads_data = attrgetter("reads_data")


def range_of(terms: Terms, constant: int = 0) -> tuple[Any, Any]:
    low = high = constant
    for term, factor in terms.items():
        low += factor * (term.lo if factor > 0 else term.hi)
        high += factor * (term.hi if factor > 0 else term.lo)
    return low, high


def exact_high(value: Expr) -> Any:
    """For a proof's own multiples. They are never computed, so that they would wrap around is no bound on them."""
    return math.inf if value.hi == _HIGHEST else value.hi


def _node(op: Op, args: tuple[Expr, ...], low: Any, high: Any, value: Any = None, may_wrap: bool = False) -> Expr:
    """An infinite bound stands for sizes, which calls keep small. Beside them, data of any magnitude `may_wrap`."""
    if low == high:
        return const(low)
    if -math.inf < low < _LOWEST or _HIGHEST < high < math.inf:
        low, high = _LOWEST, _HIGHEST  # It may wrap around, and nothing may be concluded from its range.
    elif high - low == math.inf and may_wrap:
        low, high = _LOWEST, _HIGHEST
    return make(op, INDEX, args, value, (low, high))


def _rejoin(terms: Terms, constant: int) -> Expr | None:
    """x // n * n + x % n -> x."""
    for remainder, factor in terms.items():
        if remainder.hi == math.inf and (rejoined := _rejoin_open(terms, constant, remainder)) is not None:
            return rejoined
        if remainder.op is Op.FLOORMOD and remainder.args[1].is_const:
            whole, divisor = remainder.args
            scaled = factor * divisor.value
            if any(term.op is Op.FLOORDIV and other == scaled for term, other in terms.items()):
                quotient = floordiv(whole, divisor)
                if terms.get(quotient) == scaled:
                    return linear(
                        [*terms.items(), (remainder, -factor), (quotient, -scaled), (whole, factor)], constant
                    )
    return None


def _rejoin_open(terms: Terms, constant: int, term: Expr) -> Expr | None:
    """The same for an open n, if that cannot be zero."""
    remainder, sizes = Monomial.of(term)
    if remainder.op is not Op.FLOORMOD or not is_open(divisor := remainder.args[1]) or divisor.lo < 1:
        return None
    quotient = floordiv(whole := remainder.args[0], divisor)
    if not any(other is quotient or (other.op is Op.MUL and other.args[0] is quotient) for other in terms):
        return None
    stride = mul(_term(Monomial(ONE, sizes)), terms[term])
    multiple = mul(quotient, mul(unpromised(divisor), stride))
    parts, shift = terms_of(multiple)
    if shift or any(terms.get(part) != factor for part, factor in parts.items()):
        return None
    rest = [(other, factor) for other, factor in terms.items() if other is not term and other not in parts]
    return linear([*rest, (mul(whole, stride), 1)], constant)


def promised_positive(size: Expr) -> Expr:
    """A divisor for use inside loops that do not run unless `size` is positive. There it is the same as `size`."""
    return make(Op.MAX, INDEX, (size, ONE), _PROMISED, (1, math.inf)) if is_open(size) and size.lo < 1 else size


def unpromised(divisor: Expr) -> Expr:
    return divisor.args[0] if divisor.op is Op.MAX and divisor.value is _PROMISED else divisor


def add(a: Index, b: Index) -> Expr:
    return linear(((a, 1), (b, 1)))


def sub(a: Index, b: Index) -> Expr:
    return linear(((a, 1), (b, -1)))


def mul(a: Index, b: Index) -> Expr:
    a, b = as_index(a), as_index(b)
    if a.is_const or b.is_const:
        return linear([(b, a.value) if a.is_const else (a, b.value)])
    if not (is_open(a) or is_open(b)):
        return _plain_product(a, b)
    left, right = map(_monomials, (a, b) if is_open(b) else (b, a))
    if len(left) * len(right) > _MAX_TERMS:
        raise DefinitionError(f"a product of sizes has more than {_MAX_TERMS} terms; give more of them fixed values")
    return linear((_term(x.times(y.sizes)), m * n) for x, m in left for y, n in right)


def _plain_product(a: Expr, b: Expr) -> Expr:
    corners = [x * y if x and y else 0 for x in (a.lo, a.hi) for y in (b.lo, b.hi)]
    return _node(Op.MUL, (a, b), min(corners), max(corners), may_wrap=a.reads_data or b.reads_data)


def _monomials(value: Expr) -> list[tuple[Monomial, int]]:
    terms, constant = terms_of(value)
    return [(Monomial.of(term), factor) for term, factor in (*terms.items(), (ONE, constant)) if factor]


def _term(monomial: Monomial) -> Expr:
    if not monomial.sizes:
        return monomial.varying
    sizes = reduce(_plain_product, monomial.sizes)
    return sizes if monomial.varying is ONE else _plain_product(monomial.varying, sizes)


def exact_quotient(value: Index, divisor: Index) -> Expr | None:
    """What gives `value` when multiplied by `divisor`, a number or an expression of sizes, whatever the sizes are."""
    rest, divisor, quotient = as_index(value), as_index(divisor), ZERO
    if divisor is ZERO:
        return None
    leading, scale = max(_monomials(divisor), key=lambda part: part[0].order)
    while rest is not ZERO:
        highest, factor = max(_monomials(rest), key=lambda part: part[0].order)
        if factor % scale or (monomial := highest.over(leading.sizes)) is None:
            return None
        part = mul(_term(monomial), factor // scale)
        quotient, rest = add(quotient, part), sub(rest, mul(part, divisor))
    return quotient


def open_stride_along(offset: Expr, variable: Expr) -> Expr | None:
    """As `stride_along`, for a stride that may depend on sizes."""
    moving = [(each, factor) for each, factor in _monomials(offset) if variable in each.varying.vars]
    if any(each.varying is not variable for each, _ in moving):
        return None
    return linear((_term(Monomial(ONE, each.sizes)), factor) for each, factor in moving)


def product(values: Iterable[Index]) -> Expr:
    return reduce(mul, values, ONE)


def row_major(coordinates: Iterable[tuple[Expr, Index]]) -> Expr:
    """The offset of (position, extent) pairs, outermost first."""
    parts, stride = [], ONE
    for position, extent in reversed(rejoined(coordinates)):
        parts.append((position, stride.value) if stride.is_const else (mul(position, stride), 1))
        stride = mul(stride, extent)
    return linear(parts)


def rejoined(coordinates: Iterable[tuple[Expr, Index]]) -> list[tuple[Expr, Index]]:
    """With x // n of m, and then x % n of n, as x of m * n. Both forms are in range together, and agree there.

    Fixed sizes need none of this, as a sum rejoins them. With open ones that would be wrong for n = 0.
    """
    result: list[tuple[Expr, Index]] = []
    for position, extent in coordinates:
        if result and position.op is Op.FLOORMOD and unpromised(position.args[1]) is as_index(extent):
            (quotient, count), (whole, divisor) = result[-1], position.args
            if (is_open(count) or is_open(extent)) and floordiv(whole, divisor) is quotient:
                result[-1] = (whole, mul(count, extent))
                continue
        result.append((position, extent))
    return result


def floor_quotient(bound: Any, divisor: int) -> Any:
    """Floor division of a bound that may be infinite."""
    return bound if isinstance(bound, float) else bound // divisor


def _split_multiples(value: Expr, divisor: int) -> tuple[Expr, Expr]:
    """(q, r) with value == q * divisor + r, where r keeps only what does not divide."""
    terms, constant = terms_of(value)
    whole = {term: factor // divisor for term, factor in terms.items() if factor % divisor == 0}
    rest = {term: factor for term, factor in terms.items() if factor % divisor}
    return _from_terms(whole, constant // divisor), _from_terms(rest, constant % divisor)


def _split_digit(value: Expr, divisor: int) -> tuple[int, Expr, Expr] | None:
    """(g, high, low) with value == high * g + low, 0 <= low < g, and g a proper factor of `divisor`."""
    base = divisor
    for factor in value.value[0] if value.op is Op.LINEAR else ():
        if (base := math.gcd(base, factor)) == 1:
            break
        high, low = _split_multiples(value, base)
        if low.lo >= 0 and low.hi < base:
            return base, high, low
    return None


def floordiv(value: Index, divisor: Index) -> Expr:
    value, divisor = as_index(value), as_index(divisor)
    if not divisor.is_const:
        if value.op is Op.FLOORDIV and _is_plain_size(divisor) and _is_plain_size(value.args[1]):
            return floordiv(value.args[0], mul(value.args[1], divisor))
        reach = max(-value.lo, value.hi)
        return _node(Op.FLOORDIV, (value, divisor), 0 if value.lo >= 0 and divisor.lo >= 0 else -reach, reach)
    n = divisor.value
    if n <= 0:
        return floordiv(mul(value, -1), -n) if n else ZERO
    whole, rest = _split_multiples(value, n) if is_exact(value) else (ZERO, value)
    if digit := is_exact(value) and _split_digit(rest, n):
        return add(whole, floordiv(digit[1], n // digit[0]))
    terms, constant = terms_of(rest)
    if list(terms.values()) == [1]:
        (term,) = terms
        if term.op is Op.FLOORDIV and term.args[1].is_const and is_exact(term.args[0]):
            inner = term.args[1].value  # (x // m + c) // n -> (x + c * m) // (m * n)
            return add(whole, floordiv(add(term.args[0], constant * inner), inner * n))
    return add(whole, _node(Op.FLOORDIV, (rest, divisor), floor_quotient(rest.lo, n), floor_quotient(rest.hi, n)))


def _is_plain_size(divisor: Expr) -> bool:
    return is_open(divisor) and divisor.lo >= 0 and unpromised(divisor) is divisor


def floormod(value: Index, divisor: Index) -> Expr:
    value, divisor = as_index(value), as_index(divisor)
    if not divisor.is_const:
        return _node(Op.FLOORMOD, (value, divisor), min(divisor.lo + 1, 0), max(divisor.hi - 1, 0))
    n = divisor.value
    if n <= 0:
        return mul(floormod(mul(value, -1), -n), -1) if n else ZERO
    if not is_exact(value):
        return _node(Op.FLOORMOD, (value, divisor), 0, n - 1)
    rest = _split_multiples(value, n)[1]
    if (turns := floor_quotient(rest.lo, n)) == floor_quotient(rest.hi, n):
        return sub(rest, turns * n)
    if digit := _split_digit(rest, n):
        base, high, low = digit
        return linear([(floormod(high, n // base), base), (low, 1)])
    if rest.op is Op.FLOORMOD and rest.args[1].is_const and rest.args[1].value % n == 0:
        return floormod(rest.args[0], n)
    return _node(Op.FLOORMOD, (rest, divisor), 0, n - 1)


def is_exact(value: Expr) -> bool:
    """Whether it cannot have wrapped around, so that the rules of whole numbers hold."""
    return bool(value.lo != _LOWEST or value.hi != _HIGHEST)


def ceildiv(value: Index, divisor: Index) -> Expr:
    return floordiv(linear([(value, 1), (divisor, 1)], -1), divisor)


def _never_above(a: Expr, b: Expr) -> bool:
    return bool(a is b or a.hi <= b.lo or (is_exact(a) and is_exact(b) and sub(a, b).hi <= 0))


def minimum(a: Index, b: Index) -> Expr:
    a, b = as_index(a), as_index(b)
    if _never_above(a, b) or _never_above(b, a):
        return a if _never_above(a, b) else b
    return _node(Op.MIN, (a, b), min(a.lo, b.lo), min(a.hi, b.hi))


def maximum(a: Index, b: Index) -> Expr:
    a, b = as_index(a), as_index(b)
    if _never_above(a, b) or _never_above(b, a):
        return b if _never_above(a, b) else a
    return _node(Op.MAX, (a, b), max(a.lo, b.lo), max(a.hi, b.hi))


def clamp(value: Index, low: Index, high: Index) -> Expr:
    return maximum(minimum(value, high), low)


def less(a: Index, b: Index) -> Expr:
    a, b = as_index(a), as_index(b)
    if a.hi < b.lo or a.lo >= b.hi:
        return TRUE if a.hi < b.lo else FALSE
    if not is_exact(difference := sub(a, b)):
        return make(Op.LT, dt.BOOL, (a, b))
    if difference.hi < 0 or difference.lo >= 0:
        return TRUE if difference.hi < 0 else FALSE
    terms, constant = terms_of(difference)
    scale = math.gcd(*terms.values())
    terms, constant = {term: factor // scale for term, factor in terms.items()}, constant // scale
    (term, sign), *others = terms.items()
    if not others and term.op is Op.FLOORDIV and term.args[1].is_const and is_exact(whole := term.args[0]):
        n = term.args[1].value  # x // n < c -> x < c * n, which is how a fused loop's own guard reads.
        return less(whole, -constant * n) if sign > 0 else less((constant + 1) * n - 1, whole)
    return make(Op.LT, dt.BOOL, _sides(terms, constant))


def less_equal(a: Index, b: Index) -> Expr:
    a, b = as_index(a), as_index(b)
    return less(a, add(b, 1)) if is_exact(b) else make(Op.NOT, dt.BOOL, (less(b, a),))


def equal(a: Index, b: Index) -> Expr:
    difference = sub(a, b)
    if difference.is_const or difference.lo > 0 or difference.hi < 0:
        return TRUE if difference is ZERO else FALSE
    left, right = _sides(*terms_of(difference))
    return make(Op.EQ, dt.BOOL, (right, left) if left.is_const else (left, right))


def multiplied_out(condition: Expr) -> Expr:
    """x // n < size as x < n * size. That is how a fused loop's guard must read to become a bound of the loop."""
    terms, constant = ({}, 0) if (gap := slack(condition)) is None else terms_of(gap)
    quotients = [term for term in terms if term.op is Op.FLOORDIV and not is_open(term)]
    if len(quotients) != 1 or terms[quotient := quotients[0]] != -1 or not any(map(is_open, terms)):
        return condition
    whole, by = quotient.args
    if not by.is_const or not 0 < by.value <= _LARGEST_MULTIPLE or not is_exact(whole):
        return condition
    return less(whole, mul(linear(((x, n) for x, n in terms.items() if x is not quotient), constant + 1), by))


def _sides(terms: Terms, constant: int) -> tuple[Expr, Expr]:
    """Two sums without negative factors whose difference is the given one."""
    left = {term: factor for term, factor in terms.items() if factor > 0}
    right = {term: -factor for term, factor in terms.items() if factor < 0}
    if not left:
        return const(constant), _from_terms(right, 0)
    return _from_terms(left, 0), _from_terms(right, -constant)


def slack(condition: Expr) -> Expr | None:
    """For an ordering of indices, the value that is non-negative exactly where it holds."""
    if condition.op is Op.LT and condition.args[0].dtype == INDEX:
        gap = linear([(condition.args[1], 1), (condition.args[0], -1)], -1)
        return gap if is_exact(gap) else None
    return None
