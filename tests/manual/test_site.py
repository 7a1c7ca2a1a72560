"""The API reference is complete, and `make docs` refuses a broken link."""

import inspect
import pkgutil
import re

import pytest
from manual.pages import ROOT
from sphinx.cmd.build import build_main

import tilewright as tw
from tilewright import ops, te

API = "\n".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/api/*.md"))
ENTRY = re.compile(r"^\.\. auto(?:function|class|exception):: (\S+)(?:\n +:members: (.+))?", re.MULTILINE)


def public_objects():
    """Everything that the API reference shows, by its full name."""
    found = {}
    for name, members in ENTRY.findall(API):
        module, _, attribute = name.rpartition(".")
        found[name] = getattr(pkgutil.resolve_name(f"{module}:"), attribute)
        for member in re.findall(r"\w+", members):
            found[f"{name}.{member}"] = inspect.getattr_static(found[name], member)
    left_out = re.findall(r"\w+", re.search(r":exclude-members: (.+)", API)[1])
    for module in (te, ops):
        found |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__ if name not in left_out}
    return found


def has_docstring(name, value):
    """A dataclass with none gets its signature as one."""
    return bool(value.__doc__) and not value.__doc__.startswith(f"{name.rpartition('.')[2]}(")


def test_every_public_name_has_a_docstring():
    assert [name for name, value in public_objects().items() if not has_docstring(name, value)] == []


def test_the_reference_has_every_name_of_the_package():
    assert {f"tilewright.{name}" for name in tw.__all__} - set(public_objects()) == {"tilewright.te", "tilewright.ops"}


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:myst_parser")
@pytest.mark.parametrize(
    ("link", "is_built"),
    [("CHANGELOG.md#a-change", True), ("CHANGELOG.md#missing", False), ("missing.md", False), ("missing.py", False)],
)
def test_the_site_builds_only_if_its_links_lead_somewhere(link, is_built, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "index.rst").write_text("Index\n=====\n\n.. toctree::\n\n   ../README\n   ../CHANGELOG\n")
    (tmp_path / "CHANGELOG.md").write_text("# Changelog\n\n## A change\n")
    (tmp_path / "README.md").write_text(f"# Title\n\n[A link]({link})\n")
    options = re.search(r"sphinx-build (.*) --conf-dir", (ROOT / "Makefile").read_text())[1].split()
    folders = ["--conf-dir", ROOT / "docs", tmp_path, tmp_path / "build"]
    assert (build_main([*options, "--builder", "dummy", *map(str, folders)]) == 0) == is_built
