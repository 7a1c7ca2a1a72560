"""Random numbers. With a seed, a kernel's calls give the same series of them in every process."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.operators.pointwise import cast
from tilewright.frontend.registry import translation
from tilewright.graph import Value, call, constant
from tilewright.graph.assumptions import scope_in_force
from tilewright.graph.building import flow_call
from tilewright.graph.values import Op
from tilewright.ir import DType
from tilewright.ir import dtype as dt
from tilewright.ir.flow import DrawOp
from tilewright.ops import noise
from tilewright.ops.flow import flow

Seed = float | None


def _drawn(op: Op, seed: Seed, shape: Sequence[Any], dtype: DType, **settings: float) -> Value:
    """Its numbers differ from those of every other node, of every other step of a loop, and of every other call."""
    if not dtype.is_float:
        raise ModelImportError(f"it draws floats, not {dtype}")
    scope, types = scope_in_force(), (((2,), dt.INT64),)
    memory = scope.root.memory
    if DrawOp not in memory:
        memory[DrawOp] = flow_call(flow, types, kind=DrawOp, name="draw", types=types)
    memory["streams"] = number = memory.get("streams", 0) + 1
    stream = constant(np.array([seed is not None, *struct.unpack("q", struct.pack("d", seed or 0)), number]), "stream")
    steps = [each.step_number for each in scope.around() if each.step_number]
    return call(op, call(noise.key_of, *memory[DrawOp], stream, steps), shape=tuple(shape), dtype=dtype, **settings)


@translation("RandomUniform")
def uniform(
    *, shape: Sequence[int], dtype: DType = dt.FLOAT32, low: float = 0.0, high: float = 1.0, seed: Seed = None
) -> Value:
    return _drawn(noise.uniform, seed, shape, dtype, low=low, high=high)


@translation("RandomNormal")
def normal(
    *, shape: Sequence[int], dtype: DType = dt.FLOAT32, mean: float = 0.0, scale: float = 1.0, seed: Seed = None
) -> Value:
    return _drawn(noise.normal, seed, shape, dtype, mean=mean, scale=scale)


@translation("RandomUniformLike")
def uniform_like(
    x: Value, *, dtype: DType | None = None, low: float = 0.0, high: float = 1.0, seed: Seed = None
) -> Value:
    return uniform(shape=x.shape, dtype=dtype or x.dtype, low=low, high=high, seed=seed)


@translation("RandomNormalLike")
def normal_like(
    x: Value, *, dtype: DType | None = None, mean: float = 0.0, scale: float = 1.0, seed: Seed = None
) -> Value:
    return normal(shape=x.shape, dtype=dtype or x.dtype, mean=mean, scale=scale, seed=seed)


@translation("Bernoulli")
def bernoulli(x: Value, *, dtype: DType | None = None, seed: Seed = None) -> Value:
    return cast(call(ops.less, _drawn(noise.uniform, seed, x.shape, x.dtype.widened), x), to=dtype or x.dtype)


@translation("Multinomial")
def multinomial(x: Value, *, dtype: DType = dt.INT32, sample_size: int = 1, seed: Seed = None) -> Value:
    """`x` has the logarithms of the weights."""
    if x.ndim != 2:
        raise ModelImportError(f"its input must be a matrix, not of shape {x.shape}")
    totals = call(ops.cumsum, call(ops.softmax, cast(x, to=dt.FLOAT64), axis=1), axis=1)
    return call(
        noise.classes_at, totals, _drawn(noise.uniform, seed, (x.shape[0], sample_size), dt.FLOAT64), dtype=dtype
    )
