"""An online softmax gives what the formula gives, on any data, and skips just the blocks that add nothing."""

import functools

import numpy as np
import pytest

import tilewright as tw
from tilewright import ops, te
from tilewright.schedule.masks import visible_blocks
from tilewright.schedule.online import Blocks
from tilewright.schedule.softmax import find_weighted_sum
from tilewright.search.automatic import default_schedule
from tilewright.target import resolve_target
from tilewright.task import Task

LOWEST = np.finfo(np.float32).min
ROWS, KEYS = 150, 203
ROW, KEY = np.ogrid[:ROWS, :KEYS]


def normal(*shape, dtype="float32"):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


def placeholders(*arrays):
    return [te.placeholder(array.shape, array.dtype) for array in arrays]


def formula(q, k, v, bias=0.0):
    with np.errstate(all="ignore"):
        scores = q @ k.swapaxes(-1, -2) * q.dtype.type(q.shape[-1] ** -0.5) + bias
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        return ((powers / powers.sum(-1, keepdims=True))[..., None] * v[..., None, :, :]).sum(-2)


def built_online(tensors, schedule="default"):
    kernel = tw.build(tensors, schedule)
    assert "online_softmax" in kernel.source("schedule")
    return kernel


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=2e-4, atol=2e-5)


def operands():
    return [normal(2, ROWS, 12), normal(2, KEYS, 12), normal(2, KEYS, 9)]


@functools.cache
def with_mask_as_data():
    inputs = [*placeholders(*operands()), te.placeholder((ROWS, KEYS))]
    return built_online([*inputs, ops.attention(*inputs)])


@functools.cache
def causal():
    inputs = placeholders(*operands())
    return built_online([*inputs, ops.attention(*inputs, causal=True)])


def hiding(visible, value=-np.inf):
    return np.where(np.broadcast_to(visible, (ROWS, KEYS)), np.float32(0), np.float32(value))


MASKS = {
    "causal": KEY <= ROW,
    "window": (KEY <= ROW + 53) & (KEY > ROW + 40),
    "padded on the left": (KEY <= ROW + 53) & (KEY >= 140),  # The first rows see nothing.
    "one late key": KEY == KEYS - 1,
    "nothing": KEY < 0,
}


@pytest.mark.parametrize("value", [-np.inf, LOWEST, -1e9, -4e8])
@pytest.mark.parametrize("visible", MASKS.values(), ids=MASKS)
def test_masks_and_the_rows_that_they_hide_wholly(visible, value):
    mask = hiding(visible, value)
    assert_close(with_mask_as_data()(*operands(), mask), formula(*operands(), mask))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("operand", range(3))
def test_what_is_not_finite_counts_even_where_it_is_hidden(operand, value):
    arrays, mask = operands(), hiding(KEY <= ROW)
    arrays[operand][1, -1, 3] = value
    assert_close(with_mask_as_data()(*arrays, mask), formula(*arrays, mask))
    if operand == 2:
        assert_close(causal()(*arrays), formula(*arrays, mask))


def test_a_nan_in_a_mask_spoils_its_row_alone():
    mask = hiding(KEY <= ROW)
    mask[3, -1] = np.nan
    assert np.argwhere(np.isnan(with_mask_as_data()(*operands(), mask)).any((0, 2))).tolist() == [[3]]


def test_a_huge_score_overcomes_a_finite_mask():
    (q, k, v), mask = operands(), hiding(KEY <= ROW, -1e9)
    q[0, 5], k[0, -1] = 1e5, 1e5
    found = with_mask_as_data()(q, k, v, mask)
    assert_close(found[0, 5], v[0, -1])


def test_huge_values_do_not_overflow():
    q, k, v = operands()
    assert_close(causal()(q * 1e15, k * 1e15, np.full_like(v, 3e38)), 3e38)


def needed_blocks(result, inputs, arrays):
    """For tiles of 32 rows by 32 keys."""
    s = te.create_schedule(result)
    [stage] = filter(find_weighted_sum, s.stages)
    found, fold = find_weighted_sum(stage), s.online_softmax(stage.tensor, 32, 32)[-2].op
    sight = visible_blocks(found, Blocks(32, 32, 8), fold, "sight", 1)
    table = te.ComputeOp("table", (*fold.axis[:2], *fold.reduce_axis), (sight.is_needed,)).output()
    return tw.reference([*inputs, table], *arrays)


def blocks_with_any(visible):
    padded = np.pad(np.broadcast_to(visible, (ROWS, KEYS)), [(0, -ROWS % 32), (0, -KEYS % 32)])
    return padded.reshape(-1, 32, padded.shape[1] // 32, 32).any((1, 3))


def test_hidden_blocks_are_skipped_unless_the_data_forbids_it():
    arrays = [*operands(), MASKS["window"]]
    arrays[2][1, 0, 0] = np.inf
    inputs = placeholders(*arrays)
    by_data = needed_blocks(ops.attention(*inputs), inputs, arrays)
    assert (by_data[0] == blocks_with_any(MASKS["window"])).all() and by_data[1].all()
    by_indices = needed_blocks(ops.attention(*inputs[:3], causal=True), inputs[:3], arrays[:3])
    assert (by_indices[0] == blocks_with_any(MASKS["causal"])).all() and by_indices[1].all()


def own_attention(q, k, v, visible):
    """Keys come first in the scores, and the weights are divided before the product."""
    c, j = te.reduce_axis((0, q.shape[1])), te.reduce_axis((0, k.shape[0]))
    dots = te.compute((k.shape[0], q.shape[0]), lambda j, i: te.sum(k[j, c] * q[i, c], axis=c))
    scores = te.compute(dots.shape, lambda j, i: te.if_then_else(visible(i, j), dots[j, i] / 4, -np.inf))
    top = te.compute(q.shape[:1], lambda i: te.max(scores[j, i], axis=j))
    total = te.compute(q.shape[:1], lambda i: te.sum(te.exp(scores[j, i] - top[i]), axis=j))
    weights = te.compute(dots.shape, lambda j, i: te.exp(scores[j, i] - top[i]) / total[i])
    return te.compute((q.shape[0], v.shape[1]), lambda i, d: te.sum(weights[j, i] * v[j, d], axis=j)), total


@pytest.mark.parametrize(("dtype", "outputs"), [("float32", 1), ("float64", 2)])
def test_a_softmax_and_product_of_ones_own(dtype, outputs):
    def visible(i, j):
        return (j <= i + 20) & (j > i - 30)

    arrays = [normal(*shape, dtype=dtype) for shape in [(ROWS, 16), (KEYS, 16), (KEYS, 17)]]
    inputs = placeholders(*arrays)
    tensors = [*inputs, *own_attention(*inputs, visible)[:outputs]]
    schedule = default_schedule(Task(tw.Dag(tensors), resolve_target(None)))  # Uncut, though the totals are an output.
    found, wanted = built_online(tensors, schedule)(*arrays), tw.reference(tensors, *arrays)
    for each in zip(found, wanted, strict=True) if outputs > 1 else [(found, wanted)]:
        assert_close(*each)


def test_the_step_alone_replays_from_its_text_and_sums_many_blocks_accurately():
    arrays = [np.zeros((2, 1), "float32"), normal(400_000, 1), np.full((400_000, 2), 0.1, "float32")]
    inputs = placeholders(*arrays)
    result, _ = own_attention(*inputs, lambda i, j: True)
    s, names = te.create_schedule(result), {}
    s.online_softmax(result, rows=2, keys=2, columns=1)
    exec(s.to_python(), names)
    assert names["schedule"]([result]).steps == s.steps
    np.testing.assert_allclose(tw.build([*inputs, result], s)(*arrays), 0.1, rtol=1e-5)


@pytest.mark.parametrize("shift", [lambda top, i: top[0], lambda top, i: 2 * top[i]])
def test_a_shift_that_is_not_the_rows_maximum_is_refused(shift):
    (x, y), j = placeholders(normal(8, 8), normal(8, 8)), te.reduce_axis((0, 8))
    scores = x @ y
    top = ops.max(scores, 1)
    result = te.compute((8, 8), lambda i, d: te.sum(te.exp(scores[i, j] - shift(top, i)) * y[j, d], axis=j))
    with pytest.raises(tw.ScheduleError, match="softmax of a matrix product"):
        te.create_schedule(result).online_softmax(result, 4, 4)
