"""The automatic space for CPUs. Rules look at structure, and decide stage by stage, so spaces never multiply."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

from tilewright.devices.cpu.rules.analysis import TOLERATED_REPEATS, WEIGHT_REUSE, is_copy, survey_producers
from tilewright.devices.cpu.rules.blocks import MAX_MEMBERS, PARALLEL_WORK
from tilewright.devices.cpu.rules.narrow import NarrowSums
from tilewright.devices.cpu.rules.nest import Group, NestDraft
from tilewright.devices.cpu.rules.online import OnlineLoops, start_online_passes
from tilewright.devices.cpu.rules.registers import TileChooser
from tilewright.devices.cpu.rules.restructure import restructure, separate_windows
from tilewright.devices.cpu.rules.rows import LONGEST_RUN, schedule_dot, schedule_map
from tilewright.devices.cpu.rules.tile_cost import Tile
from tilewright.devices.cpu.rules.tiling import Tiling
from tilewright.ir import typical
from tilewright.schedule import Schedule, Stage
from tilewright.space import Choices, Rule
from tilewright.space.inlining import inline_cheap_stages
from tilewright.space.nesting import Nesting, find_nesting
from tilewright.space.profile import Profile, fusable_reductions, profiler
from tilewright.space.rewriting import rewrite_stages
from tilewright.space.rules import apply_rules
from tilewright.task import Task

_MAX_CACHED = 1024


class CpuSpace:
    def __init__(self, task: Task, rules: Sequence[Rule] = ()) -> None:
        self.task, self._rules, self._profile = task, rules, profiler(task.constant_tensors)
        self.chooser = lru_cache(_MAX_CACHED)(partial(TileChooser, target=task.target))
        self.nesting = lru_cache(_MAX_CACHED)(find_nesting)
        self.survey = lru_cache(_MAX_CACHED)(partial(survey_producers, target=task.target))

    def __call__(self, choices: Choices) -> Schedule:
        schedule = self.task.schedule()
        taken = apply_rules(self._rules, schedule, choices)
        passes = start_online_passes(self.task, schedule, choices, taken)
        taken |= {stage for each in passes for stage in (each.result, *each.stages)}
        rewrite_stages(self.task, schedule, choices, taken, can_fall_back=True)
        narrow = NarrowSums(self.task, schedule, choices)
        narrow.prepare(taken)
        inline_cheap_stages(schedule, choices, taken | narrow.stored)
        for each in passes:
            loops = OnlineLoops(each, self._profile(schedule), self.task.target, choices)
            taken = (taken - {each.result}) | {loops.apply(), *loops.added}
        separated = separate_windows(schedule, self._profile(schedule), choices, taken)
        # Fewer taps may now read each element.
        inline_cheap_stages(schedule, choices, taken | narrow.stored, any_padding=True)
        restructure(schedule, self._profile(schedule), self.task.target, choices, taken | separated)
        narrow.tensorize()
        _Sketch(self, schedule, choices, taken, narrow.conversions).apply(self._profile(schedule))
        return schedule


class _Sketch:
    def __init__(
        self, space: CpuSpace, schedule: Schedule, choices: Choices, taken: set[Stage], conversions: set[Stage]
    ) -> None:
        self._conversions = conversions
        self._space, self._target, self._schedule, self._choices = space, space.task.target, schedule, choices
        self._taken = {stage.number for stage in taken}
        self._groups: dict[Profile, Group] = {}
        self._at_root: set[int] = set()

    def apply(self, profiles: Sequence[Profile]) -> None:
        for profile in profiles:
            is_done = profile.number in self._taken or profile in self._groups
            if not is_done and all(profile.extents) and not self._schedule.numbered(profile.number).inlined:
                self._schedule_stage(profile)
        for group in dict.fromkeys(self._groups.values()):
            self._prefetch_inputs(group)

    def _prefetch_inputs(self, group: Group) -> None:
        """A block that takes several passes would leave memory idle after the first, so they fetch the next block."""
        members = {member.number: member for member in group.extents}
        streamed = {
            read.tensor_in(self._schedule): None
            for member in members.values()
            for read in member.operands
            if read.source not in members and read.bytes > self._target.l2_bytes and not read.constant
            if all(map(read.uses, member.long(member.spatial)))
        }
        moved = sum(typical(tensor.size) * tensor.dtype.bytes for tensor in (*streamed, group.host.tensor))
        from_memory = moved >= self._target.l3_bytes / 4
        possible = streamed and len(members) > 2 and group.blocks > 2 * self._target.threads
        if possible and self._choices.pick(f"{group.host.number}.prefetch_inputs", (False, True), from_memory):
            for tensor in streamed:
                group.host.prefetch(tensor, group.loop, 1)
            if self._choices.pick(f"{group.host.number}.prefetch_output", (False, True), True):
                group.host.prefetch(group.host.tensor, group.loop, 1)

    def _schedule_stage(self, profile: Profile) -> None:
        stage = self._schedule.numbered(profile.number)
        group, extents = self._place(profile) or (None, profile.extents)
        choices = Choices() if profile.output.constant else self._choices  # What runs once is not worth a search.
        nest = NestDraft(self._schedule, choices, self._target, profile, extents, is_root=group is None)
        nest.conversions, epilogue = self._conversions, None
        if group and group.steps and (pace := group.steps.sliding.paces.get(profile)):
            nest.ring_loop = pace.loop
        if fusable := self._fusable_reduction(profile):
            work, matches = fusable
            inner = [*(1 if loop is None else extents[loop] for loop in matches), *work.extents[work.rank :]]
            if _is_spatial(tile := self._tile(*self._with_inner_sum(work, inner)), work):
                nest.profile, nest.extents, epilogue = work, inner, (stage, matches)
        if group is None:
            self._prepare_root(nest, profile, epilogue[1] if epilogue else None)
        nest.nesting, own = self._nesting(nest.profile), nest.profile
        nest.profile, nest.extents = self._with_inner_sum(own, nest.extents)
        if not nest.profile.reduces:
            schedule_map(nest)
        elif _is_spatial(tile := self._tile(nest.profile, nest.extents), nest.profile):
            Tiling(nest, tile, epilogue).apply()
        else:
            schedule_dot(nest, tile)

        if epilogue:
            nest.interleave(profile, tile.vectors)
        self._at_root |= nest.read_outside
        part = list(nest.extents if group else nest.block_extents)
        members = {own: part[: len(own.extents)]}
        if nest.nesting:
            members[nest.nesting.inner] = nest.nesting.inner_extents(part)
        if epilogue:
            sizes = dict(zip(epilogue[1], part, strict=False))
            members[profile] = [sizes.get(loop, 1) for loop in profile.spatial]
        group = group or nest.group
        group.extents.update(members)
        self._groups.update(dict.fromkeys(members, group))

    def _nesting(self, profile: Profile) -> Nesting | None:
        found = self._space.nesting(profile)
        return found if found and found.inner.number not in self._taken | self._at_root else None

    def _with_inner_sum(self, profile: Profile, extents: Sequence[int]) -> tuple[Profile, Sequence[int]]:
        whole = found.whole if (found := self._nesting(profile)) else profile
        return whole, [*extents, *whole.extents[len(extents) :]]

    def _place(self, profile: Profile) -> tuple[Group, Sequence[int]] | None:
        """Run inside the readers' block if that repeats little work. Returns the block's group, and its part there."""
        if not profile.readers or not profile.movable or profile.number in self._at_root:
            return None
        reader, _ = profile.readers[0]
        group = self._groups.get(reader)
        if group is None or not profile.can_join(group.extents, MAX_MEMBERS):
            return None
        if profile.in_scan != reader.in_scan or not profile.has_plain_loops:
            return None
        extents, steps = profile.needed_extents(group.extents), group.steps
        if slides := steps and profile in steps.sliding.paces:
            extents = steps.sliding.fresh(profile, extents, steps.rows)
        repeats = group.blocks * math.prod(extents) / math.prod(profile.extents)
        repeats *= math.prod(period / min(extents[loop], period) for loop, period in profile.cases.items())
        cheap = is_copy(profile)
        leaves_threads_idle = group.blocks <= max(self._target.threads // 2, 1)
        if repeats > (16 if cheap else 3) or (leaves_threads_idle and profile.work(extents) >= PARALLEL_WORK):
            return None
        fed = profile.weight_reuse(extents, self._target.l1_bytes) >= WEIGHT_REUSE / 2
        options = (False, True) if group.blocks > 1 else (True,)
        default = fed and repeats <= (2.1 if cheap else TOLERATED_REPEATS)
        if not self._choices.pick(f"{profile.number}.in_block", options, default):
            return None
        self._schedule.numbered(profile.number).compute_at(group.host, group.loop)
        if slides:
            self._schedule.numbered(profile.number).slide()
        self._align_rows(profile, extents, bool(slides))
        return group, extents

    def _align_rows(self, profile: Profile, extents: Sequence[int], slides: bool) -> None:
        """A vector that straddles two cache lines costs two accesses, so long rows start on a vector's boundary."""
        lanes = self._target.vector_bytes // profile.output.element_bytes
        length = extents[profile.rank - 1] if profile.rank > 1 and (slides or extents[profile.rank - 2] > 1) else 0
        if length > LONGEST_RUN * lanes and length % lanes and not profile.in_scan:
            stage = self._schedule.numbered(profile.number)
            stage.storage_align(stage.roots[profile.rank - 2], lanes, 0)

    def _prepare_root(self, nest: NestDraft, root: Profile, matches: Sequence[int | None] | None) -> None:
        nest.producers = survey = self._space.survey(root, shared=nest.profile if matches else None)
        nest.sliding_loop = along = survey.sliding.paces[root].loop if survey.sliding else None
        if matches:
            whole, overlaps = (frozenset(map(matches.index, each)) for each in (survey.whole, survey.overlaps))
            nest.producers = replace(survey, whole=whole, overlaps=overlaps)
            nest.sliding_loop = None if along is None else matches.index(along)
        both, extents = self._with_inner_sum(nest.profile, nest.extents)
        work = both.work(extents) + survey.work
        if self._target.threads > 1 and work >= PARALLEL_WORK / 8 and math.prod(nest.extents[: nest.profile.rank]) > 1:
            nest.parallel = nest.choices.pick(f"{root.number}.parallel", (False, True), work >= PARALLEL_WORK)

    def _fusable_reduction(self, profile: Profile) -> tuple[Profile, list[int | None]] | None:
        """The largest reduction that only this stage reads, element by element."""
        found = [
            (work, matches)
            for work, matches in fusable_reductions(profile)
            if work.in_scan == profile.in_scan and work.number not in self._taken | self._at_root
        ]
        return max(found, key=lambda pair: pair[0].work(pair[0].extents), default=None)

    def _tile(self, profile: Profile, extents: Sequence[int]) -> Tile:
        shared_out = tuple(extents) == profile.extents and profile.work(extents) >= PARALLEL_WORK
        chooser = self._space.chooser(profile, tuple(extents), threads=self._target.threads if shared_out else 1)
        return chooser.choose(Choices() if profile.output.constant else self._choices)


def _is_spatial(tile: Tile, profile: Profile) -> bool:
    return tile.vector_loop is None or tile.vector_loop < profile.rank
