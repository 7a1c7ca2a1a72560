"""From a definition to a kernel, by the options that `tw.build` was given."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Literal

from tilewright.api.definition import Definition
from tilewright.compiler import plain_loops
from tilewright.errors import ScheduleError, needing_memory
from tilewright.forking import delaying_forks
from tilewright.frontend import Model
from tilewright.graph.layout.stages import Wish, checked_wish, resolve_layouts
from tilewright.loading import load_artifact
from tilewright.lower import format_function
from tilewright.machine import Target
from tilewright.program import Program, ProgramSchedule, compile_program
from tilewright.program.choose import Chooser, Preference, default_program, no_preference, schedule_program
from tilewright.program.link import link, lower_tasks
from tilewright.records import Database
from tilewright.runtime import Kernel
from tilewright.schedule import Schedule
from tilewright.schedule.carrying import carried
from tilewright.target import resolve_target

Wanted = Schedule | ProgramSchedule | Literal["naive", "default"] | None
Path = str | os.PathLike[str]

_preference: ContextVar[Preference] = ContextVar("preference", default=no_preference)


@contextmanager
def preferring(preference: Preference) -> Iterator[None]:
    """Inside it, a build with no `schedule=` asks `preference` for each task's schedule before it reads the records.

    Code that is made at a later call, or in another thread, has the preference of the place where it was built.
    """
    token = _preference.set(preference)
    try:
        yield
    finally:
        _preference.reset(token)


@contextmanager
def compiling(purpose: str = "to build the kernel") -> Iterator[None]:
    """Covers each way into the compiler: no thread forks meanwhile, and a lack of memory says what it was for."""
    with needing_memory(purpose), delaying_forks():
        yield


@dataclass(frozen=True)
class Builder:
    """With no schedule `wanted`, each task's comes from `preference`, the records in `db` or its defaults."""

    target: Target
    db: Path
    preference: Preference
    wanted: Wanted
    layouts: Wish

    @staticmethod
    def checked(
        target: str | Target | None, threads: int | None, db: Path | None, schedule: Any = None, layouts: Any = "auto"
    ) -> Builder:
        """From a user's options. Whatever they leave to the surroundings is settled now, not when code is made."""
        is_by_hand = isinstance(schedule, Schedule | ProgramSchedule)
        is_named = isinstance(schedule, str) and schedule in ("naive", "default")
        if not (is_by_hand or is_named or schedule is None):
            raise ScheduleError(f"schedule must be None, 'naive', 'default' or a Schedule, not {schedule!r}")
        if checked_wish(layouts) != "auto" and is_by_hand:
            raise ScheduleError("a schedule brings its own layouts; give layouts= to tw.partition, or leave it out")
        return Builder(resolve_target(target, threads), Database(db).path, _preference.get(), schedule, layouts)

    @compiling()
    def kernel(self, definition: Definition, from_nearest: bool = False) -> Kernel:
        schedule = self._schedule(definition, definition.task(self.target).constants, from_nearest)
        return compile_kernel(definition, schedule, self.target)

    def model_kernel(self, model: Model) -> Kernel:
        """With every size open that the model leaves so."""
        return self.kernel(Definition.of_formulas(model.specialize()))

    def loops(self, definition: Definition, constants: frozenset[int]) -> str:
        schedule = self._schedule(definition, constants)
        return format_function(link(schedule.program, lower_tasks(schedule, self.target, plain_loops)))

    def _schedule(self, definition: Definition, constants: frozenset[int], nearest: bool = False) -> ProgramSchedule:
        dag = definition.dag
        if isinstance(self.wanted, ProgramSchedule):
            return self.wanted.carried_to(dag, constants)
        if isinstance(self.wanted, Schedule):
            return ProgramSchedule(Program(dag, constants, ()), [_carried_to(definition, self.wanted)])
        if self.wanted == "naive":
            return ProgramSchedule(Program(dag, constants, layouts=resolve_layouts(dag, self.layouts)))
        if self.wanted == "default":
            return schedule_program(default_program(dag, constants, self.target, self.layouts), self.target)
        with Database(self.db) as db:
            chooser = Chooser(self.target, db, self.preference)
            return chooser.schedules(chooser.program(dag, constants, self.layouts), nearest)


def compile_kernel(definition: Definition, schedule: ProgramSchedule, target: Target) -> Kernel:
    artifact = compile_program(schedule, target)
    parameters = list(artifact.parameters)  # The arguments come first.
    for position, own in enumerate(definition.parameters.values()):
        parameters[position] = replace(parameters[position], name=own.name, size=own.size)
    listings = {**artifact.listings, "schedule": schedule.simplest().to_python, "dag": definition.dag.__str__}
    requirements = (*definition.requirements, *definition.limits)
    artifact = replace(artifact, parameters=tuple(parameters), listings=listings, requirements=requirements)
    return load_artifact(artifact, definition.arrays)


def _carried_to(definition: Definition, schedule: Schedule) -> Schedule:
    """A copy. Lowering refuses one that was made for other tensors."""
    if all(op.output() in definition.copies for op in schedule.outputs):
        return carried(schedule, definition.copies)
    return own_copy(schedule)


def own_copy(schedule: Schedule) -> Schedule:
    """So that the user is free to change theirs afterwards."""
    copy = Schedule.replay(schedule.outputs, schedule.steps)
    copy.arguments = schedule.arguments
    return copy
