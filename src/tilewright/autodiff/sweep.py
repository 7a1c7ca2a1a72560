"""Visits the stages from the outputs back, and hands each one's gradient to the tensors that it reads."""

from collections.abc import Iterable, Mapping, Sequence

from tilewright.autodiff.derivatives import Flow, to_reads
from tilewright.autodiff.folds import as_box, shares
from tilewright.autodiff.gathering import Gatherer, Gradient, in_own_type
from tilewright.autodiff.updates import update_shares
from tilewright.errors import DefinitionError
from tilewright.ir import Axis, ComputeOp, Expr, Op, Operation, ScanOp, Tensor, UpdateOp, postorder, producers_first
from tilewright.ir.define import converted
from tilewright.ir.update import axes_over

NO_GRADIENT = "no_gradient"  # A key of an operation's attrs: it counts as a constant.


def gradients(heads: Iterable[tuple[Tensor, Tensor]], inputs: Sequence[Tensor]) -> list[Tensor]:
    """For each of `inputs`, a new tensor with the gradient of the sum of each output times its head."""
    pairs = list(heads)
    sweep = _Sweep(producers_first(output.op for output, _ in pairs), inputs)
    for output, head in pairs:
        if output in sweep.gatherers:
            sweep.gatherers[output].add_whole(Gradient(converted(head, output.dtype.arithmetic, f"{head.name}.wide")))
    found = sweep.run()
    results: dict[Tensor, None] = {}
    for tensor in inputs:
        gradient = in_own_type(found.get(tensor), tensor)
        is_shared = gradient in results or any(gradient is head for _, head in pairs)
        results[in_own_type(Gradient(gradient), tensor, always_new=True) if is_shared else gradient] = None
    return list(results)


class _Sweep:
    def __init__(self, ops: Sequence[Operation], inputs: Sequence[Tensor]) -> None:
        self._ops = ops
        #: For each tensor that changes with the inputs.
        self.gatherers = {tensor: Gatherer(tensor) for tensor in inputs}
        for op in ops:
            if NO_GRADIENT not in op.attrs and any(tensor in self.gatherers for tensor in op.input_tensors):
                self.gatherers.update({tensor: Gatherer(tensor) for tensor in op.outputs if tensor.dtype.is_float})

    def run(self) -> dict[Tensor, Gradient]:
        found: dict[Tensor, Gradient] = {}
        for op in reversed(self._ops):
            gatherers = {n: self.gatherers[tensor] for n, tensor in enumerate(op.outputs) if tensor in self.gatherers}
            own = {n: gradient for n, gatherer in gatherers.items() if (gradient := gatherer.gradient())}
            found |= {op.output(n): gradient for n, gradient in own.items()}
            if not own or NO_GRADIENT in op.attrs or not any(tensor in self.gatherers for tensor in op.input_tensors):
                continue
            if isinstance(op, ComputeOp):
                (self._through_reduction if op.reducer else self._through_map)(op, own)
            elif isinstance(op, UpdateOp):
                self._through_update(op, own[0])
            else:
                kind = "a scan" if isinstance(op, ScanOp) else "control flow"
                raise DefinitionError(f"the stage {op.name!r} cannot be differentiated: it is {kind}")
        return found

    def _through_map(self, op: ComputeOp, own: Mapping[int, Gradient]) -> None:
        place = [axis.var for axis in op.axis]
        stored = {op.body[n]: op.output(n).load(place) for n in own if op.body[n].op in (Op.CALL, Op.DIV)}
        self._pass(op, op.axis, [(op.body[n], gradient.at(place)) for n, gradient in own.items()], stored)

    def _through_reduction(self, op: ComputeOp, own: Mapping[int, Gradient]) -> None:
        place, terms, starts = [axis.var for axis in op.axis], [], []
        loops, counts = as_box(op)
        for n, gradient in own.items():
            term, start = shares(op, n, gradient.at(place, in_product=_is_product(op.body[n])))
            terms.append((op.body[n], term._replace(condition=counts).only_if(term.condition)))
            starts += [(op.init[n], start)] if op.init else []
        self._pass(op, [*op.axis, *loops], terms)
        self._pass(op, op.axis, starts)

    def _through_update(self, op: UpdateOp, gradient: Gradient) -> None:
        axes = axes_over(op.shape)
        base, patches = update_shares(op, gradient, place := [axis.var for axis in axes])
        if op.base is not None:
            self._pass(op, axes, [(op.base.load(place), base)])
        for patch, flow in zip(op.patches, patches, strict=True):
            self._pass(op, patch.axis, [(patch.body[0], flow)])

    def _pass(
        self, op: Operation, loops: Sequence[Axis], seeds: Iterable[tuple[Expr, Flow]], stored: Mapping[Expr, Expr] = {}
    ) -> None:
        for load, flow in to_reads(seeds, self.gatherers, op.name, stored).items():
            self.gatherers[load.value].add_read(loops, load, flow)


def _is_product(term: Expr) -> bool:
    """Whether its derivatives are finite wherever its operands are."""
    nodes = postorder([term], lambda node: node.dtype.is_float, lambda node: () if node.op is Op.LOAD else node.args)
    return all(node.op not in (Op.CALL, Op.DIV) for node in nodes)
