"""How much of an update's gradient its base and each of its written values get."""

from collections.abc import Sequence

from tilewright.autodiff.derivatives import Flow
from tilewright.autodiff.gathering import Gradient, stage
from tilewright.errors import DefinitionError
from tilewright.ir import ComputeOp, Expr, Op, Substitution, Tensor, UpdateOp, arith, const, index
from tilewright.ir import dtype as dt
from tilewright.ir.update import axes_over


def update_shares(op: UpdateOp, gradient: Gradient, place: Sequence[Expr]) -> tuple[Flow, list[Flow]]:
    """That of the base at `place`, and that of each patch's value."""
    base, patches = gradient.at(place), [gradient.at(patch.body[1:]) for patch in op.patches]
    if op.base is None or op.combine is Op.ADD:
        return base, patches
    if op.combine is None:  # The last write to an element is the one that counts.
        numbers = _numbered(op.patches)
        last = _rewritten(op, "last", const(-1, dt.INT64), numbers, None)
        owns = (last.load(patch.body[1:]) == number for patch, number in zip(op.patches, numbers, strict=True))
        return base.only_if(last.load(place) == -1), list(map(Flow.only_if, patches, owns))
    if op.combine in (Op.MIN, Op.MAX):
        result, own = op.output(), axes_over(op.shape)
        wins = [patch.body[0] == result.load(patch.body[1:]) for patch in op.patches]
        stays = op.base.load(place) == result.load(place)
        start = Substitution(dict(zip(place, (axis.var for axis in own), strict=True)))(arith.cast(op.dtype, stays))
        counts = _rewritten(
            op, "ties", stage(f"{op.name}.stays", own, start), [arith.cast(op.dtype, x) for x in wins], Op.ADD
        )

        def share(flow: Flow, at: Sequence[Expr], condition: Expr) -> Flow:
            return flow._replace(value=flow.value / counts.load(at)).only_if(condition)

        return share(base, place, stays), list(map(share, patches, (x.body[1:] for x in op.patches), wins))
    raise DefinitionError(f"the stage {op.name!r} cannot be differentiated: it is an update that multiplies")


def _numbered(patches: Sequence[ComputeOp]) -> list[Expr]:
    """A number of its own for each write."""
    numbers, start = [], const(0)
    for patch in patches:
        own = index.row_major((axis.var, axis.extent) for axis in patch.axis)
        numbers.append(arith.cast(dt.INT64, index.add(start, own)))
        start = index.add(start, index.product(axis.extent for axis in patch.axis))
    return numbers


def _rewritten(op: UpdateOp, name: str, start: Expr | Tensor, values: Sequence[Expr], combine: Op | None) -> Tensor:
    """An update of `start` that writes other values to the same places."""
    name = f"{op.name}.{name}"
    base = start if isinstance(start, Tensor) else stage(f"{name}.start", axes_over(op.shape), start)
    patches = []
    for patch, value in zip(op.patches, values, strict=True):
        axes = axes_over(patch.output().shape)
        bind = Substitution({old.var: new.var for old, new in zip(patch.axis, axes, strict=True)})
        patches.append(ComputeOp(name, axes, tuple(map(bind, (value, *patch.body[1:])))))
    return UpdateOp(name, op.shape, base.dtype, base, tuple(patches), combine).output()
