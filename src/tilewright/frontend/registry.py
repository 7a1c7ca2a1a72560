"""Which function converts each operator. A converter's signature says what it supports."""

import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from tilewright.caching import cached_property
from tilewright.ir.dtype import DType

Function = TypeVar("Function", bound=Callable[..., Any])

OUTPUT_COUNT = "outputs"  # The keyword through which a converter learns how many outputs its node has.


@dataclass(frozen=True, eq=False)
class Converter:
    function: Callable[..., Any]
    since: int

    @property
    def is_builtin(self) -> bool:
        return self.function.__module__.startswith("tilewright.")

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
    refused. It returns a `Value`, a tensor or an array, or a list of them.
    """

    def register(function: Function) -> Function:
        _converters.setdefault((standard_name(domain), op_type), []).append(Converter(function, since))
        return function

    return register


def standard_name(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def find_converter(domain: str, op_type: str, opset: int) -> Converter | None:
    return next((each for each in reversed(_converters.get((domain, op_type), ())) if each.since <= opset), None)


def supported_operators(domain: str = "") -> list[str]:
    return sorted(op_type for each, op_type in _converters if each == standard_name(domain))
