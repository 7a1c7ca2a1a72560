"""Producer placement: which stages run block by block inside a consumer, and how much each then computes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tilewright.ir import Axis
from tilewright.machine import Target
from tilewright.schedule import Stage
from tilewright.space.operations import ceil_div
from tilewright.space.profile import Operand, Profile

Readers = Mapping[int, Sequence[tuple[Profile, Operand]]]

WEIGHT_REUSE = 24  # Uses of each weight that hide the time to fetch it.
TOLERATED_REPEATS = 1.3  # How often a costly producer's elements may be computed, for the sake of the cache.
_HEAVY_SHARE = 0.05  # Of a group's work: a stage that does so much should not be computed twice.
_MAX_MEMBERS = 32


@dataclass(eq=False)
class Group:
    """The stages inside one loop over blocks."""

    host: Stage
    loop: Axis
    blocks: int
    extents: dict[int, Sequence[int]] = field(default_factory=dict)  # Of each member's loops, in one block.

    def can_hold(self, profile: Profile, readers: Readers) -> bool:
        inside = all(reader.number in self.extents for reader, _ in readers[profile.number])
        return inside and len(self.extents) < _MAX_MEMBERS


def needed_extents(profile: Profile, readers: Readers, extents: Mapping[int, Sequence[int]]) -> list[int]:
    """The extents of a producer's loops, given those of its readers."""
    regions = [reader.region(operand, extents[reader.number]) for reader, operand in readers[profile.number]]
    shifts = [operand.subscripts for _, operand in readers[profile.number]]
    spatial = []
    for loop in profile.spatial:
        lows = [subscripts[loop].lo for subscripts in shifts]
        spread = max(lows) - min(lows) if all(map(math.isfinite, lows)) else 0
        spatial.append(min(max(region[loop] for region in regions) + spread, profile.extents[loop]))
    return [*spatial, *profile.extents[profile.rank :]]


@dataclass(frozen=True)
class Producers:
    """What a root's costly producers ask of its blocks."""

    whole: frozenset[int] = frozenset()  # Its loops that should not be cut, as that would repeat their work.
    bytes: int = 0  # Their size in all.
    overlap: bool = False  # Whether neighbouring blocks need some of the same elements.
    work: float = 0
    least_share: float = 0  # Of the root, for a block to make good use of the weights that it reads.


def survey_producers(
    root: Profile, profiles: Mapping[int, Profile], readers: Readers, shared: Profile | None, target: Target
) -> Producers:
    """`shared` is the reduction whose tiles the root shares, if any."""
    members = _possible_members(root, profiles, readers, shared, target)
    total = sum(profile.work(profile.extents) for profile in (root, *members))

    def is_costly(member: Profile) -> bool:
        if member is shared or member.output.constant or ((shared or root.reduces) and is_copy(member)):
            return False
        return bool(member.cases) or member.work(member.extents) >= _HEAVY_SHARE * total

    costly = list(filter(is_costly, members))
    long = root.long(root.spatial)
    repeats = [_repeats_if_halved(root, loop, members, readers) for loop in long]
    cuttable = [member for member in costly if any(factors[member] < TOLERATED_REPEATS for factors in repeats)]
    worst = [max((factors[member] for member in cuttable), default=math.inf) for factors in repeats]
    if all(factor >= TOLERATED_REPEATS for factor in worst):
        return Producers()
    return Producers(
        whole=frozenset(loop for loop, factor in zip(long, worst, strict=True) if factor >= TOLERATED_REPEATS),
        bytes=sum(member.output.bytes for member in cuttable),
        overlap=any(1 < factors[member] < TOLERATED_REPEATS for factors in repeats for member in cuttable),
        work=sum(member.work(member.extents) for member in cuttable),
        least_share=WEIGHT_REUSE / min(member.weight_reuse(member.extents, target.l1_bytes) for member in cuttable),
    )


def is_copy(profile: Profile) -> bool:
    """Whether it does little more than move data, as padding does."""
    return not profile.reduces and not profile.cases and profile.operations <= 8


def _possible_members(
    root: Profile, profiles: Mapping[int, Profile], readers: Readers, shared: Profile | None, target: Target
) -> list[Profile]:
    """The producers that nothing else reads and that could run in parts, consumers first."""
    members = {root.number: root}
    pending = [operand.source for operand in root.operands]
    while pending and len(members) < _MAX_MEMBERS:
        member = profiles.get(pending.pop(0))
        if not member or member.number in members:
            continue
        if any(reader.number not in members for reader, _ in readers[member.number]):
            continue
        starved = member.weight_reuse(member.extents, target.l1_bytes) < WEIGHT_REUSE * target.threads
        if member.has_plain_loops and (member is shared or not starved) and not (root.reduces and member.cases):
            members[member.number] = member
            pending += [operand.source for operand in member.operands]
    return list(members.values())[1:]


def _repeats_if_halved(root: Profile, loop: int, members: Sequence[Profile], readers: Readers) -> dict[Profile, float]:
    """How often each member's elements would be computed, were the root cut in two along `loop`."""
    period, length = root.cases.get(loop, 1), root.extents[loop]
    half = min(ceil_div(length, 2 * period) * period, length)
    extents: dict[int, Sequence[int]] = {root.number: [*root.extents[:loop], half, *root.extents[loop + 1 :]]}
    repeats = {}
    for member in members:
        extents[member.number] = needed = needed_extents(member, readers, extents)
        repeats[member] = length * math.prod(needed) / max(half * math.prod(member.extents), 1)
    return repeats
