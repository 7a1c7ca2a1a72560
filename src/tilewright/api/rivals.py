"""The start of a tuning run: timing the forms of a program that the formula cannot tell apart."""

import time
from collections.abc import Iterable, Sequence

from tilewright.api.builder import compiling
from tilewright.ir.sizes import Sizes
from tilewright.measure import Conditions, Stopwatch
from tilewright.program import Program, compile_program
from tilewright.program.budget import Budget
from tilewright.program.choose import Chooser
from tilewright.program.forms import Rivalry, Verdicts, possible_joins
from tilewright.records.evidence import APART_SECONDS, Comparison
from tilewright.task import Task

SHARE = 0.1  # Of the budget.
LEAST_SECONDS = 1.0  # A run that cannot spare this keeps the usual form.
CLOSE = 1.05  # Tasks that are expected to take longer together than this are left apart.
TIMING_SECONDS = 0.04


class Referee:
    def __init__(self, chooser: Chooser, sizes: Sequence[Sizes], stopwatch: Stopwatch, budget: Budget) -> None:
        self._chooser, self._target, self._sizes, self._stopwatch = chooser, chooser.target, sizes, stopwatch
        seconds = budget.share(SHARE, 0, 60)
        self._deadline = time.monotonic() + (seconds if seconds >= LEAST_SECONDS else 0)

    def time_layouts(self, program: Program) -> bool:
        """Whether anything was timed, so that the program is to be chosen again."""
        rivalry = self._has_time and self._chooser.layout_rivalry(program.source, program.constants)
        return self._time([rivalry] if rivalry else [])

    def time_joins(self, program: Program) -> bool:
        """The same, from the pair that stands to gain most."""
        joins = possible_joins(program, self._target) if self._has_time else ()
        rivalries = {join.rivalry.key(self._target): join.rivalry for join in joins}.values()
        seconds = self._chooser.estimated_seconds
        hopes = {each: CLOSE * seconds(each.usual) - seconds(each.other) for each in rivalries if self._has_time}
        return self._time(each for each in sorted(hopes, key=hopes.__getitem__, reverse=True) if hopes[each] > 0)

    @property
    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _time(self, rivalries: Iterable[Rivalry]) -> bool:
        verdicts, has_timed = Verdicts(self._chooser.db, self._target), False
        for rivalry in rivalries:
            own = {tuple(sizes[x] for x in rivalry.usual.dag.sizes): sizes for sizes in self._sizes}.values()
            if self._has_time and (wanted := [sizes for sizes in own if not verdicts.is_timed(rivalry, sizes)]):
                self._time_one(rivalry, wanted, verdicts)
                has_timed = True
        return has_timed

    def _time_one(self, rivalry: Rivalry, wanted: Sequence[Sizes], verdicts: Verdicts) -> None:
        with compiling():
            artifacts = [compile_program(self._chooser.schedules(form), self._target) for form in rivalry]
        task, is_ahead = Task(rivalry.usual.source, self._target, rivalry.usual.constants), True
        for turn in range(2):
            time.sleep(APART_SECONDS if turn and is_ahead else 0)  # A win counts only if it comes again later.
            for sizes in wanted:
                usual, other = self._stopwatch.time_task(Conditions(task, {}, sizes=sizes), artifacts, TIMING_SECONDS)
                verdicts.add(rivalry, sizes, usual.samples, other.samples, time.time())
                is_ahead &= Comparison.of(other.samples, usual.samples, 0).is_win
