"""A worker's caches and limits, mostly without the process around them."""

import subprocess
import sys

import numpy as np
import pytest
from measure.measure_helpers import naive, product, task_of

from tilewright import te
from tilewright.measure import measure_ceilings, service
from tilewright.measure.cold import FILLER, can_run_cold, cold_timer
from tilewright.measure.inputs import Conditions
from tilewright.measure.limits import OUT_OF_MEMORY
from tilewright.measure.wire import Message
from tilewright.schedule import steps_to_json
from tilewright.target import resolve_target

PLAIN = {"memory": 1 << 40, "variant": None, "winograd": False, "rounds": False, "instructions": []}


@pytest.fixture(autouse=True)
def _no_alarms(monkeypatch):
    """A time limit would end the test process."""
    monkeypatch.setattr("signal.setitimer", lambda *_: (0.0, 0.0))


def test_the_arrays_of_the_least_recently_used_task_are_dropped(monkeypatch):
    task = task_of(product())
    artifact = (naive(task).to_bytes(),)
    monkeypatch.setattr(service.Rig, "nbytes", service.CACHED_BYTES)

    def ask(action, bench):
        fields = {"do": action, "bench": bench, "task": task.to_json(), "given": [], "cold": False, "seconds": 0.0}
        fields["sizes"] = [[]]
        return service.handle(Message(PLAIN | fields, artifact))["status"]

    assert [ask("open", "a"), ask("open", "b"), ask("compare", "a"), ask("open", "c")] == ["ok"] * 4
    assert [ask("compare", bench) for bench in "abc"] == ["ok", "unopened", "ok"]


def test_given_arrays_reach_the_worker_in_their_places():
    task, left = task_of(product(), constants=[0]), np.arange(24 * 48, dtype=np.float32).reshape(48, 24).T
    sent = Conditions.of(task, [None], [left], cold=True)
    received, [artifact] = service._received(sent.added_to(Message({}, (naive(task).to_bytes(),))))
    assert received.cold and artifact.code == naive(task).code
    np.testing.assert_equal(received.arrays(), [left, sent.arrays()[1]])


def test_a_kernel_that_needs_too_much_scratch_is_never_run():
    task = task_of(product(2048, 2048, 2, finish=te.exp))
    fields = {"do": "compile", "task": task.to_json(), "steps": steps_to_json(()), "seconds": 60, "scratch": 1 << 20}
    reply = service.handle(Message(PLAIN | fields | {"at": []}))
    assert (reply["status"], reply["error"]) == ("memory", "it needs 16 MB of scratch memory; the limit is 1 MB")


GREEDY = """
import os, threading, time
from tilewright.measure.limits import memory_limit, watch
threading.Thread(target=watch, args=(os.getppid(),), daemon=True).start()
with memory_limit(8 << 20):
    hoard = b"x" * (32 << 20)
    time.sleep(30)
"""


def test_a_process_that_outgrows_its_memory_limit_ends_however_large_its_parent():
    ballast = b"x" * (256 << 20)
    assert subprocess.run([sys.executable, "-c", GREEDY]).returncode == OUT_OF_MEMORY
    del ballast


def test_cold_calls_read_their_weights_from_the_ring():
    artifact = naive(task_of(product(), constants=[1]))
    assert can_run_cold(artifact) and not can_run_cold(naive(task_of(product(dtype="int32"), constants=[1])))
    output = np.zeros((24, 20), np.float32)
    assert cold_timer(artifact, [np.ones((24, 48), np.float32)], [output])(3) > 0
    np.testing.assert_allclose(output, 48 * np.full(4, FILLER, np.uint8).view(np.float32)[0], rtol=1e-5)


def test_the_ceilings_loops_are_not_optimised_away():
    ceilings = measure_ceilings(resolve_target(threads=1))
    assert all(0 < rate < 5e12 for rate in (ceilings.flops, ceilings.cache_bandwidth, ceilings.memory_bandwidth))
