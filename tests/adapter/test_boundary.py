"""The adapter stands between the core and the layer for TVM's scripts, and neither side sees past it."""

import ast
import re
from pathlib import Path

import tilewright
from tilewright import adapter

SOURCE = Path(tilewright.__file__).parent
PUBLIC = {
    "tilewright": {*tilewright.__all__, "adapter"},
    "tilewright.adapter": set(adapter.__all__),
    "tilewright.errors": set(tilewright.__all__),
    "tilewright.records": {"Candidate", "Database"},
    "tilewright.target": {"is_present", "resolve_target"},
    "tilewright.te": {*tilewright.te.__all__, "*"},
}


def imports_in(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from ((node.module, alias.name) for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from (alias.name.rpartition(".")[::2] for alias in node.names)


def test_legacy_imports_only_public_names_and_the_adapter():
    found = {pair for pair in imports_in(SOURCE / "legacy") if re.match(r"tilewright(?!\.legacy)", pair[0])}
    assert ("tilewright.adapter", "Workload") in found
    assert {(module, name) for module, name in found if name not in PUBLIC.get(module, ())} == set()


def test_only_legacy_and_its_commands_speak_of_it():
    paths = [path for path in SOURCE.rglob("*.py") if re.search(r"(?i)\blegacy\b|tvm|ansor", path.read_text())]
    assert {path.relative_to(SOURCE).parts[0] for path in paths} == {"legacy", "cli"}
