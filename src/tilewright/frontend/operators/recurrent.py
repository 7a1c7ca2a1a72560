"""RNN, GRU and LSTM. Each direction is a layer of its own, so that only its weights need stay in the cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.lists import stacked
from tilewright.frontend.operators.named_activations import activation
from tilewright.frontend.operators.pointwise import cast, wide
from tilewright.frontend.operators.shapes import shaped, transposed
from tilewright.frontend.registry import translation
from tilewright.graph import Value, call, call_several
from tilewright.ops import recurrent

Maybe = Value | None


@dataclass(kw_only=True)
class Recurrence:
    """The attributes that all three have."""

    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    activations: Sequence[str] = ()
    clip: float | None = None
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    hidden_size: int | None = None
    layout: Literal[0, 1] = 0

    def cells(self, usual: Sequence[str]) -> list[recurrent.Cell]:
        turns = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[self.direction]
        names, count = self.activations or [*usual] * len(turns), len(usual)
        if len(names) not in (count * len(turns), 2 * count):
            raise ModelImportError(f"it needs {count * len(turns)} activations, not {len(names)}")
        alphas, betas = iter(self.activation_alpha), iter(self.activation_beta)
        made = tuple(activation(name, alphas, betas) for name in names)
        return [recurrent.Cell(made[n * count :][:count], turn, self.clip) for n, turn in enumerate(turns)]


def _part(x: Value, *key: Any) -> Value:
    return wide(call(ops.strided_slice, x, key=(*key, *[slice(None)] * (x.ndim - len(key)))))


def _check(what: str, value: Maybe, *shape: Any) -> None:
    if value is not None:
        shaped(what, value, *shape)


class _Layer:
    def __init__(
        self, x: Value, w: Value, r: Value, bias: Maybe, lengths: Maybe, gates: int, cells: int, settings: Recurrence
    ) -> None:
        if (x.ndim, r.ndim) != (3, 3):
            raise ModelImportError(f"its input and weights need 3 dimensions, not shapes {x.shape} and {r.shape}")
        self._layout, self._dtype, self._directions = settings.layout, x.dtype, cells
        self._x, self._w, self._r, self._lengths = self._time_first(wide(x)), w, r, lengths
        self.width = settings.hidden_size or r.shape[2]
        _check("weights", w, cells, gates * self.width, x.shape[2])
        _check("recurrent weights", r, cells, gates * self.width, self.width)
        _check("bias", bias, cells, 2 * gates * self.width)
        _check("lengths", lengths, self._x.shape[1])
        self._bias, self._features = bias, gates * self.width

    def _time_first(self, x: Value) -> Value:
        return transposed(x, 1, 0, 2) if self._layout else x

    def start(self, given: Maybe, direction: int) -> Value:
        shape = self._x.shape[1], self.width
        if given is None:
            return call(ops.full, shape=shape, value=0, dtype=self._x.dtype)
        _check(
            "initial state",
            given,
            *((shape[0], self._directions) if self._layout else (self._directions, shape[0])),
            shape[1],
        )
        return _part(self._time_first(given), direction)

    def biases(self, direction: int) -> list[Value]:
        """Of the input's product and of the state's."""
        if self._bias is None:
            return [call(ops.full, shape=(self._features,), value=0, dtype=self._x.dtype)] * 2
        return [_part(self._bias, direction, cut) for cut in (np.s_[: self._features], np.s_[self._features :])]

    def run(
        self, op: Callable[..., Any], direction: int, bias: Value, *operands: Maybe, **settings: Any
    ) -> list[Value]:
        products = call(ops.matmul, self._x, _part(self._w, direction), transpose_b=True)
        inputs = call(ops.add, products, bias)
        return call_several(op, inputs, _part(self._r, direction), self._lengths, *operands, **settings)

    def results(self, directions: Sequence[Sequence[Value]]) -> list[Value]:
        outputs, *lasts = zip(*directions, strict=True)
        whole, ends = stacked(outputs, 1), [self._time_first(stacked(each, 0)) for each in lasts]
        return [cast(x, to=self._dtype) for x in (transposed(whole, 2, 0, 1, 3) if self._layout else whole, *ends)]


@translation("RNN", shared=Recurrence)
def rnn(
    x: Value, w: Value, r: Value, bias: Maybe = None, lengths: Maybe = None, hidden: Maybe = None, **given: Any
) -> list[Value]:
    cells = (settings := Recurrence(**given)).cells(["Tanh"])
    layer = _Layer(x, w, r, bias, lengths, 1, len(cells), settings)

    def direction(n: int, cell: recurrent.Cell) -> list[Value]:
        return layer.run(recurrent.rnn, n, call(ops.add, *layer.biases(n)), layer.start(hidden, n), cell=cell)

    return layer.results([direction(*each) for each in enumerate(cells)])


@translation("GRU", shared=Recurrence)
def gru(
    x: Value,
    w: Value,
    r: Value,
    bias: Maybe = None,
    lengths: Maybe = None,
    hidden: Maybe = None,
    *,
    linear_before_reset: int = 0,
    **given: Any,
) -> list[Value]:
    cells = (settings := Recurrence(**given)).cells(["Sigmoid", "Tanh"])
    layer = _Layer(x, w, r, bias, lengths, 3, len(cells), settings)

    def direction(n: int, cell: recurrent.Cell) -> list[Value]:
        (own, early), late = layer.biases(n), None
        if linear_before_reset:
            late = _part(early, np.s_[2 * layer.width :])
            early = call(ops.pad, _part(early, np.s_[: 2 * layer.width]), widths=[(0, layer.width)])
        return layer.run(recurrent.gru, n, call(ops.add, own, early), layer.start(hidden, n), late, cell=cell)

    return layer.results([direction(*each) for each in enumerate(cells)])


@translation("LSTM", shared=Recurrence)
def lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Maybe = None,
    lengths: Maybe = None,
    hidden: Maybe = None,
    memory: Maybe = None,
    peepholes: Maybe = None,
    *,
    input_forget: int = 0,
    **given: Any,
) -> list[Value]:
    cells = (settings := Recurrence(**given)).cells(["Sigmoid", "Tanh", "Tanh"])
    layer = _Layer(x, w, r, bias, lengths, 4, len(cells), settings)
    _check("peepholes", peepholes, len(cells), 3 * layer.width)

    def direction(n: int, cell: recurrent.Cell) -> list[Value]:
        operands = layer.start(hidden, n), layer.start(memory, n), peepholes and _part(peepholes, n)
        return layer.run(
            recurrent.lstm, n, call(ops.add, *layer.biases(n)), *operands, cell=cell, is_coupled=bool(input_forget)
        )

    return layer.results([direction(*each) for each in enumerate(cells)])
