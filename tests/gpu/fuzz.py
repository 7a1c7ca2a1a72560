"""Random GPU schedules, compared with the reference.

    PYTHONPATH=tests python -m gpu.fuzz [--target opencl] [--simulate] [--first SEED] [--cases N] [--kind KIND ...]

Run it under `oclgrind --data-races` or `compute-sanitizer` to look for races and stray accesses too.
"""

import argparse
import os
import sys
import traceback
from contextlib import nullcontext, suppress
from random import Random

import numpy as np
from gpu import products
from gpu.cases import CASES
from property.cases import NetworkCase, OpenCase
from property.checking import assert_same, expected, short_blocks
from property.definitions import random_definition, random_inputs
from property.open_sizes import check_open
from property.schedules import Scheduler

from tilewright.compiler import compile_schedule, lower_task
from tilewright.devices.gpu.code.module import emit_module
from tilewright.devices.gpu.dialects import OPENCL, cuda_dialect
from tilewright.errors import CallError, DefinitionError, ScheduleError
from tilewright.ir import Dag
from tilewright.loading import load_artifact
from tilewright.search import Choices, automatic_space, estimate
from tilewright.target import resolve_target
from tilewright.task import Task

KINDS = ("any", "space", "workload", "open", "tensor")
TAGS = ("threadIdx.x",) * 4 + ("threadIdx.y", "threadIdx.z", "vthread", "vthread", "blockIdx.x", "blockIdx.y")


class GpuScheduler(Scheduler):
    def bind(self, stage):
        loop = self.loop(stage)
        stage.bind(self.split(stage, loop)[1] if self.chance(0.5) else loop, self.rng.choice(TAGS))

    def share(self, stage):
        stage.set_scope("shared")

    def spread(self, stage):
        """Bind a stage's loops as a person would: a root's to blocks and threads, another's to threads."""
        loops = list(stage.leaf_iter_vars)
        tags = [] if stage.attachment else ["blockIdx.x", *["vthread"] * self.chance(0.4)]
        tags += ["threadIdx.y"] * self.chance(0.3) + ["threadIdx.x"]
        for loop, tag in zip(loops, tags, strict=False):
            self.maybe(0.85, stage.bind, loop, tag)

    def fetch(self, stage):
        tile = self.schedule[self.schedule.cache_read(self.pick(stage.inputs), "shared", [stage])]
        self.attach(tile)
        outer, lanes = tile.split(tile.fuse(*tile.leaf_iter_vars), self.rng.choice((1, 2, 4)))
        tile.vectorize(lanes)
        tile.bind(self.split(tile, outer)[1], "threadIdx.x")
        self.maybe(0.6, tile.double_buffer)

    def attempt(self, move, number):
        before = self.schedule.steps
        with suppress(ScheduleError):
            move(self.schedule.numbered(number))
        try:
            self.accepts(self.schedule)
        except ScheduleError:
            self.schedule = type(self.schedule).replay(self.schedule.outputs, before)


def emit(task, schedule):
    """As far as the source, since NVRTC would take most of the time."""
    dialect = cuda_dialect(task.target.gpu.arch) if task.target.kind == "cuda" else OPENCL
    emit_module(lower_task(task, schedule), task.target, dialect)


def any_schedule(rng, task):
    """Loops tiled at random and then bound at random, less the steps that the compiler refuses."""
    tensors = list(task.dag.arguments)
    scheduler = GpuScheduler(rng, tensors, lambda schedule: emit(task, schedule))
    for stage in reversed(scheduler.computed()):
        scheduler.attempt(scheduler.arrange, stage.number)
    for stage in reversed(scheduler.computed()):
        scheduler.attempt(scheduler.spread, stage.number)
    for _ in range(rng.choice((1, 3, 6))):
        move = rng.choice((scheduler.bind, scheduler.bind, scheduler.fetch, scheduler.fetch, scheduler.share))
        scheduler.attempt(move, rng.choice(scheduler.computed()).number)
    return scheduler.schedule


def point_of_the_space(rng, task):
    """What the tuner could measure. Some points are illegal, but the default never is."""
    space = automatic_space(task)
    for _ in range(rng.choice((0, 8, 8, 8))):
        with suppress(ScheduleError):
            schedule = space(Choices(random=rng))
            estimate(task, schedule)
            emit(task, schedule)
            return schedule
    estimate(task, schedule := space(Choices()))
    return schedule


def random_tensors(rng):
    while True:
        with suppress(DefinitionError, CallError):
            return Dag(random_definition(rng).tensors).arguments


class OnGpu:
    """One build with open sizes, called at several."""

    shares = {"by task": 75, "default": 25}

    def __init__(self, seed, target):
        super().__init__(seed)
        self.target = resolve_target(f"{target} -no-winograd" + " -preview" * target.startswith("cuda"))

    def by_hand(self, dag):
        return any_schedule(self.rng, Task(dag, self.target))

    def point_of_the_space(self, task):
        return (point_of_the_space if self.rng.random() < 0.6 else any_schedule)(self.rng, task)

    def check(self, schedule):
        try:
            return check_open(self.definition, schedule, self.calls, self.constants, seed=self.seed, target=self.target)
        except Exception as error:
            error.add_note(f"Case open {self.seed}:\n{self.dag}\n{schedule}")
            raise


class OpenGpuCase(OnGpu, OpenCase):
    pass


class OpenGpuNetwork(OnGpu, NetworkCase):
    pass


def run_case(kind, seed, target):
    """Returns how many calls it compared."""
    with short_blocks() if seed % 4 == 0 else nullcontext():
        if kind == "tensor":
            arch = resolve_target(target).gpu.arch
            is_cuda = arch.startswith("sm_")
            products.run_case(seed, arch if is_cuda else ("sm_80", "sm_90")[seed % 2], None if is_cuda else target)
            return 1
        if kind == "open":
            return (OpenGpuNetwork if seed % 25 == 24 else OpenGpuCase)(seed, target).run()
        _run_case(kind, seed, target)
        return 1


def _run_case(kind, seed, target):
    rng = Random(seed)
    if kind == "workload":
        tensors = CASES[sorted(CASES)[seed % len(CASES)]]()
        draw = np.random.default_rng(seed).integers
        inputs = [draw(-3, 4, tensor.shape).astype(tensor.dtype) for tensor in Dag(tensors).inputs]
    else:
        tensors = random_tensors(rng)
        inputs = random_inputs(seed, tensors)
    dag = Dag(tensors)
    constants = [n for n in range(len(inputs)) if rng.random() < 0.2]
    task = Task(
        dag, resolve_target(f"{target} -no-winograd"), frozenset(dag.arguments.index(dag.inputs[n]) for n in constants)
    )
    schedule = any_schedule(rng, task) if kind == "any" else point_of_the_space(rng, task)
    try:
        kernel = load_artifact(compile_schedule(task, schedule), [inputs[n] for n in constants])
        wanted = expected(tensors, inputs)
        outputs = [np.full_like(answer, 77) for answer in wanted]
        kernel.bind([x for n, x in enumerate(inputs) if n not in constants], outputs).run()
        if kind == "workload":
            np.testing.assert_allclose(outputs[0], wanted[0], rtol=1e-5, atol=1e-5)
        else:
            assert_same(outputs, wanted, "the GPU code")
    except Exception as error:
        error.add_note(f"Case {kind} {seed}:\n{dag}\n{schedule}")
        raise


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", default="opencl")
    parser.add_argument("--simulate", action="store_true", help="run a CUDA target on the simulator")
    parser.add_argument("--kind", choices=KINDS, nargs="+", default=KINDS)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--cases", type=int, default=200, help="of each kind")
    options = parser.parse_args()
    os.environ["TILEWRIGHT_CACHE"] = "off"
    if not options.simulate:
        return run_all(options)
    from gpu.simulator.driver import simulating

    with simulating(resolve_target(options.target).gpu.arch):
        return run_all(options)


def run_all(options):
    failed, calls = [], 0
    for seed in range(options.first, options.first + options.cases):
        for kind in options.kind:
            print(f"\r{kind} {seed}   ", end="", file=sys.stderr, flush=True)
            try:
                calls += run_case(kind, seed, options.target)
            except Exception:
                print(f"\n{traceback.format_exc(limit=-3)}", flush=True)
                failed.append((kind, seed))
    print(f"\n{calls} calls were compared. Failed: {failed or 'none'}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
