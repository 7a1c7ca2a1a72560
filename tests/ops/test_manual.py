"""docs/reference/language.md names every operator."""

import re
from pathlib import Path

from tilewright import ops

MANUAL = (Path(__file__).parents[2] / "docs/reference/language.md").read_text(encoding="utf-8")


def test_every_operator_is_listed():
    assert set(ops.__all__) <= set(re.findall(r"`(\w+)", MANUAL.partition("## `ops`")[2]))
