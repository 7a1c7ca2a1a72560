"""Reductions with reuse, such as products and convolutions: a tile for each block, and a smaller one for each thread.

The block walks the reduction in steps, each of which it first copies into shared memory. A thread's tile is several
small pieces, one for each virtual thread, so that neighbouring threads read neighbouring vectors.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilewright.devices.gpu.rules.site import (
    VECTOR_BYTES,
    Site,
    is_affine,
    powers_of_two,
    split,
    split_each,
    unroll,
    vector_widths,
)
from tilewright.errors import ScheduleError
from tilewright.ir import Axis
from tilewright.machine import GpuLimits
from tilewright.schedule import Stage
from tilewright.space import ceil_div
from tilewright.space.profile import Operand, Profile, fusable_reductions

_MAX_UNROLLED = 1024  # Updates in one step's straight code.
_MAX_ACCUMULATORS = 192
_DEFAULT_SHARED_BYTES = 48 << 10  # Leaves room for several blocks on a multiprocessor.

# For the two sides of the product: (threads, results in a thread) along the slow one, then along the fast one.
_SHAPES = (
    *((16, 8, 16, 8), (16, 8, 8, 8), (8, 8, 16, 8), (16, 8, 16, 4), (8, 8, 16, 4), (16, 4, 16, 4), (32, 4, 8, 4)),
    *((8, 4, 16, 4), (16, 4, 8, 4), (8, 4, 8, 4), (8, 2, 16, 4), (8, 2, 8, 4), (16, 2, 16, 2), (8, 2, 8, 2)),
    (8, 1, 8, 1),
)


class Cut(NamedTuple):
    """How one spatial loop is divided within a block."""

    pieces: int = 1
    threads: int = 1
    run: int = 1  # The consecutive results in one piece.

    @property
    def size(self) -> int:
        return self.pieces * self.threads * self.run


def _sides(work: Profile) -> list[list[int]]:
    """The spatial loops along which one large operand stands still, and those along which another does."""
    moving = [read for read in work.operands if any(read.uses(loop) for loop in work.long(work.reductions))]
    still = [[loop for loop in work.long(work.spatial) if not read.uses(loop)] for read in moving]
    still = sorted(filter(None, still), key=lambda loops: -math.prod(work.extents[loop] for loop in loops))
    other = next((loops for loops in still[1:] if set(loops).isdisjoint(still[0])), None)
    return sorted([still[0], other], key=max) if other else []


def has_reuse(work: Profile) -> bool:
    """Whether sharing operands between threads can pay."""
    if not work.reduces or work.pinned or work.in_scan or work.terms < 16:
        return False
    sides = _sides(work)
    return bool(sides) and all(math.prod(work.extents[loop] for loop in side) >= 8 for side in sides)


def find_product(site: Site) -> tuple[Profile, Sequence[int | None]] | None:
    """The host itself, or a reduction that only it reads, element by element; with the host's loop for each of its."""
    if site.host.reduces:
        return (site.host, site.host.spatial) if has_reuse(site.host) else None
    found = [(work, loops) for work, loops in fusable_reductions(site.host) if work in site.movable and has_reuse(work)]
    return max(found, key=lambda pair: pair[0].results * pair[0].terms, default=None)


def _fit(extent: int, most: int) -> int:
    """A length up to `most` that is long and leaves little of the last part empty."""
    return max(range(1, min(most, extent) + 1), key=lambda size: size * (extent / (ceil_div(extent, size) * size)) ** 4)


def _fill(work: Profile, side: Sequence[int], threads: int, share: int) -> dict[int, Cut]:
    cuts = {}
    for loop in reversed(side):
        extent = work.extents[loop]
        run = vector_widths(extent, VECTOR_BYTES // min(share, 4))[-1] if extent < 16 * share else min(share, 4)
        run = extent if run == 1 and extent <= share else run
        run = run if loop == side[-1] else 1
        runs = ceil_div(extent, run)
        across = min(threads, runs) if extent >= 4 * threads * run else _fit(runs, threads)
        cuts[loop] = Cut(_fit(ceil_div(runs, across), share // run), across, run)
        threads, share = threads // across, share // (run * cuts[loop].pieces)
        share = 1 << (share.bit_length() - 1)
    return cuts


def _usual_cuts(work: Profile, device: GpuLimits) -> list[Cut]:
    """The shape that keeps the busiest multiprocessor busy for the shortest time."""
    slow, fast = _sides(work)

    def cycles(cuts: Sequence[Cut]) -> float:
        blocks = math.prod(ceil_div(extent, cut.size) for extent, cut in zip(work.extents, cuts, strict=False))
        shares = [math.prod(cuts[loop].pieces * cuts[loop].run for loop in side) for side in (slow, fast)]
        edges = sum(math.prod(cuts[loop].size for loop in side) for side in (slow, fast))
        warps = ceil_div(math.prod(cut.threads for cut in cuts), device.warp_size)
        step = max(math.prod(shares), 4 * sum(shares)) + sum(shares) + 2 + edges / warps / 2
        return max(ceil_div(blocks, device.multiprocessors) * warps, 8) * step

    def cuts_for(shape: tuple[int, int, int, int]) -> list[Cut]:
        chosen = _fill(work, slow, *shape[:2]) | _fill(work, fast, *shape[2:])
        return [chosen.get(loop, Cut()) for loop in work.spatial]

    def fits(shape: tuple[int, int, int, int]) -> bool:
        threads, results = math.prod(shape[::2]), math.prod(shape[1::2])
        return threads <= device.max_threads and results * work.output.element_bytes <= 2 * _MAX_ACCUMULATORS

    shapes = list(filter(fits, _SHAPES)) or [(1, 1, 1, 1)]
    return min(map(cuts_for, shapes), key=cycles)


def _lengths(extent: int, most: int, usual: int) -> list[int]:
    most = min(extent, most)
    return sorted({usual, *powers_of_two(most), *(size for size in range(1, most + 1) if extent % size == 0)})


def _pick_cuts(site: Site, work: Profile) -> list[Cut]:
    cuts = []
    for loop, usual in enumerate(_usual_cuts(work, site.device)):
        extent = work.extents[loop]
        run = site.pick(f"run{loop}", _lengths(extent, 8, usual.run), usual.run)
        threads = site.pick(f"threads{loop}", _lengths(ceil_div(extent, run), 64, usual.threads), usual.threads)
        most = min(ceil_div(extent, run * threads), 8)
        pieces = site.pick(f"pieces{loop}", _lengths(most, most, min(usual.pieces, most)), usual.pieces)
        cuts.append(Cut(pieces, threads, run))
    threads = math.prod(cut.threads for cut in cuts)
    registers = math.prod(cut.pieces * cut.run for cut in cuts) * max(work.output.element_bytes // 4, 1)
    if registers > min(_MAX_ACCUMULATORS, site.device.registers // threads * 3 // 4):
        raise ScheduleError(f"{threads} threads have no room for {registers} registers of results each")
    return cuts


def _pick_steps(site: Site, work: Profile, block: Sequence[int], shared: Sequence[Operand]) -> list[int]:
    """The length of one step along each reduction loop. A window is taken whole, as its neighbours overlap."""
    extents = work.extents[work.rank :]
    if not work.reorderable:
        return [*[1] * (len(extents) - 1), site.pick("step", _lengths(extents[-1], 64, 1), 8)]
    across = {variable for variable, size in zip(work.variables, block, strict=False) if size > 1}
    subscripts = [subscript for read in shared for subscript in read.subscripts]
    sliding = {variable for subscript in subscripts if subscript.vars & across for variable in subscript.vars}
    windows = [loop for loop in work.reductions if work.variables[loop] in sliding and work.extents[loop] <= 7]
    usual = [work.extents[loop] if loop in windows else 1 for loop in work.reductions]
    longest = max(range(len(extents)), key=lambda loop: extents[loop] // usual[loop])
    usual[longest] = max(usual[longest], _fit(extents[longest], 16 if math.prod(usual) == 1 else 8))

    def padded_bytes(operand: Operand) -> int:
        *rows, row = [size for size in work.region(operand, [*block, *usual]) if size > 1] or [1]
        return math.prod(rows) * (row * operand.element_bytes + 2 * VECTOR_BYTES)

    while 2 * sum(map(padded_bytes, shared)) > min(_DEFAULT_SHARED_BYTES, site.device.shared_bytes) and max(usual) > 1:
        shrunk = longest if usual[longest] > 4 else next(loop for loop, size in enumerate(usual) if size > 1)
        usual[shrunk] = _fit(extents[shrunk], usual[shrunk] // 2)
    return [site.pick(f"step{loop}", _lengths(extents[loop], 64, size), size) for loop, size in enumerate(usual)]


def schedule_tiled(site: Site, work: Profile, matches: Sequence[int | None]) -> None:
    cuts, host = _pick_cuts(site, work), site.stage(site.host)
    block = [cut.size for cut in cuts]
    reads = [each.direct for each in work.inputs if each.read_once]
    shared = [read for read in reads if _is_worth_sharing(site, work, read, block)]
    steps = _pick_steps(site, work, block, shared)
    stage = site.write_locally(work) if work is site.host else site.stage(work)
    thread = _tile_host(site, host, dict(zip(matches, cuts, strict=True)))

    stage.compute_at(host, thread)
    spatial = stage.leaf_iter_vars[: work.rank]
    outer, inner = split_each(stage, stage.leaf_iter_vars[work.rank :], steps)
    if work.reorderable:
        stage.reorder(*outer, *inner, *spatial)
        step = stage.fuse(*outer)
    else:
        stage.reorder(*(loop for pair in zip(outer, inner, strict=True) for loop in pair), *spatial)
        step = outer[-1]
    unroll(stage, spatial)
    updates = math.prod(cut.pieces * cut.run for cut in cuts)
    for loop, size in reversed(list(zip(inner, steps, strict=True))):
        if (updates := updates * size) <= _MAX_UNROLLED:
            stage.unroll(loop)

    overlapped = bool(shared) and site.pick("double_buffer", (True, False))
    for number, operand in enumerate(shared):
        tile = site.schedule[site.schedule.cache_read(operand.tensor_in(site.schedule), "shared", [stage])]
        tile.compute_at(stage, step)
        region = work.region(operand, [*block, *steps])
        _lay_out(site, f"turn{number}", tile, work, operand, cuts, region)
        _fetch_together(site, f"lanes{number}", tile, operand, region, math.prod(cut.threads for cut in cuts))
        if overlapped:
            tile.double_buffer()


def _is_worth_sharing(site: Site, work: Profile, operand: Operand, block: Sequence[int]) -> bool:
    reused = any(not operand.uses(loop) and size > 1 for loop, size in enumerate(block))
    least = math.prod(work.region(operand, [*block, *[1] * len(work.reductions)])) * operand.element_bytes
    moves = any(operand.uses(loop) for loop in work.reductions)
    return reused and moves and is_affine(operand) and least * len(work.inputs) * 3 <= site.device.shared_bytes


def _tile_host(site: Site, host: Stage, cuts: dict[int | None, Cut]) -> Axis:
    """Returns the loop over threads."""
    ordered = [cuts.get(loop, Cut()) for loop in range(len(host.leaf_iter_vars))]
    parts = [split(host, loop, *cut) for loop, cut in zip(list(host.leaf_iter_vars), ordered, strict=True)]
    blocks, pieces, threads, runs = ([part[level] for part in parts] for level in range(4))
    # A warp that covers a rectangle of results reads fewer distinct operands than one that covers a line.
    if len(spread := [loop for loop, cut in enumerate(ordered) if cut.threads > 1]) > 1:
        slow = spread[-2]
        heights = [rows for rows in (1, 2, 4, 8) if ordered[slow].threads % rows == 0]
        if (tall := site.pick("warp_rows", heights, 4)) > 1:
            threads[slow], fastest = host.split(threads[slow], tall)
            threads.append(fastest)
    host.reorder(*blocks, *pieces, *threads, *runs)
    host.bind(host.fuse(*blocks), "blockIdx.x")
    for loop, cut in zip(pieces, ordered, strict=True):
        if cut.pieces > 1:
            host.bind(loop, "vthread")
    thread = host.fuse(*threads)
    host.bind(thread, "threadIdx.x")
    unroll(host, runs[:-1])
    host.vectorize(runs[-1])
    return thread


def _lay_out(
    site: Site, name: str, tile: Stage, work: Profile, operand: Operand, cuts: Sequence[Cut], region: Sequence[int]
) -> None:
    """Store a tile whose rows run along the reduction turned round, or padded, to keep threads in distinct banks."""
    axes, long = list(tile.leaf_iter_vars), [place for place, size in enumerate(region) if size > 1]
    at_one_step = work.region(operand, [*(cut.size for cut in cuts), *[1] * len(work.reductions)])
    stepped = [place for place in long if at_one_step[place] == 1]
    if not stepped or stepped[-1] != long[-1] or len(stepped) == len(long):
        return
    kept = [place for place in range(len(axes)) if place not in stepped]
    last = max(place for place in kept if place in long)
    in_runs = any(cut.run > 1 and operand.subscripts[last] is work.variables[loop] for loop, cut in enumerate(cuts))
    lanes = VECTOR_BYTES // operand.element_bytes
    if site.pick(name, (False, True), in_runs):
        tile.reorder(*(axes[place] for place in (*stepped, *kept)))
        tile.pack()
        tile.reorder(*axes)
        tile.storage_align(axes[stepped[-1]], 2 * lanes, lanes)
    else:
        tile.storage_align(axes[last], 2 * lanes, lanes)


def _fetch_together(site: Site, name: str, tile: Stage, operand: Operand, region: Sequence[int], threads: int) -> None:
    """All the block's threads copy the tile, neighbours taking neighbouring vectors."""
    last = max((place for place, size in enumerate(operand.shape) if size > 1), default=0)
    widths = vector_widths(math.gcd(region[last], operand.shape[last]), operand.element_bytes)
    lanes = site.pick(name, widths, max(math.prod(region) // threads, 1))
    serial, thread, lane = split(tile, tile.fuse(*tile.leaf_iter_vars), threads, lanes)
    if math.prod(region) <= 16 * threads * lanes:
        tile.unroll(serial)
    tile.bind(thread, "threadIdx.x")
    tile.vectorize(lane)
