"""The memory behind each of a program's stored tensors."""

from collections.abc import Iterable
from dataclasses import replace

from tilewright.ir import FlowOp, Tensor, index
from tilewright.ir.flow import IfOp, LoopOp
from tilewright.ir.nesting import Nesting, Region
from tilewright.lower.loops import HEAP, Buffer, Role
from tilewright.program.program import Check, Program
from tilewright.program.state import StateStorage


class Buffers:
    def __init__(self, program: Program, checks: Iterable[Check], state: StateStorage) -> None:
        self._program, self._aliases, self._found = program, dict(program.aliases), set(program.dag.found_sizes)
        self._buffers: dict[Tensor, Buffer] = {}
        self._named, inputs = set(program.dag.ops), set(program.dag.inputs)
        for append in state.appends.values():
            self._buffers[self.owner_of(append.new)] = replace(self.of(append.new), shape=append.buffer_shape)
        self.parameters: dict[Buffer, Role] = {}
        for position, tensor in enumerate(program.dag.arguments):
            role: Role = "constant" if position in program.constants else "input" if tensor in inputs else "output"
            self.parameters[self.of(state.appends[position].new if position in state.appends else tensor)] = role
        self.parameters |= {self.of(program.dag.arguments[position]): "output" for position in state.chosen}
        #: Those of state that grows in place.
        self.growing = {self.of(append.new) for append in state.appends.values()}
        self._buffers |= {append.old: self.of(append.new) for append in state.appends.values()}
        #: Where a step of a loop leaves the next value of each part of its state.
        self.following: dict[Tensor, Buffer] = {}
        if program.dag.nesting:
            self._join_regions(program.dag.nesting)
        for check in checks:
            self._aliases |= zip(check.program.dag.inputs, [*map(self.owner_of, check.inputs)], strict=True)
            self._aliases |= {alias: self.owner_of(owner) for alias, owner in check.program.aliases.items()}

    def owner_of(self, tensor: Tensor) -> Tensor:
        return self._aliases.get(tensor, tensor)

    def of(self, tensor: Tensor) -> Buffer:
        owner = self.owner_of(tensor)
        if owner not in self._buffers:
            is_known = all(self._found.isdisjoint(index.as_index(size).vars) for size in tensor.shape)
            self._buffers[owner] = self._new(tensor, "global" if is_known else HEAP)
        return self._buffers[owner]

    def _new(self, tensor: Tensor, scope: str) -> Buffer:
        name = self._program.dag.name_of(tensor) if tensor.op in self._named else tensor.name
        return Buffer(name, tensor.dtype, tensor.shape, scope)

    def _join_regions(self, nesting: Nesting) -> None:
        """What a branch or a step makes for its result goes straight there."""
        made = {call.arguments[-1].op for call in self._program.calls if not call.part.runs_once}

        def direct(tensor: Tensor, region: Region, buffer: Buffer) -> None:
            owner = self.owner_of(tensor)
            is_movable = owner.op in made or (isinstance(owner.op, FlowOp) and not isinstance(owner.op, LoopOp))
            if is_movable and nesting.region_of(owner.op) is region:
                self._buffers.setdefault(owner, buffer)

        for op in reversed(self._program.dag.ops):
            if isinstance(op, IfOp):
                for branch, region in zip(op.branches, nesting.inside[op], strict=True):
                    for result, tensor in zip(op.outputs, branch, strict=True):
                        direct(tensor, region, self.of(result))
            elif isinstance(op, LoopOp):
                self._buffers |= {result: self._new(result, HEAP) for result in op.outputs}
                for state, update, result in zip(op.state, op.update, op.outputs, strict=False):
                    self._buffers[state] = self._buffers[result]
                    self.following[state] = self._new(update, HEAP)
                    direct(update, nesting.inside[op][1], self.following[state])
