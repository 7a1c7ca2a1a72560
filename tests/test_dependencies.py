"""The declared lowest versions are the ones that `make lowest` tests."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]


def versions(lines, operator):
    requirements = map(Requirement, lines)
    return {each.name: [Version(x.version) for x in each.specifier if x.operator == operator] for each in requirements}


def test_each_required_package_is_pinned_at_its_lowest_version():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    pins = [line.partition("#")[0] for line in (ROOT / "constraints-lowest.txt").read_text().splitlines()]
    assert versions(filter(None, pins), "==") == versions(declared, ">=")
