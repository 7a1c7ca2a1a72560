"""Writes the formulas of some values, by making the calls that their nodes stand for."""

from collections.abc import Iterable, Mapping, Sequence

from tilewright.errors import CallError, DefinitionError, ModelImportError
from tilewright.graph.layout.calls import lay_out
from tilewright.graph.layout.stored import StoredValue, stand_in
from tilewright.graph.values import Node, Value, values_behind
from tilewright.ir import PlaceholderOp, ScanOp, Tensor
from tilewright.ir.order import producers_first

#: An operator raises these when its shapes or its settings do not fit together.
MISFITS = (CallError, DefinitionError, ModelImportError, ValueError, LookupError, ArithmeticError, MemoryError)


class NodeError(DefinitionError):
    """The formulas of a node cannot be written."""

    def __init__(self, reason: str, origin: str) -> None:
        super().__init__(f"{reason}: at {origin!r}" if origin else reason)
        self.reason, self.origin = reason, origin


def lower(roots: Sequence[Value], inputs: Mapping[Value, StoredValue]) -> list[StoredValue]:
    """Each of `roots` in the layout that suited its maker. An input that is not given gets a placeholder."""
    stored: dict[Value, StoredValue] = {}
    results: dict[Node, list[StoredValue]] = {}
    # A DAG lists its outputs' stages by age, so they are made in the order of the calls.
    for value in values_behind(sorted(values_behind(roots), key=lambda value: value.serial)):
        if (node := value.node) is None:
            stored[value] = inputs.get(value) or stand_in(value)
            continue
        try:
            if node not in results:
                results[node] = lay_out(node, stored)
            stored[value] = made = results[node][value.result]
        except MISFITS as error:
            raise NodeError(str(error), value.origin) from error
        if (made.shape, made.dtype) != (value.shape, value.dtype):
            forms = f"{value.dtype}{list(value.shape)} or {made.dtype}{list(made.shape)}"
            raise NodeError(f"its result is {forms}, depending on how its operands are stored", value.origin)
        if made.array is None:
            label(made.stored, value.origin, value.absorbed)
    return [stored[root] for root in roots]


def label(tensor: Tensor, origin: str, absorbed: tuple[str, ...] = ()) -> None:
    """Credit `origin` with the stages behind `tensor` that no other node has made."""
    pending = [tensor.op] if origin else []
    while pending:
        op = pending.pop()
        if "node" not in op.attrs and not isinstance(op, PlaceholderOp):
            op.attrs = {**op.attrs, "node": origin, **({"absorbed": absorbed} if absorbed else {})}
            pending += [source.op for source in op.input_tensors]


def placeholders_behind(tensors: Iterable[Tensor]) -> list[Tensor]:
    """The placeholders that `tensors` read, other than the states of scans."""
    found = producers_first(tensor.op for tensor in tensors)
    states = {state for op in found if isinstance(op, ScanOp) for state in op.state}
    return [op.output() for op in found if isinstance(op, PlaceholderOp) and op.output() not in states]
