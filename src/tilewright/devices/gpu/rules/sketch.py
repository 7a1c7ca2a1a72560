"""The automatic space for GPUs. Tensor cores choose first. Each other stage starts a launch from one of 3 sketches."""

import math
from collections.abc import Collection, Sequence

from tilewright.devices.gpu.rules.attention import rewrite_attention, schedule_attention
from tilewright.devices.gpu.rules.direct import schedule_direct
from tilewright.devices.gpu.rules.rows import find_team, prefers_team, schedule_rows
from tilewright.devices.gpu.rules.site import Site, powers_of_two, saturating_threads
from tilewright.devices.gpu.rules.tensor_cores import rewrite_products
from tilewright.devices.gpu.rules.tiled import find_product, has_reuse, schedule_tiled
from tilewright.devices.gpu.rules.warp_tiles import Launch, schedule_product
from tilewright.ir import Expr, Op, postorder
from tilewright.ir import dtype as dt
from tilewright.machine import GpuLimits
from tilewright.schedule import Schedule, Stage
from tilewright.space import Choices, Rule, arithmetic_cost, ceil_div
from tilewright.space.inlining import inline_cheap_stages
from tilewright.space.profile import Profile, profiler
from tilewright.space.rewriting import rewrite_stages
from tilewright.space.rules import apply_rules
from tilewright.task import Task


class GpuSpace:
    def __init__(self, task: Task, rules: Sequence[Rule] = ()) -> None:
        self._task, self._rules, self._profile = task, rules, profiler(task.constant_tensors)

    def __call__(self, choices: Choices) -> Schedule:
        schedule, device = self._task.schedule(), self._task.target.gpu
        by_rules = apply_rules(self._rules, schedule, choices)
        # The launches of both ways would be made at each call.
        rewrite_stages(self._task, schedule, choices, by_rules, can_fall_back=False)
        taken = {stage.number for stage in self._on_tensor_cores(schedule, choices, by_rules)}
        for profile in self._profile(schedule):
            if profile.number not in taken:
                _cut_long_reduction(schedule, profile, device, choices)
        profiles = [profile for profile in self._profile(schedule) if profile.number not in taken]
        movable = {profile for profile in profiles if profile.movable and not profile.in_scan}
        for host in profiles:
            if host.results and not schedule.numbered(host.number).attachment:
                _schedule_launch(Site(schedule, choices, device, movable, host))
        return schedule

    def _on_tensor_cores(self, schedule: Schedule, choices: Choices, taken: Collection[Stage]) -> set[Stage]:
        """Inlining comes between their rewrites and their loops. Returns all the stages that then have their loops."""
        passes = list(rewrite_attention(self._task, schedule, choices, taken))
        held = {*taken, *(x for each in passes for x in (*each.kept, *(found.stage for found in each.sums)))}
        products = list(rewrite_products(self._task, schedule, choices, held))
        held.update(operand for found, _ in products for operand in found.operands)
        inline_cheap_stages(schedule, choices, held, _cost_to_repeat)
        hosts = list[Stage]()
        for each in passes:
            hosts.append(schedule_attention(each, {*held, *hosts}))
        for found, shape in products:
            launch = Launch(self._task, schedule, choices, found.stage.number)
            hosts.append(schedule_product(launch, found, shape, {*held, *hosts}))
        return {*taken, *postorder(hosts, operands=lambda stage: stage.attached)}


def _cost_to_repeat(values: Sequence[Expr]) -> float:
    """Choosing what to read, as padding does, is far cheaper than a launch and a trip through memory."""
    computed = postorder(values, lambda node: node.op is not Op.LOAD and node.dtype != dt.INDEX)
    only_moves = all(node.op in (Op.SELECT, Op.CAST) or not node.reads_data for node in computed)
    return 0 if only_moves and not any(node.op is Op.CALL for node in postorder(values)) else arithmetic_cost(values)


def _schedule_launch(site: Site) -> None:
    product, team = find_product(site), find_team(site)
    possible = [name for name, found in (("tiled", product), ("rows", team)) if found]
    usual = "tiled" if product else "rows" if team and prefers_team(site, team) else "direct"
    sketch = site.pick("sketch", [*possible, "direct"], usual)
    if product and sketch == "tiled":
        schedule_tiled(site, *product)
    elif team and sketch == "rows":
        schedule_rows(site, team)
    else:
        schedule_direct(site)


def _cut_long_reduction(schedule: Schedule, profile: Profile, device: GpuLimits, choices: Choices) -> None:
    """Where there are too few results to fill the device, a first launch makes partial ones."""
    if not profile.reorderable or profile.pinned or profile.in_scan or not profile.results:
        return
    longest = max(profile.reductions, key=lambda loop: profile.extents[loop], default=None)
    if longest is None:
        return
    if has_reuse(profile):
        threads, least_share = profile.results // 32, 96  # A thread's tile holds about that many results.
    else:
        summed = [read for read in profile.operands if read.uses(longest)]
        across = any(read.strides[loop] == 1 for read in summed for loop in profile.long(profile.spatial))
        threads, least_share = profile.results * (32 if across else 512), 256 if across else 8192
    most = min(profile.terms * 4 // least_share, profile.extents[longest] // 2, 1024)
    if most < 2 or threads >= 2 * saturating_threads(device):
        return
    usual = max(min(saturating_threads(device) // max(threads, 1), profile.terms // least_share), 1)
    if (parts := choices.pick(f"{profile.number}.parts", powers_of_two(most), usual)) > 1:
        stage, extent = schedule.numbered(profile.number), profile.extents[longest]
        whole_vectors = math.gcd(16, 2 ** ((extent // parts).bit_length() - 1))
        share = ceil_div(extent, parts * whole_vectors) * whole_vectors
        schedule.rfactor(stage.tensor, stage.split(stage.leaf_iter_vars[longest], share)[0])
