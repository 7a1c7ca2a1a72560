"""What a task is to the model's author: the module that it comes from, and what it computes."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.frontend.external import read_model
from tilewright.ir import Dag, PlaceholderOp, iterations
from tilewright.ir.structure import is_view

if TYPE_CHECKING:
    from onnx import NodeProto

OPERATIONS_SHOWN = 4


def modules_in(path: str | os.PathLike[str]) -> dict[str, str]:
    """By the name of each node of an ONNX file that says where it comes from, or reads a weight that does."""
    from tilewright.frontend.functions import with_subgraphs
    from tilewright.frontend.loading import parse

    graph = parse(read_model(Path(path)), Path(path)).graph
    owners = {each.name: str(each.name).rpartition(".")[0] for each in graph.initializer}

    def module_of(node: "NodeProto") -> str:
        # PyTorch writes ": Net/layer.0: Block/layer.0.query: Linear/linear: aten.linear.default".
        scopes = next((str(each.value).split("/") for each in node.metadata_props if each.key == "namespace"), [])
        stated = scopes[-2].partition(": ")[0] if len(scopes) > 1 else _folder(str(node.name))
        return stated or next(filter(None, map(owners.get, node.input)), "")

    return {node.name: module for node in with_subgraphs(graph.node) if (module := module_of(node))}


def task_module(name: str, nodes: Iterable[str], modules: Mapping[str, str]) -> str:
    """That of its busiest node that has one. A star stands for the numbers of the layers that share the task."""
    found = [module for node in (name, *nodes) if (module := modules.get(node) or _folder(node))]
    pieces = [re.split(r"(\d+)", module) for module in found]
    alike = [each for each in pieces if each[::2] == pieces[0][::2]]
    return "".join(column[0] if len(set(column)) == 1 else "*" for column in zip(*alike, strict=True))


def computation_of(dag: Dag) -> str:
    """Its costliest operations in order, as in "matmul + softmax + matmul"."""
    ops = [op for op in dag.ops if not isinstance(op, PlaceholderOp)]
    steps: list[tuple[str, float]] = []
    for op in [op for op in ops if not is_view(op)] or ops:
        stem = re.sub(r"_\d+$", "", op.name.partition(".")[0])
        before = steps.pop()[1] if steps and steps[-1][0] == stem else 0
        steps.append((stem, before + iterations(op) * len(op.input_tensors)))
    kept = sorted(sorted(range(len(steps)), key=lambda n: -steps[n][1])[:OPERATIONS_SHOWN])
    return " + ".join(steps[n][0] for n in kept) + " + …" * (len(kept) < len(steps))


def _folder(node: str) -> str:
    """PyTorch's older exporter, and TensorFlow's, put the module in a node's name."""
    return ".".join(filter(None, node.split("/")[:-1]))
