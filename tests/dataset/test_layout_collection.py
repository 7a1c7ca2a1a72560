import dataclasses
import json

import numpy as np
import pytest
from onnx_models import assert_matches_runtime, model_of, normal

import tilewright as tw
from tilewright.dataset import Source, collect
from tilewright.dataset import layouts as collection
from tilewright.dataset.arrays import graph_arrays, layout_arrays
from tilewright.dataset.draws import SamplingPlan, draw_layouts
from tilewright.dataset.layouts import layout_rows, layout_schedule
from tilewright.dataset.networks import FAMILIES, standard_network, standard_networks
from tilewright.dataset.sources import graphs_of
from tilewright.dataset.store import Dataset
from tilewright.graph.layout.stages import configurable_nodes
from tilewright.search import estimate
from tilewright.target import resolve_target

TARGET = resolve_target(None, 1)


def graph_of(model, *plan):
    [graph] = graphs_of(Source("two", model), "layout", TARGET, SamplingPlan(*plan or [1]))
    return graph


@pytest.fixture(scope="module")
def model():
    """Two products: four configurations in all."""
    body = "[up] a = MatMul(x, v)\nr = Relu(a)\n[down] y = MatMul(r, w)"
    return tw.load_onnx(model_of(body, {"x": normal(128, 16)}, weights={"v": normal(16, 32), "w": normal(32, 16)}))


@pytest.fixture(scope="module")
def rows(model, tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("layouts"), Source("two", model, "mlp")
    dataset = collect(folder, source, collection="layout", rows=10, threads=1).dataset
    return dataset.rows(*dataset.graphs("layout"))


def test_each_configuration_is_measured_once_from_the_defined_one(rows):
    assert rows[0].configuration == {"up": [0, 1], "down": [0, 1]}
    assert len({row.identity for row in rows}) == len({row.binary for row in rows}) == len(rows) == 4
    assert all(row.ok and row.relative > 0 and row.family == "mlp" for row in rows)


def test_a_second_run_measures_only_what_is_missing(model, rows, tmp_path):
    (dataset := Dataset(tmp_path)).add(rows[:3])
    done = collect(dataset, [Source("two", model), Source("twin", model)], collection="layout", rows=10, threads=1)
    assert (done.rows, done.graphs, done.finished) == (1, 1, True)
    assert [row.configuration for row in dataset.rows(*dataset.graphs())] == [row.configuration for row in rows]


def test_a_row_holds_the_schedules_that_a_build_chooses(model, rows):
    for row in rows:
        schedule = layout_schedule(row)
        assert tw.lower(model, schedule, target=TARGET) == tw.lower(
            model, target=TARGET, schedule="default", layouts=row.configuration
        )
        times = [estimate(*scheduled).seconds for scheduled in schedule.scheduled_tasks(TARGET)]
        assert row.formula_seconds == pytest.approx(sum(times))


def test_arrays_list_orders_fastest_first(rows):
    arrays = graph_arrays(rows)
    assert list(arrays["node_opcode"][arrays["node_config_ids"]]) == [34, 34]
    assert arrays["node_config_feat"].shape == (4, 2, 18)
    position = [row.configuration for row in rows].index({"up": [1, 0], "down": [0, 1]})
    up, down = arrays["node_config_feat"][position].reshape(2, 3, 6)
    assert up[:, :2].tolist() == [[0, 1], [1, 0], [1, 0]]
    assert down[:, :2].tolist() == [[1, 0], [0, 1], [1, 0]]
    assert (up[:, 2:] == -1).all()
    with pytest.raises(tw.StorageError, match="each of its 2 nodes"):
        layout_arrays([dataclasses.replace(rows[0], configuration={"up": [0, 1]})])


def test_a_wrong_program_is_not_timed(model, monkeypatch):
    negated = tw.load_onnx(
        model_of(
            "[up] a = MatMul(x, v)\nr = Neg(a)\n[down] y = MatMul(r, w)",
            {"x": normal(128, 16)},
            weights={"v": normal(16, 32), "w": normal(32, 16)},
        )
    )
    other, program = graph_of(negated).task.dag, collection.Program
    monkeypatch.setattr(
        collection, "Program", lambda dag, fixed, layouts: program(other if layouts else dag, fixed, layouts=layouts)
    )
    [default], [row] = layout_rows([graph_of(model, 2, "default")], {})
    assert (default.status, row.status, row.attempts) == ("ok", "wrong", ())
    assert "elements differ" in row.error


def test_a_graph_without_a_choice_gives_no_rows():
    model = tw.load_onnx(model_of("y = Relu(x)", {"x": normal(4, 4)}))
    skipped = {}
    assert list(layout_rows([graph_of(model, 5)], skipped)) == [] and "it has no product" in skipped["two"]


def test_draws_are_seeded_and_more_rows_only_add():
    model = next(standard_networks()).definition
    few, many, other = (list(draw_layouts(graph_of(model, n, "mixed", seed))) for n, seed in [(9, 0), (99, 0), (9, 1)])
    assert [row.identity for row in few] == [row.identity for row in many[:9]] != [row.identity for row in other]
    assert len({json.dumps(draw.configuration) for draw in many}) == 99
    defined = many[0].configuration
    changes = {"random": [], "default": []}
    for row in many:
        changes[row.sampling].append(sum(row.configuration[name] != defined[name] for name in defined))
    assert np.mean(changes["default"]) < np.mean(changes["random"])


def test_the_corpus_is_varied_and_small():
    networks = list(standard_networks())
    graphs = [graph_of(network.definition).task for network in networks]
    assert {network.family for network in networks[:8]} == set(FAMILIES)
    assert len({graph.key for graph in graphs}) == len(graphs) == 32
    assert all(4 <= len(configurable_nodes(graph.dag)) <= 8 for graph in graphs)
    assert standard_network("residual", 1) == standard_network("residual", 1) != standard_network("residual", 2)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_corpus_matches_onnx_runtime_under_random_layouts(family):
    model = tw.load_onnx(proto := standard_network(family, 0))
    [row] = draw_layouts(graph_of(model, 1, "random"))
    feeds = {"x": normal(*model.inputs[0].shape)}
    assert_matches_runtime(proto, feeds, tw.build(model, layouts=row.configuration).run(feeds))
