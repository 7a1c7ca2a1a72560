"""What the GPU sketches share: the stages' profiles, and small moves on loops."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.ir import Axis, Op, index
from tilewright.machine import GpuLimits
from tilewright.schedule import Schedule, Stage
from tilewright.space import Operand, Profile
from tilewright.space.choices import Choices, Option

VECTOR_BYTES = 16


@dataclass(frozen=True)
class Site:
    """One launch in the making. Its `host` is the stage at the root, into whose loops the others go."""

    schedule: Schedule
    choices: Choices
    device: GpuLimits
    movable: set[Profile]  # The stages that may go into a launch of their readers.
    host: Profile

    def pick(self, name: str, options: Sequence[Option], default: Option | None = None) -> Option:
        return self.choices.pick(f"{self.host.number}.{name}", options, default) if len(options) != 1 else options[0]

    def stage(self, profile: Profile) -> Stage:
        return self.schedule.numbered(profile.number)

    def producers(self, profile: Profile) -> list[tuple[Profile, Operand]]:
        """The movable stages that `profile` reads."""
        return [(producer, read) for producer, read in profile.producers if producer in self.movable]

    def naming(self, read: Operand, stages: Sequence[Stage]) -> list[Stage]:
        """Those that name the tensor of `read`, among `stages` and the stages inlined into them alone."""
        own, foreign = list(stages), set[Stage]()
        for stage in reversed(self.schedule.stages):
            if stage.inlined and stage not in foreign:
                own.append(stage)
            if stage not in own:
                foreign.update(self.schedule[source] for source in stage.inputs)
        return [stage for stage in own if read.tensor_in(self.schedule) in stage.inputs]

    def write_locally(self, profile: Profile) -> Stage:
        """The stage that does `profile`'s work in registers, leaving it to copy the results out."""
        return self.schedule[self.schedule.cache_write(self.stage(profile).tensor, "local")]


def saturating_threads(device: GpuLimits) -> int:
    """About how many threads hide the latency of memory."""
    return device.multiprocessors * device.resident_threads // 2


def is_affine(operand: Operand) -> bool:
    return all(term.op is Op.VAR for subscript in operand.subscripts for term in index.terms_of(subscript)[0])


def powers_of_two(most: int, least: int = 1) -> list[int]:
    return [2**power for power in range(most.bit_length()) if 2**power >= least]


def next_power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def vector_widths(extent: int, element_bytes: int) -> list[int]:
    """The numbers of lanes that keep every row of this length aligned."""
    return [lanes for lanes in powers_of_two(VECTOR_BYTES // element_bytes) if extent % lanes == 0]


def aligned_widths(profile: Profile, loop: int, element_bytes: int) -> list[int]:
    """The same for the rows along a loop, whose length may be open."""
    return [1] if loop in profile.open else vector_widths(profile.extents[loop], element_bytes)


def has_open_terms(profile: Profile) -> bool:
    return not profile.open.isdisjoint(profile.reductions)


def split(stage: Stage, loop: Axis, *lengths: int) -> list[Axis]:
    """Loops of these lengths, after one that takes the rest."""
    parts: list[Axis] = []
    for length in reversed(lengths):
        loop, inner = stage.split(loop, length)
        parts.insert(0, inner)
    return [loop, *parts]


def split_each(stage: Stage, loops: Sequence[Axis], lengths: Sequence[int]) -> tuple[list[Axis], list[Axis]]:
    """The outer parts, and the inner ones."""
    pairs = [stage.split(loop, length) for loop, length in zip(loops, lengths, strict=True)]
    return [outer for outer, _ in pairs], [inner for _, inner in pairs]


def unroll(stage: Stage, loops: Sequence[Axis]) -> None:
    for loop in loops:
        stage.unroll(loop)
