"""The API reference is complete, and `make docs` refuses a broken link."""

import inspect
import pkgutil
import re

import pytest
from manual.pages import ROOT
from sphinx.cmd.build import build_main
from sphinx.pycode import ModuleAnalyzer

import tilewright as tw
from tilewright import ops, te

API = "\n".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/api/*.md"))
ENTRY = re.compile(r"^\.\. auto(function|class|exception|method|property):: ([\w.]+).*(?:\n +:members: (.+))?", re.M)


def resolve(name):
    """The last part is an attribute, also where a module has the same name, as `tilewright.lower` does."""
    module, _, attribute = name.rpartition(".")
    return pkgutil.resolve_name(f"{module}:{attribute}")


def description(value):
    """Its docstring. A dataclass with none gets its signature as one."""
    text = value.__doc__ or ""
    return "" if inspect.isclass(value) and text.startswith(f"{value.__name__}(") else text


def member_description(owner, name):
    """A field is described by a `#:` comment."""
    comments = ModuleAnalyzer.for_module(owner.__module__).find_attr_docs()
    member = inspect.getattr_static(owner, name, None)
    is_field = not hasattr(member, "__get__")
    return comments.get((owner.__name__, name)) if is_field else description(member)


def descriptions():
    """Of everything that the API reference shows, by its full name."""
    found = {}
    for kind, name, members in ENTRY.findall(API):
        if kind in ("method", "property"):
            name, _, members = name.rpartition(".")
        found[name] = description(resolve(name))
        for member in re.findall(r"\w+", members):
            found[f"{name}.{member}"] = member_description(resolve(name), member)
    left_out = re.findall(r"\w+", re.search(r":exclude-members: (.+)", API)[1])
    for module in (te, ops):
        for name in set(module.__all__).difference(left_out):
            found[f"{module.__name__}.{name}"] = description(getattr(module, name))
    return found


def test_every_public_name_has_a_docstring():
    assert [name for name, text in descriptions().items() if not text] == []


def test_the_reference_has_every_name_of_the_package():
    assert {f"tilewright.{name}" for name in tw.__all__} - set(descriptions()) == {
        "tilewright.te",
        "tilewright.ops",
        "tilewright.instructions",
    }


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
