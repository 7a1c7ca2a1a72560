"""Users' sketch rules, which come before the built-in ones on every kind of target."""

from collections.abc import Sequence

from tilewright.ir import ComputeOp
from tilewright.schedule import Schedule, Stage
from tilewright.space.choices import Choices, Rule


def apply_rules(rules: Sequence[Rule], schedule: Schedule, choices: Choices) -> set[Stage]:
    """The stages that a user's rules have scheduled, made or touched."""
    taken: set[Stage] = set()
    original = list(schedule.stages)
    for stage in reversed(original if rules else ()):
        if isinstance(stage.op, ComputeOp) and stage not in taken:
            if any(rule(schedule, stage, choices) for rule in rules):
                taken.add(stage)
            taken.update(filter(_is_touched, schedule.stages))
    return taken | set(schedule.stages).difference(original)


def _is_touched(stage: Stage) -> bool:
    return bool(stage.relations or stage.marks or stage.inlined or stage.attachment or stage.attached)
