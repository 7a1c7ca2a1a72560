import dataclasses
from pathlib import Path

import pytest

import tilewright as tw
from tilewright import ops, te
from tilewright.dataset import Dataset, graph_arrays
from tilewright.dataset.nodes import node_arrays
from tilewright.schedule import steps_to_json

SAMPLE = Dataset(Path(__file__).parents[2] / "examples" / "dataset")


def test_nodes_have_xla_s_opcodes_and_columns():
    x, w = te.placeholder((1, 3, 11, 13), name="x"), te.placeholder((8, 3, 3, 5), name="w")
    y = ops.sum(ops.transpose(ops.max_pool(ops.exp(ops.conv(x, w, stride=2)), 2), (0, 2, 3, 1)), 3)
    arrays = node_arrays(tw.Dag([x, w, y]))
    assert arrays["node_opcode"].tolist() == [63, 63, 26, 37, 72, 98, 70]
    assert arrays["edge_index"].tolist() == [[2, 0], [2, 1], [3, 2], [4, 3], [5, 4], [6, 5]]
    features = arrays["node_feat"]
    assert features[:, 0].tolist() == [0] * 6 + [1] and features[:, 13].all() and features[:2, 30].tolist() == [0, 1]
    assert features[2, 21:29].tolist() == [1, 8, 5, 5, 0, 0, 19, 200]
    assert features[2, 37:53].tolist() == [3, 3, 5, 0, 0, 0, 11, 45, 2, 2, 0, 0, 0, 0, 4, 4]
    assert features[2, 134:].tolist() == [3, 2, 1, 0, 0, 0]


def test_a_configuration_holds_the_tiles_of_its_schedule():
    row = SAMPLE.rows(SAMPLE.graphs("tile")[0])[0]
    schedule = row.task.schedule()
    stage = schedule[row.task.dag.outputs[0]]
    i, j, k = stage.leaf_iter_vars
    stage.split(stage.split(i, 6)[1], 3), stage.split(stage.split(j, 16)[0], 2), stage.split(k, 7)
    [columns] = graph_arrays([dataclasses.replace(row, schedules=(steps_to_json(schedule.steps),))])["config_feat"]
    assert columns.reshape(3, 8).tolist() == [
        [7, 0, 0, 0, 0, 0, 7, 7],
        [3, 16, 0, 0, 0, 0, 19, 48],
        [6, 32, 0, 0, 0, 0, 38, 192],
    ]
    with pytest.raises(tw.CallError, match="has a timing"):
        graph_arrays([dataclasses.replace(row, status="crashed", attempts=())])
