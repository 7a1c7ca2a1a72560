"""The features, the shipped ranker, and its correction by trials."""

import dataclasses
import math
from itertools import islice
from random import Random

import numpy as np
import pytest
from workloads import WORKLOADS

import tilewright as tw
from tilewright import te
from tilewright.cost.correction import CorrectedRanker
from tilewright.cost.learned import SHIPPED, shipped_ranker
from tilewright.cost.provenance import Provenance, ProvenanceWarning
from tilewright.search import Choices, automatic_space, default_schedule, estimate
from tilewright.search.points import Explorer
from tilewright.space.estimate import FEATURES, NEST_FEATURES
from tilewright.target import resolve_target
from tilewright.task import Task

HASWELL = dataclasses.replace(
    resolve_target(threads=1), vector_bytes=32, vector_registers=16, l1_bytes=1 << 15, l2_bytes=1 << 19, threads=2
)


def slowest(task, schedule):
    return dict(zip(NEST_FEATURES, estimate(task, schedule).nests[0].tolist(), strict=True))


def product(m, n, k, target=HASWELL, **wanted):
    task = Task(tw.Dag(WORKLOADS["matmul"](m, n, k)), target)
    tile = {"vector_loop": 1, "rows": 6, "vectors": 2, "pack1": "nowhere", "unroll": 1} | wanted
    return slowest(task, automatic_space(task)(Choices({f"2.{name}": value for name, value in tile.items()})))


def test_features_are_relative_to_the_machine():
    wide = dataclasses.replace(HASWELL, vector_bytes=64, vector_registers=32, l1_bytes=1 << 16)
    here, there = product(96, 96, 64), product(96, 96, 64, wide)
    assert (here["accumulators"], there["accumulators"]) == (12 / 16, 12 / 32)
    assert here["lanes_used"] == there["lanes_used"] == 1
    assert there["buffer_l1"] == here["buffer_l1"] / 2


def test_tails_and_partial_vectors_are_seen():
    even, odd = product(96, 96, 64, parallel=False), product(13, 20, 64, parallel=False)
    assert even["tails_share"] == even["partial_vectors"] == 0
    assert odd["tails_share"] > 0.2
    assert odd["lanes_used"] == pytest.approx(20 / 24)


def test_rows_a_power_of_two_apart_crowd_the_cache():
    assert product(96, 1024, 128, depth=128)["crowding"] > 8 * product(96, 1040, 128, depth=128)["crowding"]


def test_data_that_changes_hands_between_threads_is_counted():
    x = te.placeholder((128, 128))
    doubled = te.compute(x.shape, lambda i, j: 2 * x[i, j])
    result = te.compute(x.shape, lambda i, j: doubled[i, j] + 1)
    task = Task(tw.Dag([x, result]), HASWELL)

    def crossing(loop):
        schedule = task.schedule()
        schedule[doubled].parallel(doubled.op.axis[0])
        schedule[result].reorder(result.op.axis[loop], result.op.axis[1 - loop])
        schedule[result].parallel(result.op.axis[loop])
        return estimate(task, schedule).nests[:, NEST_FEATURES.index("crossing_share")].sum()

    assert crossing(0) == 0 < crossing(1)


@pytest.fixture(scope="module")
def points():
    task = Task(tw.Dag(WORKLOADS["matmul"](200, 200, 200)), HASWELL)
    found = filter(None, islice(Explorer(task, [automatic_space(task)], Random(0)).at_random(), 80))
    return list({point.candidate.digest: point for point in found}.values())


def test_the_shipped_ranker_is_small_and_prefers_the_default_to_most(points):
    assert SHIPPED.stat().st_size < 2_000_000
    assert shipped_ranker().features == NEST_FEATURES
    default = estimate(points[0].task, default_schedule(points[0].task))
    assert len(default.features) == len(FEATURES)
    ours, *others = shipped_ranker().scores([default, *(point.estimate for point in points)])
    assert ours < np.quantile(others, 0.1)


def test_a_few_trials_teach_what_the_ranker_gets_wrong(points):
    """As on a machine where unrolling costs half as much time again."""
    explorer = Explorer(points[0].task, [automatic_space(points[0].task)], Random(0))
    starts = [explorer.at({"2.unroll": 1}), explorer.at({"2.unroll": 4})]
    near = [explorer.mutate(starts[n % 2], 2) for n in range(60)]
    truth = shipped_ranker().scores([x.estimate for x in near]) + [0.4 * (x.choices["2.unroll"] > 2) for x in near]
    model = CorrectedRanker(shipped_ranker())
    before = np.std(model.belief(near[20:])[0] - truth[20:])
    model.fit(near[:20], np.exp(truth[:20] - truth.min()))
    assert np.std(model.belief(near[20:])[0] - truth[20:]) < 0.9 * before


def test_failures_count_against_a_point(points):
    model = CorrectedRanker(shipped_ranker())
    first, second = sorted(points, key=lambda point: model.predict([point]))[:2]
    model.fit([first, second], [math.inf, math.inf])
    assert model.choose([first, second], 1) == [first]
    model.fit([first, second], [math.inf, 1.0])
    assert model.predict([second]) < model.predict([first])


def test_a_round_is_not_spent_on_twins(points):
    model = CorrectedRanker(shipped_ranker())
    explorer = Explorer(points[0].task, [automatic_space(points[0].task)], Random(0))
    model.fit([default := explorer.at({})], [1.0])
    near = list(filter(None, explorer.neighbours(default)))
    twin = dataclasses.replace(favourite := near[int(np.argmin(model.predict(near)))])
    first, second = model.choose([*near, twin], 2)
    assert first.candidate is favourite.candidate is not second.candidate


def test_tune_takes_a_trained_file_and_warns_if_it_is_from_elsewhere(tmp_path):
    elsewhere = dataclasses.replace(Provenance.here(resolve_target()), machines=("an abacus",))
    dataclasses.replace(shipped_ranker(), provenance=elsewhere).save(tmp_path / "ranker.json")
    tensors = WORKLOADS["matmul"](32, 32, 32)
    with pytest.warns(ProvenanceWarning, match="the machine is .* and was 'an abacus'"):
        assert tw.tune(tensors, trials=3, cost_model=tmp_path / "ranker.json").trials == 3
    with pytest.raises(tw.StorageError, match="cannot read the ranker"):
        tw.tune(tensors, trials=3, cost_model=str(tmp_path / "missing.json"))
