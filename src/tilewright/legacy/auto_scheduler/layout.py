"""Ansor's layout rewrite, as native steps: a weight is copied, in the order of its reader's loops."""

from tilewright.adapter import Axis, Expr, FuseRelation
from tilewright.te import ComputeOp, PlaceholderOp, Schedule, Stage, Tensor


def pack_layout_free_weights(schedule: Schedule) -> None:
    for stage in list(schedule.stages):
        if isinstance(stage.op, ComputeOp) and stage.op.reducer:
            for weight in stage.op.attrs.get("layout_free_placeholders", ()):
                reads = [load for load in stage.op.loads if load.value is weight]
                if isinstance(weight.op, PlaceholderOp) and len(reads) == 1 and weight in stage.inputs:
                    _pack(schedule, stage, weight, reads[0])


def _pack(schedule: Schedule, reader: Stage, weight: Tensor, read: Expr) -> None:
    roots = {axis.var: axis for axis in reader.roots}
    if not all(subscript in roots or subscript.is_const for subscript in read.args):
        return
    copy = schedule[schedule.cache_read(weight, "global", [reader])]
    twins = {roots[subscript]: own for subscript, own in zip(read.args, copy.roots, strict=True) if subscript in roots}
    order = list(reader.leaf_iter_vars)
    for relation in reader.relations:
        if not isinstance(relation, FuseRelation) and relation.parent in twins:
            length = {"nparts" if relation.fixes_outer else "factor": relation.length}
            twins[relation.outer], twins[relation.inner] = copy.split(twins.pop(relation.parent), **length)
    for relation in reversed(reader.relations):
        if isinstance(relation, FuseRelation):
            order = [part for loop in order for part in (relation.parts if loop is relation.fused else [loop])]
    copy.reorder(*(twins[loop] for loop in order if loop in twins))
    copy.pack()
    loops: list[Axis] = copy.leaf_iter_vars
    if len(loops) > 2:
        copy.parallel(copy.fuse(*loops[: 3 if len(loops) > 4 else 2]))
