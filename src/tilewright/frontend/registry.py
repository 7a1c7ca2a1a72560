"""Which function converts each operator. A converter's signature says what it supports."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from tilewright.caching import cached_property

if TYPE_CHECKING:  # A model whose kernel is in the cache is never converted.
    from tilewright.graph import Value

Function = TypeVar("Function", bound=Callable[..., Any])

MICROSOFT = "com.microsoft"  # The domain of ONNX Runtime's own operators.
OUTPUT_COUNT = "outputs"  # The keyword through which a converter learns how many outputs its node has.

#: Marks a list that older opsets give as an attribute, and newer ones as an input. A translation gets it either way.
Numbers = Annotated[Sequence[Any], "known at import"]
#: The same, for a list whose entries may follow from open sizes.
Sizes = Annotated[Sequence[Any], "known at a call"]


@dataclass(frozen=True, eq=False)
class Converter:
    function: Callable[..., Any]
    since: int
    is_builtin: bool  # A built-in one makes calls in the graph. A user's writes formulas, and is one call there.
    shared: type | None = None  # A dataclass of more attributes, which the function takes by `**`.

    def translate(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Value]:
        from tilewright.graph import as_sizes, call_several
        from tilewright.graph.layout.calls import LayoutAware
        from tilewright.graph.measuring import ANY_SIGN
        from tilewright.graph.values import as_list

        if self.is_builtin:
            arguments = list(inputs)
            for position, (name, value) in enumerate(zip(self.signature.parameters, inputs, strict=False)):
                if value and self.takes(name, Sizes):
                    arguments[position] = as_sizes(value, ANY_SIGN) if value.size != 0 else []
                elif value and self.takes(name, Numbers):
                    arguments[position] = value.numbers() if value.size != 0 else []
            return as_list(self.function(*arguments, **attributes))
        # An attribute that is a subgraph is a function that gives its outputs. Those become operands too.
        subgraphs = {name: attribute() for name, attribute in attributes.items() if callable(attribute)}

        def write_formulas(stored_inputs: list[Any], *stored_outputs: list[Any]) -> Any:
            getters = {name: outputs.copy for name, outputs in zip(subgraphs, stored_outputs, strict=True)}
            return self.function(*stored_inputs, **{**attributes, **getters})

        return call_several(LayoutAware(write_formulas), list(inputs), *subgraphs.values())

    @cached_property
    def is_foreign(self) -> bool:
        """Whether its code is outside this package."""
        written = self.function.func if isinstance(self.function, partial) else self.function
        return not self.is_builtin or not written.__module__.startswith("tilewright.")

    @cached_property
    def signature(self) -> inspect.Signature:
        own = inspect.signature(self.function, eval_str=True)
        if self.shared is None:
            return own
        named = [each for each in own.parameters.values() if each.kind is not each.VAR_KEYWORD]
        return inspect.Signature([*named, *inspect.signature(self.shared).parameters.values()])

    @cached_property
    def attributes(self) -> set[str]:
        parameters = self.signature.parameters.items()
        lists = {name for name, _ in parameters if self.takes(name, Numbers) or self.takes(name, Sizes)}
        return lists | {name for name, each in parameters if each.kind is each.KEYWORD_ONLY}

    def choices(self, attribute: str) -> tuple[Any, ...]:
        """The values that a `Literal` annotation allows; empty if any will do."""
        annotation = self.signature.parameters[attribute].annotation
        return typing.get_args(annotation) if typing.get_origin(annotation) is typing.Literal else ()

    def takes(self, parameter: str, kind: object) -> bool:
        annotation = self.signature.parameters[parameter].annotation
        return kind in (annotation, *typing.get_args(annotation))


_converters: dict[tuple[str, str], list[Converter]] = {}
_skips_foreign = ContextVar("skips_foreign", default=False)


def operator(op_type: str, *, domain: str = "", since: int = 1) -> Callable[[Function], Function]:
    """Register a converter for `op_type` from opset `since` on, over any that was registered before.

    Its positional parameters take the node's inputs, each a `Value`, or None if omitted. Its keyword-only
    parameters take the attributes: a node with any other, or with a value outside a `Literal` annotation, is
    refused. It returns a `Value`, a tensor or an array, or a list of them. It is called more than once for a node,
    first to learn the shapes of the results, so it should have no other effect.
    """

    def register(function: Function) -> Function:
        converter = Converter(function, since, is_builtin=False)
        _converters.setdefault((standard_name(domain), op_type), []).append(converter)
        return function

    return register


def translation(
    op_type: str, *given: Any, domain: str = "", since: int = 1, shared: type | None = None
) -> Callable[[Function], Function]:
    """As `operator`, for a built-in converter. That takes and returns values of the graph, and knows no layouts.

    One that serves several operators gets the `given` arguments before its inputs.
    """

    def register(function: Function) -> Function:
        converter = Converter(partial(function, *given), since, is_builtin=True, shared=shared)
        _converters.setdefault((domain, op_type), []).append(converter)
        return function

    return register


def standard_name(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def find_converter(domain: str, op_type: str, opset: int) -> Converter | None:
    """The last that was registered. Ours may be imported after a user's, and count as earlier."""
    fitting = [each for each in reversed(_converters.get((domain, op_type), ())) if each.since <= opset]
    foreign = [] if _skips_foreign.get() else [each for each in fitting if each.is_foreign]
    return next(iter(foreign or (each for each in fitting if not each.is_foreign)), None)


def has_foreign_converters() -> bool:
    return any(each.is_foreign for converters in list(_converters.values()) for each in converters)


@contextmanager
def built_in_only() -> Iterator[None]:
    token = _skips_foreign.set(True)
    try:
        yield
    finally:
        _skips_foreign.reset(token)


def supported_operators(domain: str = "") -> list[str]:
    """The names of the operators that have a converter in `domain`; by default, in ONNX's own."""
    return sorted(op_type for each, op_type in _converters if each == standard_name(domain))
