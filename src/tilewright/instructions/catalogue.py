"""The instructions that this process knows. A step stores only a key, so no record ever holds code."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from tilewright.errors import DefinitionError, ScheduleError
from tilewright.instructions import arm, x86
from tilewright.instructions.instruction import Instruction
from tilewright.ir import Dag, Tensor
from tilewright.machine.instruction_sets import INSTRUCTION_SETS, OTHER_FEATURES

_NAME = r"[\w.-]{1,64}"
_declared: dict[str, Instruction] = {}  # By key, so that a schedule keeps the one that it was made with.


@cache
def _built_in() -> dict[str, Instruction]:
    return {each.name: each for family in (x86, arm) for each in family.instructions()}


def declare(
    name: str,
    formula: Tensor,
    llvm: str = "",
    features: Sequence[str] = (),
    *,
    cost: float = 1,
    limits: Sequence[tuple[int, int] | None] = (),
    copies: tuple[int, int] = (2, 2),
    is_loose: bool = False,
) -> Instruction:
    """Add an instruction, which `Stage.tensorize` then takes by name and `tw.tune` tries wherever it fits.

    The arguments are the fields of `Instruction`.
    """
    if not isinstance(name, str) or not re.fullmatch(_NAME, name, re.ASCII) or name in _built_in():
        raise DefinitionError(f"an instruction needs a short name of its own, in letters and digits, not {name!r}")
    if isinstance(features, str) or not isinstance(llvm, str):
        raise DefinitionError(f"the instruction {name!r} takes its code as a string, and its features as a list")
    # Loading a kernel checks that the CPU has these, and no others.
    if unknown := set(features).difference(*INSTRUCTION_SETS.values(), *OTHER_FEATURES.values()):
        raise DefinitionError(f"the instruction {name!r} needs {min(unknown)!r}, which is no feature that is known")
    op: Any = formula.op if isinstance(formula, Tensor) else formula
    ranges = tuple(each and (int(each[0]), int(each[1])) for each in limits)
    made = Instruction(name, op, tuple(features), llvm, float(cost), ranges, (copies[0], copies[1]), is_loose)
    _declared.pop(key_of(made), None)
    return _declared.setdefault(key_of(made), made)


def is_built_in(instruction: Instruction) -> bool:
    return _built_in().get(instruction.name) is instruction


def key_of(instruction: Instruction) -> str:
    """A user's instruction may change under its name, and records of the old one must not serve the new."""
    return instruction.name if is_built_in(instruction) else f"{instruction.name}#{instruction.digest}"


def known() -> list[Instruction]:
    """The built-in instructions, and the latest that was declared under each other name."""
    return [*_built_in().values(), *{each.name: each for each in _declared.values()}.values()]


def named(name: str) -> Instruction:
    """The instruction with that name."""
    found = _declared.get(name) or next((each for each in known() if each.name == name), None)
    if found is None:
        raise ScheduleError(f"no instruction {name!r} has been declared; tilewright.instructions.known() lists them")
    return found


def declarations() -> list[dict[str, Any]]:
    """Users' instructions as plain data, for the workers that compile this process's candidates."""
    fields = ("name", "llvm", "features", "cost", "limits", "copies", "is_loose")
    return [
        {"key": key, "formula": each.dag.to_json(), "fields": {name: getattr(each, name) for name in fields}}
        for key, each in _declared.items()
    ]


def declare_all(entries: Sequence[Mapping[str, Any]]) -> None:
    for entry in (entry for entry in entries if entry["key"] not in _declared):
        declare(formula=Dag.from_json(entry["formula"]).outputs[0], **entry["fields"])
