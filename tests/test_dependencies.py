"""What a plain install can do, what it says when it needs an extra, and the lowest versions that are tested."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import onnx.parser
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import tilewright as tw
from tilewright.cli import main
from tilewright.cost.learned import SHIPPED
from tilewright.cost.ranker import Ranker
from tilewright.cost.trees import load_lightgbm
from tilewright.extras import EXTRAS
from tilewright.records import Database

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
MODEL = """<ir_version: 8, opset_import: ["": 17]>
square (float[32, 32] x) => (float[32, 32] y) { y = MatMul(x, x) }"""


def versions(lines, operator):
    requirements = map(Requirement, lines)
    return {each.name: x.version for each in requirements for x in each.specifier if x.operator == operator}


def packages_of(extra):
    packages = set()
    for requirement in map(Requirement, PROJECT["optional-dependencies"][extra]):
        packages |= {requirement.name}.union(*map(packages_of, requirement.extras))
    return packages


def test_each_lowest_version_is_pinned_for_make_lowest():
    extras = PROJECT["optional-dependencies"]
    declared = versions([*PROJECT["dependencies"], *extras["report"], *extras["trees"]], ">=")
    lines = [line.partition("#")[0] for line in (ROOT / "constraints-lowest.txt").read_text().splitlines()]
    pinned = versions(filter(None, lines), "==")
    assert {name: Version(x) for name, x in pinned.items()} == {name: Version(x) for name, x in declared.items()}
    assert {Requirement(line).name for line in PROJECT["dependencies"]} <= pinned.keys()


@pytest.mark.parametrize(("package", "extra"), EXTRAS.items())
def test_the_extra_that_an_error_names_has_the_package(package, extra):
    assert {"cuda": "cuda-bindings"}.get(package, package) in packages_of(extra)
    assert package not in {Requirement(line).name for line in PROJECT["dependencies"]}


@pytest.mark.parametrize("extra", ["cuda", "opencl", "learn"])
def test_what_trains_trees_by_default_brings_lightgbm(extra):
    assert "lightgbm" in packages_of(extra)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(MODEL), "model.onnx")
    return tmp_path


def test_tuning_for_a_cpu_needs_no_extra(folder):
    """The packages are shadowed on the path, so that the measuring processes lack them too."""
    for package in EXTRAS:
        (folder / f"{package}.py").write_text(f"raise ModuleNotFoundError('{package} is blocked')")
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    tune = ["tune", "model.onnx", "--trials", "14", "--cost-model", SHIPPED, "-o", "run.json", "-o", "run.csv"]
    for arguments in (tune, ["doctor"]):
        command = [sys.executable, "-m", "tilewright", *arguments]
        done = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads((folder / "run.json").read_text())["trials"] >= 14


@pytest.mark.parametrize(
    ("package", "command", "extra"),
    [
        ("matplotlib", "tune model.onnx --report run.html", "report"),
        ("jinja2", "report model.onnx --report run.html", "report"),
        ("lightgbm", "dataset train unread -o model.json", "trees"),
        ("lightgbm", "dataset evaluate unread", "trees"),
        ("torch", "dataset train unread -o model.json --learner network", "torch"),
        ("scipy", "dataset train unread -o model.json --graphs 0.2", "learn"),
    ],
)
def test_a_command_names_the_missing_extra_before_it_starts_work(folder, monkeypatch, capsys, package, command, extra):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(SystemExit, match="1"):
        main(command.split())
    assert f"pip install 'tilewright[{extra}]'" in capsys.readouterr().err
    with Database() as records:
        assert not records.tasks()


def test_the_online_model_names_its_extra_before_any_trial(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(tw.TuningError, match="GPU.*lightgbm.*trees extra"):
        Ranker()


def test_a_missing_openmp_runtime_is_named(tmp_path, monkeypatch):
    (tmp_path / "lightgbm.py").write_text("raise OSError('libgomp.so.1: cannot open shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    with pytest.raises(tw.TuningError, match="libgomp1"):
        load_lightgbm()
