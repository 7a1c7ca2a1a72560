"""Which type a result has. The rules are NumPy 2's, unless a caller is `following` others.

A Python number has no type of its own, and takes that of the data beside it. Nor has a loop index, or a condition on
indices. Where there is no data, whole numbers are indices and the others are float32.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce

from tilewright.errors import DefinitionError
from tilewright.ir import dtype as dt
from tilewright.ir import index
from tilewright.ir.dtype import INDEX, DType
from tilewright.ir.expr import Expr, Op

Value = Expr | int | float


class Rules:
    #: Whether a NumPy scalar has its type, and a number that a type cannot hold is refused instead of converted.
    strict = True

    def common_type(self, values: Sequence[Value]) -> DType:
        """The type of a sum, an extreme or a choice of `values`."""
        nodes = [value for value in values if isinstance(value, Expr)]
        typed = [node.dtype for node in nodes if has_type(node)]
        has_fraction = any(isinstance(value, float) for value in values)
        if has_fraction or any(each.is_float for each in typed):
            dtype = reduce(dt.promote, data_types(values) or [_of_numbers(values)])
            return dtype if dtype.is_float else dt.FLOAT64
        numbers = [value for value in values if isinstance(value, int)]
        indices = [node for node in nodes if node.dtype == INDEX]
        if not typed and (numbers or indices):
            return dt.UINT64 if any(number >= 2**63 for number in numbers) and not indices else INDEX
        dtype = reduce(dt.promote, typed, dt.BOOL)
        if indices:
            return _beside_indices(dtype, indices)
        return dt.INT64 if dtype == dt.BOOL and numbers else dtype

    def function_type(self, values: Sequence[Value]) -> DType:
        """The type of a function such as `exp`: for integers, the narrowest float that holds them."""
        if (dtype := self.common_type(values)).is_float:
            return dtype
        types = [dtype] if dtype == dt.INT64 else data_types(values)  # A bool and a Python integer meet in int64.
        return reduce(dt.promote, [dt.promote(each, dt.FLOAT16) for each in types] or [dt.FLOAT32])

    def quotient_type(self, values: Sequence[Value]) -> DType | None:
        """The type of `/` on integers, or None if it is refused: for indices, a slip for `//` is the likelier."""
        return dt.FLOAT64 if data_types(values) else None

    def boolean_type(self, op: Op, values: Sequence[Value]) -> DType:
        """The type of arithmetic on conditions."""
        if not data_types(values):
            return INDEX
        return {Op.ADD: dt.BOOL, Op.MUL: dt.BOOL, Op.SUB: dt.INT32}.get(op, dt.INT8)

    def total_type(self, dtype: DType) -> DType:
        """The type of a sum or a product over a range."""
        return dtype if dtype.is_float else dt.UINT64 if dtype.is_unsigned else dt.INT64

    def stored_type(self, value: Expr) -> DType:
        """The type of a tensor that holds an index."""
        return dt.INT32 if fits(value, dt.INT32) or _wraps_as_int32(value) else dt.INT64


NUMPY = Rules()
_in_force: ContextVar[Rules | None] = ContextVar("rules", default=None)
of_formula = _in_force.get  # None outside formulas.
claims: list[Callable[[], Rules | None]] = []  # Each may name the rules of the code that is running outside a formula.


def rules() -> Rules:
    if found := _in_force.get():
        return found
    for claim in claims:
        if found := claim():
            return found
    return NUMPY


@contextmanager
def following(others: Rules) -> Iterator[None]:
    token = _in_force.set(others)
    try:
        yield
    finally:
        _in_force.reset(token)


def fits(value: Value, dtype: DType) -> bool:
    """Whether an integer type holds every value that this can have."""
    least, most = (value.lo, value.hi) if isinstance(value, Expr) else (value, value)
    low, high = dtype.limits
    return bool(low <= least and most <= high)


def has_type(node: Expr) -> bool:
    if node.dtype == dt.BOOL:
        return node.reads_data or any(variable.dtype != INDEX for variable in node.vars)
    return node.dtype != INDEX


def data_types(values: Sequence[Value]) -> list[DType]:
    """The types of the data among `values`, including integers that have become part of an index."""
    nodes = [value for value in values if isinstance(value, Expr)]
    inside = [part.args[0] for node in nodes for part in _index_parts(node) if part.op is Op.CAST]
    return [node.dtype for node in (*nodes, *inside) if has_type(node)]


def _of_numbers(values: Sequence[Value]) -> DType:
    """float32, unless that would make a number zero or infinite."""
    numbers = [value for value in values if isinstance(value, float) and 0 < abs(value) < math.inf]
    return dt.FLOAT32 if all(0 < abs(dt.FLOAT32.convert(number)) < math.inf for number in numbers) else dt.FLOAT64


def _beside_indices(dtype: DType, indices: Sequence[Expr]) -> DType:
    if dtype == dt.INT64 or (dtype in (dt.UINT32, dt.UINT64) and all(fits(each, dtype) for each in indices)):
        return dtype
    if dtype == dt.UINT64:
        negative = next(each for each in indices if not fits(each, dtype))
        if negative.lo >= 0:
            return dtype  # A symbolic size has no upper bound, but it is an int64.
        raise DefinitionError(f"`{negative}` may be negative, so no integer holds both it and a uint64; cast either")
    # An index is exact, and keeps the form in which `starts[i] + k` is seen to run through memory.
    return dt.INT64 if dtype == dt.UINT32 else INDEX


def _index_parts(value: Expr) -> list[Expr]:
    """An index and the indices that it is made of."""
    found: dict[Expr, None] = {}
    pending = [value]
    while pending:
        if (node := pending.pop()).dtype == INDEX and node not in found:
            found[node] = None
            pending += node.args if node.op is not Op.CAST else ()
    return list(found)


def _wraps_as_int32(value: Expr) -> bool:
    """Whether it is int32 data with indices and numbers that all fit that type, which is int32 in NumPy too."""
    return dt.INT32 in data_types([value]) and all(map(_adds_only_int32, _index_parts(value)))


def _adds_only_int32(part: Expr) -> bool:
    if part.op is Op.CAST or not data_types([part]):
        return fits(part, dt.INT32)
    terms, constant = index.terms_of(part)
    without_data = {term: factor for term, factor in terms.items() if not data_types([term])}
    return all(fits(number, dt.INT32) for number in (*terms.values(), *index.range_of(without_data, constant)))
