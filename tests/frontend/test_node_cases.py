"""ONNX's own node cases. Each takes one of the four forms here; tests/onnx_cases.py runs the rest."""

import re
from pathlib import Path

import pytest
from onnx_cases import FORMS, cases_by_operator, check, through_build, through_reference

from tilewright.frontend import supported_operators

BUILTIN = supported_operators()
# ONNX has no case for these with plain tensors in and out. Other files here test them.
UNCOVERED = r"SimplifiedLayer.*|Random.*|Multinomial|MaxRoiPool|Optional|Sequence.*|.*(To|From)Sequence"
STANDARD = [name for name in BUILTIN if not re.fullmatch(UNCOVERED, name)]


@pytest.mark.parametrize("operator", STANDARD)
def test_definitions(operator):
    cases = cases_by_operator()[operator]
    assert sum(check(case, through_reference, FORMS[n % len(FORMS)]) for n, case in enumerate(cases)) > 0


@pytest.mark.parametrize("operator", STANDARD[::6])
def test_generated_code(operator):
    assert any(check(case, through_build) for case in cases_by_operator()[operator])


def test_the_manual_lists_every_operator():
    manual = (Path(__file__).parents[2] / "docs/reference/onnx.md").read_text(encoding="utf-8")

    def listed(title):
        section = manual.partition(f"# {title}\n")[2].partition("\n#")[0]
        cells = "".join(line.split("|")[2] for line in section.splitlines() if line.startswith("|"))
        return sorted(re.findall(r"`(\w+)`", cells))

    assert listed("Operators") == BUILTIN
    assert listed("ONNX Runtime's own operators") == supported_operators("com.microsoft")
    assert f"{len(BUILTIN)} operators" in manual
