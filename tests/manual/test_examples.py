"""The manual's examples work."""

import ast
import re
import shlex
import shutil
import subprocess
import sys
from unittest import mock

import pytest
import typer
from manual.pages import PAGES, ROOT, blocks, run

from tilewright.cli.app import add_dataset_commands, app
from tilewright.devices import DEVICES
from tilewright.records import Database

OPERATOR_TUTORIAL = "docs/tutorials/operator.md"
NEEDED_PROGRAMS = {"docs/how-to/export.md": "cc"}
OUTCOMES = {
    "docs/how-to/programs.md": lambda names: [each.name for each in names["result"].tasks] == ["mix"],
    "docs/reference/language.md": lambda names: names["smoothed"].shape == (64, 32),
}


@pytest.fixture
def _readers_folder(tmp_path, monkeypatch):
    """What the pages take for granted: the repository's examples, and the model that the tutorial makes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    exec(blocks("docs/tutorials/model.md")[0].code, {})
    with mock.patch.dict(DEVICES):  # CONTRIBUTING.md registers one.
        yield


@pytest.mark.usefixtures("_readers_folder")
@pytest.mark.parametrize("page", [page for page in PAGES if page != OPERATOR_TUTORIAL and blocks(page)])
def test_a_page_runs(page):
    if page in NEEDED_PROGRAMS and not shutil.which(NEEDED_PROGRAMS[page]):
        pytest.skip(f"needs {NEEDED_PROGRAMS[page]}")
    names = run(page)
    if page in OUTCOMES:
        assert OUTCOMES[page](names)


def choices_in(path):
    with Database(path) as db:
        return [trial.choices for task in db.tasks() for trial in db.trials(task) if trial.status == "ok"]


@pytest.mark.usefixtures("_readers_folder")
def test_the_operator_tutorial_does_what_it_says():
    names = run(OPERATOR_TUTORIAL)
    assert "factor=8" in names["untuned"].source("schedule")
    assert names["tuned"].source("schedule") == names["result"].schedule.to_python()
    (shown,) = [ast.literal_eval(block.code) for block in blocks(OPERATOR_TUTORIAL) if block.language == "text"]
    assert shown in choices_in("model.db")
    assert all(choices.keys() == shown.keys() for choices in [names["winning"], *choices_in("model.db")])
    assert any(choices.get("two_step") for choices in choices_in("rule.db"))
    assert [task.name for task in names["whole"].tasks] == ["square", "normalise"]


def parse_command(arguments):
    """Raises if Tilewright has no such command, or the command no such option."""
    add_dataset_commands()
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    command.make_context("tilewright", arguments)


@pytest.mark.parametrize("page", [page for page in PAGES if any(block.why_not_run for block in blocks(page))])
def test_what_cannot_run_is_well_formed(page):
    for block in blocks(page):
        if block.why_not_run and block.language == "python":
            compile(block.code, page, "exec")
        elif block.why_not_run:
            subprocess.run(["sh", "-n", "-c", block.code], check=True)
            for line in block.code.splitlines():
                if line.startswith("tilewright "):
                    parse_command(shlex.split(line, comments=True)[1:])


def test_quoted_source_is_current():
    quotes = [block for page in PAGES for block in blocks(page) if block.why_not_run.startswith("quoted from ")]
    assert quotes
    for block in quotes:
        source = (ROOT / "src/tilewright" / block.why_not_run.removeprefix("quoted from ")).read_text(encoding="utf-8")
        assert " ".join(block.code.split()) in " ".join(source.split())


def test_the_readme_has_the_speedups_of_the_performance_page():
    def speedups(page):
        rows = [line for line in (ROOT / page).read_text(encoding="utf-8").splitlines() if line.startswith("|")]
        return [found for row in rows if (found := re.findall(r"\d\.\d\dx", row))]

    summary = [[untuned, tuned, worst] for untuned, _, tuned, worst in speedups("docs/performance.md")[:4]]
    readme = speedups("README.md")
    assert sorted(readme[:4]) == sorted(summary) and all(row in speedups("docs/performance.md") for row in readme[4:])


def test_no_block_escapes_by_its_language():
    assert {block.language for page in PAGES for block in blocks(page)} <= {"python", "sh", "c", "text", "{eval-rst}"}
