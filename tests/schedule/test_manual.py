"""The listings in docs/reference/schedules.md are the golden loop nests. Run this file as a script to rewrite them."""

import re
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import tilewright as tw
from tilewright.schedule import Schedule, Stage

PAGE = Path(__file__).parents[2] / "docs/reference/schedules.md"
EXAMPLE = re.compile(r"```python\n([^`]*)```\n\n```text\n([^`]*)```")
TEXT = PAGE.read_text()
DEFINITIONS = re.search(r"```python\n([^`]*)```", TEXT)[1]


def listing(code):
    """What an example prints for a CPU with 32-byte vectors, less the arguments."""
    scope, printed = {}, []
    exec(DEFINITIONS, scope)
    lower = partial(tw.lower, target="llvm -mtriple=x86_64-linux-gnu -mcpu=haswell")
    exec(code, scope | {"print": printed.append, "tw": SimpleNamespace(lower=lower)})
    return re.sub(r"^(input|output) .*\n", "", str(printed[0]), flags=re.MULTILINE) + "\n"


@pytest.mark.parametrize(("code", "shown"), EXAMPLE.findall(TEXT), ids=lambda _: "")
def test_a_listing_is_current(code, shown):
    assert listing(code) == shown


def test_every_primitive_is_in_the_manual():
    primitives = {name for name in (*vars(Stage), *vars(Schedule)) if not name.startswith("_")}
    plumbing = {"stage_class", "whole_number", "key_of"}
    assert [name for name in primitives - plumbing if not re.search(rf"[`.]{name}\b", TEXT)] == []


if __name__ == "__main__":
    PAGE.write_text(EXAMPLE.sub(lambda found: f"```python\n{found[1]}```\n\n```text\n{listing(found[1])}```", TEXT))
