"""One stage while it is given its loops, and the decisions that every shape of nest makes."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.devices.cpu.rules.analysis import Producers
from tilewright.devices.cpu.rules.blocks import block_extents, block_shape, block_sizes, fitting_size
from tilewright.devices.cpu.rules.sliding import Sliding
from tilewright.ir import Axis
from tilewright.machine import Target
from tilewright.schedule import Schedule, Stage
from tilewright.space import Profile, ceil_div
from tilewright.space.choices import Choices, Option
from tilewright.space.nesting import Nesting

_LONG_FORMULA = 14  # Instructions.
_STRIP_VECTORS = 64
_LEAST_STRIP = 4  # Vectors. A narrower strip wastes much of each cache line that it fetches.
_STEP_ROWS = 4
_NARROW_STRIP = 20  # Vectors. Fewer lose more in their borders than L1 gains.
_L1_FOR_WINDOWS = 0.5  # The rest is for the inputs and the output.
_BAND_ROWS = 256  # So many make light of filling the windows again.


class Steps(NamedTuple):
    """Blocks that follow one another along a loop, in bands. Within a band, the producers' windows slide."""

    sliding: Sliding
    loop: int
    rows: int
    per_band: int


@dataclass(eq=False)
class Group:
    """The stages inside one loop over blocks."""

    host: Stage
    loop: Axis
    blocks: int
    extents: dict[Profile, Sequence[int]] = field(default_factory=dict)  # Of each member's loops, in one block.
    steps: Steps | None = None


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

    sliding_loop: int | None = None  # Its own loop for that of `producers.sliding`.
    ring_loop: int | None = None  # Along which it, or what it reads, slides.

    # What came of it:
    steps: Steps | None = None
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

    def share_blocks(self, host: Stage, loops: Mapping[int, Axis], blocks: Mapping[int, int]) -> None:
        """Make one loop of the outermost `loops`, which go over such `blocks`, and give it to the threads."""
        self.block_extents = [min(blocks.get(loop, extent), extent) for loop, extent in enumerate(self.extents)]
        outer, site = dict(loops), None
        if self.steps:
            outer[self.steps.loop], site = host.split(outer[self.steps.loop], self.steps.per_band)
            host.reorder(*outer.values(), site)
        shared = host.fuse(*outer.values())
        count = math.prod(map(ceil_div, self.extents, self.block_extents))
        self.group = Group(host, shared if site is None else site, count, steps=self.steps)
        if self.parallel or (self.growing and self.target.threads > 1 and not self.profile.in_scan):
            host.parallel(shared)

    def tile_counts(self, loops: Sequence[int], tiles: Mapping[int, int]) -> list[int]:
        return [ceil_div(self.extents[loop], tiles.get(loop, 1)) for loop in loops]

    def row_blocks(self, order: Sequence[int], tiles: Mapping[int, int]) -> dict[int, int]:
        """Blocks of whole inner loops, small enough for the producers' parts to stay in the cache."""
        last, order = order[-1:], sorted(order, key=self.producers.whole.__contains__)
        if blocks := self.sliding_blocks(order, tiles):
            return blocks
        counts = self.tile_counts(order, tiles)
        total = math.prod(counts)
        strips = 1
        if self.producers.overlaps and len(order) > 1 and last[0] not in self.producers.whole:
            # Squarer blocks share less of their border with their neighbours.
            place = order.index(last[0])
            strip = self.pick("strip", block_sizes([counts[place]]), _STRIP_VECTORS)
            strips, counts[place] = ceil_div(counts[place], strip), strip
        size = math.prod(counts)
        if self.parallel or self.producers.bytes:
            room = self.target.l2_bytes // 2 if self.producers.overlaps else self.target.l1_bytes // 4
            operand_bytes = sum({read.source: read.bytes for read in self.profile.operands}.values())
            data = self.profile.output.bytes + max(self.producers.bytes, operand_bytes)
            first_whole = min(map(order.index, self.producers.whole.intersection(order)), default=len(order))
            least = math.prod(counts[first_whole:])
            if last[0] in order[:first_whole] and first_whole < len(order):  # A block is a strip down many rows.
                fitting = min(total * self.target.l2_bytes // 2 // max(data, 1), total // self.threads) // max(least, 1)
                least *= max(min(_LEAST_STRIP, counts[order.index(last[0])], fitting), 1)
            least = max(least, int(total * self.producers.least_share))
            default = fitting_size(counts, total * room / max(data, 1), self.threads, strips, least)
            size = self.pick("block", block_sizes(counts), default)
        return block_extents(order, block_shape(counts, size), tiles)

    def sliding_blocks(self, order: Sequence[int], tiles: Mapping[int, int]) -> dict[int, int]:
        """A few rows, of strips that are narrow enough for all the windows to stay in the cache. Or none."""
        sliding, along = self.producers.sliding, self.sliding_loop
        if sliding is None or along is None:
            return {}
        unit, length = math.lcm(sliding.period, tiles.get(along, 1)), self.extents[along]
        options = [rows for rows in (unit, 2 * unit, 4 * unit, 8 * unit) if 4 * rows <= length]
        cache = self.target.l2_bytes if self.profile.reduces else 4 * self.target.l1_bytes
        if not options or not self.pick("slide", (False, True), self.producers.bytes > cache):
            return {}
        rows = self.pick("step", options, _STEP_ROWS)
        blocks = {loop: self.extents[loop] if loop in self.producers.whole else 1 for loop in order} | {along: rows}
        inner = [loop for loop in order[order.index(along) + 1 :] if loop not in self.producers.whole]
        inner.sort(key=self.producers.overlaps.__contains__)  # Those without a border are cut first.
        counts = self.tile_counts(inner, tiles)
        each = sliding.held_bytes(rows) / math.prod(counts)
        most = self.target.l2_bytes / 2 / each
        if sliding.is_bound_by_windows:  # Anything else does best with long rows.
            most = min(max(self.target.l1_bytes * _L1_FOR_WINDOWS / each, _NARROW_STRIP), most)
        size = self.pick("width", block_sizes(counts), fitting_size(counts, most, 1))
        blocks |= block_extents(inner, block_shape(counts, size), tiles)
        others = math.prod(ceil_div(self.extents[loop], blocks[loop]) for loop in order[: order.index(along)])
        steps = [ceil_div(length, rows)]
        count = self.pick("band", block_sizes(steps), fitting_size(steps, _BAND_ROWS / rows, self.threads, others))
        self.steps, self.ring_loop = Steps(sliding, along, rows, count), along
        return blocks

    def interleave(self, profile: Profile, vectors: int) -> None:
        """One long chain of dependent instructions leaves most of the core idle."""
        if profile.operations >= _LONG_FORMULA and vectors > 1:
            options = [count for count in (1, 2, 4) if count <= vectors]
            default = max(count for count in options if vectors % count == 0 or vectors > 4 * count)
            if (count := self.choices.pick(f"{profile.number}.interleave", options, default)) > 1:
                self.schedule.numbered(profile.number).interleave(count)
