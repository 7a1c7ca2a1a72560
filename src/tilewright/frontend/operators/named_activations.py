"""Activations that another operator names in an attribute."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.graph import Value, call
from tilewright.ir import Tensor
from tilewright.ops import activations


def _affine(x: Tensor, factor: float, offset: float) -> Tensor:
    return ops.add(ops.multiply(x, factor), offset)


def _scaled_tanh(x: Tensor, outer: float, inner: float) -> Tensor:
    return ops.multiply(ops.tanh(ops.multiply(x, inner)), outer)


# Each with the defaults of its parameters.
_KNOWN: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "affine": (_affine, (1.0, 0.0)),
    "clip": (ops.clip, (-float("inf"), float("inf"))),
    "elu": (ops.elu, (1.0,)),
    "hardsigmoid": (ops.hard_sigmoid, (0.2, 0.5)),
    "hardswish": (ops.hard_swish, ()),
    "leakyrelu": (ops.leaky_relu, (0.01,)),
    "relu": (ops.relu, ()),
    "scaledtanh": (_scaled_tanh, (1.0, 1.0)),
    "sigmoid": (ops.sigmoid, ()),
    "softplus": (ops.softplus, ()),
    "softsign": (activations.softsign, ()),
    "tanh": (ops.tanh, ()),
    "thresholdedrelu": (activations.thresholded_relu, (1.0,)),
}


@dataclass(frozen=True)
class Activation:
    function: Callable[..., Tensor]
    parameters: tuple[float, ...]

    def __call__(self, x: Tensor) -> Tensor:
        return self.function(x, *self.parameters)

    def of(self, x: Value) -> Value:
        return call(self.function, x, *self.parameters)


def activation(name: str, *supplies: Iterator[Any]) -> Activation:
    """It takes as many parameters as it has: the first from the first supply, and so on."""
    if name.lower() not in _KNOWN:
        raise ModelImportError(f"the activation {name!r} is not supported")
    function, defaults = _KNOWN[name.lower()]
    given = [next(supply, None) for supply in supplies[: len(defaults)]]
    return Activation(function, tuple(b if a is None else a for a, b in zip(given, defaults, strict=True)))
