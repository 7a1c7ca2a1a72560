"""A schedule's stages and loops as the steps left them, before any bounds are inferred."""

from collections.abc import Iterator

from tilewright.ir import PlaceholderOp
from tilewright.ir.printer import label
from tilewright.schedule.state import ScheduleState, StageState

_Part = str | tuple[StageState, str]  # A line, or a stage whose lines are still to be made and their indent.


def outline(schedule: ScheduleState[StageState]) -> str:
    computed = [stage for stage in schedule.stages if not isinstance(stage.op, PlaceholderOp)]
    lines = [f"inline {label(stage.name)}" for stage in computed if stage.inlined]
    at_root = [stage for stage in computed if not (stage.inlined or stage.attachment)]
    pending: list[_Part] = [(stage, "") for stage in reversed(at_root)]
    while pending:
        if isinstance(item := pending.pop(), str):
            lines.append(item)
        else:
            pending += reversed(list(_nest(schedule, *item)))
    return "\n".join(lines)


def _nest(schedule: ScheduleState[StageState], stage: StageState, indent: str) -> Iterator[_Part]:
    attached = sorted(stage.attached, key=schedule.stages.index)
    for loop in stage.leaf_iter_vars:
        # An attached stage computes only a part of its tensor, whose size lowering works out.
        extent = "..." if stage.attachment and not loop.reduces else loop.extent
        yield f"{indent}for {label(loop.name)} in {stage.marks.get(loop, 'range')}({extent}):"
        indent += "  "
        yield from ((other, indent) for other in attached if other.attachment and other.attachment[1] is loop)
    value = f"{stage.tensorized.instruction}(...)" if stage.tensorized else "..."
    yield f"{indent}{label(stage.name)}[...] = {value}" + "  # slides" * stage.slides
