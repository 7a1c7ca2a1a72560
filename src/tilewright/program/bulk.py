"""Finds the stages that spread small tensors out only to be folded again, as all pairs of some points do.

Storing one would take memory that grows as a product of its sources' sizes, so each task that reads it computes it.
"""

from collections.abc import Collection, Mapping, Sequence

from tilewright.ir import ComputeOp, Operation
from tilewright.ir.structure import Reading, dwarfs, is_reduction, reading, template_of


def bulky_stages(
    sources: Mapping[Operation, Sequence[Operation]], stored: Collection[Operation], fixed: Collection[Operation]
) -> set[Operation]:
    """`sources` has the producers first. A layer, which folds `fixed` weights, is never one."""
    behind: dict[Operation, set[Operation]] = {}  # For each that is large enough, the small tensors that it is made of.
    for op, read in sources.items():
        is_layer = is_reduction(op) and any(source in fixed for source in read)
        if isinstance(op, ComputeOp) and not (op in stored or is_layer or template_of(op)):
            small = {each for source in read for each in behind.get(source, [source])}
            if dwarfs(op, small):
                behind[op] = small
    for op, read in list(sources.items())[::-1] if behind else ():
        if isinstance(op, ComputeOp) and (op in behind or is_reduction(op)):
            read = [load.value.op for load in op.loads if reading(op, load) is Reading.OTHER]
        for source in read:
            behind.pop(source, None)
    return set(behind)
