"""A DAG with its cuts made: the distinct tasks, and the order in which they are called."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tilewright.caching import cached_property
from tilewright.errors import ScheduleError
from tilewright.graph.layout.stages import Layouts, laid_out
from tilewright.ir import Dag, Expr, Operation, PlaceholderOp, Tensor, UniqueNames, copy_operations, postorder, typical
from tilewright.ir.checks import IndexCheck, IndexChecks, index_checks
from tilewright.ir.flow import FlowOp, GuardOp, LoopOp
from tilewright.ir.nesting import Region
from tilewright.ir.serialize import describe_part
from tilewright.ir.sizes import Sizes, expecting, values_at, with_sizes
from tilewright.ir.structure import fixed_operations, is_view, iterations, reshaped, template_of, units
from tilewright.ir.tensor import sizes_of
from tilewright.machine import Target
from tilewright.program.cuts import choose_cuts
from tilewright.program.extents import Point, open_extents
from tilewright.search.automatic import template_in
from tilewright.space import Space
from tilewright.task import Task


@dataclass(eq=False)
class Part:
    """A task apart from any target, which stands for all the pieces of the DAG that have its structure."""

    name: str
    dag: Dag
    constants: frozenset[int]
    runs_once: bool = False  # It reads only constants, so it runs when the kernel is built.
    template: Callable[[Task], Space] | None = None
    count: int = 0
    nodes: dict[str, None] = field(default_factory=dict)  # The model's own names for what it computes, in order.
    copied_from: Part | None = None
    _copies: dict[tuple[int, ...], Part] = field(default_factory=dict, init=False, repr=False)

    def task(self, target: Target) -> Task:
        return Task(self.dag, target, self.constants)

    @cached_property
    def extents(self) -> tuple[Expr, ...]:
        """The open lengths by which its schedule is chosen, such as a product's rows."""
        return open_extents(self.dag)

    @property
    def original(self) -> Part:
        """The program's own part, if this is a copy for other typical sizes."""
        return self.copied_from or self

    @property
    def sizes(self) -> dict[Expr, int]:
        """The typical value here of each of the original's sizes."""
        return dict(zip(self.original.dag.sizes, map(typical, self.dag.sizes), strict=True))

    @property
    def point(self) -> Point:
        """The original's `extents` at those."""
        return values_at(self.original.extents, self.sizes)

    def at(self, sizes: Sizes) -> Part:
        """The same at other typical sizes, which has its own default and records. Its steps apply to this one."""
        values = tuple(sizes[size] for size in self.dag.sizes)
        if values and values not in self._copies:
            self._copies[values] = replace(self, dag=with_sizes(self.dag, expecting(self.dag, sizes)), copied_from=self)
        return self._copies.get(values, self)


class Call(NamedTuple):
    part: Part
    arguments: tuple[Tensor, ...]  # The program's tensors, in the order of the part's arguments.
    sizes: Mapping[Expr, Expr] = {}  # The found size that it has for any of the part's own, which are the first call's.


class Check(NamedTuple):
    program: Program  # Its one output is the kernel's status.
    inputs: tuple[Tensor, ...]  # The checked program's tensors that are its inputs.
    checks: tuple[IndexCheck, ...]


Checks = Mapping[Region | None, Check]  # By the region that each ends. Without control flow, there is just None.


class Program:
    """`source` is the DAG as it was defined, and `dag` is that with `layouts` applied.

    `constants` are positions in `dag.arguments`, and `cuts` in `dag.ops`; None cuts as usual. With no cuts the DAG is
    its own task.
    """

    def __init__(
        self, dag: Dag, constants: Iterable[int], cuts: Iterable[int] | None = None, layouts: Layouts | None = None
    ) -> None:
        self.source, self.layouts = dag, dict(layouts or {})
        self.dag, self.constants = laid_out(dag, self.layouts), frozenset(constants)
        self._sources = units(self.dag)
        self._fixed = fixed_operations(self.dag, self.constants, self._sources)
        if cuts is None:
            cuts = choose_cuts(self.dag, self._sources, self._fixed, self._index_checks.values())
        self.cuts = tuple(cuts)
        self.parts: list[Part] = []
        self.calls: list[Call] = []
        #: Each reshape that needs no code, with the tensor whose memory it shares.
        self.aliases: dict[Tensor, Tensor] = {}
        self._names: UniqueNames[object] = UniqueNames()
        if self.cuts or self.dag.nesting:
            self._cut()
        else:
            ops = [op for op in self.dag.ops if not isinstance(op, PlaceholderOp)]
            self._call(self._new_part(ops, self.dag, self.constants, runs_once=False), ops, self.dag.arguments)

    @property
    def tunable(self) -> list[Part]:
        """The parts that run at each call."""
        return [part for part in self.parts if not part.runs_once]

    def checks(self) -> Checks:
        """What runs after the calls to find bad indices. It reads what they stored, and computes the rest again."""
        stored = {tensor.op for tensor in (*self.aliases, *(x for call in self.calls for x in call.arguments))}
        stored |= {tensor.op for tensor in self.dag.inputs}  # The calls may see one only through an alias.
        stored |= {op for op in self.dag.ops if isinstance(op, FlowOp)}

        def check(found: IndexChecks) -> Check:
            ops, inputs = _piece(found.status.op, stored)
            return Check(Program(_standing_alone(inputs, ops), self._fixed_among(inputs)), tuple(inputs), found.checks)

        return {region: check(found) for region, found in self._index_checks.items()}

    def arguments_of(self, part: Part) -> tuple[Tensor, ...]:
        """Those of its first call."""
        return next(call.arguments for call in self.calls if call.part is part)

    def around(self, cut: Operation, end: Operation) -> Program:
        """The task that ends in `cut` and one that reads it and ends in `end`, as a program of their own."""
        ops, inputs = _piece(end, {tensor.op for call in self.calls for tensor in call.arguments} - {cut})
        copies = _copied(inputs, ops)
        dag = Dag([copies[tensor] for tensor in (*inputs, *end.outputs)])
        return Program(dag, self._fixed_among(inputs), [dag.ops.index(copies[op.output()].op) for op in (cut, end)])

    @cached_property
    def _index_checks(self) -> dict[Region | None, IndexChecks]:
        by_region: dict[Region | None, IndexChecks] = {}
        for region in self.dag.nesting.regions if self.dag.nesting else [None]:
            if found := index_checks(self.dag, region, sum(len(each.checks) for each in by_region.values())):
                by_region[region] = found
        return by_region

    def _fixed_among(self, tensors: list[Tensor]) -> frozenset[int]:
        return frozenset(position for position, tensor in enumerate(tensors) if tensor.op in self._fixed)

    def _cut(self) -> None:
        stored = {tensor.op for tensor in self.dag.arguments} | set(map(self._stage_at, self.cuts))
        flow = [op for op in self.dag.ops if isinstance(op, FlowOp)]
        stored.update(flow, (tensor.op for op in flow for tensor in op.input_tensors))
        self._find_aliases(stored)
        parts, found = dict[object, Part](), set(self.dag.found_sizes)
        for op in self._sources:
            if op not in stored or op.output() in self.aliases or isinstance(op, FlowOp):
                continue
            ops, inputs = _piece(op, stored)
            runs_once = op in self._fixed
            constants = frozenset() if runs_once else self._fixed_among(inputs)
            sizes = sizes_of([*ops, *(PlaceholderOp("", tensor.shape, tensor.dtype) for tensor in inputs)])
            kinds = tuple((size.lo, typical(size)) if size in found else id(size) for size in sizes)
            structure = (describe_part(inputs, ops, sizes), kinds, constants, runs_once, template_of(op) is None)
            if structure not in parts:
                parts[structure] = self._new_part(ops, _standing_alone(inputs, ops), constants, runs_once)
            others = {own: size for own, size in zip(parts[structure].dag.sizes, sizes, strict=True) if own is not size}
            self._call(parts[structure], ops, (*inputs, *op.outputs), others)

    def _stage_at(self, cut: int) -> Operation:
        if type(cut) is not int or not 0 <= cut < len(self.dag.ops):
            raise ScheduleError(f"a cut is a stage's position, from 0 to {len(self.dag.ops) - 1}, not {cut!r}")
        if (op := self.dag.ops[cut]) not in self._sources:
            raise ScheduleError(f"cannot cut at {self.dag.name_of(op)!r}: it is an input or part of a scan's cell")
        return op

    def _find_aliases(self, stored: set[Operation]) -> None:
        """A buffer can become one of the caller's outputs only if nothing else has a claim on it."""
        claimed, outputs = set(self.dag.arguments), set(self.dag.outputs)
        claimed |= {tensor for op in self._sources if isinstance(op, LoopOp) for tensor in op.outputs}
        for op in self._sources:
            source = reshaped(op) if op in stored and not template_of(op) else None
            source = op.source if isinstance(op, GuardOp) else source
            if source is None or source.op not in stored:
                continue
            owner = self.aliases.get(source, source)
            if op.output() in outputs:
                if owner in claimed or owner.op in self._fixed:
                    continue
                claimed.add(owner)
            self.aliases[op.output()] = owner

    def _new_part(self, ops: list[Operation], dag: Dag, constants: frozenset[int], runs_once: bool) -> Part:
        busiest = max(reversed(ops), key=lambda op: (not is_view(op), iterations(op)))
        name = self._names(object(), busiest.attrs.get("node") or busiest.name)
        self.parts.append(Part(name, dag, constants, runs_once, template_in(dag)))
        return self.parts[-1]

    def _call(
        self, part: Part, ops: list[Operation], arguments: tuple[Tensor, ...], sizes: Mapping[Expr, Expr] = {}
    ) -> None:
        part.count += 1
        for op in ops:
            if not isinstance(op, PlaceholderOp):
                own = op.attrs.get("node") or self.dag.name_of(op)
                part.nodes.update(dict.fromkeys([own, *op.attrs.get("absorbed", ())]))
        self.calls.append(Call(part, arguments, sizes))


def _piece(root: Operation, stored: set[Operation]) -> tuple[list[Operation], list[Tensor]]:
    """The operations of the task that ends in `root`, producers first, and its inputs in order of reading."""

    def is_input(tensor: Tensor) -> bool:
        return tensor.op in stored and tensor.op is not root

    tensors = list(postorder([root.output()], operands=lambda each: () if is_input(each) else each.op.input_tensors))
    ops = dict.fromkeys(tensor.op for tensor in tensors if not is_input(tensor))
    return list(ops), [tensor for tensor in tensors if is_input(tensor)]


def _standing_alone(inputs: list[Tensor], ops: list[Operation]) -> Dag:
    copies = _copied(inputs, ops)
    return Dag([copies[tensor] for tensor in (*inputs, *ops[-1].outputs)])


def _copied(inputs: list[Tensor], ops: list[Operation]) -> Mapping[Tensor, Tensor]:
    return copy_operations(ops, {x: PlaceholderOp(x.name, x.shape, x.dtype).output() for x in inputs})
