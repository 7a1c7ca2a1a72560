"""Other cuts, which are timed and then follow the records."""

import numpy as np
import pytest

import tilewright as tw
from tilewright import ops, te
from tilewright.api import rivals
from tilewright.program.choose import Chooser, no_preference
from tilewright.program.forms import Verdicts, possible_joins
from tilewright.records import Database
from tilewright.target import resolve_target


def inverted_bottleneck():
    x, widening, taps = te.placeholder((1, 96, 96, 16)), te.placeholder((1, 1, 16, 96)), te.placeholder((3, 3, 96, 1))
    wide = ops.relu(ops.conv(x, widening, channels_last=True))
    return [x, widening, taps, ops.depthwise_conv(wide, taps, stride=2, padding=1, channels_last=True)]


@pytest.mark.parametrize(("ratios", "tasks"), [([0.7, 0.7], 1), ([0.7], 2), ([0.7, 1.2], 2), ([1.0, 1.0], 2)])
def test_two_tasks_are_joined_once_that_has_won_twice(ratios, tasks, tmp_path):
    tensors, target = inverted_bottleneck(), resolve_target(None, 1)
    with Database(tmp_path / "records.db") as db:
        db.create()
        [join] = possible_joins(Chooser(target, db, no_preference).program(tw.Dag(tensors), ()), target)
        for turn, ratio in enumerate(ratios):
            Verdicts(db, target).add(join.rivalry, {}, [1.0] * 9, [ratio] * 9, 1000.0 * (turn + 1))
        assert len(Chooser(target, db, no_preference).program(tw.Dag(tensors), ()).tunable) == tasks
    arrays = [np.random.default_rng(0).normal(size=each.shape).astype("float32") for each in tensors[:-1]]
    found = tw.build(tensors, db=tmp_path / "records.db", threads=1)(*arrays)
    np.testing.assert_allclose(found, tw.reference(tensors, *arrays), atol=1e-3)


def test_tuning_times_a_join_twice_and_stores_that(tmp_path, monkeypatch):
    monkeypatch.setattr(rivals, "CLOSE", 10)
    monkeypatch.setattr(rivals, "SHARE", 1000)
    tensors, target = inverted_bottleneck(), resolve_target(None, 1)
    tw.tune(tensors, 30, trials=2, db=tmp_path / "records.db", threads=1, layouts="defined")
    with Database(tmp_path / "records.db") as db:
        assert [len(each) for each in db.wholes_by_key("form ", target).values()] == [2]
