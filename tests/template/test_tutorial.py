import re
from pathlib import Path

from tilewright.records import Database

TUTORIAL = Path(__file__).parents[2] / "docs" / "new-operator.md"


def choices_in(path):
    with Database(path) as db:
        return [trial.choices for task in db.tasks() for trial in db.trials(task) if trial.status == "ok"]


def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "".join(re.findall(r"```python\n(.*?)```", TUTORIAL.read_text(), re.DOTALL))
    exec(compile(code.replace("TRIALS = 32", "TRIALS = 3"), str(TUTORIAL), "exec"), names := {"__name__": "tutorial"})

    assert "factor=8" in names["untuned"].source("schedule")
    assert names["tuned"].source("schedule") == names["result"].schedule.to_python()
    assert all(set(choices) == {"rows", "lanes", "order", "parallel", "exp"} for choices in choices_in("model.db"))
    assert any(choices.get("two_step") for choices in choices_in("rule.db"))
    assert [task.name for task in names["whole"].tasks] == ["square", "normalise"]
