"""One tuning run, from the building of the default to the timing of the whole."""

import functools
import time
import warnings
from collections.abc import Sequence

from tilewright.api.contest import Contest, Entrant, Outcome, Pair
from tilewright.api.planning import Piece, Plan
from tilewright.api.results import SizeResult, TaskResult, TuneResult
from tilewright.api.status_line import StatusLine
from tilewright.api.workload import Workload
from tilewright.compiler import compile_schedule
from tilewright.display import counted
from tilewright.ir.sizes import Sizes
from tilewright.measure import Measurer
from tilewright.program import ProgramSchedule
from tilewright.program.budget import Budget
from tilewright.program.choose import schedule_of
from tilewright.program.extents import serving
from tilewright.program.job import Job, Search
from tilewright.program.scheduler import TaskScheduler
from tilewright.records import Candidate, Database, Timing, format_seconds
from tilewright.runtime import Artifact

CEILINGS_FROM_SECONDS = 5.0  # A shorter run cannot spare the time to measure them.
BUILD_MARGIN = 1.2  # Tuned schedules tend to be unrolled further than default ones.
NAIVE_SECONDS = 0.3
TASK_SECONDS = 0.15


class Run:
    """It is told what to tune, for how long, where to measure, and where to show its progress."""

    def __init__(self, workload: Workload, budget: Budget, measurer: Measurer, status: StatusLine) -> None:
        self._workload, self._budget, self._measurer, self._status = workload, budget, measurer, status
        self._curve = [(0.0, 1.0)]  # Seconds, and the whole's time as a fraction of the default's.

    def tune(self, search: Search, db: Database) -> TuneResult:
        self._show("building")
        start, workload = time.monotonic(), self._workload
        plan = Plan(workload, search, db)
        jobs, contest = plan.jobs, Contest(workload, plan, self._measurer.stopwatch, self._budget, db)
        build_seconds = time.monotonic() - start + (workload.default[1] if workload.default else 0)
        interrupted = bool(jobs) and self._search(jobs, contest, BUILD_MARGIN * build_seconds)
        self._measurer.close()
        if not interrupted and self._budget.went_unused and not all(job.exhausted for job in jobs):
            message = "no schedule was tried: starting up and timing the default took the budget; give more seconds"
            warnings.warn(message, stacklevel=4)

        self._show("timing")
        return self._result(plan, contest.decide(in_haste=interrupted), interrupted)

    def _search(self, jobs: list[Job], contest: Contest, build_seconds: float) -> bool:
        """Returns whether Ctrl-C cut the search short."""
        budget = self._budget

        def changed(job: Job) -> None:
            if not any(other.is_open for other in jobs):
                return
            default, best = scheduler.totals()
            _, last_fraction = self._curve[-1]
            if self._workload.program.cuts:  # What its tasks gain alone, the whole need not.
                self._show(job.part.name, f"tasks alone {default / best:.2f}x the default, ")
                return
            if best / default != last_fraction:
                self._curve.append((budget.elapsed, best / default))
            self._show(job.part.name, f"best {format_seconds(best)} ({default / best:.2f}x the default), ")

        def seconds_afterwards() -> float:
            default, _ = scheduler.totals()
            return build_seconds + contest.seconds(default)

        scheduler = TaskScheduler(jobs, self._measurer, budget, changed)
        try:
            # They serve only to choose between tasks.
            if len(jobs) > 1 and budget.trials > 0 and budget.seconds >= CEILINGS_FROM_SECONDS:
                scheduler.ceilings = self._measurer.stopwatch.ceilings(self._workload.target)
            scheduler.run(seconds_afterwards)
            return False
        except KeyboardInterrupt:
            pass  # Leaving this block lets go of the requests that were under way.
        scheduler.wind_up()
        return True

    def _show(self, activity: str, standing: str = "") -> None:
        facts = standing + counted(self._budget.trials_spent, "trial")
        if (left := self._budget.seconds_left) is not None:
            facts += f", {left:.0f} s left"
        self._status.draw(self._budget.fraction, facts, activity, always=not standing)

    def _result(self, plan: Plan, outcome: Outcome, interrupted: bool) -> TuneResult:
        workload, stopwatch = self._workload, self._measurer.stopwatch
        naive_kernel = functools.cache(lambda: workload.kernel(ProgramSchedule(workload.program)))

        def at(sizes: Sizes, pair: Pair) -> SizeResult:
            return SizeResult(
                sizes=workload.labelled(sizes),
                default=pair.default,
                best=pair.best,
                _time_naive=lambda: workload.time([naive_kernel()], sizes, stopwatch, NAIVE_SECONDS)[0],
            )

        wholes = list(map(at, workload.sizes, outcome.timings))
        default, best = (Timing.total(timings) for timings in zip(*outcome.timings, strict=True))
        compiled: dict[object, Artifact] = {}
        tasks = tuple(self._task_result(piece, plan, outcome.winner, wholes, compiled) for piece in plan.pieces)
        seconds = self._budget.elapsed
        # A lead that did not last was never the whole's time.
        history = [(when, max(fraction * default.median, best.median)) for when, fraction in self._curve]
        history.append((seconds, best.median))
        return TuneResult(
            kernel=outcome.winner.kernel,
            schedule=outcome.winner.schedule.simplest(),
            trials=self._budget.trials_spent,
            seconds=seconds,
            target=workload.target,
            default=default,
            best=best,
            sizes=tuple(wholes) if workload.program.dag.call_sizes else (),
            tasks=tasks,
            history=tuple(history),
            interrupted=interrupted,
            rejected=outcome.rejected,
            _time_naive=lambda: Timing.total([whole.naive for whole in wholes]),
            _stopwatch=stopwatch,
            _measure_error=functools.partial(workload.error_of, outcome.winner.kernel),
            _calls=functools.partial(workload.calls_of, outcome.winner.kernel),
        )

    def _task_result(
        self, piece: Piece, plan: Plan, winner: Entrant, wholes: Sequence[SizeResult], compiled: dict[object, Artifact]
    ) -> TaskResult:
        """`compiled` is for all the tasks, as one schedule's code serves several sizes."""
        conditions, stopwatch = piece.conditions, self._measurer.stopwatch  # It keeps nothing else of the run alive.
        workload, copy, job = self._workload, piece.copy, piece.job

        def artifact(candidate: Candidate) -> Artifact:
            if (key := (conditions.task.key, candidate.identity)) not in compiled:
                compiled[key] = compile_schedule(*candidate.apply(conditions.task))
            return compiled[key]

        def time_in_turns(*candidates: Candidate) -> tuple[Timing, Timing]:
            """The first one's time and the last one's."""
            distinct = {candidate.identity: candidate for candidate in candidates}.values()
            timings = stopwatch.time_task(conditions, list(map(artifact, distinct)), TASK_SECONDS)
            return timings[0], timings[-1]

        default = serving(plan.defaults.cases(copy.original), copy.point)
        chosen = winner.candidate(copy.original, copy.sizes)
        whole = None if workload.program.cuts else wholes[workload.sizes.index(piece.sizes[0])]
        known = job.timings_of(chosen) if job.part is copy else None
        return TaskResult(
            name=copy.name,
            nodes=tuple(copy.nodes),
            count=workload.visits(copy, piece.sizes[0]),
            sizes=tuple(filter(None, map(workload.labelled, piece.sizes))),
            task=copy.task(workload.target),
            schedule=schedule_of(chosen, conditions.task),
            trials=job.trials if job.part is copy else 0,
            _earlier_trials=job.experience - job.trials,
            _cold_bytes=conditions.cold_bytes,
            _known=(whole.default, whole.best) if whole else known,
            _time_both=functools.partial(time_in_turns, default, chosen),
            _time_naive=lambda: whole.naive if whole else time_in_turns(Candidate())[0],
        )
