"""Where and when each operation of a DAG with control flow runs.

A DAG is flat, so that layouts, cuts and tasks need know nothing of branches and loops. The nesting follows from who
needs what: an operation runs in the innermost region that holds all its readers, but a loop repeats only what varies.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from tilewright.ir.expr import Expr
from tilewright.ir.flow import FlowOp, IfOp, LoopOp
from tilewright.ir.tensor import Operation, PlaceholderOp, ScanOp, Tensor
from tilewright.ir.walk import postorder


@dataclass(eq=False)
class Region:
    outer: Region | None = None
    owner: FlowOp | None = None
    repeats: bool = False  # Whether it is the step of a loop.
    ops: list[Operation] = field(default_factory=list)  # In the order in which they run.
    results: dict[Tensor, None] = field(default_factory=dict)  # What leaves it, or goes into a flow operation.

    def around(self) -> Iterator[Region]:
        """Itself, and then outwards."""
        region: Region | None = self
        while region:
            yield region
            region = region.outer


class Nesting:
    def __init__(self, ops: Sequence[Operation], outputs: Sequence[Tensor]) -> None:
        self.top = Region()
        #: An `IfOp`'s branches. For a `LoopOp`, what runs once if there is any step, and then the step.
        self.inside: dict[Operation, tuple[Region, Region]] = {}
        self._regions: dict[Operation, Region] = {tensor.op: self.top for tensor in outputs}
        self._finders: dict[Expr, Operation] = {size: op for op in ops if isinstance(op, FlowOp) for size in op.found}
        loops = [op for op in ops if isinstance(op, LoopOp)]
        self._finders |= {size: x.op for op in loops for x in op.state for size in op.found_in(x, x)}
        order = list(postorder((tensor.op for tensor in outputs), operands=self._needs))
        self._place(order, {state.op: op for op in loops for state in op.state})
        for op in order:
            self._regions[op].ops.append(op)
            for tensor in op.input_tensors:
                if isinstance(op, FlowOp) or self._regions[tensor.op] is not self._regions[op]:
                    self._regions[tensor.op].results[tensor] = None
        self.top.results |= dict.fromkeys(outputs)

    def region_of(self, op: Operation) -> Region:
        return self._regions.get(op, self.top)

    @property
    def regions(self) -> list[Region]:
        return [self.top, *(region for pair in self.inside.values() for region in pair)]

    def _needs(self, op: Operation) -> list[Operation]:
        return [*self._finders_for(op), *(tensor.op for tensor in op.input_tensors)]

    def _finders_for(self, op: Operation) -> list[Operation]:
        """States that share a size must not wait for each other."""
        sizes = op.sizes.difference(op.found) if isinstance(op, FlowOp) else op.sizes
        finders = (self._finders[size] for size in sorted(sizes & self._finders.keys(), key=lambda size: size.rank))
        return [each for each in finders if not (isinstance(op, PlaceholderOp) and isinstance(each, PlaceholderOp))]

    def _place(self, order: Sequence[Operation], states: dict[Operation, LoopOp]) -> None:
        varies: dict[Operation, frozenset[Operation]] = {}  # With the steps of which loops.
        for op in order:
            own = [states[op]] if op in states else []
            varies[op] = frozenset(own).union(*map(varies.__getitem__, self._needs(op))) - {op}
        scans = {part: op for op in order if isinstance(op, ScanOp) for part in (*op.cell, *(x.op for x in op.state))}
        for op in reversed(order):
            region = self._regions[scans.get(op, op)]
            if op not in scans and region.outer and region.repeats and region.owner not in varies[op]:
                region = region.outer
            is_input = isinstance(op, PlaceholderOp) and op not in states and op not in scans
            self._regions[op] = region = self.top if is_input else region
            if op in states:
                self._regions[op] = region = self.inside[states[op]][1]
            self._note(self._finders_for(op), region)
            for group, place in self._groups(op, region):
                self._note((tensor.op for tensor in group), place)

    def _groups(self, op: Operation, region: Region) -> Iterable[tuple[Sequence[Tensor], Region]]:
        """Its operands, by the region that needs them."""
        if isinstance(op, IfOp):
            self.inside[op] = Region(region, op), Region(region, op)
            return zip(op.operands, (region, *self.inside[op]), strict=True)
        if isinstance(op, LoopOp):
            self.inside[op] = (once := Region(region, op)), (step := Region(once, op, repeats=True))
            return zip(op.operands, (region, step, step, step), strict=True)
        return [(op.input_tensors, region)]

    def _note(self, needed: Iterable[Operation], region: Region) -> None:
        for op in needed:
            if (other := self._regions.setdefault(op, region)) is not region:
                around = set(region.around())
                self._regions[op] = next(each for each in other.around() if each in around)
