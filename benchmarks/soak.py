"""One long tuning run of a task with a large space and quick trials: does its memory stay flat?

The tuner runs in a process of its own, and this one samples the resident memory of it and of its workers.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

import tilewright as tw
from tilewright import ops, te
from tilewright.records import Database

INTERVALS = 15
SAMPLES = 40  # In each interval.


def tune(path: Path, seconds: float, threads: int) -> None:
    x = te.placeholder((24, 40), name="x")
    first, second = te.placeholder((40, 56), name="first"), te.placeholder((56, 48), name="second")
    y = ops.matmul(ops.matmul(x, first), second)
    print(tw.tune([x, first, second, y], seconds=seconds, db=path, threads=threads, progress=False))


def resident_megabytes(tuner: psutil.Process) -> tuple[float, float]:
    """The tuner's, and that of all the processes."""
    own = tuner.memory_info().rss
    return own / 1e6, (own + sum(child.memory_info().rss for child in tuner.children(recursive=True))) / 1e6


def stored_trials(path: Path) -> int:
    with Database(path) as db:
        return sum(db.count(task) for task in db.tasks())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    seconds = 60 * options.minutes
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "records.db")
        run = multiprocessing.get_context("spawn").Process(target=tune, args=(path, seconds, options.threads))
        run.start()
        tuner, start = psutil.Process(run.pid), time.monotonic()
        print("minute   trials   tuner MB   all processes MB: median, most")
        for interval in range(1, INTERVALS + 1):
            samples = []
            while run.is_alive() and time.monotonic() < start + interval * seconds / INTERVALS:
                with suppress(psutil.NoSuchProcess):  # Workers are replaced now and then.
                    samples.append(resident_megabytes(tuner))
                run.join(seconds / INTERVALS / SAMPLES)
            if samples:
                own, whole = zip(*samples, strict=True)
                print(
                    f"{(time.monotonic() - start) / 60:6.1f} {stored_trials(path):8} {statistics.median(own):10.1f} "
                    f"{statistics.median(whole):26.1f} {max(whole):5.1f}",
                    flush=True,
                )
        run.join()
        raise SystemExit(run.exitcode)


if __name__ == "__main__":
    main()
