"""Which stored evidence makes a schedule the best."""

import dataclasses

import pytest
from records.test_database import doubling, trial
from verdicts import in_round, proven

from tilewright.records import Candidate, Database
from tilewright.records.wholes import WholeTiming, record_name

DEFAULT, ONE, OTHER = Candidate(), trial(2), trial(3)


@pytest.fixture
def db():
    with Database() as database:
        database.add(doubling(), in_round(DEFAULT, 1.0, 0.5))
        yield database


def best(db):
    return db.best(doubling()).identity


@pytest.mark.parametrize(
    ("ratios", "wins"),
    [
        ([0.5], False),
        ([0.5, 0.5], True),
        ([0.97, 0.97], True),
        ([0.995] * 5, False),
        ([0.5, 1.005], False),
        ([0.5, 0.5, 1.005], True),
        ([0.5, 0.5, 1.1], False),
        ([1.1, 0.5, 0.5], False),
        ([0.5, 0.5, 1.1, *[1.005] * 6], False),
        ([1.1, *[0.5] * 6], True),
    ],
)
def test_a_winner_has_won_twice_and_not_lost(db, ratios, wins):
    db.add(doubling(), *(in_round(ONE, ratio, ended) for ended, ratio in enumerate(ratios, 1)))
    assert best(db) == (ONE if wins else DEFAULT).identity


def test_wins_must_lie_apart_in_time(db):
    db.add(doubling(), in_round(ONE, 0.5, 1.0), in_round(ONE, 0.5, 1.05))
    assert best(db) == DEFAULT.identity


def test_a_noisy_timing_counts_for_neither_side(db):
    db.add(doubling(), *(in_round(ONE, 0.9, ended, scatter=0.4) for ended in (1.0, 2.0, 3.0)))
    assert best(db) == DEFAULT.identity
    db.add(doubling(), *proven(ONE, 0.9, since=4.0), in_round(ONE, 1.1, 6.0, scatter=0.4))
    assert best(db) == ONE.identity


def test_pairs_decide_and_not_the_medians_of_two_speeds_of_the_host(db):
    default, ours = (1.0,) * 4 + (2.0,) * 5, (1.1,) * 5 + (2.2,) * 4  # The medians say 0.55.
    rounds = [dataclasses.replace(each, samples=ours, incumbent_samples=default) for each in proven(ONE, 0.55)]
    db.add(doubling(), *rounds)
    assert best(db) == DEFAULT.identity


def test_the_searchs_own_timing_counts_only_beside_a_round(db):
    db.add(doubling(), dataclasses.replace(in_round(ONE, 0.1, 1.0), final_round=None))
    assert best(db) == DEFAULT.identity
    db.add(doubling(), in_round(ONE, 0.8, 2.0))
    assert best(db) == ONE.identity


def test_of_those_that_met_the_later_rounds_decide(db):
    db.add(doubling(), *proven(ONE, 0.3), *(in_round(OTHER, 0.8, ended) for ended in (2.0, 3.0)))
    assert [each.identity for each in db.winners(doubling())] == [OTHER.identity, ONE.identity]


def test_a_winner_that_fails_its_check_later_is_out(db):
    failure = trial(2, None, status="wrong", verified=False, created=3.0)
    db.add(doubling(), *proven(ONE), failure, in_round(DEFAULT, 1.0, 3.0))
    assert best(db) == DEFAULT.identity


@pytest.mark.parametrize(
    ("theirs", "expected"),
    [
        (proven(OTHER, 0.9, since=10.0), ONE),
        (proven(OTHER, 0.3, since=-10.0), OTHER),
        ([in_round(OTHER, 0.1, 10.0)], ONE),
        ([in_round(ONE, 1.5, 10.0)], DEFAULT),
    ],
)
def test_merged_evidence_is_judged_together(db, tmp_path, theirs, expected):
    db.add(doubling(), *proven(ONE))
    with Database(tmp_path / "other.db") as other:
        other.add(doubling(), *theirs)
    db.merge(other.path)
    assert best(db) == expected.identity


def test_timings_of_a_whole_are_merged_once_and_forgotten_with_their_task(db, tmp_path):
    target = doubling().target
    timing = WholeTiming(frozenset([record_name(doubling(), ONE)]), (2.0,), (1.0,), 5.0)
    assert db.wholes("model", target) == []
    with Database(tmp_path / "other.db") as other:
        other.add_whole("model", target, timing)
    db.merge(other.path), db.merge(other.path)
    assert db.wholes("model", target) == [timing]
    assert db.wholes("model", doubling(threads=7).target) == db.wholes("another", target) == []
    db.forget(doubling())
    assert db.wholes("model", target) == []
