import dataclasses
import json
from random import Random

import numpy as np
import pytest
from onnx_models import assert_matches_runtime, model_of, normal

import tilewright as tw
from tilewright.dataset import layouts as collection
from tilewright.dataset.arrays import graph_arrays, layout_arrays
from tilewright.dataset.draws import draw_layouts
from tilewright.dataset.layouts import layout_graph, layout_rows, layout_schedule
from tilewright.dataset.networks import FAMILIES, standard_networks
from tilewright.dataset.sampling import SamplingPlan
from tilewright.dataset.store import Dataset
from tilewright.graph.layout.stages import configurable_nodes
from tilewright.search import estimate
from tilewright.target import resolve_target

TARGET = resolve_target(None, 1)


@pytest.fixture(scope="module")
def model():
    """Two products: four configurations in all."""
    body = "[up] a = MatMul(x, v)\nr = Relu(a)\n[down] y = MatMul(r, w)"
    return tw.load_onnx(model_of(body, {"x": normal(128, 16)}, weights={"v": normal(16, 32), "w": normal(32, 16)}))


@pytest.fixture(scope="module")
def rows(model, tmp_path_factory):
    dataset = Dataset(tmp_path_factory.mktemp("layouts"))
    dataset.add(layout_rows(model, "two", TARGET, SamplingPlan(10), set(), "mlp"))
    return dataset.rows(*dataset.graphs("layout"))


def test_each_configuration_is_measured_once_from_the_defined_one(rows):
    assert rows[0].configuration == {"up": [0, 1], "down": [0, 1]}
    assert len({row.identity for row in rows}) == len({row.binary for row in rows}) == len(rows) == 4
    assert all(row.ok and row.relative > 0 and row.family == "mlp" for row in rows)


def test_a_second_run_measures_only_what_is_missing(model, rows):
    again = layout_rows(model, "two", TARGET, SamplingPlan(10), {row.identity for row in rows[:3]})
    assert [row.configuration for row in again] == [rows[3].configuration]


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
    other, program = layout_graph(negated, TARGET).dag, collection.Program
    monkeypatch.setattr(
        collection, "Program", lambda dag, fixed, layouts: program(other if layouts else dag, fixed, layouts=layouts)
    )
    default, row = layout_rows(model, "two", TARGET, SamplingPlan(2, "default"), set())
    assert (default.status, row.status, row.attempts) == ("ok", "wrong", ())
    assert "elements differ" in row.error


def test_a_graph_without_a_choice_gives_no_rows():
    model = tw.load_onnx(model_of("y = Relu(x)", {"x": normal(4, 4)}))
    assert list(layout_rows(model, "relu", TARGET, SamplingPlan(5), set())) == []


def test_draws_are_seeded_and_more_rows_only_add():
    nodes = configurable_nodes(layout_graph(standard_networks(1)[0].load(), TARGET).dag)
    few, many, other = (
        list(draw_layouts(nodes, SamplingPlan(n), Random(seed))) for n, seed in [(9, 0), (99, 0), (9, 1)]
    )
    assert few == many[:9] != other
    assert len({json.dumps(draw.configuration) for draw in many}) == 99
    defined = many[0].configuration
    changes = {"random": [], "default": []}
    for sampling, configuration in many:
        changes[sampling].append(sum(configuration[name] != defined[name] for name in defined))
    assert np.mean(changes["default"]) < np.mean(changes["random"])


def test_the_corpus_is_varied_and_small():
    networks = standard_networks()
    graphs = [layout_graph(network.load(), TARGET) for network in networks]
    assert {network.family for network in networks[:8]} == set(FAMILIES)
    assert len({graph.key for graph in graphs}) == len(graphs)
    assert all(4 <= len(configurable_nodes(graph.dag)) <= 8 for graph in graphs)
    assert networks[9].proto() == standard_networks(10)[9].proto() != standard_networks(10, seed=1)[9].proto()


@pytest.mark.parametrize("network", standard_networks(len(FAMILIES)), ids=lambda network: network.family)
def test_the_corpus_matches_onnx_runtime_under_random_layouts(network):
    model = network.load()
    nodes = configurable_nodes(layout_graph(model, TARGET).dag)
    [draw] = draw_layouts(nodes, SamplingPlan(1, "random"), Random(network.name))
    feeds = {"x": normal(*model.inputs[0].shape)}
    assert_matches_runtime(network.proto(), feeds, tw.build(model, layouts=draw.configuration).run(feeds))
