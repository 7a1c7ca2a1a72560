"""docs/language.md: its examples run, and it names every operator."""

import re
import runpy
from pathlib import Path

from tilewright import ops

MANUAL = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")


def test_the_examples_run(tmp_path):
    script = tmp_path / "examples.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)), encoding="utf-8")
    assert runpy.run_path(str(script))["smoothed"].shape == (64, 32)


def test_every_operator_is_listed():
    assert set(ops.__all__) <= set(re.findall(r"`(\w+)", MANUAL.partition("## `ops`")[2]))
