"""Gives a call its sizes, or says what is wrong with them."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from tilewright.errors import CallError, SizeError
from tilewright.ir import Expr
from tilewright.ir.sizes import MAX_SIZE, Requirement
from tilewright.runtime.arithmetic import LIMIT
from tilewright.runtime.arrays import check_count, check_dtype, label_of, view_of
from tilewright.runtime.artifact import Parameter
from tilewright.runtime.extents import Extents, Sized
from tilewright.runtime.solving import Solver

_REMEMBERED_CALLS = 128


class Sizing:
    """The sizes of calls with these inputs and outputs."""

    def __init__(
        self,
        sizes: Sequence[Expr],
        inputs: Sequence[Parameter],
        outputs: Sequence[Parameter],
        requirements: Sequence[Requirement] = (),
        workspace_bytes: int | Expr = 0,
    ) -> None:
        self.sizes, self._inputs, self._outputs, self._requirements = tuple(sizes), inputs, outputs, requirements
        self._parameters = [*inputs, *outputs]
        self.extents = extents = Extents(sizes, self._parameters, requirements, workspace_bytes)
        self._solver_given = cache(partial(Solver, sizes, self._parameters))
        self._solver = solver = self._solver_given(())
        self._remembered = lru_cache(_REMEMBERED_CALLS)(lambda *numbers: extents.at(solver.sizes(numbers)))

    def guess(self, arguments: Sequence[Any]) -> Sized | None:
        """Quick, as it reads only the dimensions that give sizes. None if something is wrong, which `check` names."""
        try:
            return self._remembered(*self._solver.numbers(arguments))
        except (AttributeError, CallError, IndexError, TypeError):
            return None

    def check(
        self, inputs: Sequence[object], outputs: Sequence[object] | None = None, given: Mapping[Any, int] = {}
    ) -> Sized:
        """The sizes that fit all these arguments. Those that are `given`, by variable or by name, are not sought."""
        known = self._by_variable(given)
        solver = self._solver_given(tuple(known))
        check_count(inputs, self._inputs, "input")
        if outputs is not None:
            check_count(outputs, self._outputs, "output")
        elif solver.needs_outputs:
            [name, *_] = [size.name for size in Solver(self.sizes, self._inputs, tuple(known)).missing]
            raise CallError(f"no input's shape gives {name!r}; pass `out`, or list it among the tensors")
        arguments = list(map(_argument, [*inputs, *(outputs or ())], self._parameters))
        sizes = solver.sizes([*solver.numbers(arguments), *known.values()])
        self._check_ranges(solver, sizes)
        values = self.extents.arithmetic(sizes)
        self._check_shapes(solver, values, arguments)
        if (sized := self.extents.at(sizes)) is None:
            raise self._refusal(solver, values)
        return sized

    def parameters_at(self, sized: Sized) -> list[Parameter]:
        """The inputs and then the outputs, with numbers for their shapes."""
        value = dict(zip(self.extents.table, sized.table.tolist(), strict=True))
        return [
            Parameter(each.name, tuple(value[slot] for slot in shape), each.dtype, each.role)
            for each, shape in zip(self._parameters, self.extents.shapes, strict=True)
        ]

    def explained(self, sized: Sized) -> str:
        """The sizes of a call, and where they come from."""
        return self._told(self._solver, sized.sizes, self.sizes)

    def _by_variable(self, given: Mapping[Any, int]) -> dict[Expr, int]:
        known: dict[Expr, int] = {}
        for key, value in given.items():
            sizes = [size for size in self.sizes if size is key or (isinstance(key, str) and size.name == key)]
            if not sizes:
                raise CallError(f"the kernel has no size {key!r}; it has {[size.name for size in self.sizes]}")
            known |= dict.fromkeys(sizes, _integer(value, f"the size {key!r}"))
        return known

    def _check_ranges(self, solver: Solver, sizes: Sequence[int]) -> None:
        for size, least, value in zip(self.sizes, self.extents.least, sizes, strict=True):
            if abs(value) > MAX_SIZE:
                raise SizeError(f"{self._told(solver, sizes, [size])}, but sizes are limited to {MAX_SIZE:,}")
            if value < least:
                raise SizeError(f"{self._told(solver, sizes, [size])}, but must be at least {least}")

    def _check_shapes(self, solver: Solver, values: Sequence[int], arguments: Sequence[Any]) -> None:
        wanted = zip(self._parameters, self.extents.shapes, self.extents.integers, strict=True)
        for argument, (parameter, slots, integer) in zip(arguments, wanted, strict=False):
            if integer is not None and parameter.size is not None and argument != values[integer]:
                causes = self._told(solver, values, parameter.size.vars)
                raise SizeError(f"{label_of(parameter)} is {argument}, but must be {values[integer]}, as {causes}")
            for dimension, (extent, slot) in enumerate(zip(parameter.shape, slots, strict=True)):
                if argument.shape[dimension] != values[slot]:
                    problem = f"dimension {dimension} of {label_of(parameter)} is {argument.shape[dimension]}"
                    problem += f", but must be {values[slot]} to fit the shape {parameter.shape}"
                    if isinstance(extent, Expr):
                        problem += f", where {self._told(solver, values, extent.vars)}"
                    raise SizeError(problem)

    def _refusal(self, solver: Solver, values: Sequence[int]) -> SizeError:
        for requirement, slot in zip(self._requirements, self.extents.conditions, strict=True):
            if not values[slot]:
                causes = self._told(solver, values, requirement.condition.vars)
                return SizeError(requirement.reason + (causes and f", since {causes}"), requirement)
        causes = self._told(solver, values, self.sizes)
        for parameter, shape, slot in zip(self._parameters, self.extents.shapes, self.extents.bytes, strict=True):
            extents = tuple(values[each] for each in shape)
            if min(extents, default=0) < 0:
                return SizeError(f"{label_of(parameter)} would have shape {extents}, since {causes}")
            if values[slot] >= LIMIT:
                return SizeError(f"{label_of(parameter)} would be too large, with shape {extents}, since {causes}")
        return SizeError(f"the size of a tensor would overflow 64 bits, since {causes}")

    def _told(self, solver: Solver, values: Sequence[int], sizes: Iterable[Expr]) -> str:
        wanted = set(sizes)
        return " and ".join(
            f"{size.name!r} is {value}" + (f" (from {origin})" if (origin := solver.origin(size)) else "")
            for size, value in zip(self.sizes, values, strict=False)
            if size in wanted
        )


def _argument(value: object, parameter: Parameter) -> Any:
    """An integer or an array, of the right type and rank."""
    if parameter.size is not None:
        return _integer(value, label_of(parameter))
    view = view_of(value, parameter)
    check_dtype(parameter, view.dtype)
    if view.ndim != len(parameter.shape):
        raise SizeError(f"{label_of(parameter)} must have shape {parameter.shape}, not {view.shape}")
    return view


def _integer(value: Any, label: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise CallError(f"{label} takes a whole number, not {value!r:.80}") from None


def with_integers(inputs: Sequence[Any], positions: Sequence[int]) -> list[Any]:
    """The inputs, with a rank-0 array for each that gives a size."""
    converted, arrays = list(inputs), dict[int, Any]()  # All of a decoder's past has one length.
    for position in positions:
        if (value := operator.index(inputs[position])) not in arrays:
            arrays[value] = np.array(value, np.int64)
        converted[position] = arrays[value]
    return converted
