"""What the rules work out about a root's producers: how much of their work each way to cut the root repeats."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.devices.cpu.rules.blocks import MAX_MEMBERS
from tilewright.devices.cpu.rules.sliding import Sliding, sliding_along
from tilewright.machine import Target
from tilewright.space import ceil_div
from tilewright.space.profile import Profile, joiners

WEIGHT_REUSE = 24  # Uses of each weight that hide the time to fetch it.
TOLERATED_REPEATS = 1.3  # How often a costly producer's elements may be computed, for the sake of the cache.
_HEAVY_SHARE = 0.05  # Of a group's work: a stage that does so much should not be computed twice.


@dataclass(frozen=True)
class Producers:
    """What a root's costly producers ask of its blocks."""

    whole: frozenset[int] = frozenset()  # Its loops that should not be cut, as that would repeat their work.
    bytes: int = 0  # Their size in all.
    overlaps: frozenset[int] = frozenset()  # The loops along which neighbouring blocks need some of the same elements.
    work: float = 0
    least_share: float = 0  # Of the root, for a block to make good use of the weights that it reads.
    sliding: Sliding | None = None  # Along the outermost loop whose blocks overlap.


def survey_producers(root: Profile, shared: Profile | None, target: Target) -> Producers:
    """`shared` is the reduction whose tiles the root shares, if any."""
    members = _possible_members(root, shared, target)
    total = sum(profile.work(profile.extents) for profile in (root, *members))

    def is_costly(member: Profile) -> bool:
        if member is shared or member.output.constant or ((shared or root.reduces) and is_copy(member)):
            return False
        return bool(member.cases) or member.work(member.extents) >= _HEAVY_SHARE * total

    costly = list(filter(is_costly, members))
    long = root.long(root.spatial)
    repeats = [_repeats_if_halved(root, loop, members) for loop in long]
    cuttable = [member for member in costly if any(factors[member] < TOLERATED_REPEATS for factors in repeats)]
    worst = [max((factors[member] for member in cuttable), default=math.inf) for factors in repeats]
    # A fold along an open loop costs little at typical sizes, but done again in each block it grows as a square.
    folds = [member for member in members if member is not shared and member.open & set(member.reductions)]
    folded = frozenset(
        loop
        for loop, factors in zip(long, repeats, strict=True)
        if loop in root.open and any(factors[member] >= TOLERATED_REPEATS for member in folds)
    )
    if all(factor >= TOLERATED_REPEATS for factor in worst):
        return Producers(whole=folded)
    whole = folded | {loop for loop, factor in zip(long, worst, strict=True) if factor >= TOLERATED_REPEATS}
    overlaps = [
        loop
        for loop, factors in zip(long, repeats, strict=True)
        if any(1 < factors[member] < TOLERATED_REPEATS for member in cuttable)
    ]
    along = next((loop for loop in overlaps if loop not in whole and loop != long[-1]), None)
    return Producers(
        whole=whole,
        bytes=sum(member.output.bytes for member in cuttable),
        overlaps=frozenset(overlaps),
        work=sum(member.work(member.extents) for member in cuttable),
        least_share=WEIGHT_REUSE / min(each.weight_reuse(each.extents, target.l1_bytes) for each in cuttable),
        sliding=None if along is None or root.in_scan else sliding_along(root, along, members),
    )


def _possible_members(root: Profile, shared: Profile | None, target: Target) -> list[Profile]:
    """The producers that nothing else reads and that could run in parts, consumers first."""
    members = [root]
    for member in joiners(root, members, MAX_MEMBERS):
        starved = member.weight_reuse(member.extents, target.l1_bytes) < WEIGHT_REUSE * target.threads
        if member.has_plain_loops and (member is shared or not starved) and not (root.reduces and member.cases):
            members.append(member)
    return members[1:]


def _repeats_if_halved(root: Profile, loop: int, members: Sequence[Profile]) -> dict[Profile, float]:
    """How often each member's elements would be computed, were the root cut in two along `loop`."""
    period, length = root.cases.get(loop, 1), root.extents[loop]
    half = min(ceil_div(length, 2 * period) * period, length)
    extents: dict[Profile, Sequence[int]] = {root: [*root.extents[:loop], half, *root.extents[loop + 1 :]]}
    repeats = {}
    for member in members:
        extents[member] = needed = member.needed_extents(extents)
        repeats[member] = length * math.prod(needed) / max(half * math.prod(member.extents), 1)
    return repeats


def is_copy(profile: Profile) -> bool:
    """Whether it does little more than move data, as padding does."""
    return not profile.reduces and not profile.cases and profile.operations <= 8
