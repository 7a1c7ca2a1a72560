"""ONNX's own node cases. Each takes one of the four forms here; tests/onnx_cases.py runs the rest."""

import re
from pathlib import Path

import pytest
from onnx_cases import FORMS, cases_by_operator, check, through_build, through_reference

from tilewright.frontend import supported_operators

BUILTIN = supported_operators()


@pytest.mark.parametrize("operator", BUILTIN)
def test_definitions(operator):
    cases = cases_by_operator()[operator]
    assert sum(check(case, through_reference, FORMS[n % len(FORMS)]) for n, case in enumerate(cases)) > 0


@pytest.mark.parametrize("operator", BUILTIN[::6])
def test_generated_code(operator):
    assert any(check(case, through_build) for case in cases_by_operator()[operator])


def test_the_manual_lists_every_operator():
    manual = (Path(__file__).parents[2] / "docs/reference/onnx.md").read_text(encoding="utf-8")
    table = manual.partition("## Operators")[2].partition("\n#")[0]
    rows = "".join(line for line in table.splitlines() if line.startswith("|"))
    assert sorted(re.findall(r"`(\w+)`", rows)) == BUILTIN
    assert f"{len(BUILTIN)} operators" in table
