"""Target strings, and which devices this machine has."""

import dataclasses
import re
from collections.abc import Mapping

from tilewright.devices import DEVICES, Option, device_named, device_of
from tilewright.errors import TargetError
from tilewright.machine import Target, checked_threads
from tilewright.machine.description import PRECISIONS

_SHARED_OPTIONS = {name: Option("", f"-{name}") for name in ("assume-no-nan", "no-winograd", "keep-zeros")}


def resolve_target(
    target: str | Target | None = None, threads: int | None = None, precision: str | None = None
) -> Target:
    """Describe the machine that a target string names, such as "llvm -mcpu=znver3" or "cuda".

    None, "llvm" and "cpu" mean this machine's CPU, and a `Target` stands for itself. `threads` and `precision`
    override its own.
    """
    if target is None or isinstance(target, str):
        target = _parse(target or "llvm")
    elif not isinstance(target, Target):
        raise TargetError(f"a target is a string such as 'llvm' or a Target, not {type(target).__name__}")
    if precision is not None:
        if str(precision) not in PRECISIONS:
            raise TargetError(f"the precision must be one of {', '.join(map(repr, PRECISIONS))}, not {precision!r}")
        target = dataclasses.replace(target, precision=str(precision))
    return target if threads is None else dataclasses.replace(target, threads=checked_threads(threads))


def is_present(kind: str) -> bool:
    """Whether this machine has a device of that kind, and all that is needed to use it."""
    try:
        target = resolve_target(kind)
        device_of(target).check_measurable(target)
    except TargetError:
        return False
    return True


def _parse(text: str) -> Target:
    kind, *words = text.split() or [""]
    if (device := device_named(kind)) is None:
        raise TargetError(f"unknown target {text!r}: it should start with {' or '.join(map(repr, DEVICES))}")
    options = dict(_parse_option(word, {**device.options, **_SHARED_OPTIONS}) for word in words)
    return dataclasses.replace(
        device.describe(options),
        assume_no_nan="assume-no-nan" in options,
        winograd="no-winograd" not in options,
        skips_zeros="keep-zeros" not in options,
    )


def _parse_option(word: str, known: Mapping[str, Option]) -> tuple[str, str]:
    name, _, value = word.lstrip("-").partition("=")
    if not word.startswith("-") or name not in known:
        raise TargetError(f"unknown target option {word!r}; the options are {', '.join(f'-{n}' for n in known)}")
    if not re.fullmatch(known[name].pattern, value):
        raise TargetError(f"cannot read the target option {word!r}; write it like {known[name].example}")
    return name, value
