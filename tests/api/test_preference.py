"""Schedules that come from somewhere other than the records."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tilewright as tw
from tilewright import te
from tilewright.api.builder import preferring
from tilewright.records import Candidate

ONES = np.ones(100, np.float32)


def doubling(size):
    x = te.placeholder((size,), name="x")
    return [x, te.compute((size,), lambda i: x[i] * 2, name="y")]


def split_by_13(part, target):
    schedule = part.task(target).schedule()
    stage = schedule.stages[-1]
    stage.split(stage.op.axis[0], 13)
    return Candidate(schedule.steps)


def is_split_by_13(kernel):
    return "factor=13" in kernel.source("schedule")


def test_a_preference_serves_only_builds_that_name_no_schedule():
    with preferring(split_by_13):
        assert is_split_by_13(tw.build(doubling(100)))
        assert not is_split_by_13(tw.build(doubling(100), "default"))
        with preferring(lambda part, target: None):
            assert not is_split_by_13(tw.build(doubling(100)))
    assert not is_split_by_13(tw.build(doubling(100)))


def test_code_that_is_made_later_has_the_preference_of_its_build():
    with preferring(split_by_13):
        inside = tw.build(doubling(te.var("n")))
    with ThreadPoolExecutor(1) as pool:
        assert is_split_by_13(pool.submit(inside.specialize, ONES).result())
    outside = tw.build(doubling(te.var("n")))
    with preferring(split_by_13):
        assert not is_split_by_13(outside.specialize(ONES))
