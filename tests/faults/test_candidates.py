"""Candidates and neighbours that misbehave. A kernel that crashes, hangs or scribbles is in tests/measure."""

import os
import subprocess
import sys

import pytest
from measure.measure_helpers import Swapping, handwritten, product, split, task_of

from tilewright.measure import LocalWorkers, Measurer
from tilewright.measure.wire import Message
from tilewright.records import Candidate
from tilewright.schedule import steps_to_json

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's affinity masks")

# Each leaves the entry block, and the helper's text ends the last one.
EAT_STACK = """br label %again
again:
  %block = alloca i8, i64 4096
  store volatile i8 1, ptr %block
  br label %again
never:"""
EAT_HEAP = """br label %again
again:
  %block = call ptr @malloc(i64 4000)
  store volatile i8 1, ptr %block
  br label %again
}
declare ptr @malloc(i64)
define void @never() {"""
QUIT = "call void @exit(i32 0)\n ret void }\n declare void @exit(i32)\n define void @never() {"


class Tightened(Swapping):
    """Lowers the limits in the requests, so that breaking one is quick."""

    memory, slow = None, None

    def compile(self, requests, deadline):
        hurried = [_with(each, seconds=1e-4) if each["steps"] == self.slow else each for each in requests]
        return super().compile(hurried, deadline)

    def time(self, requests, context, deadline):
        return super().time((_with(each, memory=self.memory or each["memory"]) for each in requests), context, deadline)


def _with(request, **fields):
    return Message({**request.fields, **fields}, request.blobs)


@pytest.fixture(scope="module")
def opened():
    task, pool = task_of(product()), LocalWorkers(1)
    workers = Tightened(pool)
    yield workers, Measurer(task.target, workers).open(task)
    pool.close()


def statuses(bench, bad, good):
    found = {trial.identity: trial.status for trial in bench.measure([bad, good])}
    return found[bad.identity], found[good.identity]


@pytest.mark.parametrize(
    ("factor", "body", "status"),
    [(2, EAT_STACK, "crashed"), (3, EAT_HEAP, "memory"), (4, QUIT, "crashed")],
    ids=["stack", "heap", "exit"],
)
def test_a_kernel_that_ends_its_worker_costs_one_trial(opened, factor, body, status, monkeypatch):
    workers, bench = opened
    monkeypatch.setattr(workers, "memory", 16 << 20)
    bad = workers.swap(split(bench.task, factor), handwritten(bench.task, body))
    assert statuses(bench, bad, split(bench.task, factor + 10)) == (status, "ok")


def test_a_compilation_that_overruns_costs_one_trial(opened):
    workers, bench = opened
    workers.slow = steps_to_json(split(bench.task, 5).steps)
    assert statuses(bench, split(bench.task, 5), split(bench.task, 6)) == ("timeout", "ok")


NEIGHBOUR = """
import random, time
random.seed(0)
end = time.monotonic() + 30
while time.monotonic() < end:
    pause = time.monotonic() + random.uniform(0, 0.03)
    while time.monotonic() < pause:
        pass
    time.sleep(random.uniform(0, 0.01))
"""


def test_a_neighbour_that_comes_and_goes_neither_fails_a_trial_nor_crowns_a_slow_one():
    task = task_of(product(24, 64, 48))
    schedule, output = task.schedule(), task.dag.outputs[0]
    (row, column), (term,) = output.op.axis, output.op.reduce_axis
    schedule[output].reorder(row, term, column)
    schedule[output].vectorize(column)
    vectorized, plain = Candidate(schedule.steps), [split(task, factor) for factor in (5, 7)]

    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})  # The worker and the neighbour inherit the one core.
    try:
        with Measurer(task.target, LocalWorkers(1)) as measurer:
            bench = measurer.open(task)
            with subprocess.Popen([sys.executable, "-c", NEIGHBOUR]) as neighbour:
                try:
                    trials = list(bench.measure([plain[0], vectorized, plain[1]]))
                    winner = bench.compare(trials, seconds=0.2)[0]
                finally:
                    neighbour.kill()
    finally:
        os.sched_setaffinity(0, cores)
    assert [trial.status for trial in trials] == ["ok"] * 3
    assert winner.identity == vectorized.identity
