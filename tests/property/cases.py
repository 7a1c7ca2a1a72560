"""The kinds of case that the fuzzer draws: each is a definition, a schedule for it, and a way to check the two."""

from contextlib import suppress
from dataclasses import astuple
from random import Random

from property.checking import check, host
from property.definitions import random_definition
from property.networks import random_network
from property.open_sizes import check_open, random_calls
from property.schedules import random_schedule
from property.stencils import Eager, random_chain, sliding_schedule

import tilewright as tw
from tilewright.devices.cpu.lowering import CpuLowering
from tilewright.errors import DefinitionError, ScheduleError
from tilewright.ir import Dag
from tilewright.ir.sizes import expecting, requirements, unmet, with_sizes
from tilewright.schedule import Schedule, steps_from_json, steps_to_json
from tilewright.search import Choices, automatic_space, estimate
from tilewright.task import Task

STEPS = 20_000  # The interpreter gives up after so many operations.
TYPICAL_SIZES = (1, 2, 7, 16, 50, 128, 1000)
RANGES = ((0, 1), (0, 4), (0, 16), (0, 40), (2, 32), (8, None), (0, None))


class Case:
    """If a step fails, `schedule` has the steps so far."""

    with_sizes = False
    constant_share = 0.2
    choices = Choices

    def __init__(self, seed):
        self.seed, self.rng = seed, Random(seed)
        self.definition, self.dag = self._drawn()
        closed = [n for n, tensor in enumerate(self.dag.inputs) if not tensor.op.sizes]
        self.constants = [n for n in closed if self.rng.random() < self.constant_share]
        self.vector_bytes = self.rng.choice((16, 32, 32, 64))
        self.target = host(self.vector_bytes, may_round=bool(self.definition.tolerance))
        self.schedule = Schedule(self.dag.outputs)

    def draw(self):
        return random_definition(self.rng, self.with_sizes)

    def _drawn(self):
        while True:
            with suppress(DefinitionError):
                dag = Dag((definition := self.draw()).scope["tensors"])
                if bool(dag.sizes) == self.with_sizes:
                    return definition, dag

    def by_hand(self, dag):
        def plan(schedule):
            if dag is self.dag:
                self.schedule = schedule
            CpuLowering(self.target).plan(schedule, dag.outputs, ())

        return random_schedule(self.rng, dag.arguments, plan)

    def point_of_the_space(self, task):
        """A point that the tuner could measure. Others may be illegal, but the default never is."""
        space = automatic_space(task)
        for _ in range(self.rng.choice((0, 5, 5, 5))):
            with suppress(ScheduleError):
                schedule = space(self.choices(random=self.rng))
                estimate(task, schedule)
                return schedule
        schedule = space(Choices())
        estimate(task, schedule)
        return schedule

    def fails(self, schedule, failure):
        try:
            self.check(schedule)
        except Exception as error:
            return type(error) is type(failure)
        return False

    def shrink(self, failure):
        """Drop every step that the failure does not need."""
        steps = list(self.schedule.steps)
        for position in reversed(range(len(steps))):
            fewer = steps[:position] + steps[position + 1 :]
            with suppress(ScheduleError):
                steps = fewer if self.fails(Schedule.replay(self.dag.outputs, fewer), failure) else steps
        self.schedule = Schedule.replay(self.dag.outputs, steps)


class FixedCase(Case):
    def run(self):
        self.task = Task(self.dag, self.target, frozenset(self.constants))
        self.schedule = self.point_of_the_space(self.task) if self.rng.random() < 0.2 else self.by_hand(self.dag)
        self.check(self.task.schedule(self.schedule.steps))
        if self.rng.random() < 0.05:
            self._check_round_trips()

    def check(self, schedule):
        steps = STEPS if self.dag.flops < STEPS // 3 else 0
        check(self.dag.arguments, schedule, self.constants, self.vector_bytes, self.seed, steps)

    def _check_round_trips(self):
        scope = {}
        exec(self.schedule.to_python(), scope)
        task = Task.from_json(self.task.to_json())
        assert task.key == self.task.key
        rebuilt = scope["schedule"](list(task.dag.arguments))
        check(task.dag.arguments, rebuilt, self.constants, self.vector_bytes, self.seed, steps=0)
        assert rebuilt.steps == self.schedule.steps == steps_from_json(steps_to_json(rebuilt.steps))
        str(rebuilt), str(task.dag)

    def script(self):
        return (
            "from property.checking import check\nfrom tilewright import te\n"
            f"\n{self.definition.body}\n\n{self.schedule.to_python()}\n"
            f"check(tensors, schedule(tensors), {self.constants}, {self.vector_bytes}, seed={self.seed})\n"
        )


class OpenCase(Case):
    """It goes through `tw.build`, and so also checks cuts, layouts and what a call requires of its sizes."""

    with_sizes = True
    constant_share = 0.4
    shares = {"whole": 60, "by task": 28, "default": 12}

    def run(self):
        self.calls = random_calls(self.rng, self.definition)
        match self.rng.choices(list(self.shares), self.shares.values()):
            case ["whole"]:
                self.schedule = self.by_hand(self.dag)
            case ["by task"]:
                self.schedule = self._by_task()
            case _:
                self.schedule = "default"
        return self.check(self.schedule)

    def _by_task(self):
        """Some tasks get further schedules, for ranges of their sizes."""
        program = tw.partition(self.definition.tensors, constants=[self.dag.inputs[n] for n in self.constants])
        for number, part in enumerate(program.tasks):
            program.schedules[number] = self._for_task(part)
            while part.extents and self.rng.random() < 0.2:
                ranges = tuple(self.rng.choice(RANGES) for _ in part.extents)
                program.cases[number].append((ranges, self._for_task(part)))
        return program

    def _for_task(self, part):
        """Mostly a point of the space that the task has at some other typical sizes."""
        if self.rng.random() < 0.15:
            return self.by_hand(part.dag)
        typical = {size: max(self.rng.choice(TYPICAL_SIZES), size.lo) for size in part.dag.sizes}
        typical = {} if unmet(requirements(part.dag), typical) else typical
        task = Task(with_sizes(part.dag, expecting(part.dag, typical)), self.target, part.constants)
        return Schedule.replay(part.dag.outputs, self.point_of_the_space(task).steps)

    def check(self, schedule):
        return check_open(self.definition, schedule, self.calls, self.constants, self.vector_bytes, self.seed)

    def shrink(self, failure):
        """In a program, every schedule that the failure does not need gives way to plain loops."""
        if isinstance(program := self.schedule, Schedule):
            super().shrink(failure)
        for number, part in enumerate(getattr(program, "tasks", ())):
            for kept, plainest in ((program.cases, []), (program.schedules, Schedule(part.dag.outputs))):
                before, kept[number] = kept[number], plainest
                if before and not self.fails(program, failure):
                    kept[number] = before

    def script(self):
        declarations, body, *others = astuple(self.definition)
        schedule = 'schedule = lambda _: "default"' if self.schedule == "default" else self.schedule.to_python()
        tensors = 'definition.scope["tensors"]' if isinstance(self.schedule, Schedule) else "definition.tensors"
        return (
            "from property.definitions import Definition\nfrom property.open_sizes import check_open\n\n"
            f'source = """\n{declarations}\n""", """\n{body}\n"""\n'
            f"definition = Definition(*source, {', '.join(map(repr, others))})\n\n{schedule}\ncalls = {self.calls}\n"
            f"check_open(definition, schedule({tensors}), calls, {self.constants}, {self.vector_bytes}, {self.seed})\n"
        )


class NetworkCase(OpenCase):
    constant_share = 0.9
    shares = {"by task": 70, "default": 30}

    def draw(self):
        return random_network(self.rng)


class Sliding:
    choices = Eager
    constant_share = 0

    def draw(self):
        return random_chain(self.rng, self.with_sizes)

    def by_hand(self, dag):
        return sliding_schedule(self.rng, dag.arguments)


class FixedChainCase(Sliding, FixedCase):
    pass


class OpenChainCase(Sliding, OpenCase):
    pass
