"""The rules, the cost formula and the pass read one description of a core and of its operations."""

import numpy as np
import pytest
from workloads import matmul

import tilewright as tw
from tilewright import te
from tilewright.devices.cpu import core
from tilewright.ir import Op
from tilewright.search import default_schedule, estimate
from tilewright.space import operations
from tilewright.target import resolve_target
from tilewright.task import Task

TARGET = "llvm -mtriple=x86_64-unknown-linux-gnu -mcpu=znver3"


def test_a_step_takes_its_largest_bound_and_what_the_others_leave_exposed():
    bounds = core.Core().bounds(operations=8, loads=6, latency=0, fetched=48)
    assert (bounds.arithmetic, bounds.loads, bounds.fetch) == (4, 3, 2)
    assert core.Core().choosing.cycles(bounds) == pytest.approx(4 + 0.2 + 0.18 + 0.2)
    assert core.Overlap(2, 0, 0, 0).cycles(bounds._replace(fetch=0)) == 5


def test_the_rules_and_the_formula_follow_the_same_core(monkeypatch):
    task = Task(tw.Dag(matmul(128, 128, 128)), resolve_target(TARGET, threads=1))
    schedule = default_schedule(task)
    seconds = estimate(task, schedule).seconds
    monkeypatch.setitem(vars(core.CORE), "bytes_per_cycle", (0.1, 0.1, 0.1))
    assert default_schedule(task).steps != schedule.steps
    assert estimate(task, schedule).seconds > 2 * seconds


def test_the_pass_weighs_extremes_against_the_cost_of_functions(monkeypatch):
    x, k = te.placeholder((4, 4096)), te.reduce_axis((0, 4096))
    tensors = [x, te.compute((4,), lambda i: te.max(te.exp(x[i, k]), axis=k))]
    assert "attempt" not in tw.lower(tensors, "default", target=TARGET)
    monkeypatch.setitem(operations._COSTS, Op.CALL, 1)
    assert "attempt" in tw.lower(tensors, "default", target=TARGET)


def test_a_cheap_function_leaves_a_maximum_worth_attempting_and_nan_still_shows():
    x, k = te.placeholder((4, 4096)), te.reduce_axis((0, 4096))
    tensors = [x, te.compute((4,), lambda i: te.max(te.abs(x[i, k]), axis=k))]
    assert "attempt" in tw.lower(tensors, "default", target=TARGET)
    data = np.random.default_rng(0).normal(size=(4, 4096)).astype(np.float32)
    data[1, 77] = np.nan
    np.testing.assert_array_equal(tw.build(tensors, "default")(data), np.abs(data).max(axis=1))


def test_a_minimum_of_quotients_is_worth_attempting():
    x, y, k = te.placeholder((4, 4096)), te.placeholder((4, 4096)), te.reduce_axis((0, 4096))
    least = te.compute((4,), lambda i: te.min(x[i, k] / y[i, k], axis=k))
    assert "attempt" in tw.lower([x, y, least], "default", target=TARGET)
