"""Where a program keeps the outputs that its next call takes as inputs.

State changes no formula, task or schedule: it is a choice of storage. An output that is its input with something
appended shares one buffer with that input. The buffer's capacity is one more open size, so it has room to grow along
that axis, and the copy of the old part onto itself is left out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.ir import (
    FALSE,
    ComputeOp,
    Expr,
    FlowOp,
    Op,
    Operation,
    PlaceholderOp,
    Tensor,
    UpdateOp,
    arith,
    index,
    is_open,
    producers_first,
    typical,
)
from tilewright.ir import dtype as dt
from tilewright.ir.expr import size_variable
from tilewright.ir.flow import GuardOp, IfOp
from tilewright.ir.sizes import Requirement
from tilewright.lower.storage import Room, Rooms
from tilewright.program.program import Program
from tilewright.runtime.artifact import Artifact, StatePair


class Append(NamedTuple):
    """`new` is `old` and then more along `axis`."""

    old: Tensor
    new: Tensor
    axis: int
    capacity: Expr
    is_skipped: Expr = FALSE  # Where a branch gives the output another value.

    @property
    def buffer_shape(self) -> tuple[index.Index, ...]:
        return (*self.new.shape[: self.axis], self.capacity, *self.new.shape[self.axis + 1 :])


class StateStorage:
    """For `pairs` from the position of an output among the program's arguments to that of its input."""

    def __init__(self, program: Program, pairs: Mapping[int, int] = {}) -> None:
        self._program, self._pairs = program, pairs
        capacities: dict[Expr, Expr] = {}  # One for all the buffers that have the same length.
        #: By the output's position.
        self.appends: dict[int, Append] = {}
        for output, source in pairs.items():
            old, (new, is_skipped) = program.dag.arguments[source], self._appending_part(output, source)
            if (axis := _appended_axis(old, program.aliases.get(new, new))) is not None and _fit(old, new, axis):
                length = index.as_index(new.shape[axis])
                capacity = capacities.setdefault(length, size_variable("capacity", least=0, typical=typical(length)))
                self.appends[output] = Append(old, new, axis, capacity, is_skipped)
        #: The outputs that have a parameter more, for a value that is not appended.
        self.chosen = [output for output, append in self.appends.items() if append.is_skipped is not FALSE]
        self.capacities = tuple(capacities.values())
        self._sharing = {
            program.aliases.get(tensor, tensor): (tensor, append)
            for append in self.appends.values()
            for tensor in (append.old, append.new)
        }

    def _appending_part(self, output: int, source: int) -> tuple[Tensor, Expr]:
        """The output, or its value in a branch that appends, as a merged decoder's does; and when that is not taken."""
        dag, aliases = self._program.dag, self._program.aliases
        old, new = dag.arguments[source], dag.arguments[output]
        moved = [aliases.get(x, x) for op in dag.ops if _moves(op) for x in op.input_tensors] if dag.nesting else []
        choice = aliases.get(new, new)
        if isinstance(op := choice.op, IfOp) and old not in moved and self._is_unread(choice):
            for number, branch in enumerate(op.branches):
                owner = aliases.get(value := branch[choice.value_index], value)
                is_own = moved.count(owner) == 1 and branch.count(value) == 1 and owner not in dag.arguments
                is_planned = self._has_found_shape(new) and not self._has_found_shape(value)
                if is_own and is_planned and _appended_axis(old, owner) is not None:
                    return value, ~index.equal(op.found[0], number)
        is_plain = old not in moved and choice not in moved and not self._has_found_shape(new)
        return (new if is_plain else old), FALSE

    def _has_found_shape(self, tensor: Tensor) -> bool:
        return not set(self._program.dag.found_sizes).isdisjoint(index.product(tensor.shape).vars)

    def _is_unread(self, owner: Tensor) -> bool:
        aliases, ops = self._program.aliases, self._program.dag.ops
        read = [x for op in ops if op.output() not in aliases for x in op.input_tensors]
        return all(aliases.get(tensor, tensor) is not owner for tensor in read)

    def rooms(self, owners: Sequence[Tensor]) -> Rooms:
        """For a call with these tensors, none of which is an alias."""
        if self._sharing.keys().isdisjoint(owners):
            return ()
        rooms: list[Room | None] = [None] * len(owners)
        first: dict[Tensor, int] = {}
        for position, owner in enumerate(owners):
            if owner in self._sharing:
                tensor, append = self._sharing[owner]
                length, pitch = (index.product(shape[append.axis :]) for shape in (tensor.shape, append.buffer_shape))
                rooms[position] = Room(length, pitch, first.setdefault(append.new, position))
        return tuple(rooms)

    def described(self, artifact: Artifact) -> Artifact:
        """The linked program with its pairs. Of an input that is appended to, a call passes only the length."""
        parameters, pairs, limits = list(artifact.parameters), [], {}
        for output, source in self._pairs.items():
            if (append := self.appends.get(output)) is None:
                pairs.append(StatePair(source, output, stays=self._is_void(output)))
                continue
            before, after = (index.as_index(tensor.shape[append.axis]) for tensor in (append.old, append.new))
            parameters[source] = replace(parameters[source], shape=(), dtype=dt.INT64, size=before)
            instead = len(self._program.dag.arguments) + self.chosen.index(output) if output in self.chosen else None
            if instead is not None:
                shape = (arith.select(append.is_skipped, 1, 0), *parameters[instead].shape)
                parameters[instead] = replace(parameters[instead], shape=shape)
            pairs.append(StatePair(source, output, append.axis, after, instead=instead))
            limits[index.less_equal(after, append.capacity)] = f"the capacity of the state must be at least {after}"
        requirements = (*artifact.requirements, *map(Requirement._make, limits.items()))
        return replace(artifact, parameters=tuple(parameters), state=tuple(pairs), requirements=requirements)

    def _is_void(self, output: int) -> bool:
        """Whether it may be a constant with no elements, as a merged encoder-decoder gives after its first call."""
        arguments, aliases = self._program.dag.arguments, self._program.aliases
        constants = {arguments[position].op for position in self._program.constants}
        whole = aliases.get(arguments[output], arguments[output])
        values = [branch[whole.value_index] for branch in whole.op.branches] if isinstance(whole.op, IfOp) else [whole]
        return any(
            all(op in constants for op in producers_first([aliases.get(x, x).op]) if isinstance(op, PlaceholderOp))
            for x in values
            if any(isinstance(size, int) and not size for size in x.shape)
        )


def _moves(op: Operation) -> bool:
    """Whether the linked program itself reads the operands, which it takes to be dense."""
    return isinstance(op, FlowOp) and not isinstance(op, GuardOp)


def _appended_axis(old: Tensor, joined: Tensor) -> int | None:
    """The open axis along which `joined` is a concatenation that begins with `old`."""
    op = joined.op
    if not isinstance(op, UpdateOp) or op.base is not None or joined.ndim != old.ndim:
        return None
    first, *rest = op.patches
    value, *place = first.body
    if not _are_own_axes(first, place) or _original(_copied(first, value)) is not old:
        return None
    for axis, length in enumerate(old.shape):
        if is_open(length) and rest and all(index.sub(patch.body[1 + axis], length).lo >= 0 for patch in rest):
            return axis
    return None


def _fit(old: Tensor, new: Tensor, axis: int) -> bool:
    """Whether they differ only along `axis`."""
    pairs = enumerate(zip(old.shape, new.shape, strict=False))
    same = all(n == axis or index.as_index(one) is index.as_index(other) for n, (one, other) in pairs)
    return same and (old.ndim, old.dtype) == (new.ndim, new.dtype)


def _original(tensor: Tensor | None) -> Tensor | None:
    """What it is a plain copy of, or else the tensor itself."""
    while tensor is not None and isinstance(op := tensor.op, ComputeOp) and not op.reducer:
        if (source := _copied(op, op.body[tensor.value_index])) is None:
            break
        tensor = source
    return tensor


def _copied(op: ComputeOp, value: Expr) -> Tensor | None:
    """The tensor that `value` walks whole and in its own order."""
    if value.op is not Op.LOAD or not _are_own_axes(op, value.args):
        return None
    source: Tensor = value.value
    is_whole = all(axis.extent is index.as_index(size) for axis, size in zip(op.axis, source.shape, strict=True))
    return source if is_whole else None


def _are_own_axes(op: ComputeOp, subscripts: Sequence[Expr]) -> bool:
    pairs = zip(op.axis, subscripts, strict=False)
    return len(op.axis) == len(subscripts) and all(index.sub(axis.var, x) is index.as_index(0) for axis, x in pairs)
