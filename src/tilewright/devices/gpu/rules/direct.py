"""Each thread computes a few results by itself, straight from global memory: maps, stencils and pools."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tilewright.devices.gpu.rules.rows import find_team, prefers_team
from tilewright.devices.gpu.rules.site import (
    VECTOR_BYTES,
    Site,
    aligned_widths,
    has_open_terms,
    next_power_of_two,
    powers_of_two,
    saturating_threads,
    split,
    split_each,
    unroll,
)
from tilewright.devices.gpu.rules.tiled import has_reuse
from tilewright.ir import Axis
from tilewright.schedule import Stage
from tilewright.space import Operand, Profile, ceil_div

_MAX_HELD = 160  # Elements of one stage in a thread's registers.
_MAX_FUSED_TERMS = 32  # A reduction that reads more of a producer leaves it a launch of its own.
_MAX_UNROLLED = 2048
_UNROLL_STEPS = (16, 64, 256, 1024)


def schedule_direct(site: Site) -> None:
    host = site.host
    members = [] if host.in_scan else _members(site)
    regular = not host.in_scan and not any(profile.pinned for profile in (host, *members))
    if regular and (host.reduces or members):
        _schedule_tiles(site, members)
    else:
        thread = _schedule_flat(site, vectors=not host.reduces and not members)
        for member in members:
            site.stage(member).compute_at(site.stage(host), thread)


def _members(site: Site) -> list[Profile]:
    """The reductions that have one reader, and of which each element is needed by just one thread."""
    found, pending = [], [(site.host, 1)]
    while pending:
        reader, held = pending.pop()
        loops = {reader.variables[loop] for loop in reader.long(range(len(reader.extents)))}
        if not 0 < (held := held * reader.terms) <= _MAX_FUSED_TERMS or reader.pinned or has_open_terms(reader):
            continue
        for producer, read in site.producers(reader):
            varying = [subscript for subscript in read.subscripts if subscript.lo < subscript.hi]
            once = len(producer.readers) == 1 and len(varying) == len(loops) and set(varying) == loops
            if once and producer.reduces and not _wants_own_launch(site, producer):
                found.append(producer)
                pending.append((producer, held))
    return found


def _wants_own_launch(site: Site, producer: Profile) -> bool:
    alone = replace(site, host=producer, movable=set())
    team = find_team(alone)
    return has_reuse(producer) or bool(team and prefers_team(alone, team))


def _pick_threads(site: Site, count: int) -> int:
    """A scan whose step fits one block runs in one launch."""
    needed = min(next_power_of_two(max(count, 128) if site.host.open else count), site.device.max_threads)
    usual = needed if site.host.in_scan and count <= needed else 128
    return site.pick("threads", powers_of_two(needed, min(32, needed)), usual)


def _schedule_flat(site: Site, vectors: bool) -> Axis:
    """Neighbouring threads take neighbouring results. Returns the loop over threads."""
    host, stage = site.host, site.stage(site.host)
    count, lanes, repeats = host.results, 1, 1
    if vectors:
        widest = max(operand.element_bytes for operand in (host.output, *host.operands))
        innermost = host.long(host.spatial)[-1:]
        along = all(read.strides[loop] in (0, 1) for read in host.operands for loop in innermost)
        same = all(read.strides == host.output.strides for read in host.operands)
        aligned = VECTOR_BYTES // widest
        if innermost and not same:
            aligned = aligned_widths(host, innermost[0], widest)[-1]
        plenty = count >= 4 * saturating_threads(site.device)
        lanes = site.pick("lanes", powers_of_two(VECTOR_BYTES // widest), aligned if along and plenty else 1)
        repeats = site.pick("repeats", (1, 2, 4))
    threads = _pick_threads(site, ceil_div(count, lanes))
    flat = stage.fuse(*stage.leaf_iter_vars[: host.rank])
    block, repeat, thread, lane = split(stage, flat, repeats, threads, lanes)
    stage.bind(block, "blockIdx.x")
    stage.unroll(repeat)
    stage.bind(thread, "threadIdx.x")
    stage.vectorize(lane)
    return thread


def _schedule_tiles(site: Site, members: Sequence[Profile]) -> None:
    """Each thread takes a small tile, so that it reads what neighbouring results have in common just once."""
    host, stage = site.host, site.stage(site.host)
    tile = _pick_tile(site, members)
    working = {host: site.write_locally(host)} if host.reduces else {}
    extents = {host: [*tile, *host.extents[host.rank :]]}
    for member in members:
        extents[member] = member.needed_extents(extents)
        working[member] = site.stage(member)

    outer, inner = split_each(stage, list(stage.leaf_iter_vars), tile)
    stage.reorder(*outer, *inner)
    block, thread = stage.split(stage.fuse(*outer), _pick_threads(site, host.results // math.prod(tile)))
    stage.bind(block, "blockIdx.x")
    stage.bind(thread, "threadIdx.x")
    _in_registers(stage, inner, tile)

    steps = site.pick("unroll", _UNROLL_STEPS, 256)
    for profile, work in working.items():
        sizes = extents[profile]
        spatial, reducing = work.leaf_iter_vars[: profile.rank], work.leaf_iter_vars[profile.rank :]
        work.compute_at(stage, thread)
        work.reorder(*reducing, *spatial)
        _in_registers(work, spatial, sizes)
        if _hold_windows(site, profile, work, sizes, thread):
            unroll(work, reducing)
        else:
            _unroll_reduction(work, reducing, steps // math.prod(sizes[: profile.rank]))


def _pick_tile(site: Site, producers: Sequence[Profile]) -> list[int]:
    """Vector lanes along the innermost loop, and rows along the next."""
    host, tile = site.host, [1] * site.host.rank
    # A producer that is read under a guard may be smaller than the host, and still takes a register for each result.
    room = _MAX_HELD // max([1, *(producer.results // host.results for producer in producers)])
    spare = host.results // saturating_threads(site.device)
    reductions = [profile for profile in (host, *producers) if profile.reduces]
    overlap = any(math.prod(read.shape) < each.results * each.terms for each in reductions for read in each.operands)
    for name, loop in zip(("lanes", "rows"), reversed(host.long(host.spatial)), strict=False):
        widths = aligned_widths(host, loop, max(host.output.element_bytes, 4))
        sizes = widths if name == "lanes" else powers_of_two(min(host.extents[loop], 8))
        sizes = [size for size in sizes if size <= max(room, 1)]
        tile[loop] = site.pick(name, sizes, max(min(spare, 4), 1) if overlap else 1)
        room, spare = room // tile[loop], spare // tile[loop]
    return tile


def _in_registers(stage: Stage, loops: Sequence[Axis], sizes: Sequence[int]) -> None:
    used = [loop for loop, size in zip(loops, sizes, strict=False) if size > 1]
    unroll(stage, used[:-1])
    if used:
        stage.vectorize(used[-1])


def _unroll_reduction(stage: Stage, loops: Sequence[Axis], steps: int) -> None:
    for loop in reversed(loops):
        if not loop.extent.is_const or loop.extent.value > steps:
            if steps >= 2:
                stage.unroll(stage.split(loop, min(steps, 8))[1])
            return
        stage.unroll(loop)
        steps //= max(loop.extent.value, 1)


def _hold_windows(site: Site, profile: Profile, work: Stage, sizes: Sequence[int], thread: Axis) -> bool:
    """Copy the patch under a tile's overlapping windows into registers."""
    held, reducing = False, set(profile.variables[profile.rank :])

    def slides(operand: Operand) -> bool:
        mixed = any(place.vars & reducing and place.vars - reducing for place in operand.subscripts)
        small = math.prod(profile.region(operand, sizes)) <= min(_MAX_HELD, math.prod(sizes) // 2)
        return mixed and small and not any(subscript.reads_data for subscript in operand.subscripts)

    for number, each in enumerate(
        profile.inputs if math.prod(sizes) <= _MAX_UNROLLED and not has_open_terms(profile) else ()
    ):
        # An inlined stage that only rearranges its input may hide the windows.
        reads = [each.direct, *each.operands] if len(each.operands) == 1 else [each.direct]
        operand = next(filter(slides, reads), None)
        alone = operand and each.read_once and sum(read.source == operand.source for read in profile.operands) <= 1
        readers = site.naming(operand, [work]) if operand and alone else []
        if operand and readers and site.pick(f"window{profile.number}.{number}", (True, False)):
            patch = site.schedule[site.schedule.cache_read(operand.tensor_in(site.schedule), "local", readers)]
            patch.compute_at(site.stage(site.host), thread)
            unroll(patch, list(patch.leaf_iter_vars))
            held = True
    return held
