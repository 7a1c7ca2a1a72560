"""Writes the samples: `PYTHONPATH=tests python -m formats.write_samples FOLDER`.

Those in `v1` were written by release 0.1.0 and stand for users' files, so they are never written again.
A new version of a format gets a new folder: `v2` keeps the `histogram` files, which only version 2 can hold,
`v3` those with open sizes, `v4` those with control flow, and `narrow` those with a precision or an instruction.
"""

import dataclasses
import json
import os
import sys
import tempfile
from pathlib import Path

import onnx
from formats.computations import (
    W,
    bytes_product,
    doubling,
    histogram,
    in_words,
    layer,
    medley,
    registered,
    running_total,
    scheduled_by_hand,
    sorting,
)

import tilewright as tw
from tilewright import te
from tilewright.legacy import auto_scheduler, autotvm
from tilewright.records import Database, Trial
from tilewright.report import make_report, write_report
from tilewright.schedule import steps_to_json
from tilewright.search import default_schedule
from tilewright.target import resolve_target
from tilewright.task import Task

CPUS = {
    "x86_64": "llvm -mtriple=x86_64-linux-gnu -mcpu=x86-64",
    "aarch64": "llvm -mtriple=aarch64-linux-gnu -mcpu=generic",
}


def contents(db):
    """All that the database's interface shows, as JSON would hold it."""

    def fields(trial):
        return {**dataclasses.asdict(trial), "steps": repr(trial.steps)}

    tasks = [
        {
            **dataclasses.asdict(task),
            "count": db.count(task),
            "trials": [fields(trial) for trial in db.trials(task)],
            "best": fields(db.best(task)),
        }
        for task in db.tasks()
    ]
    return json.loads(json.dumps(tasks))


def write_records(folder):
    result = tw.tune(layer(), trials=3, db=folder / "records.db", target=CPUS["x86_64"], threads=1)
    task = result.tasks[0].task
    steps = scheduled_by_hand(task.dag.arguments).steps
    with Database(folder / "records.db") as db:
        db.add(task, Trial(steps, task.dag.to_json(), {"tile": [2, 5]}, status="timeout", error="it ran too long"))
        db.add(task, Trial(steps, status="imported", samples=(0.25,)))
        (folder / "records.json").write_text(json.dumps(contents(db)) + "\n")
    (folder / "task.json").write_text(task.to_json() + "\n")
    write_report(make_report(result, "layer"), folder / "report.json")


def write_kernels(folder):
    for name, target in {**CPUS, "cuda": "cuda -arch=sm_80"}.items():
        tensors = layer()
        kernel = tw.build(tensors, "default", target=target, threads=1, constants={tensors[1]: W})
        kernel.save(folder / f"layer-{name}.twk")


def write_histogram(folder):
    (folder / "histogram.json").write_text(tw.Dag(histogram()).to_json() + "\n")
    for name, target in CPUS.items():
        tw.build(histogram(), "default", target=target, threads=1).save(folder / f"histogram-{name}.twk")


def write_open(folder):
    (folder / "open-layer.json").write_text(tw.Dag(layer(te.var("rows"))).to_json() + "\n")
    model = tw.load_onnx(running_total(), state={"present": "past"})
    for name, target in CPUS.items():
        tw.build(model, "default", target=target, threads=1).save(folder / f"open-total-{name}.twk")
    options = {"db": folder / "open-records.db", "target": CPUS["x86_64"], "threads": 1}
    result = tw.tune(layer(te.var("rows")), trials=24, sizes={"rows": [1, 40]}, **options)
    write_report(make_report(result, "layer"), folder / "open-report.json")


def write_flow(folder):
    (folder / "sorting.json").write_text(tw.Dag(sorting()).to_json() + "\n")
    for name, target in CPUS.items():
        tw.build(tw.load_onnx(doubling()), "default", target=target, threads=1).save(folder / f"doubling-{name}.twk")


def write_peer(folder):
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(doubling(), model := Path(scratch, "doubling.onnx"))
        result = tw.tune(tw.load_onnx(model), trials=0, db=Path(scratch, "records.db"), threads=1)
        write_report(make_report(result, "doubling", onnx=model), folder / "peer-report.json")


def write_caches(folder):
    with tempfile.TemporaryDirectory() as scratch:
        result = tw.tune(layer(), trials=0, db=Path(scratch, "records.db"), threads=1)
        write_report(make_report(result, "layer"), folder / "caches-report.json")


def write_narrow(folder):
    options = {"db": folder / "rounded-records.db", "target": CPUS["x86_64"], "threads": 1}
    result = tw.tune(layer(), trials=3, precision="bfloat16", **options)
    (folder / "rounded-task.json").write_text(result.tasks[0].task.to_json() + "\n")
    write_report(make_report(result, "layer"), folder / "rounded-report.json")
    (folder / "words.json").write_text(steps_to_json(in_words(bytes_product()).steps) + "\n")


def write_gpu(folder):
    tensors = layer(te.var("rows"))
    kernel = tw.build(tensors, "default", target="cuda -arch=sm_80 -preview", constants={tensors[1]: W})
    kernel.save(folder / "open-layer-cuda.twk")
    task = Task(tw.Dag(layer(64)), resolve_target("cuda -arch=sm_80 -preview", precision="tf32"))
    (folder / "tf32-task.json").write_text(task.to_json() + "\n")
    (folder / "tf32-steps.json").write_text(steps_to_json(default_schedule(task).steps) + "\n")


def write_logs(folder):
    task = auto_scheduler.SearchTask(layer, (6,), target="llvm")
    log = auto_scheduler.RecordToFile(str(folder / "ansor.log"))
    task.tune(auto_scheduler.TuningOptions(num_measure_trials=3, measure_callbacks=[log], verbose=0))

    tuner = autotvm.tuner.RandomTuner(autotvm.task.create("layer", (6,), "llvm"))
    option = autotvm.measure_option("local", autotvm.LocalRunner())
    tuner.tune(3, option, callbacks=[autotvm.callback.log_to_file(str(folder / "autotvm.log"))])


def main(folder):
    folder.mkdir()
    (folder / "definition.json").write_text(tw.Dag(medley()).to_json() + "\n")
    (folder / "steps.json").write_text(steps_to_json(scheduled_by_hand(layer()).steps) + "\n")
    write_records(folder)
    write_kernels(folder)
    write_histogram(folder)
    write_open(folder)
    write_flow(folder)
    write_peer(folder)
    write_caches(folder)
    write_narrow(folder)
    write_gpu(folder)
    with registered(), tempfile.TemporaryDirectory() as scratch:
        os.environ["TILEWRIGHT_DB"] = str(Path(scratch, "records.db"))  # Ansor's tuning keeps native records too.
        write_logs(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
