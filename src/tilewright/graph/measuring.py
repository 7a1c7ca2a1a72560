"""Sizes that depend on data. Each is a new open size, which a call finds as it runs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright import ops
from tilewright.graph.assumptions import Assumptions, in_force, scope_in_force
from tilewright.graph.building import call, flow_call
from tilewright.graph.elements import MAX_ELEMENTS, Elements
from tilewright.graph.formulas import lower
from tilewright.graph.layout.stored import stand_in
from tilewright.graph.values import Value, values_behind
from tilewright.ir import Expr, index, is_open
from tilewright.ir import dtype as dt
from tilewright.ops import flow

ANY_SIGN = -math.inf
_NOTHING = [((), dt.BOOL)]


def is_measured(value: Value) -> bool:
    """Whether a call must work its contents out. The alternative is a graph for each value of some small inputs."""
    if (assumptions := in_force()) is None or not (value.reads_data or value.follows_sizes):
        return False
    if value.follows_sizes:
        return assumptions.is_from_data(*_sizes_behind(value))
    if not (deciding := assumptions.root.deciding):
        return True
    sources = (each for each in values_behind([value]) if each.reads_data and (each.node is None or each.is_flow))
    return not deciding.issuperset(sources)


def is_signed(size: Any) -> bool:
    """Whether it was read from data, where it may mean more than a size, as -1 does to a reshape."""
    return isinstance(size, Expr) and size.lo < 0 and (scope := in_force()) is not None and size in scope.root.read


def measured(value: Value, least: float = 0) -> list[Any]:
    """The elements of a short list of integers. One that needs data is read, unless the same one has been already."""
    assumptions = scope_in_force()
    source = value if value.dtype == dt.INT64 else call(ops.cast, value, dtype=dt.INT64)
    elements, sizes, fresh = Elements(), list[Any](), dict[int, Expr]()
    tensor = _as_formulas(source, assumptions)
    for position, subscripts in enumerate(np.ndindex(source.shape)):
        element = elements.unfolded(tensor(*subscripts))
        if (size := None if element.reads_data else elements.whole(elements.with_indices(element))) is None:
            name = value.name if value.size == 1 else f"{value.name}[{position}]"
            if (size := assumptions.recalled(key := (element, least))) is None:
                size = fresh[position] = assumptions.new_size(name, least, key)
        sizes.append(index.as_size(size))
    elements.rely_on()
    if fresh:
        assumptions.root.read.update(fresh.values())
        parts = {"found": tuple(fresh.values()), "positions": tuple(fresh)}
        assumptions.finders += flow_call(flow.read_sizes, _NOTHING, source, **parts)
    return sizes


def named(value: Any, name: str, least: float = 0) -> Any:
    """One size that stands for an expression of others, which would slow every formula down if it were repeated."""
    if not is_open(value):
        return int(value)
    assumptions = scope_in_force()
    if (size := assumptions.recalled(key := (value, least))) is None:
        size = assumptions.new_size(name, least, key)
        assumptions.finders += flow_call(flow.name_sizes, _NOTHING, found=(size,), values=(value,))
    return size


def _as_formulas(value: Value, assumptions: Assumptions) -> Any:
    """Only as far back as values are short lists. What lies beyond has one placeholder, whoever asks."""

    def is_arithmetic(each: Value) -> bool:
        return each.node is not None and not each.is_flow and all(map(_is_short, (each, *each.operands)))

    near = values_behind([value], is_arithmetic)
    beyond = {value, *(operand for each in near for operand in each.operands)}.difference(near)
    stand_ins = assumptions.root.stand_ins
    stand_ins.update({each: stand_in(each) for each in beyond if each not in stand_ins})
    return lower([value], {each: stand_ins[each] for each in beyond})[0].tensor()


def _is_short(value: Value) -> bool:
    return not any(map(is_open, value.shape)) and bool(value.size <= MAX_ELEMENTS)


def _sizes_behind(value: Value) -> Sequence[Expr]:
    return [size for each in values_behind([value]) for size in (*each.shape, *(each.listed or ())) if is_open(size)]
