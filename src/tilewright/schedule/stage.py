"""The primitives of one stage, as users call them. Each becomes a step."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

from tilewright.instructions import Instruction, named
from tilewright.instructions.catalogue import key_of
from tilewright.ir import Axis, ComputeOp, Tensor
from tilewright.schedule import steps
from tilewright.schedule.state import StageState, Step


@dataclass(frozen=True)
class ThreadAxis:
    tag: str


def thread_axis(dom: Any = None, tag: str = "", name: str = "") -> ThreadAxis:
    """A GPU index for `bind`: blockIdx.x/y/z, threadIdx.x/y/z or vthread. The bound loop gives its range."""
    tag = dom if isinstance(dom, str) else tag
    return ThreadAxis("vthread" if tag == "cthread" or tag.startswith("vthread.") else tag)


class Stage(StageState):
    """The loops that compute one tensor. `leaf_iter_vars` lists them as they now stand, outermost first."""

    def _apply(self, step: Step) -> Any:
        """A stage without a number is no part of its schedule, so nothing records its steps."""
        return self.schedule.apply(step) if self.number >= 0 else step.apply(self)

    def whole_number(self, value: Any, action: str) -> int:
        try:
            return operator.index(value)
        except TypeError:
            raise self.refuse(action, f"expected a whole number, not {value!r}") from None

    def split(self, parent: Axis, factor: int | None = None, nparts: int | None = None) -> tuple[Axis, Axis]:
        """Replace a loop by an outer and an inner one. The length need not divide the extent."""
        if (factor is None) == (nparts is None):
            raise self.refuse("split", "give exactly one of factor and nparts")
        length = self.whole_number(factor if nparts is None else nparts, "split")
        step = steps.Split(self.number, self.position_of(parent, "split"), length, nparts is not None)
        outer, inner = self._apply(step)
        return outer, inner

    def tile(self, x_parent: Axis, y_parent: Axis, x_factor: int, y_factor: int) -> tuple[Axis, Axis, Axis, Axis]:
        """Split two loops, and order them (x.outer, y.outer, x.inner, y.inner)."""
        if self.position_of(x_parent, "tile") == self.position_of(y_parent, "tile"):
            raise self.refuse("tile", "it takes two different loops")
        for stage in (self.detached_copy(), self):  # A rehearsal, so that a refusal of any step leaves none applied.
            x_outer, x_inner = stage.split(x_parent, x_factor)
            y_outer, y_inner = stage.split(y_parent, y_factor)
            stage.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    def fuse(self, *loops: Axis) -> Axis:
        """Merge adjacent loops into one."""
        positions = sorted(self.position_of(loop, "fuse") for loop in loops)
        first = positions[0] if positions else 0
        if positions != list(range(first, first + len(loops))):
            raise self.refuse(
                "fuse", f"the loops must be distinct and adjacent, so reorder first; {self.describe_loops()}"
            )
        if len(loops) == 1:
            return loops[0]
        fused: Axis = self._apply(steps.Fuse(self.number, first, len(loops)))
        return fused

    def reorder(self, *loops: Axis) -> None:
        """Put these loops in this order, in the places that they hold between them."""
        positions = [self.position_of(loop, "reorder") for loop in loops]
        if len(set(positions)) < len(positions):
            raise self.refuse("reorder", "a loop is listed twice")
        if positions != sorted(positions):
            moved = dict(zip(sorted(positions), positions, strict=True))
            self._apply(steps.Reorder(self.number, tuple(moved.get(n, n) for n in range(len(self.leaf_iter_vars)))))

    def _mark(self, loop: Axis, kind: str) -> None:
        self._apply(steps.Mark(self.number, self.position_of(loop, kind), kind))

    def parallel(self, var: Axis) -> None:
        """Share a spatial loop among the CPU's threads."""
        self._mark(var, "parallel")

    def vectorize(self, var: Axis) -> None:
        """Run a loop in vector lanes. A reduction loop keeps a partial result in each lane."""
        self._mark(var, "vectorize")

    def interleave(self, vectors: int) -> None:
        """Run 2 or 4 vectors of the vector loop side by side on a CPU, which hides the latency of a long formula."""
        self._apply(steps.Interleave(self.number, self.whole_number(vectors, "interleave vectors")))

    def unroll(self, var: Axis) -> None:
        """Write out each iteration of a loop of fixed length."""
        self._mark(var, "unroll")

    def bind(self, ivar: Axis, thread_ivar: ThreadAxis | str) -> None:
        """Map a loop to a GPU index."""
        self._mark(ivar, thread_ivar.tag if isinstance(thread_ivar, ThreadAxis) else str(thread_ivar))

    def pragma(self, var: Axis, pragma_type: str, pragma_value: Any = None) -> None:
        """`auto_unroll_max_step` unrolls the innermost nests from `var` on that take at most that many steps."""
        position = self.position_of(var, "set a pragma on")
        if pragma_type == "auto_unroll_max_step":
            self._apply(steps.AutoUnroll(self.number, position, self.whole_number(pragma_value, "set a pragma")))
        elif pragma_type in ("unroll", "vectorize"):
            self._mark(var, pragma_type)
        elif pragma_type != "unroll_explicit":  # Unrolling is always explicit here.
            raise self.refuse(
                f"set the pragma {pragma_type!r}", "the known ones are auto_unroll_max_step, unroll, vectorize"
            )

    def prefetch(self, tensor: Tensor, var: Axis, offset: int) -> None:
        """Ask the CPU for the elements of `tensor` that will be read `offset` iterations of `var` later."""
        position, distance = self.position_of(var, "prefetch at"), self.whole_number(offset, "prefetch")
        self._apply(steps.Prefetch(self.number, position, self.schedule[tensor].number, distance))

    def compute_at(self, parent: Stage, scope: Axis) -> None:
        """Run inside a loop of a consumer, computing just what one iteration of it reads."""
        target = self.schedule[parent]
        self._apply(steps.ComputeAt(self.number, target.number, target.position_of(scope, "compute at")))

    def slide(self) -> None:
        """After `compute_at`: keep what earlier iterations of that loop computed, in a ring, and add only the rest."""
        self._apply(steps.Slide(self.number))

    def compute_inline(self) -> None:
        """Substitute the formula into its readers."""
        self._apply(steps.ComputeInline(self.number))

    def compute_root(self) -> None:
        """Compute the whole tensor before its consumers start, which undoes `compute_at` and `compute_inline`."""
        self._apply(steps.ComputeRoot(self.number))

    def skip_zeros(self) -> None:
        """Leave out the terms of a sum that a one-hot factor makes zero. A NaN among them still counts."""
        self._apply(steps.SkipZeros(self.number))

    def tensorize(self, var: Axis, instruction: Instruction | str) -> None:
        """Compute the loops from `var` inwards with an instruction whose formula they match.

        The reduction loops among them then leave the stage. Spatial ones may also be left for later: the instruction
        takes those that are innermost in the end.
        """
        self._apply(steps.Tensorize(self.number, self.position_of(var, "tensorize"), self.key_of(instruction)))

    def key_of(self, instruction: Instruction | str) -> str:
        if not isinstance(instruction, Instruction | str):
            raise self.refuse("use an instruction", f"expected one, or its name, not {instruction!r}")
        return key_of(named(instruction) if isinstance(instruction, str) else instruction)

    def pack(self) -> None:
        """Store the elements in the order of the spatial loops as they now stand."""
        self._apply(steps.Pack(self.number))

    def storage_align(self, axis: Axis, factor: int, offset: int) -> None:
        """Pad the stride of `axis` up to the next value with `stride % factor == offset`."""
        axes = self.op.axis if isinstance(self.op, ComputeOp) else ()
        dimension = next((n for n, each in enumerate(axes) if each is axis), -1)
        factor, offset = self.whole_number(factor, "align storage"), self.whole_number(offset, "align storage")
        self._apply(steps.StorageAlign(self.number, dimension, factor, offset))

    def set_scope(self, scope: str) -> None:
        """Keep the buffer in "global", "shared" or "local" memory. They differ on GPUs only."""
        self._apply(steps.SetScope(self.number, scope))

    def double_buffer(self) -> None:
        """On a GPU, fetch the next iteration's shared tile while this one is in use."""
        self._apply(steps.DoubleBuffer(self.number))

    def pipeline(self, depth: int) -> None:
        """On a GPU, keep a ring of `depth` shared tiles, and fill all but the one in use by asynchronous copies."""
        self._apply(steps.Pipeline(self.number, self.whole_number(depth, "pipeline")))
