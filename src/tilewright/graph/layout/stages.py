"""Stores a DAG's intermediate tensors with their dimensions in other orders.

A *node* is a stage whose order is a decision: a product, a convolution or a pool. The stages after it keep the order
that they are given, and readers have their subscripts permuted, so a conversion is part of whichever stage reads
across it. Placeholders and outputs stay as they were defined.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

from tilewright.errors import ScheduleError
from tilewright.graph.layout.stored import Order
from tilewright.ir import (
    Axis,
    ComputeOp,
    Dag,
    Expr,
    FlowOp,
    Operation,
    ScanOp,
    Tensor,
    UniqueNames,
    UpdateOp,
    is_open,
    rewriting_reads,
    typical,
)
from tilewright.ir.dag import scan_owners
from tilewright.ir.structure import is_heavy, is_view, template_of
from tilewright.ir.transform import copy_operations, rewritten

Layouts = Mapping[int, Order]  # By a node's position in `dag.ops`. A node that is left out stays as defined.
Named = Literal["defined", "channels_first", "channels_last"]
Wish = Literal["auto"] | Named | Mapping[Any, Named | Sequence[int]]  # By a node's name or position.

NAMES = ("defined", "channels_first", "channels_last")
NODES_LISTED = 12


@dataclass(frozen=True, eq=False)
class ConfigurableNode:
    position: int
    name: str
    op: ComputeOp

    @property
    def shape(self) -> tuple[int, ...]:
        return _presumed_shape(self.op)

    @property
    def channels(self) -> list[int]:
        """The dimensions that pick a filter or a product's column, or that a pool does not slide along."""
        if is_heavy(self.op):
            reduced = {axis.var for axis in self.op.reduce_axis}
            picking = [load for load in self.op.loads if not reduced.isdisjoint(load.vars)][-1].vars
        else:
            picking = frozenset(axis.var for axis in self.op.axis) - _sliding(self.op)
        return [n for n in self._past_batch if self.op.axis[n].var in picking]

    @property
    def _past_batch(self) -> range:
        return range(1 if len(self.shape) > 2 else 0, len(self.shape))

    def order(self, wanted: object) -> Order:
        """A named or listed order, in the one spelling that equal orders share."""
        dimensions = range(len(self.shape))
        if isinstance(wanted, str) and wanted in NAMES:
            channels = self.channels
            others = [n for n in self._past_batch if n not in channels]
            moved = channels + others if wanted == "channels_first" else others + channels
            batch = range(self._past_batch.start)
            return _settled(dimensions if wanted == "defined" else [*batch, *moved], self.shape)
        if isinstance(wanted, tuple | list) and all(type(n) is int for n in wanted) and sorted(wanted) == [*dimensions]:
            return _settled(wanted, self.shape)
        raise ScheduleError(
            f"the layout of {self.name!r} must be one of {NAMES} or an order of the dimensions of "
            f"{self.op.output().shape}, not {wanted!r}"
        )


def configurable_nodes(dag: Dag) -> list[ConfigurableNode]:
    pinned, names = _pinned(dag), UniqueNames[Operation]()
    return [
        ConfigurableNode(position, names(op, op.attrs.get("node") or dag.name_of(op)), op)
        for position, op in enumerate(dag.ops)
        if isinstance(op, ComputeOp) and op not in pinned and (is_heavy(op) or _sliding(op))
        if sum(size > 1 for size in _presumed_shape(op)) > 1
    ]


def checked_wish(wanted: object) -> Wish:
    if not isinstance(wanted, Mapping) and not (isinstance(wanted, str) and wanted in ("auto", *NAMES)):
        raise ScheduleError(f"layouts must be 'auto', one of {NAMES}, or a dict from nodes to layouts, not {wanted!r}")
    return cast(Wish, wanted)


def resolve_layouts(dag: Dag, wanted: Wish) -> dict[int, Order]:
    """The orders that differ from the definition, given one name for all nodes or a layout for some of them.

    "auto" asks for none: it leaves them to a chooser.
    """
    if not wanted or wanted in ("auto", "defined"):
        return {}
    nodes = configurable_nodes(dag)
    known: dict[object, ConfigurableNode] = {key: node for node in nodes for key in (node.name, node.position)}
    orders = {}
    by_node = wanted if isinstance(wanted, Mapping) else {node.position: wanted for node in nodes}
    for key, layout in by_node.items():
        if key not in known:
            listed = [node.name for node in nodes[:NODES_LISTED]]
            more = f" and {len(nodes) - NODES_LISTED} more" if len(nodes) > NODES_LISTED else ""
            raise ScheduleError(f"{key!r} is not a node with a choice of layout; those are {listed}{more}")
        orders[known[key].position] = known[key].order(layout)
    return {position: order for position, order in sorted(orders.items()) if not _is_natural(order)}


def stored_orders(dag: Dag, layouts: Layouts) -> dict[Operation, Order]:
    """Every stage that `layouts` moves: the nodes, the stages that follow them, and the padding in front of them."""
    nodes, pinned = {node.op for node in configurable_nodes(dag)}, _pinned(dag)
    chosen = {dag.ops[position]: order for position, order in layouts.items()}
    outputs, positions = {tensor.op for tensor in dag.outputs}, {op: n for n, op in enumerate(dag.ops)}
    readers = defaultdict(list)
    for op in dag.ops:
        for tensor in op.input_tensors:
            readers[tensor.op].append(op)
    orders: dict[Operation, Order] = {}
    for op in dag.ops:
        if not isinstance(op, ComputeOp) or op in pinned or (op in outputs and is_view(op)):
            continue
        reader = readers[op][0] if len(readers[op]) == 1 else None
        if op in nodes:
            order = chosen.get(op)
        elif reader in chosen and is_view(op) and _lines_up(op, reader):
            order = _settled(chosen[reader], _presumed_shape(op))
        else:
            order = _inherited(op, orders, positions)
        if order and not _is_natural(order):
            orders[op] = order
    return orders


def laid_out(dag: Dag, layouts: Layouts) -> Dag:
    """The same computation on the same placeholders. Stages that nothing has changed are shared with `dag`."""
    if not layouts:
        return dag
    orders = stored_orders(dag, layouts)
    copies: dict[Tensor, Tensor] = {}

    def redirected(node: Expr) -> Expr | None:
        if node.value not in copies:
            return None
        return copies[node.value].load([node.args[n] for n in orders.get(node.value.op, range(len(node.args)))])

    for op in dag.ops:
        if op not in orders and not any(tensor in copies for tensor in op.input_tensors):
            continue
        if isinstance(op, ComputeOp):
            axes = tuple(op.axis[n] for n in orders.get(op, range(len(op.axis))))
            copy = rewritten(op, rewriting_reads(redirected), axis=axes)
            copies.update(zip(op.outputs, copy.outputs, strict=True))
        else:
            copies = copy_operations([op], copies)
    return Dag(
        _restored(tensor, copies[tensor], orders[tensor.op]) if tensor.op in orders else copies.get(tensor, tensor)
        for tensor in dag.arguments
    )


def _restored(output: Tensor, stored: Tensor, order: Order) -> Tensor:
    """A closing transposition, which joins the task that makes `stored`."""
    axes = tuple(Axis(f"i{n}", size) for n, size in enumerate(output.shape))
    stored.op.name = f"{output.op.name}.stored"
    return ComputeOp(output.name, axes, (stored.load([axes[n].var for n in order]),), attrs=output.op.attrs).output()


def _pinned(dag: Dag) -> set[Operation]:
    """Scans, updates, flow and users' own spaces rely on the order of their stages and of what those read."""
    owners = [op for op in dag.ops if isinstance(op, ScanOp | UpdateOp | FlowOp) or template_of(op)]
    owners += scan_owners(dag.ops)
    return {*owners, *(tensor.op for op in owners for tensor in op.input_tensors)}


def _sliding(op: ComputeOp) -> set[Expr]:
    """The variables that move a window: they share a subscript with one that is reduced."""
    reduced = {axis.var for axis in op.reduce_axis}
    windows = [subscript for load in op.loads for subscript in load.args if not reduced.isdisjoint(subscript.vars)]
    return {variable for subscript in windows for variable in subscript.vars} - reduced


def _lines_up(view: ComputeOp, reader: Operation) -> bool:
    """Whether each of the view's dimensions goes with the same dimension of its reader."""
    assert isinstance(reader, ComputeOp)
    spatial = {axis.var for axis in reader.axis}
    return len(view.axis) == len(reader.axis) and all(
        subscript.vars & spatial <= {axis.var}
        for load in reader.loads
        if load.value.op is view
        for subscript, axis in zip(load.args, reader.axis, strict=True)
    )


def _inherited(op: ComputeOp, orders: Mapping[Operation, Order], positions: Mapping[Operation, int]) -> Order | None:
    """The order in which `op` walks its latest whole operand, whose task it is likely to join, if that was moved."""
    shape = _presumed_shape(op)
    long = {axis.var: n for n, axis in enumerate(op.axis) if shape[n] > 1}
    whole = [load for load in op.loads if long.keys() <= load.vars]
    leader = max(whole, key=lambda load: positions[load.value.op], default=None)
    if leader is None or leader.value.op not in orders:
        return None
    subscripts = [leader.args[n] for n in orders[leader.value.op]]
    depths = {variable: depth for depth, subscript in enumerate(subscripts) for variable in subscript.vars}
    return _settled([long[variable] for variable in sorted(long, key=depths.__getitem__)], shape)


def _presumed_shape(op: Operation) -> tuple[int, ...]:
    """An open dimension counts as longer than one, whatever is typical of it."""
    return tuple(max(typical(size), 2) if is_open(size) else size for size in op.output().shape)


def _settled(order: Iterable[int], shape: Sequence[int]) -> Order:
    """Dimensions of size one make no difference to memory, so they stay where they are."""
    long = (n for n in order if shape[n] > 1)
    return tuple(next(long) if size > 1 else n for n, size in enumerate(shape))


def _is_natural(order: Order) -> bool:
    return order == tuple(range(len(order)))
