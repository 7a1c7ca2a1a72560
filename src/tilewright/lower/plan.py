"""Places every stage of a schedule, consumers first, so that each computes just what its readers need."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tilewright.errors import ScheduleError
from tilewright.ir import ONE, Axis, Expr, Facts, PlaceholderOp, ScanOp, Tensor, UpdateOp, index, reads
from tilewright.ir.dag import scan_owners
from tilewright.ir.structure import AT_EACH_CALL
from tilewright.lower.nests import Loop, Nest, plan_nest
from tilewright.lower.regions import Bounds, Region, Span, for_all_sizes, whole
from tilewright.lower.updates import ArrangeWrite, plan_update
from tilewright.lower.windows import find_window
from tilewright.schedule import Formulas, Schedule, Stage
from tilewright.schedule.state import THREAD_TAGS

MAX_DEPTH = 128  # Loops around one statement.
MAX_NESTING = 64  # Stages around one stage.


@dataclass(frozen=True, eq=False)
class NestPlan:
    roots: list[Nest]  # Producers first.
    once: set[Nest]  # The roots that read only constants, and so need not run at each call.
    overwritten: dict[Tensor, Tensor]  # Each base that only its update reads, and the result whose buffer it takes.


def _update_in_place(roots: Sequence[Nest], once: Collection[Nest], outputs: Collection[Stage]) -> dict[Tensor, Tensor]:
    """Drops the copy of each base whose old value nobody needs."""
    updates = [nest for nest in roots if isinstance(nest.stage.op, UpdateOp) and nest.prologue]
    nests = (nest for root in (roots if updates else ()) for nest in root.descendants())
    readers = Counter(tensor for nest in nests for tensor in {load.value for load in nest.loads} - set(nest.tensors))
    makers = {nest.tensors[0]: nest for nest in roots if len(nest.tensors) == 1}
    overwritten: dict[Tensor, Tensor] = {}
    for update in reversed(updates):
        assert isinstance(op := update.stage.op, UpdateOp)
        if op.base is None or (maker := makers.get(op.base)) is None or readers[op.base] > 1:
            continue
        stage = maker.stage
        is_plain = not (stage.layout or stage.alignments or stage in outputs or isinstance(stage.op, ScanOp))
        if is_plain and (maker in once) == (update in once):
            overwritten[op.base] = overwritten.get(op.output(), op.output())
            del update.prologue[0]
    return overwritten


def constant_stages(schedule: Schedule, outputs: Collection[Stage], constants: Collection[Tensor]) -> set[Stage]:
    """The constants, and the stages other than `outputs` that read nothing else and use no size."""
    fixed = {schedule[tensor] for tensor in constants if tensor in schedule}
    for stage in schedule.stages:
        movable = not isinstance(stage.op, PlaceholderOp) and stage not in outputs and not stage.op.sizes
        if (
            movable
            and AT_EACH_CALL not in stage.origin_op.attrs
            and all(schedule[tensor] in fixed for tensor in stage.inputs)
        ):
            fixed.add(stage)
    return fixed


class Planner:
    def __init__(self, schedule: Schedule, outputs: Sequence[Tensor], vector_bytes: int, arrange: ArrangeWrite) -> None:
        for tensor in outputs:
            if tensor not in schedule:
                raise ScheduleError(f"the schedule was made for other tensors: it has no stage for {tensor.name!r}")
        self._schedule, self._outputs = schedule, {schedule[tensor] for tensor in outputs}
        self._vector_bytes, self._arrange_write = vector_bytes, arrange
        self._formulas = Formulas(schedule)
        self._nesting: dict[Stage, int] = {}
        self._warm_ups: dict[Stage, dict[Axis, int]] = defaultdict(dict)
        self._scans = scans_around(schedule)
        self._updates = {schedule[t]: scan for scan in self._scans.values() for t in getattr(scan.op, "update", ())}

    def plan(self, constants: Collection[Tensor]) -> NestPlan:
        fixed = constant_stages(self._schedule, self._outputs, constants)
        roots = self._roots(fixed)
        while self._lengthen_warm_ups():  # Only the producers tell how early their readers' loops must start.
            roots = self._roots(fixed)
        once = {nest for nest in roots if nest.stage in fixed}
        return NestPlan(roots, once, _update_in_place(roots, once, self._outputs))

    def _lengthen_warm_ups(self) -> bool:
        changed = False
        for stage, lead in self._leads.items():
            assert stage.attachment
            host, axis = stage.attachment
            if lead > self._warm_ups[host].get(axis, 0):
                self._warm_ups[host][axis], changed = lead, True
        return changed

    def _roots(self, fixed: Collection[Stage]) -> list[Nest]:
        self._nests: dict[Stage, Nest] = {}
        self._readers: dict[Stage, list[tuple[Nest, Expr, Facts]]] = defaultdict(list)
        self._leads: dict[Stage, int] = {}  # The steps by which each attached stage starts before its host.
        roots: list[Nest] = []
        for stage in reversed(self._schedule.stages):
            self._check_placement(stage)
            is_needed = self._readers[stage] or stage in self._outputs or self._updates.get(stage) in self._nests
            if isinstance(stage.op, PlaceholderOp) or not is_needed:
                continue
            outer = self._surroundings(stage)
            if isinstance(stage.op, ScanOp):
                nest = self._plan_scan(stage, stage.op)
            elif isinstance(stage.op, UpdateOp):
                nest = plan_update(self._schedule, stage, self._formulas, self._vector_bytes, self._arrange_write)
            else:
                region = self._region(stage, outer)
                if stage in fixed and not outer:
                    region = for_all_sizes(region, stage.tensor.shape)
                nest = self._plan_compute(stage, region, outer)
            if len(outer) + len(nest.loops) > MAX_DEPTH:
                raise stage.refuse("lower the loops", f"with those around them they are over {MAX_DEPTH} deep")
            self._nests[stage] = nest
            for part in (nest, *nest.prologue):
                self._note_reads(part)
            siblings = outer[-1].attached if outer else roots
            siblings.insert(0, nest)
        return roots

    def _plan_compute(self, stage: Stage, region: Region, outer: tuple[Loop, ...]) -> Nest:
        window = find_window(region, outer[-1].var) if stage.slides else None
        computed = window.fresh(region) if window else region
        nest = plan_nest(stage, computed, outer, self._formulas, self._vector_bytes, self._warm_ups[stage])
        if window:
            nest.region, nest.window = window.held(region), window
        if stage.attachment:
            lead = max(self._lead_of(reader.stage, stage.attachment) for reader, _, _ in self._readers[stage])
            self._leads[stage] = lead = lead + (window.lead if window else 0)
            if lead < outer[-1].warm_up:
                nest.guards += (index.less_equal(-lead, outer[-1].position),)
        return nest

    def _lead_of(self, stage: Stage, site: tuple[Stage, Axis]) -> int:
        """In the loop `site`, which the stage runs inside."""
        while stage is not site[0] and stage.attachment:
            if stage.attachment[0] is site[0] and stage.attachment[1] is site[1]:
                return self._leads[stage]
            stage = stage.attachment[0]
        return 0

    def _check_placement(self, stage: Stage) -> None:
        if stage in self._outputs or stage in self._updates:
            what = "an argument of the kernel" if stage in self._outputs else "a scan's update"
            if stage.inlined or stage.attachment:
                raise stage.refuse("inline or attach", f"it is {what}, which is computed whole")
            if stage.layout:
                raise stage.refuse("pack", f"it is {what}, whose layout is fixed")

    def _note_reads(self, nest: Nest) -> None:
        spatial = Facts().assuming(nest.guards)
        reducing, early = spatial.assuming(nest.reduce_guards), set(reads(nest.early_values))
        for load in (load for load in nest.loads if load.value not in nest.tensors):
            facts = spatial if load in early else reducing  # The start value counts even if no step is taken.
            self._readers[self._schedule[load.value]].append((nest, load, facts))

    def _surroundings(self, stage: Stage) -> tuple[Loop, ...]:
        """The loops that `stage` runs inside, which must hold all its readers too."""
        if stage.attachment is None:
            return tuple(self._nests[self._scans[stage]].loops) if stage in self._scans else ()
        target, axis = stage.attachment
        action = f"compute at {axis.name!r} of {target.name!r}"
        if (host := self._nests.get(target)) is None:
            raise stage.refuse(action, "that stage is inlined or unused, so it has no loops")
        self._nesting[stage] = self._nesting.get(target, 0) + 1
        if self._nesting[stage] > MAX_NESTING:
            raise stage.refuse(action, f"it would lie inside over {MAX_NESTING} stages")
        depth = next(n for n, loop in enumerate(host.loops) if loop.axis is axis) + 1
        outer = (*host.outer, *host.loops[:depth])
        if stage.slides:
            _check_sliding(stage, target, host.loops[:depth], outer)
        for reader, load, _ in self._readers[stage]:
            path = (*reader.outer, *reader.loops)
            if len(path) < len(outer) or path[len(outer) - 1] is not outer[-1]:
                raise stage.refuse(
                    action,
                    f"{reader.stage.name!r} also reads it, outside that loop; "
                    "compute it at a loop around all its readers, or at the root",
                )
            reducing = any(loop.reduces for loop in host.loops[:depth])
            if reader is host and reducing and load in set(reads(host.early_values)):
                raise stage.refuse(action, "the reduction's start value or range needs it before that loop")
        return outer

    def _region(self, stage: Stage, outer: tuple[Loop, ...]) -> Region:
        shape = stage.tensor.shape
        if stage in self._updates:
            return (Span(self._nests[self._updates[stage]].subscripts[0], ONE), *whole(shape[1:]))
        if stage in self._outputs:
            return whole(shape)
        shared_by = ("threadIdx", "vthread") if stage.scope == "shared" else ()
        fixed = frozenset(loop.var for loop in outer if not loop.kind.startswith(shared_by))
        readers = [(load.args, facts) for _, load, facts in self._readers[stage]]
        return Bounds(fixed, steady=stage.slides).region(shape, readers)

    def _plan_scan(self, stage: Stage, op: ScanOp) -> Nest:
        axis = op.scan_axis
        time = Loop.over(axis.name, axis.extent, axis=axis)
        row = index.add(axis.begin, time.position)
        nest = Nest(stage, op.outputs, whole(stage.tensor.shape), (), [time], (row,))
        for result, first_rows in zip(op.outputs, op.init, strict=True):
            loops = [Loop.over(f"ax{n}", index.as_index(size)) for n, size in enumerate(first_rows.shape)]
            subscripts = tuple(loop.position for loop in loops)
            value = self._formulas.expand(first_rows.load(subscripts))
            nest.prologue.append(Nest(stage, (result,), whole(first_rows.shape), (), loops, subscripts, (value,)))
        return nest


def _check_sliding(stage: Stage, host: Stage, own: Sequence[Loop], outer: Sequence[Loop]) -> None:
    axis = own[-1].axis
    assert axis is not None
    action = f"slide a window along {axis.name!r} of {host.name!r}"
    if mark := host.marks.get(axis):
        raise stage.refuse(action, f"that loop is marked {mark}; split it, and slide along a part that is serial")
    if any(loop.reduces for loop in own):
        raise stage.refuse(action, "that loop must be spatial, and lie outside the reduction's loops")
    if any(loop.kind in THREAD_TAGS for loop in outer) or stage.double_buffered or stage.depth > 1:
        raise stage.refuse(action, "a window cannot lie inside a GPU's loops, or be double-buffered or pipelined")


def scans_around(schedule: Schedule) -> dict[Stage, Stage]:
    """The scan that each stage of a cell belongs to, cached copies included."""
    owners = scan_owners(stage.origin_op for stage in schedule.stages)
    scans = {schedule[member]: schedule[scan] for member, scan in owners.items()}
    for stage in schedule.stages if scans else ():
        inside = [scans[schedule[tensor]] for tensor in stage.inputs if schedule[tensor] in scans]
        if inside and not isinstance(stage.op, ScanOp):
            scans[stage] = inside[0]
    return scans
