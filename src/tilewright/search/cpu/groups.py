"""Producer placement: which stages run block by block inside a consumer, and how much each then computes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tilewright.ir import Axis
from tilewright.schedule import Stage
from tilewright.search.profile import Operand, Profile
from tilewright.target import Target

Readers = Mapping[int, Sequence[tuple[Profile, Operand]]]

WEIGHT_REUSE = 24  # Uses of each weight that hide the time to fetch it.
_HEAVY_SHARE = 0.05  # Of a group's work: a stage that does so much should not be computed twice.
_MAX_MEMBERS = 32


@dataclass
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
    for n in range(profile.rank):
        lows = [subscripts[n].lo for subscripts in shifts]
        spread = max(lows) - min(lows) if all(map(math.isfinite, lows)) else 0
        spatial.append(min(max(region[n] for region in regions) + spread, profile.extents[n]))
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
    members, inside = [], {root.number}
    pending = [operand.source for operand in root.operands]
    while pending and len(inside) < _MAX_MEMBERS:
        number = pending.pop(0)
        if number in profiles and number not in inside and all(each.number in inside for each, _ in readers[number]):
            member = profiles[number]
            starved = (
                member is not shared
                and member.weight_reuse(member.extents, target.l1_bytes) < WEIGHT_REUSE * target.threads
            )
            if len(member.output.shape) == member.rank and not starved and not (root.reduces and member.cases):
                inside.add(number)
                members.append(member)
                pending += [operand.source for operand in member.operands]
    total = sum(profile.work(profile.extents) for profile in (root, *members))
    heavy = [
        x
        for x in members
        if x is not shared and (x.cases or x.work(x.extents) >= _HEAVY_SHARE * total) and not x.output.constant
    ]
    copies = shared is not None or root.reduces  # Beside a reduction, a padded copy is cheap however it counts.
    heavy = [x for x in heavy if x.reduces or x.cases or not copies or x.operations > 8]

    shares: dict[int, dict[int, float]] = {}
    for loop in (n for n in range(root.rank) if root.extents[n] > 1):
        period = root.cases.get(loop, 1)
        half = min(-(-root.extents[loop] // (2 * period)) * period, root.extents[loop])
        extents: dict[int, Sequence[int]] = {
            root.number: [half if n == loop else x for n, x in enumerate(root.extents)]
        }
        for member in members:
            extents[member.number] = needed_extents(member, readers, extents)
        scale = root.extents[loop] / half
        shares[loop] = {x.number: scale * math.prod(extents[x.number]) / max(math.prod(x.extents), 1) for x in heavy}
    cuttable = [x for x in heavy if any(share[x.number] < 1.3 for share in shares.values())]
    whole = frozenset(loop for loop, share in shares.items() if any(share[x.number] >= 1.3 for x in cuttable))
    if not cuttable or len(whole) == len(shares):
        return Producers()
    overlap = any(1.001 < share[x.number] < 1.3 for share in shares.values() for x in cuttable)
    reuse = min(x.weight_reuse(x.extents, target.l1_bytes) for x in cuttable)
    size, work = sum(x.output.bytes for x in cuttable), sum(x.work(x.extents) for x in cuttable)
    return Producers(whole, size, overlap, work, WEIGHT_REUSE / reuse)
