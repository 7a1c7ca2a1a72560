"""The long form of the fault tests: `make faults`."""

import argparse
import itertools
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from faults.kills import random_plan, run_with_kills
from faults.readers import READERS, run_case

RUNS_ON_ONE_DATABASE = 4


def kill_campaign(folder, first, kills):
    hits, failures = Counter(), 0
    for seed in itertools.count(first):
        if hits.total() + failures >= kills:
            break
        try:
            hits += run_with_kills(folder / f"{seed // RUNS_ON_ONE_DATABASE}.db", random_plan(seed), seed)
        except Exception:
            failures += 1
            print(f"seed {seed}: {traceback.format_exc()}", flush=True)
    print(f"{hits['tuner']} tuners and {hits['worker']} workers killed in {seed - first} runs: {failures} failed")
    return failures


def reader_campaign(first, cases):
    failures = 0
    for reader in READERS:
        endings = Counter()
        for seed in range(first, first + cases):
            try:
                endings[run_case(reader, seed)] += 1
            except Exception:
                endings["failed"] += 1
                print(f"{reader.__name__}, seed {seed}: {traceback.format_exc()}")
        print(f"{reader.__name__}: {dict(endings)}", flush=True)
        failures += endings["failed"]
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--cases", type=int, default=2000, help="damaged inputs for each reader")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        failures = kill_campaign(Path(folder), options.first, options.kills)
    raise SystemExit(failures + reader_campaign(options.first, options.cases) > 0)


if __name__ == "__main__":
    main()
