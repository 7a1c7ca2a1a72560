"""A model's graph as plain Python data. Attributes and initializers are ONNX's protos until `loading` decodes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilewright.caching import cached_property
from tilewright.errors import ModelImportError
from tilewright.frontend.registry import Converter

_NAMES_SHOWN = 8


@dataclass(frozen=True, eq=False)
class OnnxNode:
    name: str
    domain: str
    op_type: str
    opset: int  # 0 if its domain is not imported.
    inputs: Sequence[str]  # An omitted one is "".
    outputs: Sequence[str]
    attributes: Mapping[str, Any] = field(default_factory=dict)  # A subgraph is a `Body`.
    converter: Converter | None = None  # It gets one once it is decoded and found to be supported.

    @cached_property
    def reads(self) -> list[str]:
        """The values that it or its subgraphs read."""
        bodies = [body for body in self.attributes.values() if isinstance(body, Body)]
        return [name for name in self.inputs if name] + [name for body in bodies for name in body.free]


@dataclass(frozen=True, eq=False)
class Body:
    """A graph or a subgraph. Once it is decoded, `nodes` are those that the outputs need, producers first."""

    nodes: Sequence[OnnxNode]
    initializers: Mapping[str, Any]  # None for one that is not read, or cannot be.
    outputs: Sequence[str]
    inputs: Mapping[str, int | None] = field(default_factory=dict)  # Of a subgraph, each with any declared rank.

    @cached_property
    def reads(self) -> dict[str, None]:
        return dict.fromkeys([*(name for node in self.nodes for name in node.reads), *self.outputs])

    @cached_property
    def free(self) -> list[str]:
        """Names that it reads and does not define: inputs, or values of an enclosing graph."""
        defined = {*self.inputs, *self.initializers, *(name for node in self.nodes for name in node.outputs)}
        return [name for name in self.reads if name not in defined]


@dataclass
class Problems:
    """Everything that stops an import, gathered so that the user learns of all of it at once."""

    model: str
    places: dict[str, dict[str, None]] = field(default_factory=dict)

    def add(self, reason: str, place: str) -> None:
        self.places.setdefault(reason, {})[place] = None

    def raise_if_any(self) -> None:
        if self.places:
            raise self.error()

    def error(self) -> ModelImportError:
        lines = []
        for reason, places in self.places.items():
            more = f" and {len(places) - _NAMES_SHOWN} more" if len(places) > _NAMES_SHOWN else ""
            lines.append(f"  {reason}: at {', '.join(map(repr, list(places)[:_NAMES_SHOWN]))}{more}")
        return ModelImportError("\n".join([f"the model {self.model!r} cannot be imported:", *lines]))
