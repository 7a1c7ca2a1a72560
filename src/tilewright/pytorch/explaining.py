"""Tells which of a module's operators Tilewright compiles, without compiling them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule

from tilewright.aten.regions import Division, LeftOver
from tilewright.display import counted
from tilewright.pytorch.backend import lowered


@dataclass
class Explanation:
    """What `explain` found. Print it for a summary."""

    #: How many graphs PyTorch made. A backward graph counts, and each graph break adds one.
    graphs: int = 0
    #: How many kernels they become.
    kernels: int = 0
    #: The calls that stay with PyTorch, each with its `operator`, the `reason` and its `place` in the source.
    left: list[LeftOver] = field(default_factory=list)

    def __str__(self) -> str:
        alike = defaultdict[tuple[str, str], list[str]](list)
        for operator, reason, place in self.left:
            alike[operator, reason].append(place)
        lines = [f"  {name}, {counted(len(at), 'call')}: {why}. {at[0]}".rstrip() for (name, why), at in alike.items()]
        summary = f"{counted(self.kernels, 'kernel')} for {counted(self.graphs, 'graph')}"
        return "\n".join([f"{summary}; {'left to PyTorch:' if lines else 'nothing is left to PyTorch'}", *lines])


def explain(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Explanation:
    """Trace a call of a module or a function, which PyTorch runs once, and say what would be left to PyTorch."""
    found = Explanation()

    def examine(module: GraphModule, _: object) -> Callable[..., Any]:
        division = Division(module.graph)
        found.graphs += 1
        found.kernels += sum(bool(region.outputs) for region in division.regions.values())
        found.left += division.left
        return module.forward

    def traced() -> Any:
        return function(*arguments, **named)

    traced.__code__ = traced.__code__.replace()  # PyTorch allows each piece of code only a few compilations.
    with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
        torch.compile(traced, backend=lambda module, inputs: lowered(module, inputs, examine))()
    return found
