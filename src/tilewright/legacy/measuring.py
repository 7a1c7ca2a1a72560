"""What Ansor's and AutoTVM's tuners share: native trials as TVM's costs and error numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tilewright.errors import TargetError
from tilewright.legacy.target import Target
from tilewright.measure import Bench, Measurer
from tilewright.records import Database, Trial
from tilewright.target import why_not_runnable

_UNCHECKED_MARGIN = 1.001


class MeasureErrorNo:
    NO_ERROR, INSTANTIATION_ERROR, COMPILE_HOST, COMPILE_DEVICE, RUNTIME_DEVICE = range(5)
    WRONG_ANSWER, BUILD_TIMEOUT, RUN_TIMEOUT, UNKNOWN_ERROR = range(5, 9)


def error_number(trial: Trial) -> int:
    building = trial.error.startswith("compiling")
    return {
        "ok": MeasureErrorNo.NO_ERROR,
        "illegal": MeasureErrorNo.INSTANTIATION_ERROR,
        "wrong": MeasureErrorNo.WRONG_ANSWER,
        "timeout": MeasureErrorNo.BUILD_TIMEOUT if building else MeasureErrorNo.RUN_TIMEOUT,
        "error": MeasureErrorNo.UNKNOWN_ERROR,
    }.get(trial.status, MeasureErrorNo.COMPILE_HOST if building else MeasureErrorNo.RUNTIME_DEVICE)


def steady_seconds(trial: Trial, bench: Bench) -> float:
    """The time with the host's drift taken out. A log's lowest cost wins, so that is always a checked trial's."""
    floor = 0.0 if trial.verified else _UNCHECKED_MARGIN * (bench.incumbent.relative or 1.0)
    return max(trial.relative or 1.0, floor) * bench.baseline.timing.median


@contextmanager
def tuning_session(target: Target) -> Iterator[tuple[Measurer, Database]]:
    """Workers, and empty records: TVM's tuners know only what they are given, so a new log must get every trial."""
    machine = target.to_native()
    if reason := why_not_runnable(machine):
        raise TargetError(f"tuning runs the code, and this machine cannot: {reason}")
    with Measurer(machine) as measurer, TemporaryDirectory() as folder, Database(Path(folder, "run.db")) as db:
        yield measurer, db
