"""Follows a bad index from its read to the results that use it. The search is itself a definition.

A stage with a doubtful subscript gets a *shadow*, which says for each element what bad index, if any, went into it.
Shadows follow the stage's readers, where a condition or a slice may drop the element, until they reach a tensor that
is surely used whole.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from tilewright.ir import arith, index
from tilewright.ir import dtype as dt
from tilewright.ir.expr import ONE, TRUE, ZERO, Expr, Op, const, is_open
from tilewright.ir.promotion import fits
from tilewright.ir.reducer import define_reducer
from tilewright.ir.tensor import Axis, ComputeOp, Operation, ScanOp, Tensor
from tilewright.ir.transform import rewritten
from tilewright.ir.update import UpdateOp, axes_over
from tilewright.ir.walk import Rewriter, Substitution, postorder, rewriting_reads

MAX_FOLLOWED = 32  # Stages from the first reduction after a read. An element that has come so far counts as used.
_JOINED_AT_ONCE = 16  # Keeps the inputs of one stage few, as a GPU's launch needs.


class Site(NamedTuple):
    number: int
    given: Expr  # The index as the data has it.
    is_outside: Expr


Sites = Mapping[ComputeOp, Mapping[Expr, Sequence[Site]]]  # By formula, and by read.


class _Fault(NamedTuple):
    check: Expr  # Zero if there is none.
    found: Expr

    @property
    def exists(self) -> Expr:
        return arith.combine(Op.NE, self.check, const(0, self.check.dtype))


_Shadow = Callable[[Sequence[Expr]], _Fault]  # From a tensor's subscripts.


def _choose(condition: Expr, if_true: _Fault, if_false: _Fault) -> _Fault:
    return _Fault(*(arith.select(condition, a, b) for a, b in zip(if_true, if_false, strict=True)))


def _first(a: _Fault, b: _Fault) -> _Fault:
    return _choose(a.exists, a, b)


class Shadows:
    def __init__(self, ops: Sequence[Operation], results: Sequence[Tensor], sites: Sites) -> None:
        self._ops, self._results, self._sites = ops, results, sites
        indices = [site.given for by_read in sites.values() for each in by_read.values() for site in each]
        self._dtype = dt.INT32 if all(fits(x, dt.INT32) for x in indices) else dt.INT64
        self._none = _Fault(const(0, self._dtype), const(0, self._dtype))
        self._reducer = define_reducer(
            "first", [self._dtype] * 2, lambda a, b: _first(_Fault(*a), _Fault(*b)), self._none, commutative=True
        )
        self._safe = _safe_reads(ops)
        self._shadows: dict[Tensor, _Shadow] = {}

    def status(self) -> Tensor | None:
        faults = self._used_faults()
        while len(faults) > _JOINED_AT_ONCE:
            groups = (faults[n : n + _JOINED_AT_ONCE] for n in range(0, len(faults), _JOINED_AT_ONCE))
            faults = [self._anywhere((), self._any(group)) for group in groups]
        if not faults:
            return None
        part = Axis("part", 2)
        value = arith.select(index.less(part.var, 1), *self._any(faults))
        return ComputeOp("status", (part,), (arith.cast(dt.INT64, value),)).output()

    def _used_faults(self) -> list[_Fault]:
        """One for each tensor at which shadows end, producers first, so that a cause comes before its effects."""
        scans = [op for op in self._ops if isinstance(op, ScanOp)]
        first_rows = {tensor: scan.scan_axis.begin for scan in scans for tensor in scan.update}
        starts = [tensor for scan in scans for tensor in scan.init]
        used = _used_whole(self._ops, [*self._results, *starts, *self._far_from_sites()])
        faults = []
        for op in self._ops:
            if isinstance(op, UpdateOp):
                faults += self._follow_update(op, op.output() in used)
            elif isinstance(op, ComputeOp):
                for tensor, fault in zip(op.outputs, self._of_formula(op), strict=True):
                    if tensor in first_rows:
                        fault = self._only_if(index.less_equal(first_rows[tensor], op.axis[0].var), fault)
                    if tensor in used or tensor in first_rows:
                        faults.append(self._anywhere(op.axis, fault))
                    if tensor not in used and not self._is_none(fault):
                        self._shadows[tensor] = self._stored(op.axis, (), fault)
        return [fault for fault in faults if not self._is_none(fault)]

    def _follow_update(self, op: UpdateOp, is_used: bool) -> list[_Fault]:
        """The faults that end here. A bad place always does, and a bad value does if the result is used whole."""
        faults, written = [], {}
        for write in op.formulas[-len(op.patches) :]:
            in_value, in_place = self._of_formula(write)
            faults.append(self._anywhere(write.axis, self._any([in_value, in_place]) if is_used else in_place))
            written[write] = self._none if is_used else in_value
        if 0 in op.shape or (op.base not in self._shadows and all(map(self._is_none, written.values()))):
            return faults
        shadow = self._updated_shadow(op, written)
        if is_used:
            axes = axes_over(op.shape)
            faults.append(self._anywhere(axes, shadow([axis.var for axis in axes])))
        else:
            self._shadows[op.output()] = shadow
        return faults

    def _updated_shadow(self, op: UpdateOp, written: Mapping[ComputeOp, _Fault]) -> _Shadow:
        """The base's shadow, with the patches' faults written where their values go.

        A sound value that is combined with an element must not clear its fault, so it goes to a spare layer.
        """
        shape = (2 if op.combine else 1, *op.shape)
        starts: Sequence[Tensor | None] = (None, None)
        if op.base is not None:
            axes = axes_over(shape)
            before = self._shadows.get(op.base, lambda _: self._none)([axis.var for axis in axes[1:]])
            starts = ComputeOp("shadow", axes, before).outputs
        results = []
        for part, start in enumerate(starts):
            patches = []
            for write, fault in written.items():
                layer = arith.select(fault.exists, ZERO, ONE) if op.combine else ZERO
                patches.append(ComputeOp("shadow", write.axis, (fault[part], layer, *self._safe(write.body[1]).args)))
            results.append(UpdateOp("shadow", shape, self._dtype, start, tuple(patches)).output())
        return lambda subscripts: _Fault(*(result.load([ZERO, *subscripts]) for result in results))

    def _far_from_sites(self) -> list[Tensor]:
        distances: dict[Operation, int] = {}
        for op in self._ops:
            near = [distances[tensor.op] for tensor in op.input_tensors if tensor.op in distances]
            if any(formula in self._sites for formula in op.formulas):
                distances[op] = 0
            elif near and op.formulas:
                has_met_reduction = min(near) > 0 or any(formula.reducer for formula in op.formulas)
                distances[op] = min(near) + has_met_reduction
        return [tensor for op, distance in distances.items() if distance == MAX_FOLLOWED for tensor in op.outputs]

    def _of_formula(self, op: ComputeOp) -> list[_Fault]:
        """The shadow of each output, in terms of the spatial axes."""
        if op not in self._sites and not any(tensor in self._shadows for tensor in op.input_tensors):
            return [self._none] * len(op.body)
        faults = self._of_nodes(op)

        def among(values: Iterable[Expr]) -> _Fault:
            return self._any(faults.get(value, self._none) for value in values)

        if not op.reducer:
            return [among([value]) for value in op.body]
        parts = [(op.reduce_axis[:n], among([axis.begin, axis.extent])) for n, axis in enumerate(op.reduce_axis)]
        parts.append(((), among(op.init)))
        in_terms = self._any([among([op.where]), self._only_if(op.where, among(op.body))])
        parts.append(self._only_where_suspect(op, in_terms))
        here = [axis.var for axis in op.axis]
        whole = self._any(self._stored(op.axis, folded, part)(here) for folded, part in parts)
        return [whole] * len(op.body)

    def _only_where_suspect(self, op: ComputeOp, fault: _Fault) -> tuple[tuple[Axis, ...], _Fault]:
        """A range from data, such as a sparse row, is slow to walk twice. It is made empty if quick tests clear it."""
        inherits = any(tensor in self._shadows for tensor in op.input_tensors)
        if inherits or len(op.reduce_axis) != 1 or not op.reduce_axis[0].extent.reads_data:
            return op.reduce_axis, fault
        [axis] = op.reduce_axis
        suspicions = (self._may_be_outside(site, axis) for sites in self._sites[op].values() for site in sites)
        is_suspect = reduce(lambda a, b: arith.combine(Op.OR, a, b), suspicions)
        walked = Axis(axis.name, arith.select(is_suspect, axis.extent, ZERO), axis.begin, reduces=True)
        return (walked,), _Fault(*map(Substitution({axis.var: walked.var}), fault))

    def _may_be_outside(self, site: Site, axis: Axis) -> Expr:
        """A condition without `axis` that holds if the index is bad at any of its steps."""
        if axis.var not in site.given.vars:
            return site.is_outside
        terms = index.terms_of(site.given)[0]
        if all(term is axis.var or axis.var not in term.vars for term in terms):  # It is worst at an end.
            ends = (axis.begin, index.linear([(axis.begin, 1), (axis.extent, 1)], -1))
            return arith.combine(Op.OR, *(Substitution({axis.var: end})(site.is_outside) for end in ends))
        read = site.given.args[0] if site.given.op is Op.CAST else site.given
        if read.op is not Op.LOAD:
            return TRUE
        axes = axes_over(read.value.shape)
        is_outside = Substitution({read: read.value.load([each.var for each in axes])})(site.is_outside)
        return self._anywhere(axes, self._only_if(is_outside, _Fault(*[const(1, self._dtype)] * 2))).exists

    def _of_nodes(self, op: ComputeOp) -> Mapping[Expr, _Fault]:
        faults: dict[Expr, _Fault] = {}
        for node in postorder(op.expressions, lambda node: node.reads_data):
            parts = [faults.get(arg, self._none) for arg in node.args]
            if node.op is Op.SELECT:
                parts[1:] = [_choose(self._safe(node.args[0]), parts[1], parts[2])]
            elif node.dtype == dt.BOOL and node.op in (Op.AND, Op.OR):
                # One side matters where the other leaves the answer open, and two bad sides excuse neither.
                left, right = (x if node.op is Op.AND else arith.logical_not(x) for x in node.args)
                left_matters = arith.combine(Op.OR, self._safe(right), parts[1].exists)
                parts = [_choose(left_matters, parts[0], self._none), self._only_if(left, parts[1])]
            elif node.op is Op.LOAD:
                parts += map(self._at_site, self._sites.get(op, {}).get(node, ()))
                if node.value in self._shadows and 0 not in node.value.shape:
                    parts.append(self._shadows[node.value](self._safe(node).args))
            faults[node] = self._any(parts)
        return faults

    def _at_site(self, site: Site) -> _Fault:
        fault = _Fault(const(site.number, self._dtype), arith.cast(self._dtype, self._safe(site.given)))
        return self._only_if(site.is_outside, fault)

    def _is_none(self, fault: _Fault) -> bool:
        return fault.check is self._none.check

    def _only_if(self, condition: Expr, fault: _Fault) -> _Fault:
        return _choose(self._safe(condition), fault, self._none)

    def _any(self, faults: Iterable[_Fault]) -> _Fault:
        distinct = {(id(fault.check), id(fault.found)): fault for fault in faults if not self._is_none(fault)}
        return reduce(_first, distinct.values()) if distinct else self._none

    def _anywhere(self, axes: Sequence[Axis], fault: _Fault) -> _Fault:
        return self._stored((), axes, fault)(())

    def _stored(self, kept: Sequence[Axis], folded: Sequence[Axis], fault: _Fault) -> _Shadow:
        """A stage that looks for `fault` along some axes, as a function of the `kept` ones. Idle axes are left out."""
        if self._is_none(fault) or any(axis.extent.hi <= 0 for axis in (*kept, *folded)):
            return lambda _: self._none
        needed, ranges = fault.check.vars | fault.found.vars, list[Axis]()
        for axis in reversed(folded):
            if axis.var in needed or not axis.extent.is_const:
                ranges.insert(0, axis)
                needed |= axis.begin.vars | axis.extent.vars
        spatial = {n: Axis(axis.name, axis.extent) for n, axis in enumerate(kept) if axis.var in needed}
        variables = {kept[n].var: axis.var for n, axis in spatial.items()}
        reduced = []
        for axis in ranges:
            begin, extent = (Substitution(variables)(self._safe(limit)) for limit in (axis.begin, axis.extent))
            reduced.append(Axis(axis.name, extent, begin, reduces=True))
            variables[axis.var] = reduced[-1].var
        body = tuple(map(Substitution(variables), fault))
        stage = ComputeOp("shadow", tuple(spatial.values()), body, self._reducer if reduced else None, tuple(reduced))
        return lambda subscripts: _Fault(*(part.load([subscripts[n] for n in spatial]) for part in stage.outputs))


def _safe_reads(ops: Sequence[Operation]) -> Rewriter:
    """Makes the DAG's expressions fit to be evaluated after it has run, and under other conditions than their own."""
    stand_ins: dict[Tensor, Tensor] = {}

    def clamped(node: Expr) -> Expr:
        if 0 in node.value.shape:
            return const(0, node.dtype)
        subscripts = [index.clamp(x, 0, size - 1) for x, size in zip(node.args, node.value.shape, strict=True)]
        result: Expr = stand_ins.get(node.value, node.value).load(subscripts)
        return result

    safe = rewriting_reads(clamped)
    for scan in (op for op in ops if isinstance(op, ScanOp)):
        stand_ins |= zip(scan.state, scan.outputs, strict=True)
        for member in scan.cell:  # Once the scan is done, these are ordinary stages that read its result.
            stand_ins |= zip(member.outputs, rewritten(member, safe).outputs, strict=True)
    return safe


def _used_whole(ops: Sequence[Operation], known: Iterable[Tensor]) -> set[Tensor]:
    """`known`, and some tensors of which every element surely goes into those."""
    used = set(known)
    for op in reversed(ops):
        if used.issuperset(op.outputs):
            overwrites_base = isinstance(op, UpdateOp) and op.base is not None and not op.combine
            for formula in op.formulas[1:] if overwrites_base else op.formulas:
                used.update(load.value for load in _sure_reads(formula) if _covers(formula, load))
    return used


def _sure_reads(op: ComputeOp) -> list[Expr]:
    def always_counts(node: Expr) -> bool:
        return node.reads_data and node.op is not Op.SELECT and (node.dtype != dt.BOOL or node.op is Op.LOAD)

    def is_reached(load: Expr) -> bool:
        """A loop that may be empty does not matter if the tensor then is too."""
        return all(x.lo > 0 or index.exact_quotient(load.value.size, x) is not None for x in extents)

    extents = [axis.extent for axis in (*op.axis, *op.reduce_axis)]
    is_box = all(extent.value if extent.is_const else is_open(extent) for extent in extents)
    nodes = postorder(op.body if is_box and op.where is TRUE else (), always_counts)
    return [node for node in nodes if node.op is Op.LOAD and is_reached(node)]


def _covers(op: ComputeOp, load: Expr) -> bool:
    """Whether the read's offset counts through all of its tensor, in any order of digits."""
    offset = index.row_major(zip(load.args, load.value.shape, strict=True))
    axes = [axis for axis in (*op.axis, *op.reduce_axis) if axis.begin is ZERO and axis.var in offset.vars]
    if offset.reads_data or Substitution(dict.fromkeys((axis.var for axis in axes), ZERO))(offset) is not ZERO:
        return False
    strides = [(index.open_stride_along(offset, axis.var), axis.extent) for axis in axes if axis.extent is not ONE]
    digits, covered = dict(strides), ONE
    if len(digits) < len(strides):
        return False
    while covered in digits:
        covered = index.mul(covered, digits.pop(covered))
    return not digits and covered is index.product(load.value.shape)
