"""One graph's rows under the keys of TpuGraphs' `.npz` files."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from tilewright.dataset.nodes import node_arrays, size_columns
from tilewright.dataset.rows import Row
from tilewright.errors import CallError
from tilewright.ir import Axis, ComputeOp
from tilewright.ir.structure import iterations
from tilewright.runtime.arrays import Array
from tilewright.schedule import Schedule, Stage
from tilewright.schedule.relations import SplitRelation, derive_extents
from tilewright.space.operations import typical_extent


def graph_arrays(rows: Sequence[Row]) -> dict[str, Array]:
    """One configuration for each row that did not fail, in order."""
    if not (timed := [row for row in rows if row.ok]):
        raise CallError("none of these rows has a timing")
    arrays = node_arrays(timed[0].task.dag)
    if timed[0].collection == "layout":
        from tilewright.dataset.layouts import layout_arrays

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
        for axis, loops in pieces.items():
            pieces[axis] = [
                x for loop in loops for x in ((split.outer, split.inner) if loop is split.parent else (loop,))
            ]
    return {axis: [typical_extent(extents[loop]) for loop in loops] for axis, loops in pieces.items()}
