"""Finds the indices that are out of range where a result uses them. The search is itself a definition.

Lowering clamps every doubtful subscript, which keeps the kernel safe. For each of those, a *shadow* of the stage holds
the bad index wherever an element depends on it, and zero elsewhere. Shadows follow the stage's readers, where a
condition or a slice may drop the element, until they reach a tensor that is surely used whole.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from tilewright.errors import CallError
from tilewright.ir import arith, index
from tilewright.ir import dtype as dt
from tilewright.ir.dag import Dag, scan_first_rows
from tilewright.ir.expr import TRUE, ZERO, Expr, Op, const
from tilewright.ir.ranges import doubtful_subscripts, from_end, within
from tilewright.ir.reducer import builtin_reducer
from tilewright.ir.tensor import Axis, ComputeOp, Operation, ScanOp, Tensor
from tilewright.ir.transform import copy_reduce_axes
from tilewright.ir.update import UpdateOp, concatenation
from tilewright.ir.walk import Rewriter, Substitution, postorder, reads

MAX_FOLLOWED = 32  # Stages from a read. An element that has come so far counts as used.


class IndexCheck(NamedTuple):
    """What to tell a user about a bad index."""

    stage: str
    tensor: str
    lowest: int
    highest: int


def raise_if_failed(checks: Sequence[IndexCheck], status: Sequence[int]) -> None:
    for (stage, tensor, lowest, highest), found in zip(checks, status, strict=True):
        if found and highest < 0:
            raise CallError(f"{stage!r} uses an element of {tensor!r}, which has none")
        if found:
            raise CallError(
                f"{stage!r} uses {tensor!r} at the index {found}, which is outside the range {lowest} to {highest}"
            )


class IndexChecks(NamedTuple):
    checks: tuple[IndexCheck, ...]
    status: Tensor  # For each check, an index that failed it, or zero. It reads tensors of the DAG.


@dataclass(frozen=True, eq=False)
class _Site:
    op: Operation
    formula: ComputeOp
    load: Expr
    dimension: int

    @property
    def extent(self) -> int:
        return int(self.load.value.shape[self.dimension])

    @property
    def given(self) -> Expr:
        """The index as the data has it, before a negative one is counted from the end."""
        subscript = self.load.args[self.dimension]
        parts = postorder([subscript], lambda node: node.reads_data)
        integers = (x for x in parts if x.dtype != "bool" and not dt.is_float(x.dtype) and x.lo < 0)
        return next((x for x in integers if arith.cast(dt.INDEX, from_end(x, self.extent)) is subscript), subscript)

    def check(self, dag: Dag) -> IndexCheck:
        tensor = self.load.value
        if isinstance(self.op, UpdateOp) and tensor.op is self.op and self.op.base is not None:
            tensor = self.op.base
        lowest = 0 if self.given is self.load.args[self.dimension] else -self.extent
        stage = self.op.attrs.get("node") or dag.name_of(self.op)
        return IndexCheck(stage, dag.name_of(tensor), lowest, self.extent - 1)


def index_checks(dag: Dag) -> IndexChecks | None:
    """None if every subscript is sure to be in range. The sizes must be fixed."""
    first_rows = scan_first_rows(dag.ops)
    sites = [
        _Site(op, formula, load, dimension)
        for op in dag.ops
        for formula in op.formulas
        for load, dimension in doubtful_subscripts(formula, first_rows.get(op, 0))
    ]
    if not sites:
        return None
    uses = _Uses(dag, sites)
    checks, worst = [], []
    for site in sites:
        if (found := _Shadows(uses, site).worst()) is not None:
            checks.append(site.check(dag))
            worst.append(ComputeOp("bad_index", (Axis("i", 1),), (found,)).output())
    return IndexChecks(tuple(checks), concatenation(worst, 0, "int64", "bad_indices").output()) if checks else None


class _Uses:
    """Who reads what in a DAG, and how its formulas can be evaluated after it has run."""

    def __init__(self, dag: Dag, sites: Sequence[_Site]) -> None:
        self.position = {op: n for n, op in enumerate(dag.ops)}
        self.readers: dict[Operation, list[Operation]] = defaultdict(list)
        self.first_row: dict[Tensor, Expr] = {}  # Of each scan's update: the earlier ones are never computed.
        self.doubtful = {site.load for site in sites}
        self.tainted = {site.op for site in sites}
        self._stand_ins: dict[Tensor, Tensor] = {}
        self.safe = Rewriter(self._clamped, lambda node: node.reads_data)
        for op in dag.ops:
            for source in dict.fromkeys(tensor.op for tensor in op.input_tensors):
                self.readers[source].append(op)
                self.tainted |= {op} if source in self.tainted else set()
            if isinstance(op, ScanOp):
                self._stand_ins |= zip(op.state, op.outputs, strict=True)
                self.first_row |= dict.fromkeys(op.update, op.scan_axis.begin)
        for member in scan_first_rows(dag.ops):
            assert isinstance(member, ComputeOp)
            self._stand_ins |= zip(member.outputs, self._safe_copy(member).outputs, strict=True)
        firsts = (tensor for op in dag.ops if isinstance(op, ScanOp) for tensor in op.init)
        self.whole = _used_whole(dag.ops, {*dag.outputs, *firsts})

    def _clamped(self, node: Expr) -> Expr | None:
        """Conditions are rearranged here, so no read may rely on one."""
        if node.op is not Op.LOAD:
            return None
        if 0 in node.value.shape:
            return const(0, node.dtype)
        subscripts = [index.clamp(x, 0, size - 1) for x, size in zip(node.args, node.value.shape, strict=True)]
        result: Expr = self._stand_ins.get(node.value, node.value).load(subscripts)
        return result

    def _safe_copy(self, op: ComputeOp) -> ComputeOp:
        variables: dict[Expr, Expr] = {}
        reduced = copy_reduce_axes(op.reduce_axis, variables, self.safe)
        bind = Substitution(variables)
        body, init, (where,) = (tuple(bind(self.safe(x)) for x in part) for part in (op.body, op.init, [op.where]))
        return replace(op, body=body, reduce_axis=reduced, where=where, init=init)


def _used_whole(ops: Sequence[Operation], known: Iterable[Tensor]) -> set[Tensor]:
    """`known`, and the tensors of which every element goes into those whatever the data."""
    used = set(known)
    for op in reversed(ops):
        for formula in op.formulas:
            is_whole = formula is not op or used.issuperset(op.outputs)
            used.update(load.value for load in _sure_reads(formula) if is_whole and _covers(formula, load))
    return used


def _sure_reads(op: ComputeOp) -> Iterator[Expr]:
    def always_counts(node: Expr) -> bool:
        return node.reads_data and node.op is not Op.SELECT and (node.dtype != "bool" or node.op is Op.LOAD)

    if op.where is TRUE and all(axis.extent.is_const and axis.extent.value for axis in (*op.axis, *op.reduce_axis)):
        yield from (node for node in postorder(op.body, always_counts) if node.op is Op.LOAD)


def _covers(op: ComputeOp, load: Expr) -> bool:
    """Whether the read's offset counts through all of its tensor, in any order of digits."""
    extents = {axis.var: axis.extent.value for axis in (*op.axis, *op.reduce_axis) if axis.begin is ZERO}
    offset = ZERO
    for subscript, size in zip(load.args, load.value.shape, strict=True):
        offset = index.linear([(offset, size), (subscript, 1)])
    digits, start = index.terms_of(offset)
    covered = 1
    for digit in sorted(digits, key=digits.__getitem__):
        if digit not in extents or digits[digit] != covered:
            return False
        covered *= extents[digit]
    return not start and bool(covered == load.value.size)


class _Shadows:
    """Of one doubtful subscript. A bad index is held unsigned, so that a maximum picks it over zero."""

    def __init__(self, uses: _Uses, site: _Site) -> None:
        self._uses, self._site = uses, site
        given, (low, high) = site.given, dt.integer_range("int32")
        self._signed = "int32" if low <= given.lo and given.hi <= high else "int64"
        self._none = const(0, f"u{self._signed}")
        self._shadows: dict[Tensor, Callable[[Sequence[Expr]], Expr]] = {}

    def worst(self) -> Expr | None:
        """A bad index that the outputs use, or zero. None if they cannot use any."""
        ops, used = self._followed()
        found = []
        for op in ops:
            for formula in op.formulas:
                for tensor, bad in self._of_formula(formula):
                    if tensor in self._uses.first_row:
                        bad = self._only_if(index.less_equal(self._uses.first_row[tensor], formula.axis[0].var), bad)
                    if formula is not op or tensor in used or tensor in self._uses.first_row:
                        found.append(self._largest((), formula.axis, bad)(()))
                    if formula is op and tensor not in used and bad is not self._none:
                        self._shadows[tensor] = self._largest(formula.axis, (), bad)
        worst = self._either(found)
        return None if worst is self._none else arith.cast("int64", arith.cast(self._signed, worst))

    def _followed(self) -> tuple[list[Operation], Collection[Tensor]]:
        """The stages that the read may reach, producers first; and the tensors among them that count as used."""
        uses, frontier = self._uses, [self._site.op]
        reached = set(frontier)
        for _ in range(MAX_FOLLOWED):
            passing = [op for op in frontier if isinstance(op, ComputeOp) and not uses.whole.issuperset(op.outputs)]
            frontier = list({reader for op in passing for reader in uses.readers[op]} - reached)
            reached.update(frontier)
        ops = sorted(reached, key=uses.position.__getitem__)
        known = [tensor for op in ops for tensor in op.outputs if op in frontier or tensor in uses.whole]
        return ops, _used_whole(ops, known)

    def _of_formula(self, op: ComputeOp) -> list[tuple[Tensor, Expr]]:
        """Each output, with its shadow in terms of the spatial axes."""
        bad = self._of_nodes(op)
        if not op.reducer:
            return [(tensor, bad.get(value, self._none)) for tensor, value in zip(op.outputs, op.body, strict=True)]

        def among(values: Iterable[Expr]) -> Expr:
            return self._either(bad.get(value, self._none) for value in values)

        in_terms = self._either([among([op.where]), self._only_if(op.where, among(op.body))])
        parts = [((), among(op.init)), (op.reduce_axis, in_terms)]
        parts += [(op.reduce_axis[:n], among([axis.begin, axis.extent])) for n, axis in enumerate(op.reduce_axis)]
        here = [axis.var for axis in op.axis]
        whole = self._either(self._largest(op.axis, folded, part)(here) for folded, part in parts)
        return [(tensor, whole) for tensor in op.outputs]

    def _of_nodes(self, op: ComputeOp) -> Mapping[Expr, Expr]:
        bad: dict[Expr, Expr] = {}
        for node in postorder(op.expressions, lambda node: node.reads_data):
            parts = [bad.get(arg, self._none) for arg in node.args]
            if node.op is Op.SELECT:
                parts[1:] = [arith.select(self._uses.safe(node.args[0]), parts[1], parts[2])]
            elif node.dtype == "bool" and node.op in (Op.AND, Op.OR):
                left, right = (x if node.op is Op.AND else arith.logical_not(x) for x in node.args)
                # Two bad reads must not excuse each other, so only a trusted right side guards the left.
                right = right if self._is_trusted(right) else TRUE
                parts = [self._only_if(right, parts[0]), self._only_if(left, parts[1])]
            elif node.op is Op.LOAD:
                if node.value in self._shadows and 0 not in node.value.shape:
                    parts.append(self._shadows[node.value](self._uses.safe(node).args))
                if node is self._site.load and op is self._site.formula:
                    parts.append(self._at_site())
            bad[node] = self._either(parts)
        return bad

    def _at_site(self) -> Expr:
        site = self._site
        if not site.extent:
            return const(1, self._none.dtype)
        outside = arith.logical_not(within(site.load.args[site.dimension], site.extent))
        return self._only_if(outside, arith.cast(self._none.dtype, self._uses.safe(site.given)))

    def _is_trusted(self, value: Expr) -> bool:
        return not any(load in self._uses.doubtful or load.value.op in self._uses.tainted for load in reads([value]))

    def _only_if(self, condition: Expr, bad: Expr) -> Expr:
        return bad if bad is self._none else arith.select(self._uses.safe(condition), bad, self._none)

    def _either(self, parts: Iterable[Expr]) -> Expr:
        distinct = [part for part in dict.fromkeys(parts) if part is not self._none]
        return reduce(lambda a, b: arith.combine(Op.MAX, a, b), distinct or [self._none])

    def _largest(self, kept: Sequence[Axis], folded: Sequence[Axis], bad: Expr) -> Callable[[Sequence[Expr]], Expr]:
        """A stage that folds `bad` over some axes, as a function of the `kept` ones. Idle axes are left out."""
        if bad is self._none or any(axis.extent.hi <= 0 for axis in (*kept, *folded)):
            return lambda _: self._none
        needed, ranges = bad.vars, list[Axis]()
        for axis in reversed(folded):
            if axis.var in needed or not axis.extent.is_const:
                ranges.insert(0, axis)
                needed |= axis.begin.vars | axis.extent.vars
        spatial = {n: Axis(axis.name, axis.extent) for n, axis in enumerate(kept) if axis.var in needed}
        variables = {kept[n].var: axis.var for n, axis in spatial.items()}
        reduced = []
        for axis in ranges:
            begin, extent = (Substitution(variables)(self._uses.safe(limit)) for limit in (axis.begin, axis.extent))
            reduced.append(Axis(axis.name, extent, begin, reduces=True))
            variables[axis.var] = reduced[-1].var
        reducer = builtin_reducer(Op.MAX, bad.dtype) if reduced else None
        body = (Substitution(variables)(bad),)
        stage = ComputeOp("shadow", tuple(spatial.values()), body, reducer, tuple(reduced)).output()
        return lambda subscripts: stage.load([subscripts[n] for n in spatial])
