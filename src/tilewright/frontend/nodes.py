"""A model's graph as plain Python data, apart from the file format."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilewright.errors import ModelImportError
from tilewright.frontend.registry import Converter
from tilewright.ir.dtype import DType
from tilewright.ops.sources import Array

_NAMES_SHOWN = 8


@dataclass(frozen=True)
class TypeRule:
    """What the standard says of one input: its possible types, and a label shared by inputs that have the same one."""

    label: str
    dtypes: frozenset[DType]


@dataclass(frozen=True, eq=False)
class OnnxNode:
    name: str
    op_type: str
    inputs: Sequence[str]  # An omitted one is "".
    outputs: Sequence[str]
    attributes: Mapping[str, Any]
    converter: Converter | None  # None if the node is unsupported.
    type_rules: Sequence[TypeRule] = ()  # One for each input of a standard operator.

    @property
    def reads(self) -> list[str]:
        """The values that it or its subgraphs read."""
        bodies = [body for body in self.attributes.values() if isinstance(body, Body)]
        return [name for name in self.inputs if name] + [name for body in bodies for name in body.free]


@dataclass(frozen=True, eq=False)
class Body:
    """A graph or a subgraph. `nodes` are those that the outputs need, producers first."""

    nodes: Sequence[OnnxNode]
    initializers: Mapping[str, Array]
    outputs: Sequence[str]
    free: Sequence[str]  # Names that it reads and does not define: inputs, or values of an enclosing graph.


@dataclass
class Problems:
    """Everything that stops an import, gathered so that the user learns of all of it at once."""

    model: str
    places: dict[str, dict[str, None]] = field(default_factory=dict)

    def add(self, reason: str, place: str) -> None:
        self.places.setdefault(reason, {})[place] = None

    def copy(self) -> Problems:
        return Problems(self.model, {reason: dict(places) for reason, places in self.places.items()})

    def raise_if_any(self) -> None:
        if self.places:
            raise self.error()

    def error(self) -> ModelImportError:
        lines = []
        for reason, places in self.places.items():
            more = f" and {len(places) - _NAMES_SHOWN} more" if len(places) > _NAMES_SHOWN else ""
            lines.append(f"  {reason}: at {', '.join(map(repr, list(places)[:_NAMES_SHOWN]))}{more}")
        return ModelImportError("\n".join([f"the model {self.model!r} cannot be imported:", *lines]))
