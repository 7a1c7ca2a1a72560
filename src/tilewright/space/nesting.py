"""A sum whose terms each scale the result of another sum, seen as one nest. Products by quantised blocks are such."""

from dataclasses import dataclass, replace

from tilewright.ir import Substitution
from tilewright.space.profile import Input, Operand, Profile


@dataclass(frozen=True, eq=False)
class Nesting:
    outer: Profile
    inner: Profile
    matches: list[int | None]  # For each spatial loop of the inner sum, the outer one's loop that is the same.
    whole: Profile  # The outer sum's loops and then the inner one's steps, with the operands of both.

    def inner_extents(self, extents: list[int]) -> list[int]:
        """Given those of the `whole`."""
        return [
            *(1 if loop is None else extents[loop] for loop in self.matches),
            *self.inner.extents[self.inner.rank :],
        ]


def find_nesting(outer: Profile) -> Nesting | None:
    """If an instruction computes a sum for each of this one's terms, and for nothing else."""
    loops = {variable: loop for loop, variable in enumerate(outer.variables)}
    for inner, read in outer.producers if outer.reduces and not outer.pinned else ():
        if not (inner.instruction and inner.instruction.is_lanewise and inner.movable and len(inner.readers) == 1):
            continue
        matches = [loops.get(place) for place in read.subscripts]
        lengths = tuple(1 if loop is None else outer.extents[loop] for loop in matches)
        covers = sorted(outer.long(x for x in matches if x is not None)) == outer.long(range(len(outer.extents)))
        if covers and inner.has_plain_loops and lengths == inner.extents[: inner.rank] and not inner.pinned:
            return Nesting(outer, inner, matches, _whole(outer, inner, matches))
    return None


def _whole(outer: Profile, inner: Profile, matches: list[int | None]) -> Profile:
    theirs = {loop: own for own, loop in enumerate(matches) if loop is not None}
    bind = Substitution({inner.variables[own]: outer.variables[loop] for loop, own in theirs.items()})

    def of_outer(read: Operand) -> Operand:
        strides = (*read.strides, *(0 for _ in inner.reductions))
        return replace(read, strides=strides, step_bytes=read.step_bytes / inner.terms, share=1 / inner.terms)

    def of_inner(read: Operand) -> Operand:
        strides = [read.strides[theirs[loop]] if loop in theirs else 0 for loop in range(len(outer.extents))]
        return replace(
            read, subscripts=tuple(map(bind, read.subscripts)), strides=(*strides, *read.strides[inner.rank :])
        )

    inputs: list[Input] = []
    for profile, change in ((inner, of_inner), (outer, of_outer)):
        for each in profile.inputs:
            if operands := tuple(change(read) for read in each.operands if read.source != inner.number):
                is_own = len(operands) == len(each.operands)
                inputs.append(
                    replace(each, direct=change(each.direct), operands=operands, read_once=each.read_once and is_own)
                )
    return replace(
        outer,
        variables=(*outer.variables, *inner.variables[inner.rank :]),
        extents=(*outer.extents, *inner.extents[inner.rank :]),
        output=of_outer(outer.output),
        inputs=tuple(inputs),
        operations=inner.operations + outer.operations / inner.terms,
        reorderable=False,
        accumulators=2,
    )
