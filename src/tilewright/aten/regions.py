"""Divides a graph into regions that become kernels, and what PyTorch runs between them.

A view belongs to no region. Each that reads it makes it anew from its base, and PyTorch makes those that it or the
user needs. So views cost nothing, and results share memory just as they do in eager mode.
"""

import operator
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import sympy
import torch
from torch.fx import Graph, Node

from tilewright.aten.tensors import FIRST_GPU, HOST
from tilewright.aten.translation import Examiner, is_item, is_number, is_view, symbols_of
from tilewright.ir import postorder


class LeftOver(NamedTuple):
    """A call that PyTorch runs."""

    operator: str
    reason: str
    place: str  # The user's line of source, if PyTorch has noted it.


@dataclass(frozen=True)
class Region:
    nodes: list[Node]  # With the views and the graph's constants that they read, producers first.
    inputs: list[Node]
    outputs: list[Node]
    sizes: dict[sympy.Symbol, Node]  # What gives each symbol that it uses.
    device: torch.device  # Of all its tensors.


class Division:
    """Nodes take turns: PyTorch has the even ones, and each odd one is a region. A node gets the first that it can."""

    def __init__(self, graph: Graph, addressable: Collection[str] = ("cpu",)) -> None:
        values = [node.meta.get("val") for node in graph.nodes] if FIRST_GPU.type in addressable else []
        uses_gpu = any(isinstance(value, torch.Tensor) and value.device == FIRST_GPU for value in values)
        self._device, self._sizes = FIRST_GPU if uses_gpu else HOST, _bindings(graph)
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        self.left: list[LeftOver] = []
        self._turns: dict[Node, int] = {}
        self._free: set[Node] = set()  # Views and constants that a region can make for itself.
        self._ours: set[Node] = set()
        self._members: dict[int, list[Node]] = defaultdict(list)
        self._assign(graph)
        self._shared = self._needed_by_pytorch(graph)
        inputs = {turn: self._reach(members) for turn, members in self._members.items()}
        self._shared.update(node for _, read in inputs.values() for node in read)
        self.regions = {turn: self._region(turn, *inputs[turn]) for turn in sorted(inputs)}

    def _assign(self, graph: Graph) -> None:
        examiner = Examiner({symbol: node.meta["val"] for symbol, node in self._sizes.items()}, self._device)
        latest, ours = 0, self._ours
        for node in graph.nodes:
            sources = node.all_input_nodes
            ready = max((self._turns[each] for each in sources), default=0)
            if node.op == "get_attr" and isinstance(node.meta.get("val"), torch.Tensor):
                self._free.add(node)
            elif is_item(node):  # It goes where its source does.
                for group in (self._free, ours):
                    if sources[0] in group:
                        group.add(node)
            elif node.op == "call_function" and not _is_arithmetic(node):
                if reason := examiner.obstacle(node):
                    self._leave(node, reason)
                    # Random numbers and other effects keep their order.
                    ready = latest = max(ready + ready % 2, latest)
                elif is_view(node):
                    self._free.add(node)
                else:
                    ours.add(node)
                    ready |= 1
            self._turns[node] = ready
            if node in ours:
                self._members[ready].append(node)

    def _leave(self, node: Node, reason: str) -> None:
        if not is_view(node) and getattr(node.target, "namespace", None) != "tilewright":
            lines = [line.strip() for line in (node.stack_trace or "").splitlines() if line.strip().startswith("File")]
            self.left.append(LeftOver(str(node.target), reason, lines[-1] if lines else ""))

    def _needed_by_pytorch(self, graph: Graph) -> set[Node]:
        roots = [node for node in graph.nodes if not (node in self._ours or node in self._free or _is_arithmetic(node))]
        return set(postorder(roots, operands=lambda node: () if node in self._ours else node.all_input_nodes))

    def _reach(self, members: list[Node]) -> tuple[list[Node], list[Node]]:
        """What the region computes, and what it is given."""
        inside = set(members)

        def is_made(node: Node) -> bool:
            return node in inside or node in self._free

        def operands(node: Node) -> list[Node]:
            return [each for each in node.all_input_nodes if not is_number(each)] if is_made(node) else []

        found = sorted(postorder(members, operands=operands), key=self._positions.__getitem__)
        return [node for node in found if is_made(node)], [node for node in found if not is_made(node)]

    def _region(self, turn: int, nodes: list[Node], inputs: list[Node]) -> Region:
        outputs = [node for node in self._members[turn] if node in self._shared]
        symbols = sorted(symbols_of(nodes), key=str)
        return Region(nodes, inputs, outputs, {symbol: self._sizes[symbol] for symbol in symbols}, self._device)

    def schedule(self) -> list[tuple[int, list[Node]]]:
        """Each turn, with the nodes that PyTorch runs in it. In a region's turn, those are views of its results."""
        turns: dict[int, list[Node]] = {turn: [] for turn in range(max(self._turns.values()) + 2)}
        for node in self._positions:
            if node in self._shared and node not in self._ours:
                turns[len(turns) - 1 if node.op == "output" else self._turns[node]].append(node)
        return list(turns.items())


def _is_arithmetic(node: Node) -> bool:
    """On sizes. It is needed only where something else that PyTorch runs needs it."""
    is_python = getattr(node.target, "__module__", None) in (operator.add.__module__, "math", "torch")
    return is_number(node) and (is_python or str(node.target).startswith("aten.sym_"))


def _bindings(graph: Graph) -> dict[sympy.Symbol, Node]:
    """An input for each symbol. PyTorch passes them all."""
    given = [node for node in graph.find_nodes(op="placeholder") if isinstance(node.meta.get("val"), torch.SymInt)]
    return {node.meta["val"].node.expr: node for node in given if node.meta["val"].node.expr.is_Symbol}
