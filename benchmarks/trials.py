"""Trials a second, and the memory of the tuner with its workers, on kernels from microseconds to seconds."""

import argparse
import resource
import tempfile
from collections import Counter
from pathlib import Path

import tilewright as tw
from tilewright import ops, te
from tilewright.records import Database


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[32, 416], help="of square matrix products")
    parser.add_argument("--seconds", type=float, default=15)
    options = parser.parse_args()
    for size in options.sizes:
        a, b = te.placeholder((size, size), name="A"), te.placeholder((size, size), name="B")
        with tempfile.TemporaryDirectory() as folder, Database(Path(folder, "records.db")) as db:
            result = tw.tune([a, b, ops.matmul(a, b)], seconds=options.seconds, db=db.path, progress=False)
            outcomes = Counter(trial.status for trial in db.trials(result.tasks[0].task))
        tuner, worker = (
            resource.getrusage(who).ru_maxrss >> 10 for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        )
        print(f"{size}³ at {result.best}: {result.trials / result.seconds:.1f} trials/s for {result.seconds:.1f} s")
        print(f"    {dict(outcomes)}; peak memory {tuner} MB in the tuner and {worker} MB in the largest worker")


if __name__ == "__main__":
    main()
