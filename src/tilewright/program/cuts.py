"""Chooses where a DAG is cut into tasks, in time linear in its size.

A cut is an operation whose result is stored. Its task is everything between it and the cuts or inputs before it,
so a stage that is not cut is computed in each task that reads it. Two sweeps from the outputs backwards grow the
tasks; a stage joins only a group that holds all of its readers, which rules out cycles and repeated work.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from tilewright.ir import (
    ComputeOp,
    Dag,
    FlowOp,
    IndexChecks,
    Operation,
    PlaceholderOp,
    ScanOp,
    UpdateOp,
    postorder,
    typical,
)
from tilewright.ir.structure import Reading, is_heavy, is_reduction, is_view, iterations, reading, reshaped, template_of
from tilewright.program.bulk import bulky_stages

MAX_STAGES = 32
MAX_INPUTS = 12  # More streams than this outrun the prefetchers, and keep that many buffers alive.
MAX_FOLDS = 4
MAX_HEAVY = 2  # Attention's two products.
MAX_VIEW_DEPTH = 4
TINY_ITERATIONS = 1 << 15
WIDE_BYTES = 64 << 10

Sources = dict[Operation, list[Operation]]  # The stages that can end a task, producers first, with those they read.
Readings = dict[Operation, Reading]


def choose_cuts(dag: Dag, sources: Sources, fixed: set[Operation], checks: Iterable[IndexChecks]) -> tuple[int, ...]:
    """Positions in `dag.ops`, or none if the whole is best left as one task. `fixed` stages read only constants."""
    checked = {op for each in checks for op in _costly_sources_of(each.status.op, sources)}
    checked -= fixed | {tensor.op for tensor in dag.outputs}
    stored = _must_be_stored(dag, sources) | checked
    bulky = bulky_stages(sources, stored | fixed, fixed)
    is_whole = not (checked or dag.nesting or (bulky and len(dag.outputs) > 1))
    if is_whole and _is_one_kernel([op for op in sources if op not in fixed], len(sources)):
        return ()
    cuts = _Cutter(dag, sources, fixed, stored).run()
    repeated = postorder(cuts & bulky, operands=lambda op: sources[op] if op in bulky else ())
    cuts = (cuts | {op for op in repeated if op in sources and not is_view(op)}) - bulky
    return tuple(position for position, op in enumerate(dag.ops) if op in cuts) if len(cuts) > 1 or dag.nesting else ()


def _costly_sources_of(check: Operation, stages: Collection[Operation]) -> set[Operation]:
    """The stages that the check of indices reads, directly or through cheap ones, and should not compute again."""

    def is_costly(op: Operation) -> bool:
        return op in stages and (is_reduction(op) or not isinstance(op, ComputeOp)) and iterations(op) > TINY_ITERATIONS

    reached = postorder([check], operands=lambda op: [] if is_costly(op) else [each.op for each in op.input_tensors])
    return set(filter(is_costly, reached))


def _is_one_kernel(ops: list[Operation], stages: int) -> bool:
    if stages > MAX_STAGES or any(map(template_of, ops)):
        return False
    return sum(map(is_heavy, ops)) <= 1 or all(iterations(op) <= TINY_ITERATIONS for op in ops)


@dataclass(eq=False)
class _Group:
    root: Operation
    sources: set[Operation]
    heavy: int
    folds: int  # Reductions that are not heavy.
    is_layer: bool  # It has a scan or a product with weights, which running row by row would only slow down.
    stages: int
    is_wide: bool  # Each row of its product reads more than the nearest cache holds.

    def has_room_for(self, other: "_Group") -> bool:
        if isinstance(other.root, UpdateOp):
            return True  # It is the base of another update, which can work in place only within a task.
        inputs = len(self.sources | other.sources) - 1
        return self.stages + other.stages <= MAX_STAGES and inputs <= max(MAX_INPUTS, len(self.sources))

    def absorb(self, other: "_Group") -> None:
        self.sources |= other.sources
        self.sources.discard(other.root)
        self.stages += other.stages
        self.heavy += other.heavy
        self.folds += other.folds
        self.is_layer |= other.is_layer
        self.is_wide |= other.is_wide


class _Cutter:
    def __init__(self, dag: Dag, sources: Sources, fixed: set[Operation], stored: set[Operation]) -> None:
        self._fixed, self._nesting, self._stored = fixed, dag.nesting, stored
        self._edges = _edges(sources, self._stored, fixed)
        self._readers: dict[Operation, Readings] = defaultdict(dict)
        for op, edges in self._edges.items():
            for source, how in edges.items():
                self._readers[source][op] = how

    def run(self) -> set[Operation]:
        roots = {group.root for group in self._join_chains(self._find_chains())}
        return {op for op in roots | self._stored if not isinstance(op, PlaceholderOp)}

    def _find_chains(self) -> dict[Operation, _Group]:
        """Groups of same-shape elementwise stages, each around at most one reduction: its epilogue."""
        chains: dict[Operation, _Group] = {}
        for op in reversed(self._edges):
            own = chains[op] = self._group_of(op)
            host = self._host(own, {chains[reader] for reader in self._readers[op]})
            if host is None:
                continue
            is_same = max(self._readers[op].values()) is Reading.SAME
            if (is_same and not (is_reduction(op) and host.heavy + host.folds)) or _is_inner_sum(op, self._readers[op]):
                host.absorb(own)
                chains[op] = host
        return chains

    def _group_of(self, op: Operation) -> _Group:
        sources, heavy = set(self._edges[op]), is_heavy(op)
        is_layer = isinstance(op, ScanOp | UpdateOp) or (heavy and not sources.isdisjoint(self._fixed))
        stages = 0 if isinstance(op, UpdateOp) else 1  # An update adds nothing to a search.
        is_wide = heavy and _bytes_for_a_row(op) > WIDE_BYTES
        return _Group(op, sources, int(heavy), int(is_reduction(op) and not heavy), is_layer, stages, is_wide)

    def _join_chains(self, chains: dict[Operation, _Group]) -> list[_Group]:
        """Add to each chain its cheap producers, and the reductions that share rows with it."""
        groups: dict[_Group, _Group] = {}
        folding = {chain for chain in chains.values() if chain.folds}
        heavy = {chain for chain in chains.values() if chain.heavy}
        for chain in [chain for op, chain in chains.items() if chain.root is op]:
            readers = {chains[reader] for reader in self._readers[chain.root]}
            groups[chain] = chain
            if (host := self._host(chain, {groups[reader] for reader in readers})) is None:
                continue
            by_rows = not (host.is_layer or chain.is_layer) and Reading.OTHER not in self._readers[chain.root].values()
            if chain.heavy:
                # As attention's scores do.
                feeds_a_fold = not readers.isdisjoint(folding) and readers.isdisjoint(heavy)
                joins = by_rows and feeds_a_fold and host.heavy < MAX_HEAVY and (host.heavy > 0 or not chain.is_wide)
            else:
                # A stage that spreads a fold's result over its row is worth nothing apart from that fold.
                smaller = [op for op in chain.sources if typical(op.output().size) < typical(chain.root.output().size)]
                folds = chain.folds or sum(chains.get(op) in folding for op in smaller)
                joins = host.folds + folds <= MAX_FOLDS and (by_rows or not (folds and host.heavy))
            if joins:
                host.absorb(chain)
                groups[chain] = host
        return list(groups.values())

    def _host(self, group: _Group, readers: set[_Group]) -> _Group | None:
        """The one group that reads this one, if nothing forbids their union."""
        if len(readers) != 1 or group.root in self._stored:
            return None
        [host] = readers
        run_together = (group.root in self._fixed) == (host.root in self._fixed)
        if self._nesting and group.root not in self._fixed:
            run_together &= self._nesting.region_of(group.root) is self._nesting.region_of(host.root)
        return host if run_together and host.has_room_for(group) else None


def _bytes_for_a_row(op: Operation) -> float:
    *outer, _ = op.output().shape or (1,)
    return iterations(op) / max(typical(math.prod(outer)), 1) * op.output().dtype.bytes


def _must_be_stored(dag: Dag, sources: Sources) -> set[Operation]:
    """Outputs, scans, updates, the borders of templates and of flow, and both sides of a reshape that needs no copy."""
    stored = {tensor.op for tensor in dag.outputs}
    bases = {op.base.op for op in sources if isinstance(op, UpdateOp) and op.base is not None}
    readers = Counter(source for read in sources.values() for source in read)
    for op, read in reversed(sources.items()):
        stored.update(source for source in read if template_of(source) is not template_of(op))
        if isinstance(op, ScanOp) or (isinstance(op, UpdateOp) and (op not in bases or readers[op] > 1)):
            stored.add(op)
        elif (
            isinstance(op, FlowOp)
            or not template_of(op)
            and reshaped(op) is not None
            and (op in stored or not is_view(op))
        ):
            stored.update([op, *read])
    return stored


def _edges(sources: Sources, stored: set[Operation], fixed: set[Operation]) -> dict[Operation, Readings]:
    """What each stage reads and how, seen through the views and widened weights that every reader makes for itself."""
    widened: set[Operation] = set()
    edges: dict[Operation, Readings] = {}
    views: dict[Operation, Readings] = {}
    view_depths: dict[Operation, int] = {}
    for op, read in sources.items():
        if template_of(op):
            continue
        found: Readings = {}
        for source, how in _direct_readings(op, read):
            for origin, through in views.get(source, {source: how}).items():
                found[origin] = max(how, through, found.get(origin, how))
        depth = 1 + max((view_depths.get(source, 0) for source in read), default=0)
        if _widens_weights(op, read, fixed, widened) and op not in stored:
            views[op] = found
            widened.add(op)
        elif not is_view(op):
            edges[op] = found
        elif op not in stored and depth <= MAX_VIEW_DEPTH:
            views[op], view_depths[op] = found, depth
        else:
            edges[op] = {origin: _as_epilogue(op, origin, how) for origin, how in found.items()}
    return edges


def _widens_weights(op: Operation, read: list[Operation], fixed: set[Operation], widened: set[Operation]) -> bool:
    """Nothing else keeps a stage from running once, if it has no sizes and reads only constants."""
    return (
        op not in fixed and not op.sizes and bool(read) and all(source in fixed or source in widened for source in read)
    )


def _is_inner_sum(op: Operation, readers: Collection[Operation]) -> bool:
    """Whether it sums integers once for each term of another sum. Stored whole, it would dwarf both their operands."""
    reader, *others = readers
    is_whole = is_heavy(op) and is_reduction(op) and not op.output().dtype.is_float
    return is_whole and not others and is_reduction(reader) and iterations(reader) == typical(op.output().size)


def _direct_readings(op: Operation, read: list[Operation]) -> list[tuple[Operation, Reading]]:
    if isinstance(op, ComputeOp):
        return [(load.value.op, reading(op, load)) for load in op.loads]
    if isinstance(op, UpdateOp) and op.base is not None:
        return [(tensor.op, Reading.SAME if tensor is op.base else Reading.OTHER) for tensor in op.input_tensors]
    return [(source, Reading.OTHER) for source in read]


def _as_epilogue(view: Operation, origin: Operation, how: Reading) -> Reading:
    """A stored transposition costs nothing at the end of its producer's task."""
    return Reading.SAME if how is Reading.PLAIN and view.output().size == origin.output().size else how
