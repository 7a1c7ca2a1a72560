import dataclasses
import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from learning_data import layout_arrays, save, tile_arrays, tile_rows

import tilewright as tw
from tilewright.cost.learned import LearnedRanker
from tilewright.dataset import Dataset, learn
from tilewright.dataset.learn import network
from tilewright.dataset.learn.estimates import estimates
from tilewright.dataset.learn.tables import LayoutTable

SAVED = Path(__file__).with_name("v1")
LEARNERS = ["trees", "network"]


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("collection", ["tile", "layout"])
@pytest.mark.parametrize("source", ["ours", "npz"])
def test_it_orders_held_out_graphs_and_its_file_gives_the_same_scores(data, tmp_path, source, collection, learner):
    train, test = learn.split_graphs(learn.merged(learn.read(data / source, collection)))
    predictor = learn.train(train, learner, steps=80)
    means = learn.means(learn.evaluate([predictor], test))
    against_the_formula = (source, collection) == ("ours", "tile")
    assert means[learner]["opa"] > (0.5 if against_the_formula else 0.75) and means["random"]["opa"] == 0.5
    assert means["formula"]["opa"] <= 0.5 if source == "ours" else "formula" not in means
    predictor.save(tmp_path / "model.json")
    loaded = learn.Predictor.load(tmp_path / "model.json")
    assert np.array_equal(loaded.scores(test[0].graph), predictor.scores(test[0].graph))


@pytest.mark.parametrize("learner", LEARNERS)
def test_the_seed_decides_the_model(data, learner):
    samples = learn.merged(learn.read(data / "npz/layout"))
    first, again, other = (learn.train(samples, learner, seed, 5).scores(samples[0].graph) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize("learner", LEARNERS)
def test_widths_come_from_the_files_and_must_agree(data, tmp_path, learner):
    narrow = layout_arrays(0) | {"edge_index": np.zeros((0, 2), int)}
    narrow |= {"node_feat": narrow["node_feat"][:, :30], "node_config_feat": narrow["node_config_feat"][..., :5]}
    for arrays, widths in (narrow, (30, 5)), (tile_arrays(0, widths=(7, 9)), (7, 9)):
        (sample,) = learn.merged(learn.read(save(tmp_path / "narrow.npz", arrays)))
        predictor = learn.train([sample], learner, steps=3)
        assert predictor.widths == widths and predictor.scores(sample.graph).shape == (sample.graph.count,)
    wide = learn.merged(learn.read(data / "npz/tile"))
    with pytest.raises(tw.Error, match="with 7 features to a node.*with 140 features"):
        predictor.scores(wide[0].graph)
    with pytest.raises(tw.Error, match="one kind of data"):
        learn.train([sample, *wide], learner)


def test_a_score_does_not_depend_on_its_batch(data, monkeypatch):
    (graph, *_) = learn.read(data / "npz/layout")
    predictor = learn.Predictor.load(SAVED / "network.json")
    whole = predictor.scores(graph)
    monkeypatch.setattr(network, "_STATES", 30)
    np.testing.assert_allclose(predictor.scores(graph, np.arange(3, 80, 7)), whole[3::7], atol=1e-5)


def test_a_column_counts_the_conversions_between_nodes(data):
    (graph, *_) = learn.read(data / "npz/layout")
    table = LayoutTable(graph.structure(), [])(np.concatenate(list(graph.configurations(np.arange(80)))))
    assert any(np.allclose(column * 4, (graph.times() - 1000) / 300) for column in table.T)


def test_trees_on_our_tiles_are_the_ranker_that_tuning_takes(data, tmp_path):
    samples = learn.merged(learn.read(data / "ours", "tile"))
    predictor = learn.train(samples, steps=20)
    predictor.save(tmp_path / "ranker.json")
    scores = LearnedRanker.load(tmp_path / "ranker.json").scores(estimates(tile_rows()[:12]))
    assert np.array_equal(scores, predictor.scores(samples[0].graph))


@pytest.mark.parametrize("learner", LEARNERS)
def test_another_machine_or_compiler_is_named_in_a_warning(data, tmp_path, learner):
    samples = learn.merged(learn.read(data / "ours", "tile"))
    learn.train(samples, learner, steps=2).save(tmp_path / "model.json")
    predictor = learn.Predictor.load(tmp_path / "model.json")
    with warnings.catch_warnings(action="error"):
        predictor.scores(samples[0].graph)
    Dataset(tmp_path).add(dataclasses.replace(row, machine="another", llvm_version="99") for row in tile_rows()[:3])
    with pytest.warns(UserWarning, match="'another', and was 'the first machine'.*LLVM version is '99'"):
        predictor.scores(*learn.read(tmp_path))


@pytest.mark.parametrize("learner", LEARNERS)
def test_files_of_version_1_open_and_give_the_scores_that_they_gave(tmp_path, learner):
    scores = learn.Predictor.load(SAVED / f"{learner}.json").scores(*learn.read(SAVED / "graph.npz"))
    np.testing.assert_allclose(scores, json.loads((SAVED / "scores.json").read_text())[learner], atol=1e-4)


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_model_with_any_part_missing_or_wrong_is_refused(tmp_path, learner):
    whole, path = json.loads((SAVED / f"{learner}.json").read_text()), tmp_path / "model.json"
    changes = [{name: wrong} for name in whole for wrong in (None, -3, "x", [])]
    changes += [{"model": whole["model"] | {name: x}} for name in whole["model"] for x in (None, 10**9, 1.5)]
    for text in ["", "[]", "\xff", "[" * 100_000, json.dumps(whole)[:-9], *(json.dumps(whole | x) for x in changes)]:
        path.write_text(text, encoding="latin-1")
        with pytest.raises(tw.StorageError, match="cannot read the model .*model.json"):
            learn.Predictor.load(path)
    path.write_text(json.dumps(whole | {"version": 2}))
    with pytest.raises(tw.StorageError, match="format version 2"):
        learn.Predictor.load(path)


def test_a_network_that_reads_other_terms_of_the_formula_is_refused(data, tmp_path):
    learn.train(learn.merged(learn.read(data / "ours", "tile"))[:1], "network", steps=1).save(path := tmp_path / "m")
    whole = json.loads(path.read_text())
    path.write_text(json.dumps(whole | {"formula_terms": whole["formula_terms"][::-1]}))
    with pytest.raises(tw.StorageError, match="train it again"):
        learn.Predictor.load(path)


def test_both_learners_order_held_out_configurations_of_alexnet(tpugraphs):
    (sample,) = learn.merged(learn.read(tpugraphs / "layout-reduced"))
    assert (sample.graph.count, len(sample), sample.graph.widths) == (47712, 29905, (70, 10))
    train, test = learn.split_configurations([sample.at_most(2500, 0)])
    means = learn.means(learn.evaluate([learn.train(train, learner, steps=30) for learner in LEARNERS], test))
    assert means["trees"]["tau"] > 0.6 and means["network"]["tau"] > 0.3
