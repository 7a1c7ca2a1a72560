"""Recognises batch norm after a convolution, and layer norm, log-softmax, GELU and attention spelled out.

A pattern is matched at its last node, when the shapes and constants before it are known. The stages that its
other nodes made are then simply never read.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright import ops, te
from tilewright.frontend.model import Array
from tilewright.frontend.nodes import Body, Node
from tilewright.frontend.value import Value
from tilewright.ir import Tensor

_MAX_NODES = 32  # No pattern is longer, so a match gives up here.

# Moving a factor changes which values overflow or vanish, so a pattern leaves extreme ones where they are.
_MAX_SCALAR = 2.0**8
_MAX_NORM_FACTOR = 2.0**16
_MAX_NORM_OFFSET = 2.0**10  # In deviations. A folded batch norm subtracts it after scaling, and loses so many bits.


@dataclass(frozen=True)
class Match:
    value: Value
    absorbed: list[Node]  # The pattern's other nodes.


class _NoMatch(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _NoMatch


def _over_filter(factor: Array, conv: Node, shape: tuple[int, ...]) -> Array:
    """A number for each output channel, shaped to multiply the filter."""
    if conv.op_type == "Conv":
        spread = factor[:, None]
    else:
        spread = factor.reshape(conv.attribute("group"), -1).repeat(shape[0] // conv.attribute("group"), axis=0)
    return spread.reshape(spread.shape + (1,) * (len(shape) - 2))


def _keeping_nan(result: Tensor, values: Tensor) -> Tensor:
    """A row of zero weights gives zeros, except in a column of `values` that is not all finite."""
    products = ops.sum(values * 0.0, -2, keepdims=True, name="attention.finite")
    return ops.elementwise(lambda y, zero: te.if_then_else(y == 0, zero, y), result, products, name="attention")


class Matcher:
    def __init__(self, body: Body, values: Mapping[str, Value]) -> None:
        builtin = [node for node in body.nodes if node.converter and node.converter.is_builtin]
        self._producers = {node.outputs[0]: node for node in builtin if len(node.outputs) == 1}
        readers = (dict.fromkeys(node.reads) for node in body.nodes if node.op_type not in ("Shape", "Size"))
        self._uses = Counter([*(name for names in readers for name in names), *body.outputs])
        self._values = values
        self._taken: list[Node] = []
        self._patterns: dict[str, Callable[[Node], Value]] = {
            "BatchNormalization": self._batch_norm,
            "Div": self._layer_norm,
            "MatMul": self._attention,
            "Mul": self._gelu,
            "Sub": self._log_softmax,
        }

    def match(self, node: Node) -> Match | None:
        pattern = self._patterns.get(node.op_type)
        if pattern is None or self._producers.get(node.outputs[0]) is not node:
            return None
        inputs = [self._values[name] for name in node.inputs]
        if not inputs[0].dtype.is_float or all(value.array is not None for value in inputs):
            return None
        self._taken = []
        try:
            return Match(pattern(node), self._taken)
        except _NoMatch:
            return None

    def _is(self, name: str, *op_types: str, uses: int = 1) -> bool:
        """Whether one of these operators makes `name`, and nothing outside the pattern needs it."""
        return name in self._producers and self._producers[name].op_type in op_types and self._uses[name] == uses

    def _take(self, name: str, *op_types: str, uses: int = 1) -> Node:
        _require(self._is(name, *op_types, uses=uses))
        self._taken.append(self._producers[name])
        return self._producers[name]

    def _number(self, name: str, rank: int) -> float | None:
        """The value of a constant scalar that broadcasts into `rank` dimensions."""
        value = self._values[name]
        return float(value.number()) if value.array is not None and value.size == 1 and value.ndim <= rank else None

    def _offset(self, node: Node) -> tuple[str, float]:
        """(x, c) for a node that adds the scalar c to x."""
        for x, other in (node.inputs, node.inputs[::-1]):
            if (number := self._number(other, self._values[x].ndim)) is not None:
                return x, number
        raise _NoMatch

    def _factors(self, *names: str) -> tuple[float, list[str]]:
        """The product of some values as a scalar and its other factors, however it was bracketed."""
        scale = 1.0
        factors: list[str] = []
        pending = list(names)
        rank = max(self._values[each].ndim for each in pending)
        while pending:
            _require(len(self._taken) + len(factors) <= _MAX_NODES)
            name = pending.pop()
            node = self._producers[name] if self._is(name, "Mul", "Div", "Pow") else None
            second = self._number(node.inputs[1], rank) if node else None
            if (number := self._number(name, rank)) is not None:
                scale *= number
            elif node and node.op_type == "Mul":
                pending += self._take(name, "Mul").inputs
            elif node and node.op_type == "Div" and second:
                scale /= second
                pending.append(self._take(name, "Div").inputs[0])
            elif node and node.op_type == "Pow" and second in (2, 3):
                pending += [self._take(name, "Pow").inputs[0]] * int(second)
            else:
                factors.append(name)
            _require(1 / _MAX_SCALAR <= abs(scale) <= _MAX_SCALAR)
        _require(all(self._values[factor].ndim == rank for factor in factors))
        return scale, factors

    def _scaled(self, name: str) -> tuple[float, str]:
        """(c, x) where `name` is x times the scalar c."""
        mark = len(self._taken)
        try:
            scale, factors = self._factors(name)
            _require(len(factors) == 1)
            return scale, factors[0]
        except _NoMatch:
            del self._taken[mark:]
            return 1.0, name

    def _batch_norm(self, node: Node) -> Value:
        """Scales the filter and shifts the bias of the convolution before it. Both then have at least 32 bits."""
        conv = self._take(node.inputs[0], "Conv", "ConvTranspose")
        x, *parameters = (self._values[name] for name in (*conv.inputs, *node.inputs[1:]))
        _require(not node.attribute("training_mode") and all(value.array is not None for value in parameters))
        weight, *bias, gain, shift, mean, variance = (value.constant().astype(np.float64) for value in parameters)
        _require(all(each.shape == self._values[node.inputs[0]].shape[1:2] for each in (gain, shift, mean, variance)))
        dtype = x.dtype.arithmetic.numpy
        with np.errstate(all="ignore"):
            deviation, offset = np.sqrt(variance + node.attribute("epsilon")), sum(bias) - mean
            factor = gain / deviation
            _require((abs(factor) <= _MAX_NORM_FACTOR).all() and (abs(offset) <= _MAX_NORM_OFFSET * deviation).all())
            spread = _over_filter(factor, conv, weight.shape)
            scaled, shift = (weight * spread).astype(dtype), (shift + offset * factor).astype(dtype)
        vanishes = (abs(scaled) < np.finfo(dtype).tiny) & (abs(scaled) < abs(weight)) & (spread != 0)
        _require(np.isfinite(scaled).all() and np.isfinite(shift).all() and not vanishes.any())
        folded = [Value(each, name=parameters[0].name) for each in (scaled, shift)]
        assert conv.converter
        result: Value = conv.converter.function(x, *folded, **conv.attributes)
        return result

    def _layer_norm(self, node: Node) -> Value:
        """(x - mean(x)) / sqrt(mean((x - mean(x))^2) + eps). Any scale and shift stay as they are."""
        centred = self._take(node.inputs[0], "Sub", uses=2)
        x = centred.inputs[0]
        source, axes = self._reduction(centred.inputs[1], "ReduceMean")
        variance, eps = self._offset(self._take(self._take(node.inputs[1], "Sqrt").inputs[0], "Add"))
        squares, variance_axes = self._reduction(variance, "ReduceMean")
        _require(source == x and axes == variance_axes and self._factors(squares) == (1.0, [node.inputs[0]] * 2))
        value = self._values[x]
        return value.like(ops.layer_norm(value.stored, axis=[value.position(n) for n in axes], eps=eps))

    def _log_softmax(self, node: Node) -> Value:
        """d - log(sum(exp(d))), where d = x - max(x)."""
        x, largest = self._take(node.inputs[0], "Sub", uses=2).inputs
        powers, axes = self._reduction(self._take(node.inputs[1], "Log").inputs[0], "ReduceSum")
        _require(self._take(powers, "Exp").inputs[0] == node.inputs[0])
        _require(self._reduction(largest, "ReduceMax") == (x, axes))
        value = self._values[x]
        return value.like(ops.log_softmax(value.stored, [value.position(n) for n in axes]))

    def _reduction(self, name: str, op_type: str) -> tuple[str, list[int]]:
        """The source and the axes of a reduction that keeps its dimensions."""
        node = self._take(name, op_type)
        given: Any = self._values[node.inputs[1]].array if len(node.inputs) > 1 else node.attribute("axes")
        _require(node.attribute("keepdims") and given is not None and len(given))
        return node.inputs[0], sorted(int(axis) % self._values[name].ndim for axis in np.ravel(given))

    def _gelu(self, node: Node) -> Value:
        """x * (1 + erf(x / sqrt(2))) / 2, or x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2."""
        half, factors = self._factors(*node.inputs)
        _require(half == 0.5 and len(factors) == 2)
        gate, x = sorted(factors, key=lambda name: not self._is(name, "Add"))
        curve, one = self._offset(self._take(gate, "Add"))
        function = self._take(curve, "Erf", "Tanh")
        scale, inner = self._factors(function.inputs[0])
        value = self._values[x]
        tolerance = 1e-3 if value.dtype.is_narrow_float else 1e-6
        _require(one == 1 and len(inner) == 1)
        if function.op_type == "Erf":
            _require(inner == [x] and math.isclose(scale, math.sqrt(0.5), rel_tol=tolerance))
            return value.like(ops.gelu(value.stored))
        terms = [name for name in self._take(inner[0], "Add").inputs if name != x]
        _require(len(terms) == 1 and math.isclose(scale, math.sqrt(2 / math.pi), rel_tol=tolerance))
        coefficient, cube = self._factors(terms[0])
        _require(cube == [x] * 3 and math.isclose(coefficient, 0.044715, rel_tol=tolerance))
        return value.like(ops.gelu(value.stored, "tanh"))

    def _attention(self, node: Node) -> Value:
        """softmax(scores) @ v, where the scores are usually q @ k * scale + mask."""
        weights, v = node.inputs[0], self._values[node.inputs[1]]
        while self._is(weights, "Cast", "Dropout", "Identity") and self._changes_nothing(self._producers[weights]):
            weights = self._take(weights, "Cast", "Dropout", "Identity").inputs[0]
        if safe := self._is(weights, "Where"):
            test, zero, weights = self._take(weights, "Where").inputs
            _require(self._take(test, "IsNaN").inputs[0] == weights and self._number(zero, 2) == 0)
        softmax = self._take(weights, "Softmax", uses=1 + safe)
        scores = self._values[softmax.inputs[0]]
        _require(min(scores.ndim, v.ndim) >= 2 and softmax.attribute("axis") in (-1, scores.ndim - 1))
        _require(scores.shape[-1] == v.shape[-2] != 0)
        result = self._weighted(softmax, v.tensor(), safe)
        return Value(_keeping_nan(result, v.tensor()) if safe else result)

    def _weighted(self, softmax: Node, v: Tensor, safe: bool) -> Tensor:
        """Scales on q and k stay before their product, which they may be there to keep finite."""
        scores = self._values[softmax.inputs[0]]
        mark = len(self._taken)
        summands = self._take(softmax.inputs[0], "Add").inputs if self._is(softmax.inputs[0], "Add") else softmax.inputs
        for product, *mask in (summands, summands[::-1]):
            before = len(self._taken)
            scale, product = self._scaled(product)
            if self._is(product, "MatMul") and self._values[product].shape == scores.shape:
                query, key = (self._values[name] for name in self._take(product, "MatMul").inputs)
                if min(query.ndim, key.ndim) >= 2:
                    key = key.transposed([*range(key.ndim - 2), -1, -2])
                    bias = self._values[mask[0]].tensor() if mask else None
                    return ops.attention(query.tensor(), key.tensor(), v, bias, scale=scale, safe=safe)
            del self._taken[before:]
        del self._taken[mark:]
        return ops.softmax_matmul(scores.tensor(), v, safe)

    def _changes_nothing(self, node: Node) -> bool:
        return self._values[node.outputs[0]] is self._values[node.inputs[0]]
