"""Trees as arrays, the trained ranker, and its file."""

import dataclasses
import json

import lightgbm
import numpy as np
import pytest

import tilewright as tw
from tilewright.cost.learned import LearnedRanker, train_ranker
from tilewright.cost.provenance import Provenance, ProvenanceWarning
from tilewright.cost.trees import Trees
from tilewright.space.estimate import NEST_FEATURES, Estimate
from tilewright.target import resolve_target


def test_trees_predict_what_lightgbm_does_even_for_missing_values():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(400, 4))
    labels = table[:, 0] * table[:, 1] + table[:, 2]
    table[rng.random(400) < 0.2, 0] = np.nan
    booster = lightgbm.train({"verbosity": -1, "num_threads": 1}, lightgbm.Dataset(table, labels), 20)
    table[rng.random(400) < 0.2, 2] = np.nan  # A column that had none in training.
    trees = Trees.from_json(json.loads(json.dumps(Trees.of(booster).to_json())))
    np.testing.assert_allclose(trees.predict(table), booster.predict(table, num_threads=1), atol=1e-12)
    assert trees.predict([]).shape == (0,)


def made_up_task(rng, count=60):
    """For each of two nests the formula misses a factor that one feature tells. Each task has a scale of its own."""
    nests, seconds = rng.random((count, 2, len(NEST_FEATURES))), rng.uniform(1, 1.5, count)
    shares = nests[:, :, NEST_FEATURES.index("share")]
    shares[:, 1] = 1 - shares[:, 0]
    times = seconds * (shares * np.where(nests[:, :, 1] > 0.5, 3, 1)).sum(axis=1) * rng.uniform(0.1, 10)
    return [Estimate(each, (), table) for each, table in zip(seconds, nests, strict=True)], list(times)


@pytest.fixture(scope="module")
def ranker():
    rng = np.random.default_rng(0)
    return train_ranker([made_up_task(rng) for _ in range(20)], 0, Provenance.here(resolve_target()), rounds=250)


def test_a_saved_ranker_orders_a_new_task(ranker, tmp_path):
    estimates, times = made_up_task(np.random.default_rng(1))
    ranker.save(tmp_path / "ranker.json")
    loaded = LearnedRanker.load(tmp_path / "ranker.json")
    assert list(loaded.scores(estimates)) == list(ranker.scores(estimates))
    assert loaded.provenance == ranker.provenance
    assert np.corrcoef([each.seconds for each in estimates], np.log(times))[0, 1] < 0.6
    assert np.corrcoef(loaded.scores(estimates), np.log(times))[0, 1] > 0.85  # It learns most of the fastest.


def test_training_leaves_failures_out_and_needs_a_pair():
    estimates, _ = made_up_task(np.random.default_rng(0), 3)
    with pytest.raises(tw.CallError, match="two timed schedules"):
        train_ranker([(estimates, [1.0, np.inf, np.nan])])
    assert np.isfinite(train_ranker([(estimates, [1.0, 2.0, np.inf])], rounds=3).scores(estimates)).all()


def test_the_warning_names_only_what_differs(ranker):
    assert not ranker.provenance.differences(Provenance.here(resolve_target()))
    with pytest.warns(ProvenanceWarning, match="LLVM version is '1.2.3', and was") as caught:
        ranker.provenance.warn(dataclasses.replace(ranker.provenance, llvm=("1.2.3",)))
    assert "machine" not in str(caught[0].message)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data.update(version=2), "format version 2"),
        (lambda data: data.update(format="other"), "not a schedule ranker"),
        (lambda data: data.update(provenance=3), "where it was trained"),
        (lambda data: data["features"].__setitem__(0, "novel"), "needs the feature 'novel'"),
        (lambda data: data["trees"]["child"].__setitem__(0, 0), "do not form trees|deep"),
        (lambda data: data["trees"]["child"].__setitem__(0, 10**9), "do not form trees"),
        (lambda data: data["trees"]["column"].__setitem__(0, 10**6), "tests a column"),
        (lambda data: data["trees"]["number"].__setitem__(0, None), "not finite"),
        (lambda data: data["trees"]["number"].pop(), "differ in length"),
        (lambda data: data["trees"].pop("roots"), "damaged"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(ranker, tmp_path, damage, message):
    data = json.loads(json.dumps(ranker.to_json()))
    damage(data)
    (tmp_path / "ranker.json").write_text(json.dumps(data))
    with pytest.raises(tw.StorageError, match=message):
        LearnedRanker.load(tmp_path / "ranker.json")


def test_other_files_are_refused(tmp_path):
    (tmp_path / "model.pt").write_bytes(b"PK\x03\x04\xff\xfe")
    with pytest.raises(tw.StorageError, match="not JSON"):
        LearnedRanker.load(tmp_path / "model.pt")
    with pytest.raises(tw.StorageError, match="No such file"):
        LearnedRanker.load(tmp_path / "missing.json")
