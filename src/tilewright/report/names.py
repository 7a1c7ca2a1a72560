"""How a task's nodes and shapes are spelt, wherever tasks are listed."""

import os
from collections.abc import Iterable, Sequence

from tilewright.display import printable
from tilewright.ir import Tensor
from tilewright.ir import dtype as dt
from tilewright.report.data import TaskRow

NODES_SHOWN = 3


def other_nodes(name: str, nodes: Iterable[str]) -> str:
    """The first few nodes besides the one that names the task, without the folders that they share with it."""
    others = [node for node in nodes if node != name]
    names = []
    for node in others[:NODES_SHOWN]:
        shared = os.path.commonprefix([node, name]).rpartition("/")[0]
        names.append(f"…{node.removeprefix(shared)}" if shared else node)
    return ", ".join(names) + (f" and {len(others) - len(names)} more" if len(others) > len(names) else "")


def node_list(row: TaskRow) -> str:
    """The nodes that its title does not name."""
    others = other_nodes(row.name, row.nodes)
    return " ".join(filter(None, (row.module and row.name, others and f"with {others}")))


def shape_text(tensor: Tensor, shape: Sequence[int] = ()) -> str:
    """`shape` has numbers in place of its open sizes."""
    return sizes_text(shape or tensor.shape) + ("" if tensor.dtype == dt.FLOAT32 else f" {tensor.dtype}")


def sizes_text(sizes: Sequence[object]) -> str:
    if all(isinstance(size, int) for size in sizes):
        return "x".join(map(str, sizes)) or "scalar"
    return f"[{printable(', '.join(map(str, sizes)))}]"
