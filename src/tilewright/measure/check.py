"""What a right kernel's output looks like on given inputs, and how far from that it may stray."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilewright.ir import Dag
from tilewright.measure.buffers import is_float, is_quantised
from tilewright.measure.exactness import Exactness, Grid, Known, analyse
from tilewright.reference import reference, reference_at
from tilewright.runtime import Array, as_sequence

WHOLE_MAGNITUDES = ((2, 3), (1,))  # never zero, so that every term counts; the second keeps longer sums exact
REFERENCE_FLOPS = 3e6  # about how much arithmetic NumPy is asked for
REFERENCE_SLACK = 8.0  # NumPy has transcendentals of its own, and fuses nothing
NEAR_TIES = 1e-3
MOST_POINTS = 256
LONG_SUM, EQUAL_TERM = 2**14, 0.1


@dataclass(frozen=True)
class Expectation:
    """`tolerance` is per element, and None if the values are exact. Up to `outliers` elements may ignore it.

    Codes that were rounded from floats may be `off_by_one` in a few more, as a sum may lie on either side of a tie.
    """

    values: Array
    tolerance: Array | None = None
    outliers: int = 0
    off_by_one: bool = False

    def mismatch(self, actual: Array, slack: float = 1.0) -> str | None:
        with np.errstate(all="ignore"):
            if self.tolerance is None:
                wrong = actual != self.values
            else:
                wrong = ~(np.abs(_widened(actual) - _widened(self.values)) <= self.tolerance * slack)
            suspects = np.flatnonzero(wrong)
            ours, theirs = actual.reshape(-1)[suspects], self.values.reshape(-1)[suspects]
            suspects = suspects[(ours != theirs) & ((ours == ours) | (theirs == theirs))]  # infinities, NaNs
        if self.off_by_one and len(suspects) <= max(actual.size * NEAR_TIES, 1):
            ours, theirs = (each.reshape(-1)[suspects].astype(np.int32) for each in (actual, self.values))
            suspects = suspects[abs(ours - theirs) > 1]
        if len(suspects) <= self.outliers:
            return None
        first = tuple(map(int, np.unravel_index(suspects[0], actual.shape)))
        return (
            f"{len(suspects)} of {actual.size} elements differ, "
            f"first {actual[first]} instead of {self.values[first]} at {list(first)}"
        )

    def at(self, points: Array) -> "Expectation":
        where = tuple(points.T)
        tolerance = None if self.tolerance is None else self.tolerance[where]
        return replace(self, values=np.broadcast_to(self.values[where], len(points)), tolerance=tolerance)


@dataclass(frozen=True)
class Probe:
    """An array for each placeholder, and the outputs that they should give."""

    arrays: Sequence[Array]
    expected: Sequence[Expectation]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays) + 2 * sum(each.values.nbytes for each in self.expected)


def grids_of(arrays: Sequence[Array], float_bound: float | None = None) -> list[Known]:
    """Floats are whole numbers up to `float_bound`, or else arbitrary."""
    floats = None if float_bound is None else Grid(float_bound)
    return [
        floats if is_float(array.dtype) else Grid(max(int(array.max(initial=0)), -int(array.min(initial=0))))
        for array in arrays
    ]


def whole_numbers(dag: Dag, arrays: Sequence[Array]) -> tuple[list[Array], list[Known]] | None:
    """The arrays with small whole numbers for their floats, if that makes some sum exact."""
    options = [(analyse(dag, grids_of(arrays, max(each))).exact_sums, each) for each in WHOLE_MAGNITUDES]
    exact_sums, magnitudes = max(options)
    if not exact_sums:
        return None
    random, values = np.random.default_rng(0), np.array([*magnitudes, *(-each for each in magnitudes)])
    whole = [
        np.asarray(values.astype(array.dtype)[random.integers(len(values), size=array.shape, dtype=np.uint8)])
        if is_float(array.dtype)
        else array
        for array in arrays
    ]
    return whole, grids_of(arrays, max(magnitudes))


def drift_probe(dag: Dag, like: Sequence[Array], run: Callable[[Sequence[Array]], list[Array]]) -> Probe | None:
    """Equal terms, which all round the same way, so that a long sum drifts unless it is folded in blocks.

    There is none without a long sum, or if a difference could magnify what even blocks leave.
    """
    arrays = [np.full_like(array, EQUAL_TERM) if is_float(array.dtype) else array for array in like]
    exactness = analyse(dag, grids_of(arrays))
    if exactness.longest_sum < LONG_SUM or exactness.cancels or exactness.jumps:
        return None
    error = exactness.arithmetic_epsilon * exactness.rounded_terms / 2 + exactness.storage_epsilon
    expected = [
        Expectation(values, np.asarray(error * _finite(np.abs(_widened(values)))) if is_float(values.dtype) else None)
        for values in run(arrays)
    ]
    return Probe(arrays, expected)


def make_probe(
    dag: Dag,
    arrays: Sequence[Array],
    grids: Sequence[Known],
    run: Callable[[Sequence[Array]], list[Array]],
    operand_epsilon: float = 0,
) -> Probe:
    """Trust `run`'s outputs, within what rounding can explain.

    Cancellation or chaos can magnify rounding errors without limit. How much is measured, by running again on
    inputs that are shaken by as much as the arithmetic may round. Products may round operands by `operand_epsilon`.
    """
    exactness = analyse(dag, grids)
    if operand_epsilon:
        exactness = replace(
            exactness, outputs=[False] * len(dag.outputs), arithmetic_epsilon=operand_epsilon, rounded_terms=0
        )
    outputs = run(arrays)
    if all(exactness.outputs):
        return Probe(arrays, [Expectation(values) for values in outputs])
    error = _rounding_error(exactness)
    shake = max([error, *(2 * tensor.dtype.epsilon for tensor in dag.inputs if tensor.dtype.is_float)])
    random = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        shaken = run([_shaken(array, shake, random) if is_float(array.dtype) else array for array in arrays])
        expected = [
            Expectation(values) if exact else _within_rounding(values, moved, error / shake, exactness)
            for values, moved, exact in zip(outputs, shaken, exactness.outputs, strict=True)
        ]
    return Probe(arrays, expected)


def _rounding_error(exactness: Exactness) -> float:
    """Errors in a sum mostly cancel, and grow as a root of its length, until its terms near the total's last bit."""
    unit, terms = exactness.arithmetic_epsilon, exactness.rounded_terms
    return min(unit * (3 + 2 * math.sqrt(terms)) + (unit * terms) ** 2 / 2, 0.25)


def _shaken(array: Array, size: float, random: np.random.Generator) -> Array:
    noise = random.random(array.shape, np.float32) * 2 - 1
    return np.asarray(array + _widened(array) * noise * (2 * size)).astype(array.dtype)


def _within_rounding(values: Array, moved: Array, scale: float, exactness: Exactness) -> Expectation:
    if not is_float(values.dtype):
        return Expectation(values, None, int(np.count_nonzero(values != moved)), is_quantised(values.dtype))
    size, drift = _finite(np.abs(_widened(values))), _finite(np.abs(_widened(moved) - _widened(values))) * scale
    usual = (_rounding_error(exactness) + exactness.storage_epsilon) * (size + _typical(size)) + 2 * _typical(drift)
    outliers = int(np.count_nonzero(drift > 16 * usual)) if exactness.jumps else 0
    return Expectation(values, np.asarray(usual + 2 * drift), outliers)


def _widened(array: Array) -> Array:
    return array.astype(np.float32) if array.itemsize < 4 else array


def _finite(array: Array) -> Array:
    return np.where(np.isfinite(array), array, 0)


def _typical(magnitudes: Array) -> float:
    """The ninth decile of a sample: blind to zeros after a ReLU, and to a few huge values."""
    if not magnitudes.size:
        return 0.0
    sample = magnitudes.reshape(-1)[np.random.default_rng(0).integers(magnitudes.size, size=1000)]
    return float(np.sort(sample)[900])


def reference_mismatch(dag: Dag, probe: Probe, slack: float) -> str | None:
    """Compare a probe's outputs with NumPy's: all of them if that is cheap, else the corners and random elements."""
    tensors, expected = list(dag.arguments), probe.expected
    if dag.flops <= REFERENCE_FLOPS or not all(tensor.size for tensor in dag.outputs):
        answers = as_sequence(reference(tensors, *probe.arrays, check_indices=False))
    else:
        affordable = REFERENCE_FLOPS * sum(tensor.size for tensor in dag.outputs) / dag.flops
        points = [_points(tensor.shape, int(min(max(affordable, 4), MOST_POINTS))) for tensor in dag.outputs]
        answers = list(reference_at(tensors, probe.arrays, points, check_indices=False))
        expected = [each.at(where) for each, where in zip(expected, points, strict=True)]
    for tensor, each, answer in zip(dag.outputs, expected, answers, strict=True):
        theirs = replace(each, values=np.asarray(answer))
        if problem := theirs.mismatch(each.values, slack):
            return f"in {dag.name_of(tensor)!r}, {problem}"
    return None


def _points(shape: tuple[int, ...], count: int) -> Array:
    points = np.random.default_rng(0).integers(shape, size=(count, len(shape)))
    points[0], points[1] = 0, np.array(shape, int) - 1
    return points[: math.prod(shape)]
