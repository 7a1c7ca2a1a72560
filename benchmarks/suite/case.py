"""One row of the benchmark: a computation, its answer, and the ways in which other libraries compute it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from suite.turns import Call

TOLERANCE = 2e-4  # of the answer's largest element


@dataclass(frozen=True)
class Peer:
    """One set-up of a library. A row may list several for each library, and the fastest is the one that counts."""

    library: str
    setup: str
    call: Call
    read: Callable[[Any], Any] = np.asarray  # what `call` returned, in the layout of the answer; not timed


@dataclass(frozen=True)
class Case:
    computation: Any  # a list of tensors, or a model
    inputs: Sequence[np.ndarray]
    expected: np.ndarray  # the first output
    peers: Sequence[Peer]
    constants: dict[Any, np.ndarray] = field(default_factory=dict)
    flops: float | None = None  # where the definition spells out more work than the answer needs

    def check(self, who: str, result: Any) -> float:
        return check(who, result, self.expected)


def check(who: str, result: Any, expected: np.ndarray, tolerance: float = TOLERANCE) -> float:
    """The largest error as a fraction of the largest element."""
    result = np.asarray(result)
    if result.shape != expected.shape:
        raise AssertionError(f"{who} gives the shape {result.shape}, not {expected.shape}")
    error = float(np.abs(result - expected).max() / np.abs(expected).max())
    if not error <= tolerance:
        raise AssertionError(f"{who} is wrong: its error is {error:.2g} of the largest element")
    return error


def aligned(array: Any) -> np.ndarray:
    """A float32 copy that starts on a cache line, as PyTorch's and ONNX Runtime's own buffers do."""
    size = np.size(array)
    room = np.empty(size + 16, np.float32)
    copy = room[-room.ctypes.data % 64 // 4 :][:size].reshape(np.shape(array))
    copy[...] = array
    return copy


def random_arrays(*shapes: Sequence[int]) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [aligned(rng.random(shape, np.float32) * 2 - 1) for shape in shapes]
