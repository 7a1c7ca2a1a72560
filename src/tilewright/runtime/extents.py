"""What follows from the values of a kernel's sizes: its shapes, its workspace, and whether it may run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.ir import Expr
from tilewright.ir.sizes import MAX_SIZE, Requirement
from tilewright.runtime.arithmetic import Arithmetic
from tilewright.runtime.arrays import Array
from tilewright.runtime.artifact import Parameter


@dataclass(slots=True)
class Sized:
    """A kernel at one value of each size."""

    sizes: tuple[int, ...]
    table: Array  # int64: the sizes, and then every other extent of an input or an output.
    input_shapes: list[tuple[int, ...]]
    output_shapes: list[tuple[int, ...]]
    output_bytes: list[int]
    workspace_bytes: int
    total_bytes: int  # Of the outputs and the workspace.


class Extents:
    """The arithmetic for these inputs and outputs, and the slots of its results."""

    def __init__(
        self,
        sizes: Sequence[Expr],
        parameters: Sequence[Parameter],
        requirements: Sequence[Requirement],
        workspace_bytes: int | Expr,
    ) -> None:
        self.arithmetic = arithmetic = Arithmetic(sizes)
        #: The least value of each size.
        self.least = [max(size.lo, -MAX_SIZE) for size in sizes]
        self.conditions = [arithmetic.slot(each.condition) for each in requirements]
        self.shapes = [tuple(map(arithmetic.slot, each.shape)) for each in parameters]
        self.dimensions = list(dict.fromkeys(slot for shape in self.shapes for slot in shape))
        #: What each integer that gives a size must equal.
        self.integers = [None if each.size is None else arithmetic.slot(each.size) for each in parameters]
        self.bytes = [arithmetic.product([each.dtype.bytes, *each.shape]) for each in parameters]
        self.workspace = arithmetic.slot(workspace_bytes)
        #: The slot of each entry of `Sized.table`.
        self.table = list(dict.fromkeys([*range(len(sizes)), *self.dimensions]))
        outputs = [n for n, each in enumerate(parameters) if each.role == "output"]
        self._distinct_shapes = list(dict.fromkeys(self.shapes))
        self._shapes = [*map(self._distinct_shapes.index, self.shapes)]
        self._input_count = len(parameters) - len(outputs)
        self._output_bytes = [self.bytes[n] for n in outputs]

    def at(self, sizes: tuple[int, ...]) -> Sized | None:
        """None if the kernel may not run at these sizes."""
        if not all(least <= size <= MAX_SIZE for least, size in zip(self.least, sizes, strict=True)):
            return None
        values = self.arithmetic(sizes)
        at = values.__getitem__
        if self.arithmetic.overflows(values) or not all(map(at, self.conditions)):
            return None
        if min(map(at, self.dimensions), default=0) < 0:
            return None
        distinct = [tuple(map(at, shape)) for shape in self._distinct_shapes]
        shapes, output_bytes = [*map(distinct.__getitem__, self._shapes)], [*map(at, self._output_bytes)]
        inputs, outputs = shapes[: self._input_count], shapes[self._input_count :]
        workspace_bytes = max(at(self.workspace), 0)
        table = np.array([*map(at, self.table)], np.int64)
        return Sized(sizes, table, inputs, outputs, output_bytes, workspace_bytes, sum(output_bytes) + workspace_bytes)

    def for_setup(self) -> Sized:
        """Setup depends on no size, so the workspace is large enough for it at any."""
        sizes = tuple(max(least, 0) for least in self.least)
        workspace_bytes = max(self.arithmetic(sizes)[self.workspace], 0)
        return Sized(sizes, np.array(sizes, np.int64), [], [], [], workspace_bytes, workspace_bytes)
