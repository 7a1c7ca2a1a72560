"""The adapter, used as a layer for some other tool would use it."""

import json
import math
import types

import numpy as np
import pytest

import tilewright as tw
from tilewright import adapter, te
from tilewright.ir import promotion
from tilewright.records import Candidate, Database
from tilewright.target import resolve_target


def scaled(rows):
    x = te.placeholder((rows, 32), name="x")
    return [x, te.compute((rows, 32), lambda i, j: x[i, j] * 2, name="y")]


def split_by(tensors, length):
    schedule = te.create_schedule(tensors)
    schedule.stages[-1].split(tensors[-1].op.axis[1], length)
    schedule.arguments = tensors
    return schedule


def test_a_dialect_holds_in_force_and_in_the_scripts_that_it_claims(monkeypatch):
    class Wide(adapter.Dialect):
        def common_type(self, values):
            return adapter.DType("float64")

    monkeypatch.setattr(promotion, "claims", [])
    wide, value = Wide(), te.placeholder((), "int8")()
    with wide.in_force():
        assert (wide.is_in_force, (value + 1).dtype) == (True, "float64")
    wide.claim_scripts("other", ["lang"])
    for module, dtype in [("other.lang", "float64"), ("mine", "int8")]:
        exec("total = value + 1", names := {"lang": types.ModuleType(module), "value": value})
        assert names["total"].dtype == dtype
    assert not wide.is_in_force


def test_a_procedure_updates_in_place_and_comes_back_from_json():
    size, step = te.var("n"), te.var("step", "float32")
    x = te.placeholder((size,))
    reversed_x = te.compute((size,), lambda i: x[size - 1 - i] + step)
    unwanted = te.compute((size,), lambda i: x[i] * 2)
    schedule = te.create_schedule([reversed_x, unwanted])
    schedule[reversed_x].split(reversed_x.op.axis[0], 2)
    first = adapter.Procedure([x, step, reversed_x, unwanted], 1, schedule, resolve_target())
    second = adapter.Procedure(*adapter.Procedure.load(json.loads(json.dumps(first.dump()))), resolve_target())
    second(data := np.arange(5, dtype="float32"), 0.5, data)
    assert data.tolist() == [4.5, 3.5, 2.5, 1.5, 0.5]
    with pytest.raises(tw.CallError, match="expected 3 arguments"):
        second(data)


def test_candidates_are_stored_by_structure_and_imported_once(tmp_path):
    workload, candidates = adapter.Workload(tw.Dag(scaled(4))), [Candidate(split_by(scaled(4), 8).steps)]
    assert adapter.Workload(tw.Dag(scaled(4))).load(workload.dump(candidates)) == candidates
    with pytest.raises(tw.StorageError, match="for other tasks"):
        adapter.Workload(tw.Dag(scaled(5))).load(workload.dump(candidates))
    with Database(tmp_path / "records.db") as db:
        timed = [(workload, candidates, (0.1,))] * 2
        assert [adapter.import_trials(db, resolve_target(), timed) for _ in range(2)] == [1, 0]


def test_trials_come_in_order_and_the_first_that_works_is_the_baseline():
    broken = split_by(scaled(4), 2)
    broken.stages[-1].bind(broken.stages[-1].leaf_iter_vars[0], "threadIdx.x")
    schedules = [broken, split_by(scaled(4), 4), split_by(scaled(4), 8)]
    with adapter.Trials(resolve_target()) as trials:
        outcomes = list(trials.measure(schedules))
    assert [outcome.candidates[0].steps for outcome in outcomes] == [schedule.steps for schedule in schedules]
    assert [(each.failed_to_compile, each.seconds < math.inf) for each in outcomes] == [(1, 0), (0, 1), (0, 1)]


def test_tuning_leaves_a_request_that_gains_nothing_and_reports_no_earlier_trial():
    class Listening(adapter.Tuning):
        def report(self, *report):
            reports.append(report)

    squares, target, reports = [te.placeholder((rows, rows)) for rows in (16, 24)], resolve_target(), []
    workloads = [adapter.Workload(tw.Dag([x, x @ x])) for x in squares]
    requests = [adapter.Request(each, target, earlier=[(each.defaults(target), 1e-12)]) for each in workloads]
    tuning = Listening(requests, 20, patience_each=2)
    tuning.run(lambda: [1, 1], in_turns=True)
    assert (tuning.trials, tuning.best_seconds) == ([2, 2], [1e-12] * 2)
    assert len(reports) == 4
    for number, outcome, is_best in reports:
        assert not is_best and outcome.candidates[0].steps != workloads[number].defaults(target)[0].steps


def test_no_output_replaces_an_input(tmp_path):
    with adapter.appending(log := tmp_path / "new" / "log", adapter.Role.LOG) as file:
        file.write(b"first\n")
    with pytest.raises(tw.StorageError, match="a tuning log"):
        adapter.write_file(log, "other", adapter.Role.MODULE)
    with pytest.raises(tw.StorageError, match="the input of this call"):
        adapter.check_output(log, adapter.Role.LOG, [log])
    assert log.read_text() == "first\n"
