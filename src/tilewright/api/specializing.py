"""Code for the calls that one kernel cannot serve, built for just the sizes or values that it needs as numbers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from tilewright import display
from tilewright.api.builder import Builder, own_copy
from tilewright.api.definition import Definition, unmet
from tilewright.caching import Recent
from tilewright.devices import device_of
from tilewright.errors import CallError, DefinitionError, ScheduleError
from tilewright.frontend import Model
from tilewright.frontend.model import ValuesNeeded
from tilewright.graph.formulas import Formulas
from tilewright.ir import Expr
from tilewright.ir.sizes import MAX_SIZE
from tilewright.ir.structure import template_of
from tilewright.program import ProgramSchedule
from tilewright.runtime import Kernel
from tilewright.runtime.arrays import as_sequence, check_count, in_order
from tilewright.schedule import Schedule

KEPT_KERNELS = 64
KEPT_MODELS = 8  # Each has its own copy of the weights.

Feeds = Mapping[str, Any]
Outputs = Sequence[object] | None


class Variants(ABC):
    """The kernels of one computation, of which the latest few are kept. None is built for a call that it refuses."""

    optional_inputs: frozenset[str] = frozenset()

    def __init__(self, input_names: Sequence[str], builder: Builder, kept: int) -> None:
        self.input_names, self._builder = list(input_names), builder
        self._takes_open_sizes = device_of(builder.target).takes_open_sizes
        self._kernels = Recent[Kernel](kept)

    @abstractmethod
    def most_open(self) -> Kernel | None:
        """The kernel that needs no size as a number, if there can be one."""

    def listings(self) -> dict[str, Callable[[], str]]:
        """What can be shown without any code."""
        return {}

    def route(
        self, inputs: Sequence[object], outputs: Outputs = None, fixed: bool = False
    ) -> tuple[Kernel, list[object]] | None:
        """The kernel for a call and the inputs that it takes, or None if no other than the most open one would do."""
        check_count(inputs, self.input_names, "input")
        feeds = dict(zip(self.input_names, inputs, strict=True))
        kernel = self._kernel_for(feeds, outputs, fixed)
        return None if kernel is None else (kernel, [feeds[parameter.name] for parameter in kernel.inputs])

    def run(self, inputs: Feeds) -> dict[str, Any]:
        """For a call that the most open kernel cannot take."""
        if not isinstance(inputs, Mapping) or self.optional_inputs.isdisjoint(inputs):
            inputs = dict(zip(self.input_names, in_order(inputs, self.input_names, self.input_names), strict=True))
        kernel = self._kernel_for(inputs, None, False)
        assert kernel is not None
        return kernel.run({parameter.name: inputs[parameter.name] for parameter in kernel.inputs})

    @abstractmethod
    def _kernel_for(self, feeds: Feeds, outputs: Outputs, fixed: bool) -> Kernel | None:
        """It has every size `fixed`, or as few as can be."""


class DefinitionVariants(Variants):
    def __init__(self, definition: Definition, builder: Builder) -> None:
        if isinstance(builder.wanted, Schedule):
            builder = replace(builder, wanted=own_copy(builder.wanted))
        super().__init__([definition.names[tensor] for tensor in definition.inputs], builder, KEPT_KERNELS)
        own_arrays = {tensor: array.copy() for tensor, array in definition.constants.items()}
        self._definition = replace(definition, constants=own_arrays)
        self._integers = {definition.names[box]: size for box, size in definition.numbers.items()}
        self._needs_all_sizes = not self._takes_open_sizes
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

    def _kernel_for(self, feeds: Feeds, outputs: Outputs, fixed: bool) -> Kernel | None:
        fixed = fixed or self._needs_all_sizes
        # Solving for the sizes costs more than a small kernel does, so the key is all that they follow from.
        shapes = [_shape_or_integer(value, name in self._integers) for name, value in feeds.items()]
        key = (*shapes, outputs and tuple(map(_shape_or_integer, outputs)), fixed)
        sizes = self._needed.get(key, lambda: self._needed_sizes(feeds, outputs, fixed))
        return self._at(sizes) if sizes else None

    def with_every_size(self, value: int) -> Kernel:
        return self._at(dict.fromkeys(self._definition.dag.sizes, value))

    def _at(self, sizes: Mapping[Expr, int]) -> Kernel:
        return self._kernels.get(
            frozenset((id(size), value) for size, value in sizes.items()),
            lambda: _for_other_stages(self._builder, ProgramSchedule).kernel(self._definition.at(sizes), True),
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


class ModelVariants(Variants):
    """The model itself knows what a call needs fixed. It is converted only once that is asked."""

    def __init__(self, model: Model, builder: Builder) -> None:
        super().__init__(model.input_names, builder, KEPT_MODELS)
        self._model, self._has_open_kernel = model, True
        self.optional_inputs = frozenset(entry.name for entry in model.optional_inputs)

    def most_open(self) -> Kernel | None:
        try:
            if self._model.is_concrete:
                return self._builder.model_kernel(self._model)
        except ValuesNeeded:
            pass
        self._has_open_kernel = False
        return None

    def _kernel_for(self, feeds: Feeds, outputs: Outputs, fixed: bool) -> Kernel | None:
        formulas = self._model.bind(feeds)
        if self._has_open_kernel and self.optional_inputs.isdisjoint(feeds) and formulas is self._model.specialize():
            return None
        return self._kernels.get(formulas, lambda: self._build(formulas, feeds, outputs))

    def _build(self, formulas: Formulas, feeds: Feeds, outputs: Outputs) -> Kernel:
        definition = Definition.of_formulas(formulas)
        definition.sizes_for([feeds[name] for name in formulas.inputs], outputs)
        builder = (
            _for_other_stages(self._builder, Schedule | ProgramSchedule) if self._has_open_kernel else self._builder
        )
        return builder.kernel(definition, True)


def _for_other_stages(builder: Builder, unfit: Any) -> Builder:
    """A schedule of the `unfit` kinds suits only the stages that it was made for, so records take its place."""
    return replace(builder, wanted=None) if isinstance(builder.wanted, unfit) else builder


class Deferred:
    """Called like a kernel, where no code can be made before a call says what some sizes or values are."""

    def __init__(self, variants: Variants) -> None:
        self.variants, self._listings = variants, variants.listings()

    def __call__(self, *inputs: object, out: object = None) -> Any:
        kernel, passed = self._route(inputs, None if out is None else as_sequence(out))
        return kernel(*passed, out=out)

    def run(self, inputs: Feeds) -> dict[str, Any]:
        """Call with the inputs by name, and return the outputs by name."""
        return self.variants.run(inputs)

    def specialize(self, *inputs: object) -> Kernel:
        """The kernel of fixed sizes for a call with these inputs. It can be printed, timed and saved."""
        return self._route(inputs, fixed=True)[0]

    def source(self, kind: str = "llvm") -> str:
        if kind not in self._listings:
            self._refuse(f"has no {kind!r} listing")
        return self._listings[kind]()

    def save(self, path: object) -> None:
        self._refuse("cannot be saved")

    def __repr__(self) -> str:
        return f"<Kernel ({', '.join(self.variants.input_names)}), built when a call gives its sizes>"

    def _repr_html_(self) -> str:
        listings = (display.listing(kind, listing()) for kind, listing in self._listings.items())
        return display.panel(repr(self)[1:-1], *listings)

    def _route(
        self, inputs: Sequence[object], outputs: Outputs = None, fixed: bool = False
    ) -> tuple[Kernel, list[object]]:
        found = self.variants.route(inputs, outputs, fixed)
        assert found is not None
        return found

    def _refuse(self, problem: str) -> NoReturn:
        raise CallError(
            f"this kernel is built only when a call gives its sizes, so it {problem}; use kernel.specialize(*inputs)"
        )
