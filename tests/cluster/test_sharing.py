"""How work is shared among hosts, without Dask."""

import dataclasses
import threading

import pytest
from measure.measure_helpers import product, split, task_of

from tilewright.measure import Measurer
from tilewright.measure.cluster.machines import Host, by_preference
from tilewright.measure.overlap import overlapped
from tilewright.measure.wire import success
from tilewright.schedule import steps_to_json
from tilewright.target import resolve_target


def hosts(cpu, count, cores=8, wanted=None):
    hardware = dataclasses.replace(resolve_target(), cpu=cpu, threads=cores)
    target = dataclasses.replace(hardware, cpu=wanted or cpu)
    return [Host(f"{cpu} {cores} {n}", 1, hardware, target) for n in range(count)]


def ranking(*groups):
    kinds = by_preference(host for group in groups for host in group)
    return [(alike[0].hardware.cpu, alike[0].hardware.threads, len(alike)) for alike in kinds]


def test_the_kind_with_the_most_hosts_is_preferred_however_many_workers_they_have():
    found = ranking(hosts("old", 1) * 5, hosts("new", 2), hosts("new", 1, cores=64))
    assert found == [("new", 8, 2), ("new", 64, 1), ("old", 8, 1)]


def test_hosts_that_can_run_one_target_stay_apart_and_the_named_cpu_comes_first():
    assert ranking(hosts("new", 3, wanted="old"), hosts("old", 1)) == [("old", 8, 1), ("new", 8, 3)]


def test_streams_overlap_and_their_errors_reach_the_caller():
    meeting = threading.Barrier(3)

    def stream(number):
        meeting.wait(10)
        yield number

    assert sorted(overlapped(map(stream, range(6)), 3)) == list(range(6))
    with pytest.raises(ZeroDivisionError):
        list(overlapped(iter([(1 / n for n in (1, 0))]), 3))


class TwoHosts:
    """Both candidates are timed against the baseline, and the faster one ends first."""

    hosts = width = 2

    def __init__(self, seconds):
        self._seconds = seconds

    def compile(self, requests, deadline):
        return {n: success(each["steps"].encode(), seconds=0.0, scratch=0) for n, each in enumerate(requests)}

    def time(self, requests, context, deadline):
        for position, request in list(enumerate(requests)):
            ours, *others = ([self._seconds.get(blob.decode(), 1.0)] for blob in request.blobs)
            trial = {"samples": ours, "incumbent_samples": others[0], "verified": True} if others else {}
            yield position, success(**{"samples": [ours], "anchor": None, **trial})


def test_beating_a_former_incumbent_does_not_displace_a_better_one():
    task = task_of(product())
    fast, fair = split(task, 2), split(task, 3)
    workers = TwoHosts({steps_to_json(fast.steps): 0.5, steps_to_json(fair.steps): 0.8})
    bench = Measurer(task.target, workers).open(task)
    assert [trial.relative for trial in bench.measure([fast, fair])] == [0.5, 0.8]
    assert bench.incumbent.identity == fast.identity
