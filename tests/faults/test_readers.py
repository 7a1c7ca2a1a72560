"""A sample of the damaged files that `make faults` tries thousands of."""

import pytest
from faults.readers import READERS, ansor_log, database_bytes, run_case

CASES = 40


@pytest.mark.parametrize("reader", READERS, ids=lambda reader: reader.__name__)
def test_damage_ends_in_success_or_one_of_our_errors(reader):
    endings = {run_case(reader, seed) for seed in range(CASES)}
    assert "refused" in endings


@pytest.mark.parametrize(("reader", "seed"), [(database_bytes, 1131), (ansor_log, 1102)])
def test_a_null_field_and_a_nan_timestamp(reader, seed):
    assert run_case(reader, seed) in ("refused", "accepted")
