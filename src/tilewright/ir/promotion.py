"""Which type a result has. The rules are NumPy 2's, unless `tilewright.legacy` has put TVM's in force.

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
from tilewright.ir.dtype import INDEX
from tilewright.ir.expr import Expr, Op

Value = Expr | int | float


class Rules:
    #: Whether a NumPy scalar has its type, and a number that a type cannot hold is refused instead of converted.
    strict = True

    def common_type(self, values: Sequence[Value]) -> str:
        """The type of a sum, an extreme or a choice of `values`."""
        nodes = [value for value in values if isinstance(value, Expr)]
        typed = [node.dtype for node in nodes if has_type(node)]
        has_fraction = any(isinstance(value, float) for value in values)
        if has_fraction or any(map(dt.is_float, typed)):
            dtype = reduce(dt.promote, data_types(values) or [_of_numbers(values)])
            return dtype if dt.is_float(dtype) else "float64"
        numbers = [value for value in values if isinstance(value, int)]
        indices = [node for node in nodes if node.dtype == INDEX]
        if not typed and (numbers or indices):
            return "uint64" if any(number >= 2**63 for number in numbers) and not indices else INDEX
        dtype = reduce(dt.promote, typed, "bool")
        if indices:
            return _beside_indices(dtype, indices)
        return "int64" if dtype == "bool" and numbers else dtype

    def function_type(self, values: Sequence[Value]) -> str:
        """The type of a function such as `exp`: for integers, the narrowest float that holds them."""
        if dt.is_float(dtype := self.common_type(values)):
            return dtype
        types = [dtype] if dtype == "int64" else data_types(values)  # A bool and a Python integer meet in int64.
        return reduce(dt.promote, [dt.promote(each, "float16") for each in types] or ["float32"])

    def quotient_type(self, values: Sequence[Value]) -> str | None:
        """The type of `/` on integers, or None if it is refused: for indices, a slip for `//` is the likelier."""
        return "float64" if data_types(values) else None

    def boolean_type(self, op: Op, values: Sequence[Value]) -> str:
        """The type of arithmetic on conditions."""
        if not data_types(values):
            return INDEX
        return {Op.ADD: "bool", Op.MUL: "bool", Op.SUB: "int32"}.get(op, "int8")

    def total_type(self, dtype: str) -> str:
        """The type of a sum or a product over a range."""
        return dtype if dt.is_float(dtype) else "uint64" if dtype in dt.UNSIGNED else "int64"

    def stored_type(self, value: Expr) -> str:
        """The type of a tensor that holds an index."""
        return "int32" if fits(value, "int32") or _wraps_as_int32(value) else "int64"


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


def fits(value: Value, dtype: str) -> bool:
    """Whether an integer type holds every value that this can have."""
    least, most = (value.lo, value.hi) if isinstance(value, Expr) else (value, value)
    low, high = dt.integer_range(dtype)
    return bool(low <= least and most <= high)


def has_type(node: Expr) -> bool:
    if node.dtype == "bool":
        return node.reads_data or any(variable.dtype != INDEX for variable in node.vars)
    return node.dtype != INDEX


def data_types(values: Sequence[Value]) -> list[str]:
    """The types of the data among `values`, including integers that have become part of an index."""
    nodes = [value for value in values if isinstance(value, Expr)]
    inside = [part.args[0] for node in nodes for part in _index_parts(node) if part.op is Op.CAST]
    return [node.dtype for node in (*nodes, *inside) if has_type(node)]


def _of_numbers(values: Sequence[Value]) -> str:
    """float32, unless that would make a number zero or infinite."""
    numbers = [value for value in values if isinstance(value, float) and 0 < abs(value) < math.inf]
    return "float32" if all(0 < abs(dt.convert(number, "float32")) < math.inf for number in numbers) else "float64"


def _beside_indices(dtype: str, indices: Sequence[Expr]) -> str:
    if dtype == "int64" or (dtype in ("uint32", "uint64") and all(fits(each, dtype) for each in indices)):
        return dtype
    if dtype == "uint64":
        negative = next(each for each in indices if not fits(each, dtype))
        if negative.lo >= 0:
            return dtype  # A symbolic size has no upper bound, but it is an int64.
        raise DefinitionError(f"`{negative}` may be negative, so no integer holds both it and a uint64; cast either")
    # An index is exact, and keeps the form in which `starts[i] + k` is seen to run through memory.
    return "int64" if dtype == "uint32" else INDEX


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
    return "int32" in data_types([value]) and all(map(_adds_only_int32, _index_parts(value)))


def _adds_only_int32(part: Expr) -> bool:
    if part.op is Op.CAST or not data_types([part]):
        return fits(part, "int32")
    terms, constant = index.terms_of(part)
    without_data = {term: factor for term, factor in terms.items() if not data_types([term])}
    return all(fits(number, "int32") for number in (*terms.values(), *index.range_of(without_data, constant)))
