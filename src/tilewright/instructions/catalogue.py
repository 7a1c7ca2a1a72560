"""The instructions that this process knows. A step stores only a key, so no record ever holds code."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from tilewright.errors import DefinitionError, ScheduleError
from tilewright.instructions import arm, nvidia, x86
from tilewright.instructions.fragments import Fragment
from tilewright.instructions.instruction import Instruction
from tilewright.ir import Dag, Tensor
from tilewright.machine.description import GPU_FEATURE
from tilewright.machine.instruction_sets import INSTRUCTION_SETS, OTHER_FEATURES

_NAME = r"[\w.-]{1,64}"
_declared: dict[str, Instruction] = {}  # By key, so that a schedule keeps the one that it was made with.


@cache
def _built_in() -> dict[str, Instruction]:
    return {each.name: each for family in (x86, arm, nvidia) for each in family.instructions()}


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
    ptx: str = "",
    fragments: Sequence[Fragment | None] = (),
    warps: int = 1,
) -> Instruction:
    """Add an instruction, which `Stage.tensorize` then takes by name and `tw.tune` tries wherever it fits.

    The arguments are the fields of `Instruction`.
    """
    if not isinstance(name, str) or not re.fullmatch(_NAME, name, re.ASCII) or name in _built_in():
        raise DefinitionError(f"an instruction needs a short name of its own, in letters and digits, not {name!r}")
    if isinstance(features, str) or not isinstance(llvm, str) or not isinstance(ptx, str):
        raise DefinitionError(f"the instruction {name!r} takes its code as a string, and its features as a list")
    if fragments:
        if len(features) != bool(ptx) or not all(re.fullmatch(GPU_FEATURE, each) for each in features):
            raise DefinitionError(f"the instruction {name!r} needs one architecture for its PTX, such as 'sm_80'")
    # Loading a kernel checks that the CPU has these, and no others.
    elif unknown := set(features).difference(*INSTRUCTION_SETS.values(), *OTHER_FEATURES.values()):
        raise DefinitionError(f"the instruction {name!r} needs {min(unknown)!r}, which is no feature that is known")
    op: Any = formula.op if isinstance(formula, Tensor) else formula
    ranges = tuple(each and (int(each[0]), int(each[1])) for each in limits)
    in_warp: dict[str, Any] = {"ptx": ptx, "fragments": tuple(map(_fragment, fragments)), "warps": int(warps)}
    made = Instruction(
        name, op, tuple(features), llvm, float(cost), ranges, (copies[0], copies[1]), is_loose, **in_warp
    )
    _declared.pop(key_of(made), None)
    return _declared.setdefault(key_of(made), made)


def _fragment(given: Any) -> Fragment | None:
    """From one, or from the lists that JSON makes of it."""
    if given is None:
        return None
    try:
        (x, y), elements = given
        return Fragment((int(x), int(y)), tuple((int(extent), int(stride)) for extent, stride in elements))
    except (TypeError, ValueError):
        raise DefinitionError(f"a fragment has two strides, and pairs of extent and stride, unlike {given!r}") from None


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
    fields = ("name", "llvm", "features", "cost", "limits", "copies", "is_loose", "ptx", "fragments", "warps")
    return [
        {"key": key, "formula": each.dag.to_json(), "fields": {name: getattr(each, name) for name in fields}}
        for key, each in _declared.items()
    ]


def declare_all(entries: Sequence[Mapping[str, Any]]) -> None:
    for entry in (entry for entry in entries if entry["key"] not in _declared):
        declare(formula=Dag.from_json(entry["formula"]).outputs[0], **entry["fields"])
