"""Recurrences along the first dimension."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.errors import DefinitionError
from tilewright.ir import ComputeOp, Operation, PlaceholderOp, ScanOp, Tensor, define, index, producers_first
from tilewright.ir.transform import copy_operations
from tilewright.ir.update import UpdateOp, as_formula

Tensors = Tensor | Sequence[Tensor]


def scan(
    init: Tensors,
    update: Tensors,
    state_placeholder: Tensors,
    inputs: Tensors | None = None,
    name: str = "scan",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """A tensor whose first rows are `init` and whose later rows are those of `update`.

    `update` reads earlier rows of the result through `state_placeholder`. Lists give several states.
    `inputs` is not needed: they are found from `update`.
    """
    inits, updates, states = ([x] if isinstance(x, Tensor) else list(x) for x in (init, update, state_placeholder))
    if not 0 < len(inits) == len(updates) == len(states) == len(set(states)):
        raise DefinitionError(f"the scan {name!r} needs one init and one update for each of its distinct states")
    for first, later, state in zip(inits, updates, states, strict=True):
        _check_shapes(name, first, later, state, inits[0], states[0])
    updates = _with_formulas_for_concatenations(states, updates)
    stateful = _readers_of(states, [*inits, *updates])
    if any(tensor.op in stateful for tensor in inits):
        raise DefinitionError(f"the init of the scan {name!r} reads its own state")
    # An update is computed straight into the result, so it must be a stage of its own inside the cell.
    for n, later in enumerate(updates):
        if later.op not in stateful or isinstance(later.op, PlaceholderOp) or later in updates[:n]:
            updates[n] = define.broadcast(lambda x: x, later, name=f"{name}.update")
    cell = [op for op in _readers_of(states, updates, [t.op for t in updates]) if not isinstance(op, PlaceholderOp)]
    members = tuple(_check_causal(name, op, states, cell) for op in cell)
    op = ScanOp(str(name), tuple(inits), tuple(updates), tuple(states), members, tag=tag, attrs=dict(attrs or {}))
    return op.outputs if len(states) > 1 else op.output()


def _with_formulas_for_concatenations(states: Sequence[Tensor], updates: list[Tensor]) -> list[Tensor]:
    """A cell is computed row by row, which only formulas can be."""
    copies: dict[Tensor, Tensor] = {}
    for op in _readers_of(states, updates):
        if any(tensor in copies for tensor in op.input_tensors):
            copies = copy_operations([op], copies)
        current = copies.get(op.output(), op.output()).op
        if isinstance(current, UpdateOp) and current.base is None:
            copies[op.output()] = as_formula(current)
    return [copies.get(tensor, tensor) for tensor in updates]


def _same(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(index.as_index(x) is index.as_index(y) for x, y in zip(a, b, strict=True))


def _check_shapes(name: str, init: Tensor, update: Tensor, state: Tensor, first_init: Tensor, first: Tensor) -> None:
    if not isinstance(state.op, PlaceholderOp) or not state.shape:
        raise DefinitionError(f"the state of the scan {name!r} must be a placeholder with at least one dimension")
    fits = _same(update.shape, state.shape) and init.ndim == state.ndim and _same(init.shape[1:], state.shape[1:])
    if not fits or not init.dtype == update.dtype == state.dtype:
        raise DefinitionError(f"in the scan {name!r}, {init} and {update} do not fit the state {state}")
    if not _same([init.shape[0], state.shape[0]], [first_init.shape[0], first.shape[0]]):
        raise DefinitionError(f"all states of the scan {name!r} need the same numbers of rows and of initial rows")
    if index.sub(state.shape[0], init.shape[0]).hi < 0 or index.as_index(init.shape[0]).hi < 1:
        raise DefinitionError(f"the scan {name!r} has {state.shape[0]} rows, so it cannot start from {init.shape[0]}")


def _readers_of(states: Sequence[Tensor], roots: Sequence[Tensor], also: Sequence[Operation] = ()) -> list[Operation]:
    found: dict[Operation, None] = {}
    for op in producers_first(tensor.op for tensor in roots):
        if op.output() in states or op in also or any(tensor.op in found for tensor in op.input_tensors):
            found[op] = None
    return list(found)


def _check_causal(name: str, op: Operation, states: Sequence[Tensor], cell: Sequence[Operation]) -> ComputeOp:
    if not isinstance(op, ComputeOp) or not _same(op.output().shape[:1], states[0].shape[:1]):
        raise DefinitionError(f"{op.name!r} is inside the scan {name!r}, so it must be a te.compute over the same rows")
    row = op.axis[0].var
    for load in op.loads:
        if load.value in states and index.sub(load.args[0], row).hi >= 0:
            raise DefinitionError(f"{op.name!r} reads `{load}`, but the scan {name!r} knows only earlier rows by then")
        if load.value.op in cell and load.args[0] is not row:
            raise DefinitionError(f"{op.name!r} reads `{load}`; inside a scan, other rows are read through its state")
    return op
