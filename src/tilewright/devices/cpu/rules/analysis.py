"""What the rules work out about the stages together: how much of a producer a block needs, and what that repeats."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tilewright.devices.cpu.rules.registers import TileChooser
from tilewright.machine import Target
from tilewright.space.operations import ceil_div
from tilewright.space.profile import Profile, readers_of

WEIGHT_REUSE = 24  # Uses of each weight that hide the time to fetch it.
TOLERATED_REPEATS = 1.3  # How often a costly producer's elements may be computed, for the sake of the cache.
_HEAVY_SHARE = 0.05  # Of a group's work: a stage that does so much should not be computed twice.
_MAX_MEMBERS = 32


@dataclass(frozen=True)
class Producers:
    """What a root's costly producers ask of its blocks."""

    whole: frozenset[int] = frozenset()  # Its loops that should not be cut, as that would repeat their work.
    bytes: int = 0  # Their size in all.
    overlap: bool = False  # Whether neighbouring blocks need some of the same elements.
    work: float = 0
    least_share: float = 0  # Of the root, for a block to make good use of the weights that it reads.


class Analysis:
    """Of the stages as some first steps leave them. It serves every schedule that starts with those."""

    def __init__(self, profiles: dict[int, Profile], target: Target) -> None:
        self.profiles, self.readers, self.target = profiles, readers_of(profiles), target
        self.chooser = functools.cache(functools.partial(TileChooser, target=target))
        self._surveys: dict[tuple[Profile, Profile | None], Producers] = {}

    def can_join(self, profile: Profile, members: Collection[int]) -> bool:
        """Whether a group of stages has room for this one, and holds all its readers."""
        inside = all(reader.number in members for reader, _ in self.readers[profile.number])
        return inside and len(members) < _MAX_MEMBERS

    def needed_extents(self, profile: Profile, extents: Mapping[int, Sequence[int]]) -> list[int]:
        """The extents of a producer's loops, given those of its readers."""
        readers = self.readers[profile.number]
        regions = [reader.region(operand, extents[reader.number]) for reader, operand in readers]
        spatial = []
        for loop in profile.spatial:
            lows = [operand.subscripts[loop].lo for _, operand in readers]
            spread = max(lows) - min(lows) if all(map(math.isfinite, lows)) else 0
            spatial.append(min(max(region[loop] for region in regions) + spread, profile.extents[loop]))
        return [*spatial, *profile.extents[profile.rank :]]

    def producers(self, root: Profile, shared: Profile | None) -> Producers:
        """`shared` is the reduction whose tiles the root shares, if any."""
        if (root, shared) not in self._surveys:
            self._surveys[root, shared] = self._survey(root, shared)
        return self._surveys[root, shared]

    def _survey(self, root: Profile, shared: Profile | None) -> Producers:
        members = self._possible_members(root, shared)
        total = sum(profile.work(profile.extents) for profile in (root, *members))

        def is_costly(member: Profile) -> bool:
            if member is shared or member.output.constant or ((shared or root.reduces) and is_copy(member)):
                return False
            return bool(member.cases) or member.work(member.extents) >= _HEAVY_SHARE * total

        costly = list(filter(is_costly, members))
        long = root.long(root.spatial)
        repeats = [self._repeats_if_halved(root, loop, members) for loop in long]
        cuttable = [member for member in costly if any(factors[member] < TOLERATED_REPEATS for factors in repeats)]
        worst = [max((factors[member] for member in cuttable), default=math.inf) for factors in repeats]
        if all(factor >= TOLERATED_REPEATS for factor in worst):
            return Producers()
        return Producers(
            whole=frozenset(loop for loop, factor in zip(long, worst, strict=True) if factor >= TOLERATED_REPEATS),
            bytes=sum(member.output.bytes for member in cuttable),
            overlap=any(1 < factors[member] < TOLERATED_REPEATS for factors in repeats for member in cuttable),
            work=sum(member.work(member.extents) for member in cuttable),
            least_share=WEIGHT_REUSE / min(each.weight_reuse(each.extents, self.target.l1_bytes) for each in cuttable),
        )

    def _possible_members(self, root: Profile, shared: Profile | None) -> list[Profile]:
        """The producers that nothing else reads and that could run in parts, consumers first."""
        members = {root.number: root}
        pending = [operand.source for operand in root.operands]
        while pending:
            member = self.profiles.get(pending.pop(0))
            if not member or member.number in members or not self.can_join(member, members):
                continue
            starved = member.weight_reuse(member.extents, self.target.l1_bytes) < WEIGHT_REUSE * self.target.threads
            if member.has_plain_loops and (member is shared or not starved) and not (root.reduces and member.cases):
                members[member.number] = member
                pending += [operand.source for operand in member.operands]
        return list(members.values())[1:]

    def _repeats_if_halved(self, root: Profile, loop: int, members: Sequence[Profile]) -> dict[Profile, float]:
        """How often each member's elements would be computed, were the root cut in two along `loop`."""
        period, length = root.cases.get(loop, 1), root.extents[loop]
        half = min(ceil_div(length, 2 * period) * period, length)
        extents: dict[int, Sequence[int]] = {root.number: [*root.extents[:loop], half, *root.extents[loop + 1 :]]}
        repeats = {}
        for member in members:
            extents[member.number] = needed = self.needed_extents(member, extents)
            repeats[member] = length * math.prod(needed) / max(half * math.prod(member.extents), 1)
        return repeats


def is_copy(profile: Profile) -> bool:
    """Whether it does little more than move data, as padding does."""
    return not profile.reduces and not profile.cases and profile.operations <= 8
