import itertools
import math

import numpy as np
import pytest

import tilewright as tw
from tilewright.dataset.learn.metrics import average, metrics


@pytest.mark.parametrize("seed", range(30))
def test_tau_and_pair_accuracy_match_their_definitions_with_ties(seed):
    random = np.random.default_rng(seed)
    scores, times = random.integers(0, 6, 25), random.integers(1, 9, 25)
    pairs = list(itertools.combinations(range(25), 2))
    ours, theirs = (np.array([np.sign(x[i] - x[j]) for i, j in pairs]) for x in (scores, times))
    found = metrics(scores, times)
    assert found["tau"] == pytest.approx(ours @ theirs / math.sqrt((ours @ ours) * (theirs @ theirs)))
    assert found["opa"] == pytest.approx(np.mean((1 + ours * theirs)[theirs != 0] / 2))


@pytest.mark.parametrize("seed", range(10))
def test_slowdown_is_the_mean_over_every_way_to_break_ties(seed):
    random = np.random.default_rng(seed)
    scores, times = random.integers(0, 3, 7), random.uniform(1, 3, 7)
    orders = np.array([sorted(order, key=scores.__getitem__) for order in itertools.permutations(range(7))])
    found = metrics(scores, times)
    for k in (1, 5, 10):
        assert found[f"top{k}"] == pytest.approx(times[orders[:, :k]].min(axis=1).mean() / times.min() - 1, abs=1e-12)


def test_the_fastest_quarter_is_chosen_by_time():
    times = np.arange(1.0, 13)
    found = metrics([3, 2, 1, *range(4, 13)], times)
    assert (found["quarter_tau"], found["quarter_opa"], found["quarter_top1"]) == pytest.approx((-1, 0, 2))
    assert (found["opa"], found["top1"], found["top5"]) == pytest.approx((63 / 66, 2, 0))


def test_equal_scores_are_a_coin_and_equal_times_are_left_out_of_the_mean():
    coin, undefined, right = metrics([0, 0], [1, 2]), metrics([1, 2], [3, 3]), metrics([1, 2], [1, 2])
    assert (coin["tau"], coin["opa"], coin["top1"]) == (0, 0.5, 0.5)
    mean = average([coin, undefined, right])
    assert mean["opa"] == 0.75 and math.isnan(mean["quarter_opa"])


@pytest.mark.parametrize(("scores", "times"), [([], []), ([1], [1, 2]), ([math.nan, 1], [1, 2]), ([1, 2], [0, 1])])
def test_bad_arguments(scores, times):
    with pytest.raises(tw.Error, match="metrics need"):
        metrics(scores, times)
