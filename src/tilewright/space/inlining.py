"""Which stages to inline: those that cost less to compute again than to store."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from tilewright.ir import ComputeOp, Expr, ScanOp, UpdateOp
from tilewright.ir.structure import dwarfs
from tilewright.schedule import Schedule, Stage
from tilewright.space.choices import Choices
from tilewright.space.operations import arithmetic_cost, is_padding, typical_extent

_SURELY, _PERHAPS = 3, 64  # Extra operations for each element that inlining may cause.
_WINDOW = 49  # Reads of each element. With so few, a copy that shifts its rows takes as long as all the rest.
_FEW_READS = 128  # With so few, any other copy still takes a tenth of the time or more.
_MAX_COPIES = 128  # Of one formula in the generated code.
_MAX_CHAIN = 256


class _Use(NamedTuple):
    evaluations: float
    copies: int
    chain: int
    results: float  # Of its largest reader.


def inline_cheap_stages(
    schedule: Schedule,
    choices: Choices,
    taken: Collection[Stage] = (),
    cost: Callable[[Sequence[Expr]], float] = arithmetic_cost,
    any_padding: bool = False,
) -> None:
    """Stages in `taken` are left alone. With `any_padding`, padding is on offer however often it is read."""
    scans = [stage.op for stage in schedule.stages if isinstance(stage.op, ScanOp)]
    updates = {tensor.op for scan in scans for tensor in scan.update}
    uses: dict[Stage, _Use] = {}
    for stage in reversed(schedule.stages):
        if isinstance(op := stage.op, UpdateOp):
            for write in op.formulas:
                _note_reads(schedule, stage, write, _Use(_points(write), 1, 0, math.inf), uses)
        if not isinstance(op, ComputeOp) or (stage.inlined and stage not in uses):
            continue
        points = _points(op)
        own = _Use(points, 1, 0, math.prod(typical_extent(axis.extent) for axis in op.axis))
        use = uses.get(stage, own)
        movable = not (op.reducer or stage.origin_op in schedule.outputs or op in updates or stage in taken)
        if movable and not stage.inlined and use.copies <= _MAX_COPIES and use.chain < _MAX_CHAIN:
            repeats = use.evaluations / max(points, 1)
            name, pads, extra = f"{stage.number}.inline", is_padding(op.body[0]), cost(op.body) * (repeats - 1)
            bearable = extra <= _PERHAPS or (
                pads and any_padding and _copy_is_felt(op, repeats, use.results / max(points, 1))
            )
            offered = bearable or (pads and any_padding)
            default = bearable and (pads or dwarfs(op, (tensor.op for tensor in op.input_tensors)))
            if extra <= _SURELY or (offered and choices.pick(name, (False, True), default)):
                stage.compute_inline()
        if not stage.inlined:
            use = own
        _note_reads(schedule, stage, op, use, uses)


def _copy_is_felt(padding: ComputeOp, repeats: float, results: float) -> bool:
    """Given its reads and its reader's results for each element. Tests along the rows fall into the lanes."""
    if padding.axis and padding.axis[-1].var in padding.body[0].args[0].vars:
        return repeats <= _WINDOW and results <= 1
    return repeats <= _FEW_READS


def _points(op: ComputeOp) -> int:
    return math.prod(typical_extent(axis.extent) for axis in (*op.axis, *op.reduce_axis))


def _note_reads(schedule: Schedule, stage: Stage, op: ComputeOp, use: _Use, uses: dict[Stage, _Use]) -> None:
    sources = Counter(schedule[stage.redirects.get(load.value, load.value)] for load in op.loads)
    for source, count in sources.items():
        before = uses.get(source, _Use(0, 0, 0, 0))
        uses[source] = _Use(
            before.evaluations + use.evaluations * count,
            before.copies + use.copies * count,
            max(before.chain, use.chain + 1),
            max(before.results, use.results),
        )
