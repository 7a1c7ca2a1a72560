import csv
import dataclasses
import json
import sys

import numpy as np
import pytest
from learning_data import layout_arrays, layout_rows, save

from tilewright.dataset import Dataset


def table(path):
    with open(path, newline="") as file:
        return list(csv.reader(file))


def test_evaluating_a_model_with_the_same_split_repeats_what_training_reported(run, data, tmp_path):
    options = data / "npz/tile", "--families", "model1", "--json"
    trained = json.loads(run("train", *options, "-o", tmp_path / "m.json", "--steps", 20)[1])
    scored = json.loads(run("evaluate", *options, "--model", tmp_path / "m.json")[1])
    assert trained["graphs"] == 4 and trained["held_out"]["runs"] == scored["runs"]
    assert list(scored["families"]) == ["model1"] and scored["mean"]["trees"]["tau"] > 0.8


def test_folds_of_families_with_both_learners_and_two_seeds(run, data):
    options = data / "ours", "--collection", "tile", "--folds", 3, "--steps", 2, "--seeds", 2
    report = json.loads(run("evaluate", *options, "--learner", "trees", "--learner", "network", "--json")[1])
    assert list(report["mean"]) == ["trees", "network", "formula", "random"]
    assert [(each["seed"], len(each["graphs"])) for each in report["runs"]] == [(0, 6), (1, 6)]
    taus = [graph["metrics"]["trees"]["tau"] for each in report["runs"] for graph in each["graphs"]]
    assert report["mean"]["trees"]["tau"] == pytest.approx(np.mean(taus))
    status, text, _ = run("evaluate", *options, "--by-family")
    assert status == 0 and f"{np.mean(taus):.3f}" in text
    assert all(words in text for words in ("in 3 folds", "Fastest quarter", "dense: formula", "tau by seed"))


def test_one_submission_holds_both_collections(run, data, tmp_path):
    for collection in "tile", "layout":
        run("train", data / "npz", "--collection", collection, "-o", tmp_path / collection, "--steps", 60)
    models = "--model", tmp_path / "tile", "--model", tmp_path / "layout"
    assert run("predict", data / "npz", *models, "-o", tmp_path / "out.csv")[0] == 0
    heading, *rows = table(tmp_path / "out.csv")
    orders = {name: list(map(int, order.split(";"))) for name, order in rows}
    assert heading == ["ID", "TopConfigs"] and len(orders) == 12
    assert len(set(orders["tile:xla:model0_-0000000000000000"])) == 5
    order, times = orders["layout:nlp:random:net0"], layout_arrays(0)["config_runtime"]
    assert sorted(order) == list(range(80)) and (np.diff(times[order]) >= 0).all()

    status, _, errors = run("predict", data / "npz", *models[:2], "-o", tmp_path / "none.csv")
    assert status == 1 and "net0 is from TpuGraphs' layout files" in errors and not (tmp_path / "none.csv").exists()
    loose = save(tmp_path / 'a,"b".npz', layout_arrays(0))
    assert "--prefix" in run("predict", loose, *models, "-o", tmp_path / "out.csv")[2]
    run("predict", loose, *models, "-o", tmp_path / "out.csv", "--prefix", "layout:xla:default")
    assert table(tmp_path / "out.csv")[1][0] == 'layout:xla:default:a,"b"'
    twin = save(tmp_path / "other" / loose.name, layout_arrays(1))
    assert "two graphs have the ID" in run("predict", loose, twin, *models, "-o", tmp_path / "x", "--prefix", "p")[2]


@pytest.mark.parametrize("learner", ["trees", "network"])
def test_the_real_tile_files_give_rows_of_the_sample_submission(run, data, tpugraphs, tmp_path, learner):
    run("train", data / "npz/tile", "-o", tmp_path / "m.json", "--learner", learner, "--steps", 5)
    assert run("predict", tpugraphs / "tile", "--model", tmp_path / "m.json", "-o", tmp_path / "out.csv")[0] == 0
    (heading, *rows), (expected, *template) = table(tmp_path / "out.csv"), table(tpugraphs / "sample_submission.csv")
    assert heading == expected and len(dict(rows)) == 5
    for name, order in rows:
        count = len(np.load(tpugraphs / f"tile/xla/test/{name.split(':')[2]}.npz")["config_feat"])
        chosen = set(map(int, order.split(";")))
        assert len(chosen) == len(dict(template)[name].split(";")) and chosen <= set(range(count))
    assert "unlabelled" in run("evaluate", tpugraphs / "tile", "--model", tmp_path / "m.json")[2]


def test_a_warning_is_printed_once_and_apart_from_the_json(run, data, tmp_path):
    run("train", data / "ours", "--collection", "layout", "-o", tmp_path / "m.json", "--steps", 2)
    Dataset(tmp_path / "newer").add(dataclasses.replace(row, tilewright_version="9.0") for row in layout_rows())
    _, output, errors = run("evaluate", tmp_path / "newer", "--model", tmp_path / "m.json", "--json")
    assert json.loads(output)["held_out"] is None
    assert errors.count("warning:") == 1 and "Tilewright version is '9.0', and was '0.1.0'" in errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate"], "choose one with --collection"),
        (["evaluate", "--graphs", "0.5", "--folds", "2"], "--graphs and --folds are different ways"),
        (["evaluate", "--model", "m.json", "--folds", "2"], "do not go with --model"),
        (["evaluate", "--learner", "forest"], "not 'forest'"),
        (["evaluate", "--configurations", "nan"], "between 0 and 1"),
        (["train", "-o", "absent/m.json"], "no such folder"),
        (["predict", "--model", "absent.json", "-o", "out.csv"], "No such file"),
    ],
)
def test_mistakes(run, data, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, output, errors = run(*arguments, data / "npz")
    assert (status, output) == (1, "") and message in errors


def test_without_pytorch_trees_work_and_the_network_names_the_extra(run, data, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "tilewright.dataset.learn.network", raising=False)
    command = "train", data / "npz/tile", "-o", tmp_path / "m.json", "--steps", 1
    assert run(*command)[0] == 0
    assert "tilewright[torch]" in run(*command, "--learner", "network")[2]
