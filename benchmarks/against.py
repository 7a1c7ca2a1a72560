"""Times today's kernels beside those of an earlier commit, in turns and in one process.

    against.py 5eacf6f                the benchmark's operators
    against.py 5eacf6f conv2d kernels some rows or suites

Each commit builds its own default schedule. Where `compare.py` has left records, and the two commits define a row
alike, both also build the tuned schedule.
"""

import argparse
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from compare import selects
from suite import FOLDER
from suite.case import Case, aligned
from suite.rows import ROWS, Row
from suite.turns import speedup

import tilewright as tw
from tilewright.records.timing import format_seconds
from tilewright.target import resolve_target

ROUNDS, TURN_SECONDS = 41, 0.008


def save_kernels(folder: Path, rows: list[Row]) -> None:
    """Runs with the earlier commit's source, so that the definitions and default schedules are its own."""
    for row in rows:
        case, stem = row.make(), folder / row.name
        tw.build(case.computation, "default", constants=case.constants).save(f"{stem}.default")
        tuned = folder / f"{row.name}.{tw.Dag(case.computation).structural_hash}.py"
        if tuned.exists():
            schedule = runpy.run_path(str(tuned))["schedule"](case.computation)
            tw.build(case.computation, schedule, constants=case.constants).save(f"{stem}.tuned")


def todays_kernels(row: Row, case: Case, folder: Path) -> dict[str, tw.Kernel]:
    kernels = {"default": tw.build(case.computation, "default", constants=case.constants)}
    if (records := folder / "records" / row.name.replace(":", "-") / "records.db").exists():
        kernels["tuned"] = tw.build(case.computation, db=records, constants=case.constants)
    return kernels


def build_earlier(options: argparse.Namespace, rows: list[Row], folder: Path) -> None:
    archive = subprocess.check_output(["git", "archive", options.commit, "src"], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    for row in rows:
        if tuned := todays_kernels(row, case := row.make(), options.folder).get("tuned"):
            (folder / f"{row.name}.{tw.Dag(case.computation).structural_hash}.py").write_text(tuned.source("schedule"))
    command = [sys.executable, __file__, options.commit, *options.names, "--save-in", str(folder)]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(folder / "src")}, check=True)


def compared(case: Case, now: tw.Kernel, then: tw.Kernel) -> tuple[float, float, float]:
    """Today's seconds, their ratio to the earlier ones, and its spread."""
    outputs = [aligned(np.zeros(output.shape)) for output in now.outputs]
    bound = [kernel.bind(case.inputs, outputs) for kernel in (now, then)]
    for who, each in zip(("today's kernel", "the earlier kernel"), bound, strict=True):
        each.run()
        case.check(who, outputs[0])
    number = max(round(TURN_SECONDS / bound[0].time(2)), 1)
    samples: list[list[float]] = [[], []]
    for turn in range(2 * ROUNDS):
        side = (turn + turn // 2) % 2  # Neither always goes first.
        bound[side].time(1)
        samples[side].append(bound[side].time(number))
    return statistics.median(samples[0]), *speedup(*samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit")
    parser.add_argument("names", nargs="*", default=["operators"], help="suites or rows, other than models")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="of compare.py's records (%(default)s)")
    parser.add_argument("--save-in", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    rows = [row for row in ROWS if any(selects(name, row) for name in options.names)]
    if options.save_in:
        save_kernels(options.save_in, rows)
        return
    ratios: dict[str, list[float]] = {"default": [], "tuned": [], "Winograd": []}
    print(f"{resolve_target()}. Today's time over that of {options.commit}:")
    with tempfile.TemporaryDirectory() as folder:
        build_earlier(options, rows, Path(folder))
        for row in rows:
            case, line = row.make(), f"{row.name:30}"
            for which, kernel in todays_kernels(row, case, options.folder).items():
                if not (earlier := Path(folder) / f"{row.name}.{which}").exists():
                    continue
                seconds, ratio, spread = compared(case, kernel, tw.load(earlier))
                uses_winograd = ".winograd(" in kernel.source("schedule")
                for group in [which, "Winograd"] if uses_winograd else [which]:
                    ratios[group].append(ratio)
                line += (
                    f"{which:>9}{format_seconds(seconds):>9}{ratio:7.3f} ±{spread:3.0%}{' Winograd' * uses_winograd}"
                )
            print(line, flush=True)
    for group, found in ratios.items():
        if found:
            print(f"{group}, {len(found)} rows: mean {statistics.geometric_mean(found):.3f}, worst {max(found):.3f}")


if __name__ == "__main__":
    main()
