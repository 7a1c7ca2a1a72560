"""Where in a flat buffer each element of a tensor lives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilewright.ir import Axis, ComputeOp, Dag, Expr, Tensor, all_of, index, within
from tilewright.lower.loops import Buffer
from tilewright.lower.nests import Nest
from tilewright.lower.regions import Region, whole
from tilewright.lower.windows import Window
from tilewright.schedule import Stage
from tilewright.schedule.relations import SplitRelation, derive_extents, positions_from_roots
from tilewright.schedule.state import Layout

_MAX_PADDED_BLOCK = 4096  # A packed block keeps its length, and so whole vectors, even where the tensor is shorter.


@dataclass(frozen=True, eq=False)
class Storage:
    buffer: Buffer
    region: Region
    capacities: tuple[Expr, ...]  # How far each dimension may be indexed: the region, and any padding.
    arrange: Callable[[Sequence[Expr]], Expr]  # The offset of a position in the region.
    window: Window | None = None  # If it is a ring.

    def _relative(self, subscripts: Sequence[Expr]) -> list[Expr]:
        place = [index.sub(subscript, span.start) for subscript, span in zip(subscripts, self.region, strict=True)]
        if self.window:
            place[self.window.dimension] = self.window.in_ring(place[self.window.dimension])
        return place

    def offset(self, subscripts: Sequence[Expr]) -> Expr:
        return self.arrange(self._relative(subscripts))

    def holds(self, subscripts: Sequence[Expr]) -> Expr:
        """The condition under which `offset` is inside the buffer."""
        dimensions = zip(self._relative(subscripts), self.capacities, subscripts, self.region, strict=True)
        doubtful = [(place, capacity) for place, capacity, i, span in dimensions if i not in span.covered]
        return all_of(within(place, capacity) for place, capacity in index.rejoined(doubtful))


class Room(NamedTuple):
    """Of an argument that can grow in place: each run of `length` elements begins `pitch` after the one before."""

    length: Expr
    pitch: Expr
    owner: int  # The position of the first argument in the same memory.


#: Each argument's, or None if it is dense. With no entries, all are.
Rooms = tuple[Room | None, ...]


def argument_storages(dag: Dag, rooms: Rooms) -> tuple[dict[Tensor, Storage], list[Buffer]]:
    """And a parameter for each argument. Those that share memory all reach it through the first one's."""
    storages = {tensor: plain_storage(tensor, dag.name_of(tensor)) for tensor in dag.arguments}
    parameters = [storage.buffer for storage in storages.values()]
    for position, (tensor, room) in enumerate(zip(dag.arguments, rooms, strict=False)):
        if room is not None:
            runs, arrange = _spread(tensor.shape, room)
            parameters[position] = replace(parameters[position], shape=(index.as_size(runs), room.pitch))
            storages[tensor] = replace(storages[tensor], buffer=parameters[room.owner], arrange=arrange)
    return storages, parameters


def _spread(shape: Sequence[index.Index], room: Room) -> tuple[Expr, Callable[[Sequence[Expr]], Expr]]:
    """The number of runs, and the offset of a position. Only a reshape that cuts across the runs needs a division."""
    first = next((n for n in range(len(shape) + 1) if index.product(shape[n:]) is room.length), None)

    def arrange(place: Sequence[Expr]) -> Expr:
        digits = list(zip(place, shape, strict=True))
        if first is None:
            flat = index.row_major(digits)
            run, inside = index.floordiv(flat, room.length), index.floormod(flat, room.length)
        else:
            run, inside = index.row_major(digits[:first]), index.row_major(digits[first:])
        return index.add(index.mul(run, room.pitch), inside)

    runs = index.floordiv(index.product(shape), room.length) if first is None else index.product(shape[:first])
    return runs, arrange


def plain_storage(tensor: Tensor, name: str) -> Storage:
    return _dense(Buffer(name, tensor.dtype, tensor.shape), whole(tensor.shape))


def _dense(buffer: Buffer, region: Region) -> Storage:
    sizes = tuple(span.size for span in region)
    return Storage(buffer, region, sizes, lambda place: index.row_major(zip(place, sizes, strict=True)))


def stage_storage(nest: Nest, tensor: Tensor, scope: str) -> Storage:
    """A buffer for just the region that `nest` computes, in its stage's layout."""
    stage, shape = nest.stage, tuple(index.as_size(span.size) for span in nest.region)
    name = stage.name + (f".v{tensor.value_index}" if len(nest.tensors) > 1 else "")
    buffer = Buffer(name, tensor.dtype, shape, scope, stage.double_buffered, stage.depth)
    storage = _packed(buffer, nest.region, stage) if stage.layout or stage.alignments else _dense(buffer, nest.region)
    return replace(storage, window=nest.window) if nest.window else storage


def _packed(dense: Buffer, region: Region, stage: Stage) -> Storage:
    assert isinstance(op := stage.op, ComputeOp)
    layout = stage.layout or Layout((), op.axis)
    alignments = {op.axis[dimension]: rule for dimension, rule in stage.alignments.items()}
    splits = {relation.parent: relation for relation in layout.relations if isinstance(relation, SplitRelation)}
    roots = {axis: axis.extent for axis in op.reduce_axis}
    roots |= {axis: span.size for axis, span in zip(op.axis, region, strict=True)}
    padded = {split.inner for split in splits.values() if split.length <= _MAX_PADDED_BLOCK}
    extents = derive_extents(layout.relations, roots, padded)

    strides, size = {}, index.as_index(1)
    for loop in reversed(layout.dimensions):
        factor, offset = alignments.get(loop, (1, 0))
        strides[loop] = index.add(size, index.floormod(index.sub(offset, size), factor))
        size = index.mul(strides[loop], extents[loop])

    def capacity(axis: Axis) -> Expr:
        split = splits.get(axis)
        return index.mul(capacity(split.outer), extents[split.inner]) if split else extents[axis]

    def arrange(place: Sequence[Expr]) -> Expr:
        positions = positions_from_roots(layout.relations, extents, dict(zip(op.axis, place, strict=True)))
        return index.linear((index.mul(positions[loop], stride), 1) for loop, stride in strides.items())

    shape = [size] if alignments else [extents[loop] for loop in layout.dimensions]
    buffer = replace(dense, shape=tuple(map(index.as_size, shape)))
    return Storage(buffer, region, tuple(map(capacity, op.axis)), arrange)
