"""Recurrent layers in one direction, on (time, sample, features).

The inputs come already multiplied by their weights, so the loop over time has only the product with the state.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright import te
from tilewright.ir import Expr, Tensor
from tilewright.ops.pointwise import clip
from tilewright.ops.shapes import split
from tilewright.ops.stages import ranges, stage

Activation = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Cell:
    """What all kinds of layer may vary."""

    activations: Sequence[Activation]
    is_reversed: bool = False
    limit: float | None = None  # On the magnitude of what a gate is given.

    def gate(self, number: int, x: Tensor) -> Tensor:
        return self.activations[number](x if self.limit is None else clip(x, -self.limit, self.limit))


class _Steps:
    """Row 0 of each of its tensors is for the start, and row t for the step that takes the t-th input."""

    def __init__(self, inputs: Tensor, starts: Sequence[Tensor], lengths: Tensor | None, cell: Cell) -> None:
        self._inputs, self._starts, self._lengths, self._cell = inputs, starts, lengths, cell
        self._count, self._shape = inputs.shape[0], (inputs.shape[0] + 1, *starts[0].shape)
        self._states = [te.placeholder(self._shape, inputs.dtype, "state") for _ in starts]
        self.before = [stage(self._shape, lambda t, *i, x=x: x(t - 1, *i), "before") for x in self._states]

    def _time(self, step: Any) -> Any:
        return self._count - 1 - step if self._cell.is_reversed else step

    def part(self, x: Tensor, number: int) -> Tensor:
        """One gate's share of the features."""
        return stage(self._shape, lambda t, b, j: x(t, b, number * self._shape[2] + j), "gate")

    def with_input(self, number: int, x: Tensor, part: int | None = None) -> Tensor:
        """A gate's share of the step's input, plus that or another `part` of `x`."""
        own, theirs = (n * self._shape[2] for n in (number, number if part is None else part))
        return stage(
            self._shape, lambda t, b, j: self._inputs(self._time(t - 1), b, own + j) + x(t, b, theirs + j), "sum"
        )

    def product(self, x: Tensor, weights: Tensor, first: int, gates: int) -> Tensor:
        *rows, width = self._shape
        (k,) = ranges([width], ["k"])
        return stage(
            (*rows, gates * width),
            lambda t, b, j: te.sum(x(t, b, k) * weights(first * width + j, k), axis=k),
            "recurrent",
        )

    def results(self, *after: Tensor) -> list[Tensor]:
        """The first state at every time, and then each state at the end. A sample's stand still outside its length."""
        lengths = self._lengths

        def within_length(new: Tensor, old: Tensor) -> Tensor:
            if lengths is None:
                return new
            return stage(
                self._shape,
                lambda t, b, j: te.if_then_else(self._time(t - 1) < lengths(b), new(t, b, j), old(t, b, j)),
                "after",
            )

        firsts = [stage((1, *x.shape), lambda t, *i, x=x: x(*i), "start") for x in self._starts]
        scanned = te.scan(firsts, list(map(within_length, after, self.before)), self._states, name="recurrence")
        rows = list(scanned) if len(after) > 1 else [scanned]

        def output(t: Expr, b: Expr, j: Expr) -> Any:
            value = rows[0](self._time(t) + 1, b, j)
            return value if lengths is None else te.if_then_else(t < lengths(b), value, 0)

        lasts = [stage(self._shape[1:], lambda *i, x=x: x(self._count, *i), "last") for x in rows]
        return [stage((self._count, *self._shape[1:]), output, "outputs"), *lasts]


def rnn(inputs: Tensor, weights: Tensor, lengths: Tensor | None, hidden: Tensor, *, cell: Cell) -> list[Tensor]:
    steps = _Steps(inputs, [hidden], lengths, cell)
    return steps.results(cell.gate(0, steps.with_input(0, steps.product(steps.before[0], weights, 0, 1))))


def gru(
    inputs: Tensor, weights: Tensor, lengths: Tensor | None, hidden: Tensor, late_bias: Tensor | None, *, cell: Cell
) -> list[Tensor]:
    """The gates are update, reset and candidate. With a `late_bias`, the reset comes after the product and that."""
    steps = _Steps(inputs, [hidden], lengths, cell)
    (before,) = steps.before
    sums = steps.product(before, weights, 0, 2 if late_bias is None else 3)
    update, reset = (cell.gate(0, steps.with_input(n, sums)) for n in (0, 1))
    kept = (
        steps.product(reset * before, weights, 2, 1) if late_bias is None else reset * (steps.part(sums, 2) + late_bias)
    )
    return steps.results((1 - update) * cell.gate(1, steps.with_input(2, kept, 0)) + update * before)


def lstm(
    inputs: Tensor,
    weights: Tensor,
    lengths: Tensor | None,
    hidden: Tensor,
    memory: Tensor,
    peepholes: Tensor | None,
    *,
    cell: Cell,
    is_coupled: bool = False,
) -> list[Tensor]:
    """The gates are input, output, forget and candidate. If `is_coupled`, it forgets as much as it takes in."""
    steps = _Steps(inputs, [hidden, memory], lengths, cell)
    before, old = steps.before
    sums = steps.product(before, weights, 0, 4)

    def gate(number: int, seen: Tensor) -> Tensor:
        total = steps.with_input(number, sums)
        return cell.gate(0, total if peepholes is None else total + seen * split(peepholes, 3)[number])

    taken = gate(0, old)
    new = (1 - taken if is_coupled else gate(2, old)) * old + taken * cell.gate(1, steps.with_input(3, sums))
    return steps.results(gate(1, new) * cell.activations[2](new), new)
