import json
import re
from pathlib import Path

import pytest
from legacy.legacy_helpers import LOGS, needs_logs

import tilewright as tw
from tilewright.cli import main
from tilewright.legacy import auto_scheduler, autotvm
from tilewright.legacy.auto_scheduler import measure_record
from tilewright.records import Database

WORKLOADS = """
from tvm import auto_scheduler, autotvm, te

@auto_scheduler.register_workload
def double(n):
    x = te.placeholder((n,))
    return [x, te.compute((n,), lambda i: x[i] * 2)]

@autotvm.template("double")
def template(n):
    x, y = double(n)
    s, cfg = te.create_schedule(y.op), autotvm.get_config()
    cfg.define_split("i", n, num_outputs=2)
    cfg["i"].apply(s, y, y.op.axis[0])
    return s, [x, y]
"""


def ansor(length=4, cost=0.5, key='["double", 64]', error=0, rest=(None, "", 1, []), target="llvm -keys=cpu"):
    steps = [["SP", 1, 0, 64, [length], 1]]
    return json.dumps({"i": [[key, target, *rest], [[], steps]], "r": [[cost], error, 1, 2], "v": "v0.6"})


def autotvm_line(length=16, cost=0.25, target="llvm"):
    config = {"index": 0, "code_hash": None, "entity": [["i", "sp", [-1, length]]]}
    return json.dumps({"input": [target, "double", [64], {}], "config": config, "result": [[cost], 0, 1, 2.5]})


FORMATS = [(ansor, auto_scheduler.load_records), (autotvm_line, autotvm.record.load_from_file)]


def write(text):
    Path("log").write_bytes(text.encode())
    return "log"


@needs_logs
def test_every_public_log_parses_to_the_listed_counts():
    rows = re.findall(r"^\| `(\S+)` \| (\d+) \((\d+)\)", (LOGS / "SOURCES.md").read_text(), re.MULTILINE)
    assert {name for name, _, _ in rows} == {str(path.relative_to(LOGS)) for path in LOGS.glob("*/*")}
    for name, count, failed in rows:
        load = auto_scheduler.load_records if name.startswith("ansor") else autotvm.record.load_from_file
        errors = [bool(result.error_no) for _, result in load(LOGS / name)]
        assert (len(errors), sum(errors)) == (int(count), int(failed)), name


@pytest.mark.parametrize("fields", range(5))
def test_every_length_of_task(fields):
    rest = ([2, 64, 64, 0, 0, 0, 0, 0], "llvm", 0, ["w"])[:fields]
    inp, result = measure_record.load_record_from_string(ansor(rest=rest))
    assert (inp.task.layout_rewrite_option, result.costs[0].value) == (int(fields < 3), 0.5)
    again, _ = measure_record.load_record_from_string(measure_record.dump_record_to_string(inp, result))
    assert (again.state, again.task.task_input_names) == (inp.state, ["w"] * (fields == 4))


@pytest.mark.parametrize(("line", "load"), FORMATS)
def test_files_as_people_save_them(line, load):
    text = f"\ufeff# a comment\r\n{line(2)}\r\n\r\n   \r\n  # another\r\n{line(4)} \r\n{line(8)}"
    assert len(list(load(write(text)))) == 3


@pytest.mark.parametrize(("line", "load"), FORMATS)
def test_a_torn_last_line_is_skipped_and_other_damage_is_named(line, load):
    for length in range(1, len(line(cost=1e-7))):
        with pytest.warns(UserWarning, match="log, line 2: skipping"):
            assert len(list(load(write(f"{line()}\n{line(cost=1e-7)[:length]}")))) == 1
    with pytest.raises(tw.StorageError, match="log, line 1 is not a JSON record"):
        list(load(write(line().replace("[", "", 1))))
    for damaged in (f"{line()[:40]}\n{line()}", "{}", "[1]", "text", line() + line(), line(cost=-1), line(cost="x")):
        with pytest.raises(tw.StorageError, match="log, line 2 is not"):
            list(load(write(f"{line()}\n{damaged}\n")))


@pytest.mark.parametrize(("line", "load"), FORMATS)
@pytest.mark.parametrize("indent", [" ", "    ", "\t", "\xa0"])
def test_indented_records_are_read_and_indented_notes_are_not(line, load, indent):
    text = f" a note\n{line(cost=0.5)}\n{indent}{line(cost=0.25)}\n{indent}# another\n"
    assert [result.costs[0] for _, result in load(write(text))] == [0.5, 0.25]


@pytest.mark.parametrize(("line", "load"), FORMATS)
def test_records_that_a_formatter_spread_over_lines_are_read(line, load):
    spread = [json.dumps(json.loads(line(cost=cost)), indent=2) for cost in (0.5, 0.25)]
    assert [result.costs[0] for _, result in load(write("\n".join([*spread, line(cost=2)])))] == [0.5, 0.25, 2]
    with pytest.raises(tw.StorageError, match="line 1 is not"):
        list(load(write("\n".join([spread[0][:-1], spread[1]]))))


def test_each_reader_names_the_other():
    with pytest.raises(tw.StorageError, match="AutoTVM's"):
        list(auto_scheduler.load_records(write(autotvm_line())))
    with pytest.raises(tw.StorageError, match="Ansor's"):
        list(autotvm.record.load_from_file(write(ansor())))


@pytest.mark.parametrize(("ending", "count"), [("", 2), ("\n" + ansor()[:30], 2)])
def test_appending_keeps_a_log_readable(ending, count):
    auto_scheduler.save_records(write(ansor() + ending), *zip(measure_record.load_record_from_string(ansor(8))))
    assert len(list(auto_scheduler.load_records("log"))) == count


def test_choosing_among_records():
    lines = [ansor(2, 0.3), ansor(4, 0.1, error=4), ansor(8, 0.2), ansor(16, 0.01, '["double", 8]')]
    write("\n".join([*lines, ansor(32, 0.15, target="cuda")]))

    def best(*arguments):
        inp, _ = auto_scheduler.load_best_record("log", *arguments)
        return inp and inp.state.transform_steps[0][4][0]

    assert [best(), best('["double", 64]'), best('["double", 64]', "llvm"), best('["double", 7]')] == [16, 32, 8, None]
    assert best('["double", 64]', "llvm", True) == 16
    measure_record.distill_record_file("log", "best")
    assert len(Path("best").read_text().splitlines()) == 3
    with pytest.warns(UserWarning, match="does not exist"):
        assert auto_scheduler.RecordReader("missing").read_lines() == ([], [])


def test_autotvm_prefers_the_targets_model_and_picks_the_best():
    write("\n".join([autotvm_line(2, 0.3, "llvm -model=mine"), autotvm_line(4, 0.1), autotvm_line(8, 0.2)]))
    autotvm.record.pick_best("log", "best")
    with open("best") as file:
        history = autotvm.apply_history_best(file)
    assert history.query("llvm -model=mine", ("double", 64))["i"].size == [-1, 2]
    assert history.query("llvm", ("double", 64))["i"].size == [-1, 4]
    assert history.query("cuda", ("double", 64)).is_fallback
    assert len(Path("best").read_text().splitlines()) == 2


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["db", "import", *arguments, "--db", "records.db"])
    return stop.value.code, *capsys.readouterr()


def test_imported_records_are_tried_first(capsys):
    Path("workloads.py").write_text(WORKLOADS)
    hashed = ansor(cost=0.002, key=json.dumps(["0" * 32, [1, 8]]))
    write("\n".join([ansor(4), ansor(8, error=2), autotvm_line(16), hashed, ansor(key='["other"]'), ansor()[:50]]))
    code, out, err = command(capsys, "log", "--workloads", "workloads.py")
    assert (code, out.splitlines()[0]) == (0, "log: 5 records, 2 added")
    assert re.search(r"only a hash.*\n +2.00 ms", out)
    assert "no function is registered under the name 'other'" in out
    assert "line 6: skipping" in err
    assert sum(row["added"] for row in json.loads(command(capsys, "log", "--json")[1])["log"]) == 0

    x = tw.te.placeholder((64,))
    tw.tune([x, tw.te.compute((64,), lambda i: x[i] * 2)], trials=2, db="records.db")
    with Database("records.db") as db:
        (task,) = db.tasks()
        assert {4, 16} <= {trial.steps[0].length for trial in db.trials(task) if len(trial.steps) == 1}


@needs_logs
def test_records_of_tvms_own_templates_are_only_listed(capsys):
    lines = (LOGS / "autotvm" / "v0.2-cuda.log").read_text().splitlines()
    out = command(capsys, write(lines[0]))[1]
    assert "1 records, 0 added\n  Not replayed: its knobs are those of a template that is not here" in out


def test_importing_a_damaged_or_missing_log_is_one_message(capsys):
    assert command(capsys, write("x\n"))[::2] == (
        1,
        "error: log, line 1 is not a JSON record: Expecting value at column 1\n",
    )
    assert "cannot read the log missing" in command(capsys, "missing")[2]
