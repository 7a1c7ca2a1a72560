"""What a model's file says of itself, beyond what it computes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tilewright.ir import DType

#: A size, a named size or an unknown one, for each dimension. None if even the rank is unknown.
DeclaredShape = tuple[int | str | None, ...] | None


@dataclass(frozen=True)
class ModelMetadata:
    """What the exporter wrote about a model, under ONNX Runtime's names."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: Mapping[str, str]


@dataclass(frozen=True)
class Declaration:
    metadata: ModelMetadata
    ir_version: int
    outputs: Mapping[str, tuple[DType | None, DeclaredShape]]
    locations: tuple[str, ...]  # Of external data.

    def name(self, path: Path | None) -> str:
        return path.stem if path else self.metadata.graph_name or "model"
