"""A partitioned DAG's schedule as JSON data, for logs and saved modules.

The cuts are not stored: they follow from the DAG. Each task's steps are found again by the task's structure.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tilewright as tw
from tilewright.errors import StorageError
from tilewright.ir import Dag, Tensor
from tilewright.program import Part, ProgramSchedule
from tilewright.program.choose import schedule_program
from tilewright.records import Candidate
from tilewright.schedule import Schedule, steps_from_json, steps_to_json
from tilewright.target import resolve_target


def part_key(part: Part) -> str:
    return part.dag.structural_hash[:16] + "".join(f".{position}" for position in sorted(part.constants))


def describe_parts(parts: Sequence[Part], candidates: Iterable[Candidate]) -> dict[str, Any]:
    pairs = zip(parts, candidates, strict=True)
    return {part_key(part): [json.loads(steps_to_json(each.steps)), each.variant] for part, each in pairs}


def candidate_of(schedule: Schedule) -> Candidate:
    return Candidate(schedule.steps, Dag(schedule.arguments).to_json() if schedule.arguments else None)


def restore_parts(parts: Sequence[Part], described: Mapping[str, Any]) -> list[Candidate]:
    try:
        entries = [described[part_key(part)] for part in parts]
        return [Candidate(steps_from_json(json.dumps(steps)), variant) for steps, variant in entries]
    except (LookupError, TypeError, ValueError) as error:
        raise StorageError("the stored schedule is for other tasks than this workload has; tune it again") from error


def restore_program(tensors: Sequence[Tensor], described: Mapping[str, Any]) -> ProgramSchedule:
    program = tw.partition(list(tensors)).program
    chosen = dict(zip(program.parts, restore_parts(program.parts, described), strict=True))
    return schedule_program(program, resolve_target(), chosen)
