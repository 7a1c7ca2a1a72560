"""Small tasks, and workers that swap in faulty kernels."""

import dataclasses

from tilewright import te
from tilewright.compiler import compile_schedule
from tilewright.devices.cpu.machine.llvm import compile_module
from tilewright.ir import Dag
from tilewright.measure.wire import success
from tilewright.records import Candidate
from tilewright.schedule import steps_to_json
from tilewright.target import resolve_target
from tilewright.task import Task


def task_of(tensors, constants=()):
    return Task(Dag(tensors), resolve_target(threads=1), frozenset(constants))


def product(m=24, n=20, k=48, dtype="float32", finish=None):
    a, b = te.placeholder((m, k), dtype, name="A"), te.placeholder((k, n), dtype, name="B")
    r = te.reduce_axis((0, k), name="k")
    c = te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), name="C")
    return [a, b, te.compute((m, n), lambda i, j: finish(c[i, j]), name="D") if finish else c]


def split(task, factor):
    schedule, output = task.schedule(), task.dag.outputs[0]
    schedule[output].split(output.op.axis[0], factor=factor)
    return Candidate(schedule.steps, choices={"factor": factor})


def naive(task):
    return compile_schedule(task, task.schedule())


def handwritten(task, body):
    """An artifact for a two-input task whose code is `body`, in which %out points at the output."""
    text = f"""
    define void @tw_main(ptr %args, ptr %workspace, ptr %pool) {{
    entry:
      %slot = getelementptr ptr, ptr %args, i64 2
      %out = load ptr, ptr %slot
      {body}
      ret void
    }}"""
    return dataclasses.replace(naive(task), code=compile_module(text, task.target))


class Swapping:
    """Workers for which some steps compile to artifacts of the test's choosing."""

    def __init__(self, workers):
        self.workers, self.width, self.swaps, self.timed = workers, workers.width, {}, []

    def swap(self, candidate, artifact):
        self.swaps[steps_to_json(candidate.steps)] = success(artifact.to_bytes(), seconds=0.0, scratch=0)
        return candidate

    def compile(self, requests, deadline):
        replies = self.workers.compile(requests, deadline)
        return {n: self.swaps.get(requests[n]["steps"], reply) for n, reply in replies.items()}

    def time(self, requests, context, deadline):
        return self.workers.time((self.timed.append(each) or each for each in requests), context, deadline)

    def close(self):
        pass
