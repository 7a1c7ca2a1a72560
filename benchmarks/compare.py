"""Tilewright against NumPy, PyTorch, ONNX Runtime, OpenVINO, Numba, Halide and MetaSchedule.

    compare.py                        tune and time every row that has no result yet
    compare.py conv2d minilm --again  measure these rows anew
    compare.py operators --seconds 0  a quick look at the default schedules; nothing is stored
    compare.py --retime               time the last tunings' records again, with today's code generator

A name is a suite (operators, kernels, pipelines, models, tuners) or the start of a row's name, such as matmul:512.
`page.py` then writes the results into docs/performance.md.
"""

import argparse
import os
import sys
import traceback
from dataclasses import replace
from pathlib import Path

# OpenBLAS reads this as it loads. Its idle threads then spin for some 7 ms and not 100, which shortens our pauses.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "24"
sys.path.append(str(Path(__file__).parents[1] / "tests"))

from suite import FOLDER, contest, figures, libraries, metaschedule
from suite.results import TUNER, Result, Results
from suite.rows import BUDGETS, ROWS, Row

import tilewright as tw
from tilewright.records.timing import format_seconds

ROUNDS, QUICK_ROUNDS = 11, 3
HEADER = f"{'':30}{'ours':>9}{'ceiling':>12}  {'fastest peer':22}{'untuned':>13}{'tuned':>13}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[*BUDGETS, "tuners"], help="suites or rows; by default, all")
    parser.add_argument("--seconds", type=float, help="of tuning for each row; by default 15 to 60, by suite")
    parser.add_argument("--again", action="store_true", help="also measure the rows that have a result")
    parser.add_argument("--retime", action="store_true", help="take the stored records instead of tuning")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="for results and records (%(default)s)")
    options = parser.parse_args()
    if unknown := [name for name in options.names if not any(selects(name, row) for row in ROWS)]:
        parser.error(f"nothing is called {unknown[0]!r}. The rows are {' '.join(row.name for row in ROWS)}")
    rows = [row for row in ROWS if any(selects(name, row) for name in options.names)]

    libraries.prepare()
    machine = contest.machine_facts()  # now, while no peer has threads that could lower the ceilings
    results, shown, failed = Results(options.folder / "results.json"), [], []
    print(f"{machine['machine']}, {machine['ceilings']['flops'] / 1e9:.0f} GFLOP/s at most\n{HEADER}", flush=True)
    for row in rows:
        try:
            result = quick_look(row) if options.seconds == 0 else stored_or_measured(row, results, options)
        except Exception:  # one bad row must not end an hour's run
            print(f"{row.name:30}failed\n{traceback.format_exc(limit=-3)}", flush=True)
            failed.append(row.name)
        else:
            print(line(result), flush=True)
            shown.append(result)
    for suite in dict.fromkeys(result.suite for result in shown):
        print(summary(suite, [result for result in shown if result.suite == suite]))
    if failed:
        sys.exit(f"failed: {' '.join(failed)}")


def selects(name: str, row: Row) -> bool:
    return row.name in metaschedule.ROWS if name == "tuners" else name == row.suite or row.name.startswith(name)


def quick_look(row: Row) -> Result:
    return contest.compete(row.suite, row.name, row.make(), None, QUICK_ROUNDS, screenings=0)


def stored_or_measured(row: Row, results: Results, options: argparse.Namespace) -> Result:
    seconds, stored = options.seconds or BUDGETS[row.suite], results.rows.get(row.name)
    if "tuners" in options.names and row.name in metaschedule.ROWS:
        metaschedule.tune_once(row.name, options.folder)
    has_rival = metaschedule.is_tuned(row.name, options.folder)
    is_tuned = stored is not None and (options.retime or (stored.seconds == seconds and not options.again))
    if is_tuned and not (options.retime or stored.busy or (has_rival and TUNER not in stored.samples)):
        return stored

    case, records = row.make(), options.folder / "records" / row.name.replace(":", "-")
    if has_rival:
        case = replace(case, peers=[*case.peers, metaschedule.peer(row.name, options.folder, case)])
    if is_tuned:
        kernel = tw.build(case.computation, db=records / "records.db", constants=case.constants)
        seconds, trials = stored.seconds, stored.trials
    else:
        results.drop(row.name)  # its records are about to go
        tuned = contest.tune(case.computation, seconds, records, constants=case.constants)
        kernel, trials = tuned.kernel, tuned.trials
        if row.suite == "models":  # the search sees only the tasks, so their sum should be near the whole
            parts = format_seconds(sum(task.count * task.best.median for task in tuned.tasks))
            print(f"{row.name}: {len(tuned.tasks)} tasks add up to {parts}, and the whole takes {tuned.best}")
    result = contest.compete(row.suite, row.name, case, kernel, ROUNDS, screenings=2)
    results.add(replace(result, seconds=seconds, trials=trials))
    results.note(**contest.machine_facts(), versions=libraries.versions(), order=[each.name for each in ROWS])
    return results.rows[row.name]


def line(result: Result) -> str:
    text = f"{result.name:30}{format_seconds(result.median(result.ours)):>9}{result.share:5.0%} {result.ceiling:6}  "
    text += f"{result.fastest:13}{format_seconds(result.median(result.fastest)):>9}"
    for ours in [who for who in ("untuned", "tuned") if who in result.samples]:
        text += "{:7.2f}x ±{:3.0%}".format(*result.speedup(ours))
    if result.trials:
        text += f"  {result.trials} trials"
    if TUNER in result.samples:
        text += f", {result.speedup(result.ours, TUNER)[0]:.2f}x {TUNER}"
    if result.unsteady:
        text += f"  (unsteady: {', '.join(result.unsteady)})"
    return text + (f"  (busy: others used {result.busy_cores:.1f} cores)" if result.busy else "")


def summary(suite: str, results: list[Result]) -> str:
    parts = []
    for ours in dict.fromkeys(["untuned", results[0].ours]):
        parts.append("{} {:.2f}x (least {:.2f}x)".format(ours, *figures.mean_and_least(results, ours)))
    return f"{suite}, geometric mean of {len(results)}: {', '.join(parts)}"


if __name__ == "__main__":
    main()
