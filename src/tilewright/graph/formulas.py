"""Turns a graph into formulas."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from tilewright.ir import Tensor


@dataclass(frozen=True, eq=False)
class Formulas:
    """A model as `te` tensors. Each operation's `attrs["node"]` names the node of the model that it came from."""

    inputs: Mapping[str, Tensor]
    constants: Mapping[Tensor, NDArray[Any]]
    outputs: Mapping[str, Tensor]

    @property
    def tensors(self) -> list[Tensor]:
        return [*self.inputs.values(), *self.constants, *self.outputs.values()]
