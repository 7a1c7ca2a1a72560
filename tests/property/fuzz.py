"""Random definitions under random schedules, compared with the reference: `make fuzz`.

    PYTHONPATH=tests python -m property.fuzz [--first SEED] [--cases N]

A failure is printed as a script. After a crash, the last seed on the progress line is the cause.
"""

import argparse
import faulthandler
import gc
import sys
import time
import traceback
from contextlib import nullcontext, suppress
from random import Random

import numpy as np
from property.accuracy import check_long_sum, check_wild_convolution
from property.checking import assert_same, check, expected, host, short_blocks
from property.definitions import random_definition, random_inputs
from property.interpreter import TooLong, interpret
from property.schedules import random_schedule

from tilewright.devices.cpu.lowering import CpuLowering
from tilewright.errors import CallError, DefinitionError, ScheduleError
from tilewright.ir import Dag
from tilewright.lower import format_function
from tilewright.schedule import Schedule, steps_from_json, steps_to_json
from tilewright.search import Choices, automatic_space, estimate
from tilewright.task import Task

STEPS = 20_000  # The interpreter gives up after so many operations.


def _reads(dag):
    return [(op.name, {tensor.name for tensor in op.input_tensors}) for op in dag.ops]


class Case:
    def __init__(self, seed):
        self.seed, self.rng = seed, Random(seed)
        symbolic = self.rng.random() < 0.08
        while True:
            self.definition = random_definition(self.rng, symbolic)
            with suppress(DefinitionError, CallError):
                self.tensors = self.definition.concrete()
                self.dag = Dag(self.tensors)
                # Steps go by position, and fixing a size can fold away a read, and with it a stage.
                if _reads(self.dag) == _reads(Dag(self.definition.tensors)):
                    break
        self.constants = [n for n in range(len(self.dag.inputs)) if self.rng.random() < 0.2]
        self.steps = STEPS if self.dag.flops < STEPS // 3 else 0
        self.vector_bytes = self.rng.choice((16, 32, 32, 64))
        self.task = Task(self.dag, host(self.vector_bytes), frozenset(self.constants))
        self.schedule = Schedule(self.definition.tensors)

    def _plan(self, schedule):
        self.schedule = schedule
        outputs = [tensor for tensor in self.definition.tensors if tensor.op in schedule.outputs]
        CpuLowering(self.task.target).plan(schedule, outputs, ())

    def run(self):
        if not self.definition.sizes and self.rng.random() < 0.2:
            self.schedule = self._point_of_the_space()
        else:
            self.schedule = random_schedule(self.rng, self.definition.tensors, self._plan)
        if self.definition.sizes:
            self._check_symbolic_loops()
        self.check(self.schedule.steps)
        if self.rng.random() < 0.05:
            self._check_round_trips()

    def _point_of_the_space(self):
        """A point that the tuner could measure. Others may be illegal, but the default never is."""
        space = automatic_space(self.task)
        for _ in range(self.rng.choice((0, 5, 5, 5))):
            with suppress(ScheduleError):
                schedule = space(Choices(random=self.rng))
                estimate(self.task, schedule)
                return schedule
        schedule = space(Choices())
        estimate(self.task, schedule)
        return schedule

    def check(self, steps):
        return check(self.tensors, self.task.schedule(steps), self.constants, self.vector_bytes, self.seed, self.steps)

    def _check_symbolic_loops(self):
        function = CpuLowering(self.task.target).build(Dag(self.definition.tensors), self.schedule)
        format_function(function)
        loads = [load for op in self.dag.ops for formula in op.formulas for load in formula.loads]
        ranges = [axis.extent for op in self.dag.ops for axis in getattr(op, "reduce_axis", ())]
        if any(part.reads_data for part in (*ranges, *(subscript for load in loads for subscript in load.args))):
            return  # Indices that come from data are clamped only once the sizes are known.
        inputs = random_inputs(self.seed, self.tensors)
        with suppress(TooLong), np.errstate(all="ignore"):
            outputs = interpret(function, inputs, self.definition.sizes, self.steps)
            assert_same(outputs, expected(self.tensors, inputs), "the loops with symbolic sizes")

    def _check_round_trips(self):
        scope = {}
        exec(self.schedule.to_python(), scope)
        task = Task.from_json(self.task.to_json())
        assert task.key == self.task.key
        rebuilt = scope["schedule"](list(task.dag.arguments))
        check(task.dag.arguments, rebuilt, self.constants, self.vector_bytes, self.seed, steps=0)
        assert rebuilt.steps == self.schedule.steps == steps_from_json(steps_to_json(rebuilt.steps))
        str(rebuilt), str(task.dag)

    def shrink(self, failure):
        """Drop every step that the failure does not need."""
        steps = list(self.schedule.steps)
        for position in reversed(range(len(steps))):
            fewer = steps[:position] + steps[position + 1 :]
            try:
                self.check(fewer)
            except Exception as error:
                steps = fewer if type(error) is type(failure) else steps
        self.schedule = Schedule.replay(self.definition.tensors, steps)

    def script(self):
        sizes = "".join(
            f"tensors = Signature(tensors).copied({{n: {value}}})[0]\n" for value in self.definition.sizes.values()
        )
        return (
            "from property.checking import check\nfrom tilewright import te\n"
            + "from tilewright.ir.symbolic import Signature\n" * bool(sizes)
            + f"\n{self.definition.source}\n{sizes}\n{self.schedule.to_python()}\n"
            + f"check(tensors, schedule(tensors), {self.constants}, {self.vector_bytes}, seed={self.seed})\n"
        )


def run_case(seed):
    """One seed in 20 checks accuracy. Of the rest, a quarter fold even short sums in blocks."""
    if seed % 20 == 19:
        (check_long_sum if seed % 40 == 19 else check_wild_convolution)(seed)
        return
    with short_blocks() if seed % 4 == 0 else nullcontext():
        case = Case(seed)
        try:
            case.run()
        except Exception as error:
            case.shrink(error)
            error.add_note(f"Seed {seed}, as a script:\n\n{case.script()}")
            raise


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--failures", type=int, default=5, help="stop after this many")
    options = parser.parse_args()
    faulthandler.enable()
    gc.freeze()
    gc.set_threshold(50_000)
    failed, started = [], time.monotonic()
    for seed in range(options.first, options.first + options.cases):
        print(f"\rseed {seed}", end="", file=sys.stderr, flush=True)
        try:
            run_case(seed)
        except Exception:
            print(f"\n{traceback.format_exc(limit=-4)}", flush=True)
            failed.append(seed)
            if len(failed) >= options.failures:
                break
    seconds = f"{time.monotonic() - started:.0f} s ({time.process_time():.0f} s of CPU time)"
    print(f"\nSeeds {options.first} to {seed} in {seconds}. Failed: {failed or 'none'}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
