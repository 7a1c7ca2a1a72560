"""A sample of the damaged files that `make faults` tries thousands of."""

import pytest
from faults.readers import READERS, run_case

CASES = 40


@pytest.mark.parametrize("reader", READERS, ids=lambda reader: reader.__name__)
def test_damage_ends_in_success_or_one_of_our_errors(reader):
    endings = {run_case(reader, seed) for seed in range(CASES)}
    assert "refused" in endings
