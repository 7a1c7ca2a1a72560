import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from faults.limits import CASES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")
TESTS = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def endings():
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(TESTS), *sys.path])}
    return json.loads(subprocess.check_output([sys.executable, "-m", "faults.limits"], env=environment))


def test_each_limit_is_a_quick_refusal_in_little_memory(endings):
    expected = {row: f"refused: .*{re.escape(message)}" for row, (message, _) in CASES.items()}
    assert {row: ending for row, ending in endings.items() if not re.match(expected[row], ending, re.DOTALL)} == {}


def test_each_stated_limit_is_tried():
    page = (TESTS.parent / "docs/reference/limits.md").read_text()
    refused = page[page.index("## Definitions and calls") : page.index("## Thresholds")]
    rows = set(re.findall(r"^\| (.+?) \|", refused, re.MULTILINE)) - {"What"}
    assert rows == set(CASES)
