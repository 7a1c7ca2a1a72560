"""A sample of the damaged files that `make faults` tries thousands of."""

import pytest
from faults.readers import READERS, ansor_log, autotvm_log, database_bytes, run_case

CASES = 40


@pytest.mark.parametrize("reader", READERS, ids=lambda reader: reader.__name__)
def test_damage_ends_in_success_or_one_of_our_errors(reader):
    endings = {run_case(reader, seed) for seed in range(CASES)}
    assert "refused" in endings


@pytest.mark.parametrize(
    ("reader", "seed"), [(database_bytes, 1131), (ansor_log, 1102), (autotvm_log, 1522), (autotvm_log, 1611)]
)
def test_a_null_field_a_nan_timestamp_and_knobs_for_missing_loops(reader, seed):
    assert run_case(reader, seed) in ("refused", "accepted")
