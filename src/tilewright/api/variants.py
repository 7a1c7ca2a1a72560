"""Code for the calls that one kernel cannot serve, built for just the sizes or values that it needs as numbers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, cast

from tilewright import display
from tilewright.api.builder import Builder, compiling
from tilewright.caching import Recent
from tilewright.errors import CallError
from tilewright.frontend import Model
from tilewright.frontend.model import CallNeeded
from tilewright.runtime import Kernel, Parameter
from tilewright.runtime.arrays import as_sequence, check_count, in_order
from tilewright.runtime.session import HAS_NO_STATE, HAS_STATE, Held, Session, with_empty_state
from tilewright.runtime.stateful import StatefulKernel

if TYPE_CHECKING:  # A model whose kernel is in the cache is never converted.
    from tilewright.graph.formulas import Formulas

KEPT_MODELS = 8  # Each has its own copy of the weights.

Feeds = Mapping[str, Any]
Outputs = Sequence[object] | None


class Variants(ABC):
    """The kernels of one computation, of which the latest few are kept. None is built for a call that it refuses."""

    optional_inputs: frozenset[str] = frozenset()

    def __init__(self, input_names: Sequence[str], builder: Builder, kept: int) -> None:
        self.input_names, self._builder = list(input_names), builder
        self._takes_open_sizes = builder.takes_open_sizes
        self._kernels = Recent[Kernel](kept)

    @abstractmethod
    def most_open(self) -> Kernel | None:
        """The kernel that needs no size as a number, if there can be one."""

    def let_go(self) -> None:  # noqa: B027
        """Of what few calls will need, now that there is a most open kernel."""

    def with_way_out(self, kernel: Kernel) -> Kernel:
        """The kernel, told where to turn if it finds that it cannot serve a call."""
        return kernel

    def listings(self) -> dict[str, Callable[[], str]]:
        """What can be shown without any code."""
        return {}

    def route(
        self, inputs: Sequence[object], outputs: Outputs = None, fixed: bool = False
    ) -> tuple[Kernel, list[object]] | None:
        """The kernel for a call and the inputs that it takes, or None if no other than the most open one would do."""
        check_count(inputs, self.input_names, "input")
        feeds = dict(zip(self.input_names, inputs, strict=True))
        kernel = self.kernel_for(feeds, outputs, fixed)
        return None if kernel is None else (kernel, [feeds[parameter.name] for parameter in kernel.inputs])

    def run(self, inputs: Feeds) -> dict[str, Any]:
        """For a call that the most open kernel cannot take."""
        given = in_order(inputs, self.input_names, self.input_names, self.optional_inputs)
        inputs = dict(zip(self.input_names, given, strict=True)) | dict(inputs)
        kernel = self.kernel_for(inputs)
        assert kernel is not None
        return kernel.run({parameter.name: inputs[parameter.name] for parameter in kernel.inputs})

    @abstractmethod
    def kernel_for(self, feeds: Feeds, outputs: Outputs = None, fixed: bool = False) -> Kernel | None:
        """It has every size `fixed`, or as few as can be."""


class ModelVariants(Variants):
    """The model itself knows what a call needs fixed. It is converted only once that is asked."""

    def __init__(self, model: Model, builder: Builder) -> None:
        super().__init__(model.input_names, builder, KEPT_MODELS)
        self._model, self._has_open_kernel = model if self._takes_open_sizes else model.in_manner("static"), True
        self.optional_inputs = frozenset(entry.name for entry in model.optional_inputs)
        sources = [entry for entry in model.all_inputs if entry not in model.inputs]
        self.state = [Parameter(entry.name, entry.shape or (), entry.dtype, "input") for entry in sources]

    def step(self, inputs: Feeds, held: Held) -> tuple[dict[str, Any], Held]:
        """A session's call, where there is no most open kernel."""
        given = in_order(inputs, self.input_names, self.input_names, self.optional_inputs)
        declared = zip((entry.shape or () for entry in self._model.inputs), given, strict=True)
        held = held._replace(values=with_empty_state(held.values, self.state, declared))
        return cast(StatefulKernel, self.kernel_for({**inputs, **held.values})).step(inputs, held)

    def most_open(self) -> Kernel | None:
        if self._takes_open_sizes or all(entry.is_fixed for entry in self._model.all_inputs):
            with suppress(CallNeeded):
                return self._builder.model_kernel(self._model)
        self._has_open_kernel = False
        return None

    def let_go(self) -> None:
        self._model = self._model.without_weights()

    def kernel_for(self, feeds: Feeds, outputs: Outputs = None, fixed: bool = False) -> Kernel | None:
        if not all(each.name in feeds for each in self.state):
            raise CallError(HAS_STATE)
        formulas = self._model.bind(feeds, fixed or not self._takes_open_sizes)
        if self._has_open_kernel and self.optional_inputs.isdisjoint(feeds) and formulas is self._model.formulas():
            return None
        return self._kernels.get(formulas, lambda: self.with_way_out(self._build(formulas, feeds, outputs)))

    def careful(self, feeds: Feeds) -> Kernel:
        """For a call in which sizes from data turn out to be broadcast."""
        formulas = self._model.in_manner("careful").bind(feeds)
        return self._kernels.get(formulas, lambda: self._build(formulas, feeds, None))

    def with_way_out(self, kernel: Kernel) -> Kernel:
        kernel.careful = self.careful if kernel.artifact.findings else None
        return kernel

    @compiling()
    def _build(self, formulas: Formulas, feeds: Feeds, outputs: Outputs) -> Kernel:
        from tilewright.api.definition import Definition

        definition = Definition.of_formulas(formulas)
        definition.sizes_for([feeds[name] for name in formulas.inputs], outputs)
        builder = self._builder
        if self._has_open_kernel and builder.is_by_hand:  # A schedule suits only the stages that it was made for.
            builder = replace(builder, wanted=None)
        return builder.kernel(definition, True)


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

    def start(self, state: Feeds | None = None) -> Session:
        """A new session of a model with state."""
        if not (isinstance(self.variants, ModelVariants) and self.variants.state):
            raise CallError(HAS_NO_STATE)
        return Session(self.variants, state)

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
