"""`tilewright dataset collect`, `info` and `export`."""

import contextlib
import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option

from tilewright import dataset
from tilewright.cli.options import Cluster, Json, Shapes, TargetName, Threads
from tilewright.cli.workload import check_sizing, is_function, load_workload
from tilewright.display import counted, printable

Folder = Annotated[Path, Argument(metavar="DATASET", help="The data set's folder.")]


def collect(
    folder: Folder,
    sources: Annotated[
        list[str], Argument(metavar="SOURCE...", help="model.onnx, file.py:function, or standard for the corpus.")
    ],
    args: Annotated[
        list[str] | None,
        Option("--args", metavar="A,B,...", help="The functions' arguments. Each repetition makes another kernel."),
    ] = None,
    shape: Shapes = None,
    collection: Annotated[
        Literal["tile", "layout"], Option(help="Schedules of each task, or layouts of each whole model.")
    ] = "tile",
    rows: Annotated[int, Option(min=1, metavar="N", help="Configurations of each graph.")] = 128,
    sampling: Annotated[
        Literal["random", "default", "mixed"], Option(help="At random, around the default, or 40% and 60%.")
    ] = "mixed",
    seed: Annotated[int, Option(metavar="N", help="Of the choice of configurations.")] = 0,
    seconds: Annotated[float | None, Option(min=0, metavar="S", help="Stop after about this long.")] = None,
    target: TargetName = None,
    threads: Threads = None,
    cluster: Cluster = None,
    as_json: Json = False,
) -> None:
    """Measure many configurations of kernels and models, and add them to a data set.

    Ctrl-C keeps what was measured. Running again resumes.
    """
    with contextlib.redirect_stdout(sys.stderr):  # a user's template may print
        done = dataset.collect(
            folder,
            list(_sources(sources, args or [], shape or [])),
            collection=collection,
            rows=rows,
            sampling=sampling,
            seed=seed,
            seconds=seconds,
            target=target,
            threads=threads,
            progress=True,
            cluster=cluster,
        )
    if as_json:
        print(json.dumps({**vars(done), "dataset": str(folder)}))
    else:
        _print_collected(done, folder)
    if done.skipped:
        raise Exit(1)


def _print_collected(done: dataset.Collected, folder: Path) -> None:
    for name, reason in done.skipped.items():
        print(printable(f"Skipped {name}: {reason}"), file=sys.stderr)
    added = f"{counted(done.rows, 'row')} of {counted(done.graphs, 'graph')}"
    print(f"Added {added} to {folder} in {done.seconds:.0f} s ({done.failed} failed, {done.noisy} noisy).")
    if not done.finished:
        print("It stopped early. The same command measures the rest.")


def _sources(names: list[str], arguments: list[str], shapes: list[str]) -> Iterator[str | dataset.Source]:
    check_sizing([name for name in names if name != "standard"], bool(arguments), bool(shapes))
    for name in names:
        if name == "standard":
            yield name
        elif is_function(name):
            for each in arguments or [""]:
                yield dataset.Source(*load_workload(name, each, None), family=name.rpartition(":")[2])
        else:
            yield dataset.Source(*load_workload(name, "", shapes))


def info(folder: Folder, as_json: Json = False) -> None:
    """Summarise a data set: its rows, their noise, the duplicates, and the machines and versions."""
    summary = dataset.info(folder)
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    if not summary["collections"]:
        print("The data set has no rows.")
    for name, facts in summary["collections"].items():
        print(f"{name}: {counted(facts['rows'], 'row')} of {counted(facts['graphs'], 'graph')}")
        for heading, text in _lines(facts):
            print(f"  {heading:<12} {printable(text)}")


def _lines(facts: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for heading in ("families", "statuses", "samplings"):
        yield heading, ", ".join(f"{count} {name}" for name, count in facts[heading].items())
    yield "timings", f"{facts['timings']}, each beside one of the default; {facts['timed_once']} rows have only one"
    yield "noise", _distribution(facts["noise"])
    limit = f"{facts['noisy_above']:.0%}"
    yield "noisy", f"{facts['timed_again']} timed again, of which {facts['noisy']} stayed above {limit}"
    for heading in ("same steps", "same binary"):
        repeats = facts[heading.replace(" ", "_")]
        apart = f"; their times differ by {_distribution(repeats['disagreement'])}" if repeats["rows"] else ""
        yield heading, counted(repeats["rows"], "duplicate") + apart
    for origin in facts["origins"]:
        compiler = f"Tilewright {origin['tilewright_version']}, LLVM {origin['llvm_version']}"
        machine = f"{origin['machine']}, {counted(origin['threads'], 'thread')}"
        yield "measured on", f"{machine}, {compiler}: {origin['rows']}"


def _distribution(values: Mapping[str, float] | None) -> str:
    return ", ".join(f"{name} {value:.1%}" for name, value in values.items()) if values else "unknown"


def export(
    folder: Folder, destination: Annotated[Path, Argument(metavar="FOLDER", help="Where to make the npz folder.")]
) -> None:
    """Write a data set as TpuGraphs' .npz files, split by graph into train, valid and test."""
    print(f"Wrote {counted(len(dataset.export_npz(folder, destination)), 'file')} under {destination / 'npz'}")
