"""What a converter gets for an attribute that is a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.errors import ModelImportError


class Misfit(Exception):
    """A graph's shapes do not fit together, which matters only if a call gets there."""


@dataclass(frozen=True)
class Subgraph:
    translate: Callable[[Sequence[Any], bool], list[Any]]
    ranks: Sequence[int | None]  # Of its inputs, as far as they are declared.

    def __call__(self, *arguments: Any, may_misfit: bool = False) -> list[Any]:
        """Its outputs. If it `may_misfit`, it raises `Misfit` where the model would otherwise be refused."""
        if len(arguments) != len(self.ranks):
            raise ModelImportError(f"its graph takes {len(self.ranks)} inputs, and is given {len(arguments)}")
        return self.translate(arguments, may_misfit)
