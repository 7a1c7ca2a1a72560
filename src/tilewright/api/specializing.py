"""The variants of a list of tensors: code with numbers for some of its open sizes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.api.builder import Builder
from tilewright.api.compilation import own_copy
from tilewright.api.definition import Definition
from tilewright.api.variants import Feeds, Outputs, Variants
from tilewright.caching import Recent
from tilewright.errors import DefinitionError, ScheduleError
from tilewright.ir import Expr
from tilewright.ir.sizes import MAX_SIZE, needs_numbers, unmet
from tilewright.ir.structure import template_of
from tilewright.program import ProgramSchedule
from tilewright.runtime import Kernel
from tilewright.schedule import Schedule

KEPT_KERNELS = 64


class DefinitionVariants(Variants):
    def __init__(self, definition: Definition, builder: Builder) -> None:
        if isinstance(builder.wanted, Schedule):
            builder = replace(builder, wanted=own_copy(builder.wanted))
        super().__init__([definition.names[tensor] for tensor in definition.inputs], builder, KEPT_KERNELS)
        own_arrays = {tensor: array.copy() for tensor, array in definition.constants.items()}
        self._definition = replace(definition, constants=own_arrays)
        self._integers = {definition.names[box]: size for box, size in definition.numbers.items()}
        self._needs_all_sizes = not self._takes_open_sizes or needs_numbers(definition.dag)
        self._needed = Recent[dict[Expr, int]](KEPT_KERNELS)

    def most_open(self) -> Kernel | None:
        is_by_hand = isinstance(self._builder.wanted, Schedule)
        try:
            return None if self._needs_all_sizes else self._builder.kernel(self._definition)
        except (DefinitionError, ScheduleError):
            if not (is_by_hand or any(map(template_of, self._definition.dag.ops))):
                raise
        self._needs_all_sizes = True  # The user's own steps or code want numbers.
        return None

    def kernel_for(self, feeds: Feeds, outputs: Outputs = None, fixed: bool = False) -> Kernel | None:
        fixed = fixed or self._needs_all_sizes
        # Solving for the sizes costs more than a small kernel does, so the key is all that they follow from.
        shapes = [_shape_or_integer(value, name in self._integers) for name, value in feeds.items()]
        key = (*shapes, outputs and tuple(map(_shape_or_integer, outputs)), fixed)
        sizes = self._needed.get(key, lambda: self._needed_sizes(feeds, outputs, fixed))
        return self._at(sizes) if sizes else None

    def with_every_size(self, value: int) -> Kernel:
        return self._at(dict.fromkeys(self._definition.dag.sizes, value))

    def _at(self, sizes: Mapping[Expr, int]) -> Kernel:
        builder = self._builder
        if isinstance(builder.wanted, ProgramSchedule):  # It suits only the stages that it was made for.
            builder = replace(builder, wanted=None)
        return self._kernels.get(
            frozenset((id(size), value) for size, value in sizes.items()),
            lambda: builder.kernel(self._definition.at(sizes), True),
        )

    def listings(self) -> dict[str, Callable[[], str]]:
        listings = {"dag": self._definition.dag.__str__}
        if isinstance(wanted := self._builder.wanted, Schedule):  # A schedule that can never work is refused now.
            loops = self._builder.loops(self._definition, self._definition.task(self._builder.target).constants)
            listings |= {"loops": lambda: loops, "schedule": wanted.to_python}
        return listings

    def _needed_sizes(self, feeds: Feeds, outputs: Outputs, fixed: bool) -> dict[Expr, int]:
        """Open code counts in 64 bits. An integer that is too large for that is built in, where it is exact."""
        passed = {size: int(feeds[name]) for name, size in self._integers.items() if _is_integer(feeds[name])}
        large = {size: value for size, value in passed.items() if abs(value) > MAX_SIZE}
        rest = self._definition.at(large) if large else self._definition
        sizes = passed | rest.sizes_for([feeds[rest.names[tensor]] for tensor in rest.inputs], outputs)
        overflowing = {size for limit in unmet(rest.limits, sizes) for size in limit.condition.vars}
        return {size: value for size, value in sizes.items() if fixed or size in large or size in overflowing}


def _is_integer(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return not value.ndim and value.dtype.kind in "iu"
    return isinstance(value, int | np.integer)


def _shape_or_integer(value: Any, gives_size: bool = False) -> object:
    if gives_size and _is_integer(value):
        return int(value)
    return tuple(value.shape) if hasattr(value, "shape") else type(value)
