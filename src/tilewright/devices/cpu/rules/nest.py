"""One stage while it is given its loops, and the decisions that every shape of nest makes."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tilewright.devices.cpu.rules.analysis import Producers
from tilewright.devices.cpu.rules.blocks import block_extents, block_shape, block_sizes, fitting_size
from tilewright.ir import Axis
from tilewright.machine import Target
from tilewright.schedule import Schedule, Stage
from tilewright.space import Profile, ceil_div
from tilewright.space.choices import Choices, Option
from tilewright.space.nesting import Nesting

_LONG_FORMULA = 14  # Instructions.
_STRIP_VECTORS = 64


@dataclass(eq=False)
class Group:
    """The stages inside one loop over blocks."""

    host: Stage
    loop: Axis
    blocks: int
    extents: dict[Profile, Sequence[int]] = field(default_factory=dict)  # Of each member's loops, in one block.


@dataclass
class NestDraft:
    """One stage to be given its loops."""

    schedule: Schedule
    choices: Choices
    target: Target
    profile: Profile
    extents: Sequence[int]  # Of its loops, where it runs.
    is_root: bool
    parallel: bool = False
    producers: Producers = Producers()
    conversions: Collection[Stage] = ()  # Of operands, which a packed copy can take over.
    nesting: Nesting | None = None  # The profile is then that of both sums.

    # What came of it:
    group: Group = field(init=False)  # Its loop over blocks.
    block_extents: list[int] = field(init=False)
    read_outside: set[int] = field(default_factory=set)  # Stages that a packed copy reads before the loop over blocks.

    @property
    def stage(self) -> Stage:
        return self.schedule.numbered(self.profile.number)

    @property
    def threads(self) -> int:
        return self.target.threads if self.parallel else 1

    @property
    def growing(self) -> frozenset[int]:
        """The open loops that get more blocks as they get longer."""
        return self.profile.open - self.producers.whole if self.is_root else frozenset()

    def pick(self, name: str, options: Sequence[Option], default: Option | None = None) -> Option:
        return self.choices.pick(f"{self.profile.number}.{name}", options, default)

    def share_blocks(self, host: Stage, loops: Sequence[Axis], blocks: Mapping[int, int]) -> None:
        """Make one loop of the outermost `loops`, which go over such `blocks`, and give it to the threads."""
        self.block_extents = [min(blocks.get(loop, extent), extent) for loop, extent in enumerate(self.extents)]
        self.group = Group(host, host.fuse(*loops), math.prod(map(ceil_div, self.extents, self.block_extents)))
        if self.parallel or (self.growing and self.target.threads > 1 and not self.profile.in_scan):
            host.parallel(self.group.loop)

    def tile_counts(self, loops: Sequence[int], tiles: Mapping[int, int]) -> list[int]:
        return [ceil_div(self.extents[loop], tiles.get(loop, 1)) for loop in loops]

    def row_blocks(self, order: Sequence[int], tiles: Mapping[int, int]) -> dict[int, int]:
        """Blocks of whole inner loops, small enough for the producers' parts to stay in the cache."""
        counts = self.tile_counts(order, tiles)
        total = math.prod(counts)
        strips = 1
        if self.producers.overlap and len(order) > 1 and order[-1] not in self.producers.whole:
            # Squarer blocks share less of their border with their neighbours.
            strip = self.pick("strip", block_sizes(counts[-1:]), _STRIP_VECTORS)
            strips, counts[-1] = ceil_div(counts[-1], strip), strip
        size = math.prod(counts)
        if self.parallel or self.producers.bytes:
            room = self.target.l2_bytes // 2 if self.producers.overlap else self.target.l1_bytes // 4
            operand_bytes = sum({read.source: read.bytes for read in self.profile.operands}.values())
            data = self.profile.output.bytes + (self.producers.bytes or operand_bytes)
            first_whole = min(map(order.index, self.producers.whole.intersection(order)), default=len(order))
            least = max(math.prod(counts[first_whole:]), int(total * self.producers.least_share))
            default = fitting_size(counts, total * room / max(data, 1), self.threads, strips, least)
            size = self.pick("block", block_sizes(counts), default)
        return block_extents(order, block_shape(counts, size), tiles)

    def interleave(self, profile: Profile, vectors: int) -> None:
        """One long chain of dependent instructions leaves most of the core idle."""
        if profile.operations >= _LONG_FORMULA and vectors > 1:
            options = [count for count in (1, 2, 4) if count <= vectors]
            default = max(count for count in options if vectors % count == 0 or vectors > 4 * count)
            if (count := self.choices.pick(f"{profile.number}.interleave", options, default)) > 1:
                self.schedule.numbered(profile.number).interleave(count)
