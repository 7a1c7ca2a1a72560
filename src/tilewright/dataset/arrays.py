"""One graph's rows under the keys of TpuGraphs' `.npz` files."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from tilewright.dataset.nodes import SLOTS, node_arrays, size_columns
from tilewright.dataset.rows import Row
from tilewright.errors import CallError
from tilewright.graph.layout.stages import configurable_nodes, stored_orders
from tilewright.ir import Axis, ComputeOp, Tensor, is_view, iterations
from tilewright.runtime import Array
from tilewright.schedule import Schedule, Stage
from tilewright.schedule.relations import SplitRelation, derive_extents
from tilewright.space import typical_extent


def graph_arrays(rows: Sequence[Row]) -> dict[str, Array]:
    """The arrays that `export_npz` writes for one graph: a configuration for each row that did not fail, in order."""
    if not (timed := [row for row in rows if row.ok]):
        raise CallError("none of these rows has a timing")
    arrays = node_arrays(timed[0].task.dag)
    if timed[0].collection == "layout":
        # These files have no normalisers, so the drift of the host's speed is taken out here.
        default = statistics.median(row.default_seconds for row in timed)
        runtimes = _nanoseconds([row.relative * default for row in timed])
        return {**arrays, "config_runtime": runtimes, **layout_arrays(timed)}
    return {
        **arrays,
        "config_feat": np.array([_tile_columns(row.candidate.apply(row.task)[1]) for row in timed], np.float32),
        "config_runtime": _nanoseconds([row.relative * row.default_seconds for row in timed]),
        "config_runtime_normalizers": _nanoseconds([row.default_seconds for row in timed]),
    }


def layout_arrays(rows: Sequence[Row]) -> dict[str, Array]:
    """TpuGraphs' arrays: the orders of each node's result and of its first two operands, fastest-varying first."""
    dag = rows[0].task.dag
    nodes = configurable_nodes(dag)
    tensors = [[node.op.output(), *map(_unpadded, node.op.input_tensors[:2])] for node in nodes]
    features = np.full((len(rows), len(nodes), 3, SLOTS), -1, np.float32)
    for row, table in zip(rows, features, strict=True):
        orders = stored_orders(dag, row.layouts)
        for described, columns in zip(tensors, table, strict=True):
            for tensor, slots in zip(described, columns, strict=False):
                order = orders.get(tensor.op, range(tensor.ndim))[::-1][:SLOTS]
                slots[: len(order)] = order
    return {
        "node_config_ids": np.array([node.position for node in nodes], np.int64),
        "node_config_feat": features.reshape(len(rows), len(nodes), 3 * SLOTS),
    }


def _unpadded(tensor: Tensor) -> Tensor:
    """Padding takes its reader's order, so it is the tensor behind it that shows a conversion."""
    op = tensor.op
    pads = is_view(op) and any(source.ndim == tensor.ndim and source.size < tensor.size for source in op.input_tensors)
    return op.input_tensors[0] if pads else tensor


def _nanoseconds(seconds: Sequence[float]) -> Array:
    return np.array([max(round(each * 1e9), 1) for each in seconds], np.int64)


def _tile_columns(schedule: Schedule) -> list[float]:
    """The innermost reduction and spatial tiles of the busiest stage, and the block of the output that holds them."""
    stages = [stage for stage in schedule.stages if isinstance(stage.op, ComputeOp) and not stage.inlined]
    host = busiest = max(reversed(stages), key=lambda stage: iterations(stage.op))
    while host.attachment and isinstance(host.attachment[0].op, ComputeOp):
        host = host.attachment[0]
    pieces = _pieces(busiest)
    return [
        *size_columns([each[-1] for axis, each in pieces.items() if axis.reduces]),
        *size_columns([each[-1] for axis, each in pieces.items() if not axis.reduces]),
        *size_columns([math.prod(each[1:] or each) for axis, each in _pieces(host).items() if not axis.reduces]),
    ]


def _pieces(stage: Stage) -> dict[Axis, list[int]]:
    """For each of a stage's axes, the extents that it is split into, outermost first."""
    extents = derive_extents(stage.relations, {axis: axis.extent for axis in stage.roots})
    pieces = {axis: [axis] for axis in stage.roots}
    for split in (relation for relation in stage.relations if isinstance(relation, SplitRelation)):
        for loops in pieces.values():
            for place in [place for place, loop in enumerate(loops) if loop is split.parent]:
                loops[place : place + 1] = split.outer, split.inner
    return {axis: [typical_extent(extents[loop]) for loop in loops] for axis, loops in pieces.items()}
