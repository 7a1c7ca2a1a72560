"""Kernels whose sizes are not known until they are called."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from tilewright import display
from tilewright.api.builder import Builder, own_copy
from tilewright.api.definition import Definition, positions_in
from tilewright.caching import Recent
from tilewright.errors import CallError, ScheduleError
from tilewright.frontend import Model
from tilewright.graph.formulas import Formulas
from tilewright.ir import Dag, Expr, Tensor, with_sign
from tilewright.ir import dtype as dt
from tilewright.ir.symbolic import Signature, passed_arrays
from tilewright.program import ProgramSchedule
from tilewright.runtime import Kernel
from tilewright.runtime.arrays import as_sequence, check_count, in_order
from tilewright.schedule import Schedule
from tilewright.schedule.carrying import carried
from tilewright.task import Task

KEPT_KERNELS = 64
KEPT_MODELS = 8  # Each has its own copy of the weights.


class Specializing(ABC):
    """Called like a kernel. It builds one at the first call with each set of sizes, and keeps the latest few."""

    def __init__(self, input_names: Sequence[str], kept: int, listings: Mapping[str, Callable[[], str]]) -> None:
        self._input_names, self._listings = list(input_names), listings
        self._kernels = Recent[Kernel](kept)

    def __call__(self, *inputs: object, out: object = None) -> Any:
        kernel, arrays = self.kernel_for(inputs, out)
        return kernel(*arrays, out=out)

    def run(self, inputs: Mapping[str, object]) -> dict[str, Any]:
        """Call with the inputs by name, and return the outputs by name."""
        kernel, arrays = self.kernel_for(in_order(inputs, self._input_names, self._input_names), None)
        return kernel.run({parameter.name: array for parameter, array in zip(kernel.inputs, arrays, strict=True)})

    def specialize(self, *inputs: object) -> Kernel:
        """The kernel of fixed sizes that a call with these inputs would run. It can be printed, timed and saved."""
        return self.kernel_for(inputs, None)[0]

    def source(self, kind: str = "llvm") -> str:
        if kind not in self._listings:
            self._refuse(f"has no {kind!r} listing")
        return self._listings[kind]()

    def save(self, path: object) -> None:
        self._refuse("cannot be saved")

    def __repr__(self) -> str:
        return f"<Kernel ({', '.join(self._input_names)}), built for each shape at its first call>"

    def _repr_html_(self) -> str:
        listings = (display.listing(kind, listing()) for kind, listing in self._listings.items())
        return display.panel(repr(self)[1:-1], *listings)

    def _refuse(self, problem: str) -> NoReturn:
        raise CallError(f"a kernel whose sizes are not fixed {problem}; use kernel.specialize(*inputs)")

    @abstractmethod
    def kernel_for(self, inputs: Sequence[object], out: object) -> tuple[Kernel, Sequence[object]]:
        """The kernel for a call, and what to pass to it."""


class Symbolic:
    """A definition with symbolic sizes or scalar parameters, some of whose placeholders may be constants."""

    def __init__(self, signature: Signature, constants: Mapping[Tensor, Any]) -> None:
        self.signature = signature
        self.constants = {tensor: np.asanyarray(with_sign(array)).copy() for tensor, array in constants.items()}
        #: What a call passes.
        self.inputs = [entry for entry in signature.inputs if entry not in constants]
        self.input_names = [signature.dag.name_of(x) if isinstance(x, Tensor) else x.name for x in self.inputs]

    def sizes(self, inputs: Sequence[object], out: object = None) -> dict[Expr, int]:
        values = dict([*self.constants.items(), *zip(self.inputs, inputs, strict=True)])
        shapes = dict(zip(self.signature.dag.outputs, _shapes(out), strict=False))
        return self.signature.sizes_for([values[entry] for entry in self.signature.inputs], shapes)

    def at(self, sizes: Mapping[Expr, int], schedule: Schedule | None = None) -> tuple[Definition, Schedule | None]:
        tensors, copies = self.signature.specialize(sizes, also=schedule.outputs if schedule else ())
        constants = {copies[tensor]: array for tensor, array in self.constants.items()}
        return Definition.of_dag(Dag(tensors), constants), schedule and carried(schedule, copies)


def _shapes(out: object) -> tuple[tuple[int, ...], ...]:
    return () if out is None else tuple(map(np.shape, as_sequence(out)))


class SymbolicKernel(Specializing):
    def __init__(self, symbolic: Symbolic, builder: Builder) -> None:
        if isinstance(builder.wanted, ProgramSchedule):
            raise ScheduleError("a program's schedule is for fixed sizes, and these tensors have symbolic ones")
        self._symbolic, self._builder, dag = symbolic, builder, symbolic.signature.dag
        self._by_hand = own_copy(builder.wanted) if isinstance(builder.wanted, Schedule) else None
        listings = {"dag": dag.__str__}
        if self._by_hand:
            loops = builder.loops(Task(dag, builder.target, positions_in(dag, symbolic.constants)))
            listings |= {"loops": lambda: loops, "schedule": self._by_hand.to_python}
        super().__init__(symbolic.input_names, KEPT_KERNELS, listings)

    def build_at(self, sizes: Mapping[Expr, int]) -> Kernel:
        definition, schedule = self._symbolic.at(sizes, self._by_hand)
        builder = replace(self._builder, wanted=schedule) if schedule else self._builder
        return builder.kernel(definition, from_nearest=True)

    def kernel_for(self, inputs: Sequence[object], out: object) -> tuple[Kernel, Sequence[object]]:
        check_count(inputs, self._input_names, "input")
        # Solving for the sizes costs more than a small kernel does, so the key is all that they follow from.
        key = (*map(_sizing, self._symbolic.inputs, inputs), _shapes(out))
        kernel = self._kernels.get(key, lambda: self.build_at(self._symbolic.sizes(inputs, out)))
        return kernel, passed_arrays(self._symbolic.inputs, inputs)


def _sizing(entry: Tensor | Expr, value: Any) -> object:
    if isinstance(entry, Tensor):
        return np.shape(value)
    return int(value) if entry.dtype == dt.INDEX and isinstance(value, int | np.integer) else type(value)


class ModelKernel(Specializing):
    def __init__(self, model: Model, builder: Builder) -> None:
        super().__init__(model.input_names, KEPT_MODELS, {})
        self._model, self._builder = model, builder

    def run(self, inputs: Mapping[str, object]) -> dict[str, Any]:
        """An optional input that is given replaces its initializer, in code that is built for such calls."""
        if not isinstance(inputs, Mapping) or not self._model.overridden(inputs):
            return super().run(inputs)
        return self._kernel(self._model.bind(inputs)).run(inputs)

    def kernel_for(self, inputs: Sequence[object], out: object) -> tuple[Kernel, Sequence[object]]:
        check_count(inputs, self._input_names, "input")
        feeds = dict(zip(self._input_names, inputs, strict=True))
        formulas = self._model.bind(feeds)
        return self._kernel(formulas), [feeds[name] for name in formulas.inputs]

    def _kernel(self, formulas: Formulas) -> Kernel:
        build = self._builder.kernel
        return self._kernels.get(formulas, lambda: build(Definition.of_formulas(formulas), from_nearest=True))


def accept_optional_inputs(kernel: Kernel, model: Model, builder: Builder) -> None:
    """`kernel` has the model's initializers built in, so a call that replaces one goes to other code."""
    if model.optional_inputs:
        if isinstance(builder.wanted, Schedule | ProgramSchedule):  # It fits only the graph that it was made for.
            builder = replace(builder, wanted=None)
        kernel.optional_inputs = frozenset(entry.name for entry in model.optional_inputs)
        kernel.run_with_optional = ModelKernel(model, builder).run
