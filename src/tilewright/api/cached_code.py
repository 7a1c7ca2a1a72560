"""A scheduled program's code, in the cache on disk.

The key is all that the compiler is given. Records, templates and users' own schedules have had their say by then. The
compiler never sees the constants' values, so those are packed anew, which is quicker than hashing them would be.
"""

from collections.abc import Mapping
from functools import cache, partial

from tilewright.api.cached import target_key
from tilewright.cache import key_of, open_cache
from tilewright.errors import needing_memory
from tilewright.forking import delaying_forks
from tilewright.ir.sizes import requirements_of
from tilewright.machine import Target
from tilewright.program import Part, ProgramSchedule, compile_program
from tilewright.program.schedule import scheduled_task
from tilewright.runtime import Artifact
from tilewright.runtime.size_table import tabulated
from tilewright.schedule import Schedule

_MOST_NAMES = 3


def cached_code(schedule: ProgramSchedule, target: Target, state: Mapping[int, int]) -> Artifact:
    """What `compile_program` gives. For code that was in the cache, it runs only if a listing is asked for."""

    @cache
    @needing_memory("to build the kernel")
    @delaying_forks()
    def compiled() -> Artifact:
        return compile_program(schedule, target, state)

    if not ((store := open_cache()) and (machine := target_key(target)) and (subject := _key(schedule, target))):
        return compiled()
    key, dag = ["code", subject, list(state.items()), machine], schedule.program.dag
    if (entry := store.read(key)) and (sections := entry.sections()):
        listings = {kind: partial(lambda kind: compiled().listings[kind](), kind) for kind in entry.facts["listings"]}
        return Artifact.described(entry.facts["artifact"], bytes(sections["code"]), listings, dag.call_sizes)
    artifact = compiled()
    label = f"the code for {', '.join(map(dag.name_of, dag.outputs[:_MOST_NAMES]))}, on {target}"
    facts = {"artifact": artifact.describe(), "listings": list(artifact.listings)}
    store.write(key, label, facts, {"code": memoryview(artifact.code)})
    return artifact


def _key(schedule: ProgramSchedule, target: Target) -> str | None:
    """None if some step is not plain data."""
    program = schedule.program
    # A definition's text leaves these out. They name nodes in messages, and say which reads need no check.
    attributes: list[object] = [
        [[str(name), key_of(value)] for name, value in op.attrs.items()] for op in program.dag.ops
    ]
    tasks = [
        [[ranges, _described(part, each, target)] for ranges, each in schedule.cases_of(number)]
        for number, part in enumerate(program.parts)
    ]
    if program.dag.nesting:  # Its code checks what sizes must meet.
        attributes.append([tabulated(program.dag.sizes, {"needs": requirements_of(program.dag, program.dag.ops)})])
    return key_of(program.dag.to_json(), attributes, sorted(program.constants), program.cuts, tasks)


def _described(part: Part, schedule: Schedule, target: Target) -> object:
    """A schedule of other tensors, which lowering refuses, must not pass for one of these."""
    task, schedule = scheduled_task(part, schedule, target)
    positions = {op: position for position, op in enumerate(task.dag.ops)}
    steps = [
        [type(step).__name__, vars(step)] if type(step).__module__.startswith("tilewright.") else step
        for step in schedule.steps
    ]
    return [task.dag is not part.dag and task.dag.to_json(), list(map(positions.get, schedule.outputs)), steps]
