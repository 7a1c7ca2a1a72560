"""A team of threads for each row: reductions, and all that is computed from a row and its totals.

A stage's *rows* are its loops that tell the teams apart. The team shares out its other loops, the *columns*, in the
same way in every stage, so that each thread keeps its part of a row in registers from one stage to the next.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.devices.gpu.rules.site import (
    Site,
    next_power_of_two,
    powers_of_two,
    saturating_threads,
    split,
    vector_widths,
)
from tilewright.devices.gpu.rules.tiled import has_reuse
from tilewright.ir import Axis, Expr
from tilewright.schedule import Stage
from tilewright.space import ceil_div
from tilewright.space.profile import Operand, Profile, joiners

_MAX_HELD = 32  # Elements of one row in a thread's registers.
_MAX_MEMBERS = 12
_LONG_ROW = 1 << 14  # A few such rows are better spread over all the blocks.

Loops = tuple[int, ...]


def _columns(profile: Profile, rows: Loops) -> list[int]:
    return [loop for loop in profile.long(range(len(profile.extents))) if loop not in rows]


def _width(profile: Profile, rows: Loops) -> int:
    return math.prod(profile.extents[loop] for loop in _columns(profile, rows))


def _is_open(profile: Profile, rows: Loops) -> bool:
    return not profile.open.isdisjoint(_columns(profile, rows))


def _can_share(profile: Profile) -> bool:
    return not profile.in_scan and not profile.pinned and (profile.reorderable or not profile.reduces)


def _positions(reader: Profile, loops: Sequence[int], read: Operand) -> Loops | None:
    """The dimension that each loop is the whole subscript of."""
    dimensions: dict[Expr, int] = {subscript: place for place, subscript in enumerate(read.subscripts)}
    found = tuple(dimensions.get(reader.variables[loop], -1) for loop in loops)
    if -1 in found or [read.shape[place] for place in found] != [reader.extents[loop] for loop in loops]:
        return None
    return found


def _whole_row(reader: Profile, rows: Loops, read: Operand) -> tuple[Loops, Loops] | None:
    """The dimensions that are rows and columns, if each thread reads just its own columns of its own row."""
    own_rows, columns = _positions(reader, rows, read), _positions(reader, _columns(reader, rows), read)
    if own_rows is None or columns is None:
        return None
    others = tuple(place for place, size in enumerate(read.shape) if size > 1 and place not in own_rows)
    return (own_rows, columns) if columns == others else None


@dataclass(frozen=True)
class Team:
    rows: Mapping[Profile, Loops]  # Of the host and of each producer in its launch, consumers first.
    count: int
    width: int  # Of the longest row.
    along: bool  # Whether memory runs along the rows, rather than across them.

    @property
    def is_open(self) -> bool:
        """Whether some row's length is, so that `width` is only typical."""
        return any(_is_open(profile, rows) for profile, rows in self.rows.items())

    @property
    def members(self) -> list[Profile]:
        return list(self.rows)[1:]


def find_team(site: Site) -> Team | None:
    host = site.host
    if not _can_share(host):
        return None
    spatial = host.long(host.spatial)
    reads = [] if host.reduces else [read for _, read in site.producers(host)]
    candidates = {tuple(loop for loop in spatial if read.uses(loop)) for read in reads} | {tuple(spatial)}
    for loops in sorted(candidates, key=lambda loops: (len(loops), loops)):
        count = math.prod(host.extents[loop] for loop in loops)
        if not host.reduces and _width(host, loops) > _LONG_ROW and count < site.device.multiprocessors:
            continue
        rows = _gather(site, loops)
        if reductions := [profile for profile in rows if profile.reduces and _columns(profile, rows[profile])]:
            widest = max(reductions, key=lambda profile: _width(profile, rows[profile]))
            largest = max(widest.operands, key=lambda operand: operand.bytes, default=None)
            across = largest and rows[widest] and largest.strides[rows[widest][-1]] == 1
            return Team(rows, count, max(_width(profile, rows[profile]) for profile in rows), along=not across)
    return None


def _gather(site: Site, host_rows: Loops) -> dict[Profile, Loops]:
    rows = {site.host: host_rows}
    for producer in joiners(site.host, rows, _MAX_MEMBERS):
        if producer not in site.movable or not _can_share(producer) or has_reuse(producer):
            continue
        own, *others = {_positions(reader, rows[reader], read) for reader, read in producer.readers}
        if own is None or others:
            continue
        if any(loop < producer.rank for loop in _columns(producer, own)):
            held = not producer.reduces and _width(producer, own) <= _MAX_HELD * site.device.max_threads
            held = held and not _is_open(producer, own)
            if not held or not all(_whole_row(reader, rows[reader], read) for reader, read in producer.readers):
                continue
        rows[producer] = own
    return rows


def prefers_team(site: Site, team: Team) -> bool:
    """Otherwise a thread for each result is as good, and simpler."""
    spreads = not site.host.reduces and bool(_columns(site.host, team.rows[site.host]))
    return spreads or (team.width >= 32 and (team.along or team.count < saturating_threads(site.device)))


def schedule_rows(site: Site, team: Team) -> None:
    holds_stage = any(not member.reduces and _columns(member, team.rows[member]) for member in team.members)
    lanes, size, teams = _pick_shape(site, team, holds_stage)
    tags = ("threadIdx.x", "threadIdx.y") if team.along else ("threadIdx.y", "threadIdx.x")
    fits = team.width <= _MAX_HELD * size and not team.is_open
    inputs = _inputs_read_again(site, team) if fits else []
    if inputs and not site.pick("hold", (True, False)):
        inputs = []

    def share(stage: Stage, columns: Sequence[Axis]) -> None:
        if not columns:
            return
        others = [loop for loop in stage.leaf_iter_vars if loop not in set(columns)]
        stage.reorder(*others, *columns)
        if len({loop.reduces for loop in columns}) == 1:
            serial, thread, lane = split(stage, stage.fuse(*columns), size, lanes)
            stage.unroll(serial if fits else stage.split(serial, 4)[1])
            stage.bind(thread, tags[0])
            stage.vectorize(lane)

    host, host_rows = site.stage(site.host), team.rows[site.host]
    loops = list(host.leaf_iter_vars)
    columns = [loops[loop] for loop in _columns(site.host, host_rows)]
    leading = [loop for loop in loops if not loop.reduces and loop not in set(columns)]
    host.reorder(*leading, *(loop for loop in loops if loop not in set(leading)))
    block, row = host.split(host.fuse(*leading), teams)
    host.bind(block, "blockIdx.x")
    host.bind(row, tags[1])
    share(host, columns)
    for member in team.members:
        stage = site.stage(member)
        stage.compute_at(host, row)
        share(stage, [stage.leaf_iter_vars[loop] for loop in _columns(member, team.rows[member])])
    for read, dimensions, readers in inputs:
        copy = site.schedule[site.schedule.cache_read(read.tensor_in(site.schedule), "local", readers)]
        copy.compute_at(host, row)
        share(copy, [copy.leaf_iter_vars[place] for place in dimensions])


def _pick_shape(site: Site, team: Team, must_fit: bool) -> tuple[int, int, int]:
    """A thread's vector lanes, the threads in a team, and the teams in a block."""
    device, lanes = site.device, 1
    if team.along:
        ends = [(each, loop) for each, rows in team.rows.items() for loop in _columns(each, rows)[-1:]]
        last = [1 if loop in each.open else each.extents[loop] for each, loop in ends]
        widest = max(operand.element_bytes for each in team.rows for operand in each.operands or (each.output,))
        widths = vector_widths(math.gcd(*last), max(min(widest, 8), 4))
        lanes = site.pick("lanes", widths, widths[-1])
    steps = next_power_of_two(ceil_div(team.width, lanes))
    least = next_power_of_two(ceil_div(team.width, _MAX_HELD)) if must_fit else 1
    most = max(min(steps, device.max_threads), least)
    size = max(min(steps, device.warp_size), steps // 4) if team.along else 1
    while size < (256 if team.along else 32) and team.count * size < saturating_threads(device):
        size *= 2
    size = site.pick("team", powers_of_two(most, least), min(size, 512 if team.width <= _MAX_HELD * 512 else most))
    most_teams = min(device.max_threads // size, next_power_of_two(team.count))
    return lanes, size, site.pick("teams", powers_of_two(most_teams), max(128 // size, 1 if team.along else 32))


def _inputs_read_again(site: Site, team: Team) -> list[tuple[Operand, Loops, list[Stage]]]:
    """The tensors whose rows several stages read: a read, its column dimensions, and the stages that name it."""
    uses: dict[tuple[int, int], list[tuple[Profile, Operand]]] = {}
    for profile in team.rows:
        for read in profile.operands:
            uses.setdefault((read.source, read.output), []).append((profile, read))
    found, numbers = [], {profile.number for profile in team.rows}
    for (source, _), reads in uses.items():
        places, *others = {_whole_row(reader, team.rows[reader], read) for reader, read in reads}
        if source in numbers or len(reads) < 2 or places is None or others or not (columns := places[1]):
            continue
        _, read = reads[0]
        if readers := site.naming(read, [site.stage(profile) for profile in team.rows]):
            found.append((read, columns, readers))
    return found[:2]
