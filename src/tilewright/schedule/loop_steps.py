"""The steps that change one stage's loops. Each checks everything before it changes anything."""

from tilewright.ir import Axis, ComputeOp, ScanOp, index
from tilewright.schedule import steps
from tilewright.schedule.relations import FuseRelation, SplitRelation, split_extents
from tilewright.schedule.state import THREAD_TAGS, Layout, StageState

MAX_LOOPS = 64
MAX_LENGTH = 2**31


def split(stage: StageState, step: steps.Split) -> tuple[Axis, Axis]:
    parent = _changeable(stage, step.loop, "split")
    if not 1 <= step.length <= MAX_LENGTH:
        raise stage.refuse(f"split {parent.name!r}", f"the length must be from 1 to 2**31, not {step.length}")
    _require_room(stage, f"split {parent.name!r}")
    extents = split_extents(parent.extent, step.length, step.fixes_outer)
    outer = Axis(f"{parent.name}.outer", extents[0], reduces=parent.reduces)
    inner = Axis(f"{parent.name}.inner", extents[1], reduces=parent.reduces)
    stage.relations.append(SplitRelation(parent, outer, inner, step.length, step.fixes_outer))
    _replace_loops(stage, step.loop, [parent], [outer, inner])
    return outer, inner


def fuse(stage: StageState, step: steps.Fuse) -> Axis:
    parts = [_changeable(stage, step.loop + n, "fuse") for n in range(step.count)]
    action = f"fuse {' and '.join(repr(part.name) for part in parts)}"
    if len(parts) == 1:
        return parts[0]
    if not parts and (step.loop or step.count or not isinstance(stage.op, ComputeOp)):
        raise stage.refuse("fuse no loops", "that adds an outermost loop to a te.compute")
    if not parts:
        _require_room(stage, "fuse no loops")
    if len({part.reduces for part in parts}) > 1:
        raise stage.refuse(action, "a reduction loop cannot be fused with a spatial one")
    if any(stage.varying_roots(part) or part.extent.reads_data for part in parts):
        raise stage.refuse(action, "the range of one depends on an index or on data")
    for other in stage.attached:
        if other.attachment and other.attachment[1] in set(parts[:-1]):
            raise stage.refuse(action, f"{other.name!r} is computed between them")
    name = ".".join(part.name for part in parts) + ".fused" if parts else "singleton"
    fused = Axis(name, index.product(part.extent for part in parts), reduces=bool(parts) and parts[0].reduces)
    stage.relations.append(FuseRelation(tuple(parts), fused))
    _replace_loops(stage, step.loop, parts, [fused])
    return fused


def _require_room(stage: StageState, action: str) -> None:
    if len(stage.leaf_iter_vars) >= MAX_LOOPS:
        raise stage.refuse(action, f"a stage may have at most {MAX_LOOPS} loops")


def _changeable(stage: StageState, position: int, action: str) -> Axis:
    loop = stage.loop_at(position, action)
    if isinstance(stage.op, ScanOp):
        raise stage.refuse(f"{action} {loop.name!r}", "a scan's steps run one by one; schedule its update instead")
    if stage.marks.get(loop) in THREAD_TAGS:
        raise stage.refuse(f"{action} {loop.name!r}", f"it is already bound to {stage.marks[loop]}")
    return loop


def _replace_loops(stage: StageState, position: int, old: list[Axis], new: list[Axis]) -> None:
    """Attachments and a vector mark move to the innermost new loop, and other marks to the outermost."""
    stage.leaf_iter_vars[position : position + len(old)] = new
    stage.origins.update(dict.fromkeys(new, frozenset().union(*(stage.origins[loop] for loop in old))))
    for loop in old:
        if mark := stage.marks.pop(loop, None):
            stage.marks.setdefault(new[-1] if mark == "vectorize" else new[0], mark)
        if loop in stage.unroll_limits:
            stage.unroll_limits[new[0]] = stage.unroll_limits.pop(loop)
        stage.prefetches = [hint._replace(loop=new[-1]) if hint.loop is loop else hint for hint in stage.prefetches]
        for other in stage.attached:
            if other.attachment and other.attachment[1] is loop:
                other.attachment = (stage, new[-1])


def reorder(stage: StageState, step: steps.Reorder) -> None:
    loops = stage.leaf_iter_vars
    if sorted(step.order) != list(range(len(loops))):
        raise stage.refuse("reorder", f"{step.order} does not list each loop once; {stage.describe_loops()}")
    reordered = [loops[position] for position in step.order]
    reductions = [position for position in step.order if loops[position].reduces]
    if reductions != sorted(reductions):
        require_reorderable(stage, "reorder reduction loops")
    for position, loop in enumerate(reordered):
        if loop.reduces and (needed := stage.varying_roots(loop)):
            for inner in reordered[position + 1 :]:
                if needed & stage.origins[inner]:
                    raise stage.refuse(f"put {loop.name!r} outside {inner.name!r}", "its range depends on that loop")
    stage.leaf_iter_vars = reordered


def require_reorderable(stage: StageState, action: str) -> None:
    if not isinstance(stage.op, ComputeOp) or (reducer := stage.op.reducer) is None:
        return
    if reducer.reorderable and not stage.op.is_reorderable:
        raise stage.refuse(action, f"the reducer {reducer.name!r} is given init=, and its identity is not neutral")
    if not reducer.reorderable:
        raise stage.refuse(
            action,
            f"the reducer {reducer.name!r} is not known to be commutative and associative, so it keeps its order; "
            "if it is, pass commutative=True to te.comm_reducer",
        )


def mark(stage: StageState, step: steps.Mark) -> None:
    if step.kind not in ("parallel", "vectorize", "unroll", *THREAD_TAGS):
        raise stage.refuse(f"bind to {step.kind!r}", f"the thread tags are {', '.join(THREAD_TAGS)}")
    verb = {"parallel": "parallelise", "vectorize": "vectorize", "unroll": "unroll"}.get(step.kind, "bind")
    loop = _changeable(stage, step.loop, verb)
    action = f"{verb} {loop.name!r}"
    if loop.reduces and step.kind != "unroll":
        if step.kind != "vectorize" and not step.kind.startswith("threadIdx"):
            raise stage.refuse(action, "its iterations add to one result and would race; rfactor it first")
        require_reorderable(stage, action)
    if step.kind != "parallel" and (loop.extent.reads_data or stage.varying_roots(loop)) and not loop.extent.is_const:
        raise stage.refuse(action, "its extent depends on an index or on data; split it and use the inner loop")
    if verb == "bind" and step.kind != "vthread" and step.kind in stage.marks.values():
        raise stage.refuse(action, f"another of its loops is bound to {step.kind}")
    stage.marks[loop] = step.kind


def interleave(stage: StageState, step: steps.Interleave) -> None:
    if step.vectors not in (1, 2, 4):
        raise stage.refuse("interleave vectors", f"it takes 1, 2 or 4, not {step.vectors}")
    stage.interleaving = step.vectors


def auto_unroll(stage: StageState, step: steps.AutoUnroll) -> None:
    stage.unroll_limits[stage.loop_at(step.loop, "set an unroll limit")] = step.max_steps


def set_scope(stage: StageState, step: steps.SetScope) -> None:
    stage.scope = step.scope


def double_buffer(stage: StageState, step: steps.DoubleBuffer) -> None:
    stage.double_buffered = True


def pack(stage: StageState, step: steps.Pack) -> None:
    if not isinstance(stage.op, ComputeOp):
        raise stage.refuse("pack", "only a te.compute has a layout of our choosing; cache_read it and pack the copy")
    if stage.alignments:
        raise stage.refuse("pack", "storage_align has already padded its plain layout")
    stage.layout = Layout(tuple(stage.relations), tuple(loop for loop in stage.leaf_iter_vars if not loop.reduces))


def storage_align(stage: StageState, step: steps.StorageAlign) -> None:
    if not isinstance(stage.op, ComputeOp) or not 0 <= step.dimension < len(stage.op.axis):
        raise stage.refuse("align storage", "it takes one of the axes in op.axis")
    if stage.layout and stage.op.axis[step.dimension] not in set(stage.layout.dimensions):
        raise stage.refuse("align storage", "that axis was split or fused before pack, so it has no stride of its own")
    if not 0 <= step.offset < step.factor <= MAX_LENGTH:
        raise stage.refuse("align storage", f"it needs 0 <= offset < factor, not {step.offset} and {step.factor}")
    stage.alignments[step.dimension] = (step.factor, step.offset)
