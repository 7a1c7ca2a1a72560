"""Puts a graph together again, with a kernel in place of each region."""

import operator
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from tilewright.aten.regions import Division
from tilewright.errors import ModelImportError
from tilewright.pytorch.options import Options
from tilewright.pytorch.running import CompiledRegion


def stitched(module: GraphModule, weights: Collection[Node], options: Options) -> Callable[..., Any]:
    """The inputs that are `weights` may be frozen."""
    division = Division(module.graph, options.addressable())
    if division.left and not options.fallback:
        lines = dict.fromkeys(f"  {each.operator}: {each.reason}" for each in division.left)
        raise ModelImportError("\n".join(["with fallback=False, these cannot be left to PyTorch:", *lines]))
    root, graph, copies = torch.nn.Module(), Graph(), dict[Node, Node]()
    regions = {turn: region for turn, region in division.regions.items() if region.outputs}
    total = sum(len(region.nodes) for region in regions.values())
    for turn, nodes in division.schedule():
        if region := regions.get(turn):
            seconds = options.seconds and options.seconds * len(region.nodes) / total
            frozen = [n for n, node in enumerate(region.inputs) if options.freeze and node in weights]
            setattr(root, f"kernel{turn}", CompiledRegion(region, module, frozen, replace(options, seconds=seconds)))
            arguments = [[copies[node] for node in each] for each in (region.sizes.values(), region.inputs)]
            results = graph.call_module(f"kernel{turn}", tuple(arguments))
            copies |= {
                node: graph.call_function(operator.getitem, (results, n)) for n, node in enumerate(region.outputs)
            }
        for node in nodes:
            if node.op == "get_attr":
                setattr(root, str(node.target), getattr(module, str(node.target)))
            copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.set_codegen(module.graph._codegen)
    return GraphModule(root, graph).forward
