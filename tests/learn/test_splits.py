import numpy as np
import pytest
from learning_data import save, tile_arrays

import tilewright as tw
from tilewright.dataset import learn


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """Four families of two graphs, and a fifth whose one graph repeats the first, with its rows reversed."""
    folder = tmp_path_factory.mktemp("twins")
    for seed in range(8):
        save(folder / f"{'abcd'[seed // 2]}_{seed:016x}.npz", tile_arrays(seed))
    save(folder / "twin.npz", {name: x[::-1] if "config" in name else x for name, x in tile_arrays(0).items()})
    return learn.merged(learn.read(folder))


def keys(side):
    return {sample.graph.key for sample in side}


def test_no_graph_is_on_both_sides(samples):
    splits = [learn.split_graphs(samples, 0.25, seed) for seed in range(20)]
    for train, test in splits:
        assert (len(keys(train)), len(keys(test)), len(train + test)) == (6, 2, 9) and not keys(train) & keys(test)
    assert len({frozenset(keys(split.test)) for split in splits}) > 5
    assert keys(learn.split_graphs(samples[::-1], 0.25, 3).test) == keys(splits[3].test)


def test_a_held_out_graph_does_not_stay_behind_in_another_family(samples):
    train, test = learn.split_families(samples, ["a"])
    assert {x.graph.family for x in test} == {"a"} and {x.graph.family for x in train} == set("bcd")


def test_folds_hold_out_each_graph_once(samples):
    folds = learn.family_folds(samples, 3)
    assert sorted(x.graph.name for _, test in folds for x in test) == sorted(x.graph.name for x in samples)
    for train, test in folds:
        assert not keys(train) & keys(test) and not {x.graph.family for x in train} & {x.graph.family for x in test}


def test_no_configuration_is_on_both_sides_even_through_a_twin(samples):
    train, test = learn.split_configurations(samples, 0.25)
    assert {len(sample) for sample in test} == {15} and {len(sample) for sample in train} == {45}
    seen, held = (
        {x.tobytes() for s in side for x in np.vstack([*s.graph.configurations(s.rows)])} for side in (train, test)
    )
    assert not seen & held


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (lambda x: learn.split_graphs(x[:1]), "only one distinct graph"),
        (lambda x: learn.split_graphs(x, 1.0), "between 0 and 1"),
        (lambda x: learn.split_families(x, ["e"]), "no family 'e'; it has a, b, c, d, twin"),
        (lambda x: learn.split_families(x, list("abcd")), "nothing to train on"),
        (lambda x: learn.family_folds(x, 6), "cannot make 6 folds"),
    ],
)
def test_impossible_splits(samples, split, message):
    with pytest.raises(tw.Error, match=message):
        split(samples)
