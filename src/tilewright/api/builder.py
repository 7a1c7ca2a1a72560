"""From a definition to a kernel, by the options that `tw.build` was given."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from tilewright.api.cached import cached_kernel
from tilewright.collecting import collecting_rarely
from tilewright.devices import device_of
from tilewright.errors import ScheduleError, needing_memory
from tilewright.forking import delaying_forks
from tilewright.frontend import Model
from tilewright.machine import Target
from tilewright.records.connection import database_path
from tilewright.runtime import Kernel
from tilewright.target import resolve_target

if TYPE_CHECKING:  # A model whose kernel is in the cache needs none of the compiler.
    from tilewright.api.definition import Definition
    from tilewright.graph.layout.stages import Wish
    from tilewright.ir import Dag
    from tilewright.program import ProgramSchedule
    from tilewright.program.choose import Preference
    from tilewright.schedule import Schedule

Wanted: TypeAlias = "Schedule | ProgramSchedule | Literal['naive', 'default'] | None"
Path = str | os.PathLike[str]

_preference: ContextVar[Preference | None] = ContextVar("preference", default=None)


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
    with needing_memory(purpose), delaying_forks(), collecting_rarely():
        yield


@dataclass(frozen=True)
class Builder:
    """With no schedule `wanted`, each task's comes from `preference`, the records in `db` or its defaults."""

    target: Target
    db: Path
    preference: Preference | None
    wanted: Wanted
    layouts: Wish

    @staticmethod
    def checked(
        target: str | Target | None, threads: int | None, db: Path | None, schedule: Any = None, layouts: Any = "auto"
    ) -> Builder:
        """From a user's options. Whatever they leave to the surroundings is settled now, not when code is made."""
        if schedule is not None or not (isinstance(layouts, str) and layouts == "auto"):
            _check_wishes(schedule, layouts)
        return Builder(resolve_target(target, threads), database_path(db), _preference.get(), schedule, layouts)

    @property
    def takes_open_sizes(self) -> bool:
        return device_of(self.target).takes_open_sizes(self.target)

    @property
    def is_by_hand(self) -> bool:
        return not isinstance(self.wanted, str | None)

    @compiling()
    def kernel(self, definition: Definition, from_nearest: bool = False) -> Kernel:
        from tilewright.api.compilation import compile_kernel

        schedule = self._schedule(definition, definition.task(self.target).constants, from_nearest)
        return compile_kernel(definition, schedule, self.target, is_cached=True)

    def model_kernel(self, model: Model) -> Kernel:
        """With every size open that the model leaves so."""

        def build() -> Kernel:
            from tilewright.api.definition import Definition

            return self.kernel(Definition.of_formulas(model.formulas()))

        if self.is_by_hand or self.preference:
            return build()
        layouts = self.layouts if isinstance(self.layouts, str) else list(self.layouts.items())
        return cached_kernel(model, self.target, os.fspath(self.db), [self.wanted, layouts], build)

    def is_tuned(self, dag: Dag, at_any_sizes: bool = False) -> bool:
        """Whether a run on this whole definition, or `at_any_sizes` on something like a part of it, left records."""
        if not os.path.exists(self.db):
            return False
        from tilewright.program.choose import Chooser, no_preference
        from tilewright.program.recorded import approved_records, program_key
        from tilewright.records import Database

        with Database(self.db) as db:
            program = Chooser(self.target, db, self.preference or no_preference).program(dag, (), self.layouts)
            if at_any_sizes:
                return any(db.relatives(part.task(self.target)) for part in program.tunable)
            was_timed = len(program.tunable) == 1 or db.wholes(program_key(program, self.target), self.target)
            return bool(was_timed and approved_records(program, self.target, db))

    def was_searched(self, dag: Dag, constants: Collection[int]) -> bool:
        from tilewright.program.choose import Chooser, no_preference
        from tilewright.program.recorded import was_searched
        from tilewright.records import Database

        with Database(self.db) as db:
            program = Chooser(self.target, db, self.preference or no_preference).program(dag, constants, self.layouts)
            return was_searched(program, self.target, db)

    def loops(self, definition: Definition, constants: frozenset[int]) -> str:
        from tilewright.api.compilation import loops_of

        return loops_of(self._schedule(definition, constants), self.target)

    def _schedule(self, definition: Definition, constants: frozenset[int], nearest: bool = False) -> ProgramSchedule:
        from tilewright.api.compilation import carried_to
        from tilewright.graph.layout.stages import resolve_layouts
        from tilewright.program import Program, ProgramSchedule
        from tilewright.program.choose import Chooser, Defaults, no_preference
        from tilewright.records import Database
        from tilewright.schedule import Schedule

        dag = definition.dag
        if isinstance(self.wanted, ProgramSchedule):
            return self.wanted.carried_to(dag, constants)
        if isinstance(self.wanted, Schedule):
            return ProgramSchedule(Program(dag, constants, ()), [carried_to(definition, self.wanted)])
        if self.wanted == "naive":
            return ProgramSchedule(Program(dag, constants, layouts=resolve_layouts(dag, self.layouts)))
        if self.wanted == "default":
            defaults = Defaults(self.target)
            return defaults.schedules(defaults.program(dag, constants, self.layouts))
        with Database(self.db) as db:
            chooser = Chooser(self.target, db, self.preference or no_preference)
            return chooser.schedules(chooser.program(dag, constants, self.layouts), nearest)


def _check_wishes(schedule: object, layouts: object) -> None:
    from tilewright.graph.layout.stages import checked_wish
    from tilewright.program import ProgramSchedule
    from tilewright.schedule import Schedule

    is_by_hand = isinstance(schedule, Schedule | ProgramSchedule)
    is_named = isinstance(schedule, str) and schedule in ("naive", "default")
    if not (is_by_hand or is_named or schedule is None):
        raise ScheduleError(f"schedule must be None, 'naive', 'default' or a Schedule, not {schedule!r}")
    if checked_wish(layouts) != "auto" and is_by_hand:
        raise ScheduleError("a schedule brings its own layouts; give layouts= to tw.partition, or leave it out")
