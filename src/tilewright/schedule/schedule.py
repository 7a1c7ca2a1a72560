"""A schedule as users hold it: its stages, and the primitives that add stages. Each becomes a step."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tilewright import display
from tilewright.errors import ScheduleError
from tilewright.instructions import Instruction
from tilewright.ir import Axis, ComputeOp, FlowOp, Operation, ScanOp, Tensor, UpdateOp
from tilewright.schedule import python_text, steps
from tilewright.schedule.outline import outline
from tilewright.schedule.stage import Stage
from tilewright.schedule.state import ScheduleState, Step

Scheduled = Tensor | Operation | Stage


class Schedule(ScheduleState[Stage]):
    """How a computation's loops are arranged. `s[tensor]` is the `Stage` that computes a tensor.

    It starts as the definition's plain serial loops. Placeholders among `outputs` are ignored, and a model of fixed
    shapes stands for its `tensors`.
    """

    stage_class: type[Stage] = Stage

    def __init__(self, outputs: Tensor | Operation | Iterable[Any]) -> None:
        outputs = getattr(outputs, "tensors", outputs)
        listed = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
        ops = [entry.op if isinstance(entry, Tensor) else entry for entry in listed]
        computed = [op for op in ops if isinstance(op, ComputeOp | ScanOp | UpdateOp | FlowOp)]
        if not computed:
            raise ScheduleError(f"a schedule needs a computed tensor or its op, not {outputs!r}")
        super().__init__(list(dict.fromkeys(computed)))

    @classmethod
    def replay(cls, outputs: Tensor | Operation | Iterable[Any], recorded: Iterable[Step]) -> Schedule:
        """A new schedule of `outputs`, with the `recorded` steps of another applied to it."""
        schedule = cls(outputs)
        for step in recorded:
            schedule.apply(step)
        return schedule

    def cache_read(self, tensor: Tensor, scope: str, readers: Scheduled | Sequence[Scheduled]) -> Tensor:
        """A copy of `tensor` that `readers` read instead. Reorder and `pack` it to change the layout."""
        numbers = tuple(self[reader].number for reader in (readers if isinstance(readers, Sequence) else [readers]))
        output = tensor.value_index if isinstance(tensor, Tensor) else 0
        copy: Tensor = self.apply(steps.CacheRead(self[tensor].number, output, scope, numbers))
        return copy

    def cache_write(self, tensor: Tensor | Sequence[Tensor], scope: str) -> Any:
        """A new stage that does the work of `tensor`'s, which then only copies. A list gives a list."""
        stages = {self[each] for each in (tensor if isinstance(tensor, Sequence) else [tensor])}
        if len(stages) != 1:
            raise ScheduleError(f"cache_write takes a tensor, or the outputs of one te.compute, not {tensor!r}")
        outputs = self.apply(steps.CacheWrite(stages.pop().number, scope))
        return list(outputs) if isinstance(tensor, Sequence) else outputs[getattr(tensor, "value_index", 0)]

    def rfactor(self, tensor: Tensor, axis: Axis, factor_axis: int = 0) -> Any:
        """A new stage of partial results, in which the reduction loop `axis` is dimension `factor_axis`."""
        stage = self[tensor]
        position = stage.whole_number(factor_axis, "rfactor")
        position += stage.tensor.ndim + 1 if position < 0 else 0
        outputs = self.apply(steps.Rfactor(stage.number, stage.position_of(axis, "rfactor"), position))
        return outputs[0] if len(outputs) == 1 else outputs

    def separate(self, tensor: Tensor, axis: Axis) -> Any:
        """Fold a sliding window in two passes: over the other reduction loops in a new stage, then over `axis`."""
        stage = self[tensor]
        outputs = self.apply(steps.Separate(stage.number, stage.position_of(axis, "separate")))
        return outputs[0] if len(outputs) == 1 else outputs

    def winograd(self, tensor: Tensor, size: int = 4) -> tuple[Tensor, Tensor, Tensor]:
        """Compute a convolution with 3-tap windows in tiles of `size` (2 or 4) outputs a side.

        Returns the new stages: the transformed filter, the transformed data, and their products.
        """
        stage = self[tensor]
        size = stage.whole_number(size, "use Winograd's form")
        filters, data, products = self.apply(steps.Winograd(stage.number, size))
        return filters, data, products

    def online_softmax(self, tensor: Tensor, rows: int, keys: int, columns: int = 8) -> tuple[Tensor, ...]:
        """Compute a sum that a softmax weighs, as in attention, in one pass over blocks of `rows` by `keys`.

        Returns the new stages: copies of the queries, keys, values and any masks that differ between rows; a block's
        products, scores, maxima, weights, totals and weighted sums; their fold, `columns` at a time; and its results.
        """
        stage = self[tensor]
        sizes = (stage.whole_number(size, "use an online softmax") for size in (rows, keys, columns))
        made: tuple[Tensor, ...] = self.apply(steps.OnlineSoftmax(stage.number, *sizes))
        return made

    def pack_factors(
        self, tensor: Tensor, instruction: Instruction | str, axis: Axis | None, weights: int = -1
    ) -> tuple[Tensor, ...]:
        """Rewrite a sum of products for `instruction`, with each factor in words of consecutive terms along `axis`.

        `weights` is 0 or 1 if that factor is constant, and should take the extra work and the fewest bits. Returns the
        new stages. The last is the sum to `tensorize`, and the others are its operands and corrections.
        """
        stage, action = self[tensor], "pack the factors"
        axes = stage.op.reduce_axis if isinstance(stage.op, ComputeOp) else ()
        if (position := next((n for n, each in enumerate(axes) if each is axis), -1)) < 0 and axis is not None:
            raise stage.refuse(action, "it takes one of the axes in op.reduce_axis, or None")
        step = steps.PackFactors(stage.number, stage.key_of(instruction), position, stage.whole_number(weights, action))
        made: tuple[Tensor, ...] = self.apply(step)
        return made

    def widen(self, tensor: Tensor) -> tuple[Tensor, ...]:
        """Convert each operand of narrow floats to float32 in a new stage, and not at every use. Returns those."""
        made: tuple[Tensor, ...] = self.apply(steps.Widen(self[tensor].number))
        return made

    def to_python(self) -> str:
        """The source of `def schedule(tensors)`, which builds this schedule again."""
        return python_text.to_python(self)

    def __str__(self) -> str:
        return outline(self)

    def __repr__(self) -> str:
        return f"<Schedule of {display.counted(len(self.history), 'step')}>"

    def _repr_html_(self) -> str:
        loops = display.listing("loops", str(self), folded=False)
        return display.panel(repr(self)[1:-1], loops, display.listing("Python", self.to_python()))


def create_schedule(ops: Tensor | Operation | Iterable[Any]) -> Schedule:
    """The plain schedule of some outputs, given as ops or tensors."""
    return Schedule(ops)
