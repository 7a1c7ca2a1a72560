"""The operations that steps such as cache_read, cache_write and rfactor put into a schedule."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tilewright.ir import (
    TRUE,
    ZERO,
    Axis,
    ComputeOp,
    Expr,
    Op,
    Rewriter,
    Substitution,
    Tensor,
    arith,
    builtin_reducer,
    index,
)
from tilewright.ir import dtype as dt
from tilewright.ir.reducer import Reducer
from tilewright.ir.transform import rewritten
from tilewright.schedule.relations import positions_from_leaves, positions_from_roots
from tilewright.schedule.state import StageState


def copy_of(tensor: Tensor, name: str) -> ComputeOp:
    axes = tuple(Axis(f"ax{n}", size) for n, size in enumerate(tensor.shape))
    return ComputeOp(name, axes, (tensor.load([axis.var for axis in axes]),))


def widened(op: ComputeOp, name: str) -> tuple[list[ComputeOp], ComputeOp]:
    """A float32 copy of each tensor of narrow floats that `op` widens, and `op` reading those."""
    copies: dict[Tensor, ComputeOp] = {}

    def from_copy(node: Expr) -> Expr | None:
        if not is_widening(node):
            return None
        if (tensor := node.args[0].value) not in copies:
            plain = copy_of(tensor, f"{name}.wide{len(copies)}")
            copies[tensor] = replace(plain, body=(arith.cast(dt.FLOAT32, plain.body[0]),))
        return copies[tensor].output().load(node.args[0].args)

    remainder = rewritten(op, Rewriter(from_copy, lambda node: node.reads_data))
    return list(copies.values()), remainder


def is_widening(node: Expr) -> bool:
    return node.op is Op.CAST and node.args[0].op is Op.LOAD and node.args[0].dtype.is_narrow_float


def is_plain_sum(op: ComputeOp) -> bool:
    """Whether it adds up, from nothing, every point of fixed ranges that start at zero."""
    adds = op.reducer is not None and op.reducer.operators == (Op.ADD,) and op.reducer.reorderable
    fixed = all(axis.begin is ZERO and axis.extent.is_const for axis in op.reduce_axis)
    return adds and fixed and op.where is TRUE and not op.init


def summed_over(name: str, kept: Sequence[Axis], summed: Sequence[Axis], value: Expr) -> tuple[ComputeOp, Expr]:
    """A stage that sums `value` over some of a formula's axes, if any; and the read of it at the `kept` ones."""
    return stage_over(name, kept, summed, [value], builtin_reducer(Op.ADD, value.dtype) if summed else None)


def stage_over(
    name: str,
    kept: Sequence[Axis],
    folded: Sequence[Axis],
    values: Sequence[Expr],
    reducer: Reducer | None = None,
    where: Expr = TRUE,
) -> tuple[ComputeOp, Expr]:
    """A stage with its own copies of a formula's axes; and the read of its first output at the `kept` ones."""
    spatial = {axis.var: Axis(axis.name, axis.extent) for axis in kept}
    place = Substitution({old: new.var for old, new in spatial.items()})
    reduced = {axis.var: Axis(axis.name, place(axis.extent), reduces=True) for axis in folded}
    bind = Substitution({old: new.var for old, new in (spatial | reduced).items()})
    stage = ComputeOp(
        name, tuple(spatial.values()), tuple(map(bind, values)), reducer, tuple(reduced.values()), bind(where)
    )
    return stage, stage.output().load(list(spatial))


def by_case(selector: Expr, options: Sequence[Expr]) -> Expr:
    """`options[selector]`. Unrolling the loop that it comes from leaves no choice to make."""
    result = options[-1]
    for n in reversed(range(len(options) - 1)):
        result = arith.select(index.equal(selector, n), options[n], result)
    return result


def write_cache(stage: StageState, op: ComputeOp, name: str) -> tuple[ComputeOp, ComputeOp]:
    """The operation that does the work, laid out by the stage's spatial loops; and the copy out of it."""
    extents = {loop: loop.extent for loop in stage.origins}
    spatial = {loop: Axis(f"{loop.name}.c", loop.extent) for loop in stage.leaf_iter_vars if not loop.reduces}
    leaves = {loop: spatial.get(loop, loop).var for loop in stage.leaf_iter_vars}
    positions, guards = positions_from_leaves(stage.relations, extents, leaves)
    inside = arith.all_of(guard for loop, guard in guards.items() if not loop.reduces)

    variables = {axis.var: positions[axis] for axis in op.axis}
    cache = rewritten(op, lambda value: value, variables, name=name, axis=tuple(spatial.values()))
    if op.reducer:
        cache = replace(cache, where=arith.all_of([inside, cache.where]))
    else:
        padded = (arith.select(inside, value, 0 if value.dtype != dt.BOOL else False) for value in cache.body)
        cache = replace(cache, body=tuple(map(arith.storable, padded)))

    place = positions_from_roots(stage.relations, extents, {axis: axis.var for axis in op.axis})
    copies = tuple(tensor.load([place[loop] for loop in spatial]) for tensor in cache.outputs)
    return cache, ComputeOp(op.name, op.axis, copies, tag=op.tag, attrs=op.attrs)


def factor(stage: StageState, op: ComputeOp, loop: Axis, position: int, name: str) -> tuple[ComputeOp, ComputeOp]:
    """The partial results, one for each iteration of `loop`; and the operation that folds them."""
    touched = related_roots(stage, loop)
    siblings = [leaf for leaf in stage.leaf_iter_vars if leaf is not loop and stage.origins[leaf] & touched]
    partial_axis = Axis(loop.name, loop.extent)
    leaves = {leaf: leaf.var for leaf in stage.leaf_iter_vars} | {loop: partial_axis.var}
    positions, guards = positions_from_leaves(stage.relations, {axis: axis.extent for axis in stage.origins}, leaves)
    inside = [guard for parent, guard in guards.items() if stage.origins[parent] & touched]
    bind = Substitution({root.var: index.add(root.begin, positions[root]) for root in touched})
    partial = ComputeOp(
        name,
        (*op.axis[:position], partial_axis, *op.axis[position:]),
        tuple(map(bind, op.body)),
        op.reducer,
        (*(root for root in op.reduce_axis if root not in touched), *siblings),
        arith.all_of([*inside, bind(op.where)]),
    )
    across = Axis(f"{loop.name}.v", loop.extent, reduces=True)
    subscripts = [across.var if axis is partial_axis else axis.var for axis in partial.axis]
    parts = tuple(tensor.load(subscripts) for tensor in partial.outputs)
    return partial, replace(op, name=f"{op.name}.repl", body=parts, reduce_axis=(across,), where=TRUE)


def share_partials(
    partial: ComputeOp, total: ComputeOp, spell: Callable[[Expr], Expr]
) -> tuple[ComputeOp, ComputeOp] | None:
    """`factor`'s two operations, if partial[tap, y] depends on y + tap alone and so is computed once for each sum."""
    tap, *axes = partial.axis
    values = [spell(value) for value in (*partial.body, partial.where)]
    for position, axis in enumerate(axes):
        line = Axis(axis.name, index.linear([(axis.extent, 1), (tap.extent, 1)], -1))
        *body, where = moved = list(map(Substitution({axis.var: index.sub(line.var, tap.var)}), values))
        if all(tap.var not in value.vars for value in moved) and any(line.var in value.vars for value in moved):
            shared = replace(
                partial, axis=(*axes[:position], line, *axes[position + 1 :]), body=tuple(body), where=where
            )
            subscripts = [index.add(each.var, total.reduce_axis[0].var if each is axis else 0) for each in axes]
            return shared, replace(total, body=tuple(tensor.load(subscripts) for tensor in shared.outputs))
    return None


def related_roots(stage: StageState, loop: Axis) -> frozenset[Axis]:
    """The root axes that splits and fuses have tied to `loop`."""
    roots = stage.origins[loop]
    while (grown := roots.union(*(origin for origin in stage.origins.values() if origin & roots))) != roots:
        roots = grown
    return roots
