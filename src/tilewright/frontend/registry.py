"""Which function converts each operator. A converter's signature says what it supports."""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tilewright.caching import cached_property
from tilewright.graph import Value, call_several
from tilewright.graph.layout.calls import LayoutAware
from tilewright.ir.dtype import DType

Function = TypeVar("Function", bound=Callable[..., Any])

OUTPUT_COUNT = "outputs"  # The keyword through which a converter learns how many outputs its node has.


@dataclass(frozen=True, eq=False)
class Converter:
    function: Callable[..., Any]
    since: int
    is_builtin: bool  # A built-in one makes calls in the graph. A user's writes formulas, and is one call there.

    def translate(self, inputs: Sequence[Value | None], attributes: Mapping[str, Any]) -> Value | list[Value]:
        if self.is_builtin:
            made: Value | list[Value] = self.function(*inputs, **attributes)
            return made
        # An attribute that is a subgraph is a function that gives its outputs. Those become operands too.
        subgraphs = {name: attribute() for name, attribute in attributes.items() if callable(attribute)}

        def write_formulas(stored_inputs: list[Any], *stored_outputs: list[Any]) -> Any:
            getters = {name: outputs.copy for name, outputs in zip(subgraphs, stored_outputs, strict=True)}
            return self.function(*stored_inputs, **{**attributes, **getters})

        return call_several(LayoutAware(write_formulas), list(inputs), *subgraphs.values())

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function, eval_str=True)

    @cached_property
    def attributes(self) -> dict[str, inspect.Parameter]:
        return {name: p for name, p in self.signature.parameters.items() if p.kind is p.KEYWORD_ONLY}

    def choices(self, attribute: str) -> tuple[Any, ...]:
        """The values that a `Literal` annotation allows; empty if any will do."""
        annotation = self.attributes[attribute].annotation
        return typing.get_args(annotation) if typing.get_origin(annotation) is typing.Literal else ()

    def takes_dtype(self, attribute: str) -> bool:
        annotation = self.attributes[attribute].annotation
        return DType in (annotation, *typing.get_args(annotation))


_converters: dict[tuple[str, str], list[Converter]] = {}


def operator(op_type: str, *, domain: str = "", since: int = 1) -> Callable[[Function], Function]:
    """Register a converter for `op_type` from opset `since` on, over any that was registered before.

    Its positional parameters take the node's inputs, each a `Value`, or None if omitted. Its keyword-only
    parameters take the attributes: a node with any other, or with a value outside a `Literal` annotation, is
    refused. It returns a `Value`, a tensor or an array, or a list of them. It is called more than once for a node,
    first to learn the shapes of the results, so it should have no other effect.
    """
    return _registering(standard_name(domain), op_type, since, is_builtin=False)


def translation(op_type: str, *, domain: str = "", since: int = 1) -> Callable[[Function], Function]:
    """As `operator`, for a built-in converter. That takes and returns values of the graph, and knows no layouts."""
    return _registering(domain, op_type, since, is_builtin=True)


def _registering(domain: str, op_type: str, since: int, is_builtin: bool) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        _converters.setdefault((domain, op_type), []).append(Converter(function, since, is_builtin))
        return function

    return register


def standard_name(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def find_converter(domain: str, op_type: str, opset: int) -> Converter | None:
    return next((each for each in reversed(_converters.get((domain, op_type), ())) if each.since <= opset), None)


def supported_operators(domain: str = "") -> list[str]:
    """The names of the operators that have a converter in `domain`; by default, in ONNX's own."""
    return sorted(op_type for each, op_type in _converters if each == standard_name(domain))
