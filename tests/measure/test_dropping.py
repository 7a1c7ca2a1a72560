"""How little is spent on a candidate that loses."""

import ctypes

import pytest

from tilewright.devices.cpu.runtime.glimpse import SHARE, _ParallelFor, glimpse
from tilewright.measure.service import _is_behind


@pytest.mark.parametrize(
    ("samples", "is_dropped"), [([1.4], True), ([1.2], False), ([1.2, 1.2], True), ([1.2, 1.05], False)]
)
def test_the_further_behind_the_sooner_it_is_dropped(samples, is_dropped):
    assert _is_behind([samples, [1.0] * len(samples)]) == is_dropped


def test_a_glimpse_runs_the_start_of_each_parallel_loop_and_counts_the_rest(monkeypatch):
    ran = []
    monkeypatch.setattr("time.perf_counter", lambda: float(sum(ran)))
    pool = _ParallelFor(lambda pool, body, closure, count, threads: ran.append(count))

    def kernel(address):
        for count in (20 * SHARE, 2):
            _ParallelFor(ctypes.c_void_p.from_address(address).value)(address, None, None, count, 2)
        return sum(ran)

    assert glimpse(kernel, ctypes.addressof(pool)) == 20 * SHARE + 2
    assert ran == [20, 2]
