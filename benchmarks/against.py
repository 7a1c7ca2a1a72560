"""Times today's kernels beside those of an earlier commit, in turns and in one process.

    against.py 5eacf6f                the benchmark's operators
    against.py 5eacf6f conv2d kernels some rows or suites

Each commit builds its own default schedule. Where `compare.py` has left records, both also build the tuned schedule.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from compare import selects
from suite import FOLDER
from suite.case import Case, aligned
from suite.rows import ROWS
from suite.turns import speedup

import tilewright as tw
from tilewright.records.timing import format_seconds
from tilewright.target import resolve_target

ROUNDS, TURN_SECONDS = 41, 0.008

# It runs with the earlier commit's source, and uses only what that documents.
BUILD = """
import sys
from pathlib import Path
import numpy as np
import tilewright as tw

folder = Path(sys.argv[1])
tensors = list(tw.Dag.from_json((folder / "dag.json").read_text()).arguments)
constants = {tensors[int(place)]: array for place, array in np.load(folder / "constants.npz").items()}
tw.build(tensors, "default", constants=constants).save(folder / "default.twk")
if (folder / "schedule.py").exists():
    exec((folder / "schedule.py").read_text())
    tw.build(tensors, schedule(tensors), constants=constants).save(folder / "tuned.twk")
"""


def earlier_kernels(source: Path, case: Case, tuned: tw.Kernel | None) -> dict[str, tw.Kernel]:
    with tempfile.TemporaryDirectory() as name:
        folder, dag = Path(name), tw.Dag(case.computation)
        places = {tensor: str(place) for place, tensor in enumerate(dag.arguments)}
        (folder / "dag.json").write_text(dag.to_json())
        np.savez(folder / "constants.npz", **{places[tensor]: array for tensor, array in case.constants.items()})
        if tuned:
            (folder / "schedule.py").write_text(tuned.source("schedule"))
        subprocess.run([sys.executable, "-c", BUILD, name], env=os.environ | {"PYTHONPATH": str(source)}, check=True)
        return {path.stem: tw.load(path) for path in folder.glob("*.twk")}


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
    options = parser.parse_args()
    ratios: dict[str, list[float]] = {"default": [], "tuned": [], "Winograd": []}
    print(f"{resolve_target()}. Today's time over that of {options.commit}:")
    with tempfile.TemporaryDirectory() as checkout:
        archive = subprocess.check_output(["git", "archive", options.commit, "src"], cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "-x", "-C", checkout], input=archive, check=True)
        for row in (row for row in ROWS if any(selects(name, row) for name in options.names)):
            case, records = row.make(), options.folder / "records" / row.name.replace(":", "-") / "records.db"
            ours = {"default": tw.build(case.computation, "default", constants=case.constants)}
            if records.exists():
                ours["tuned"] = tw.build(case.computation, db=records, constants=case.constants)
            theirs, line = earlier_kernels(Path(checkout) / "src", case, ours.get("tuned")), f"{row.name:30}"
            for which, kernel in ours.items():
                seconds, ratio, spread = compared(case, kernel, theirs[which])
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
