"""A space is a function that builds a schedule, and asks for named decisions on the way."""

import math
from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tilewright.errors import ScheduleError
from tilewright.schedule import Schedule, Stage

Option = TypeVar("Option")

#: How the name of a decision starts if it shapes a packed constant. Such a name is the same at all sizes.
PACKING = "packing."


class Decision(NamedTuple):
    options: Sequence[Any]
    value: Any
    default: Any


class Choices:
    """Answers a space's questions from `wanted`, and where that is silent, at `random` or with the default.

    Options are what JSON can hold, with tuples for lists. A wanted number that is not on offer becomes the
    nearest one that is, so that choices carry over to other sizes and survive changes to earlier choices.
    """

    def __init__(self, wanted: Mapping[str, Any] | None = None, random: Random | None = None) -> None:
        self._wanted, self._random = wanted or {}, random
        self.decisions: dict[str, Decision] = {}

    def pick(self, name: str, options: Sequence[Option], default: Option | None = None) -> Option:
        """One of `options`, which the search takes to be in order if they are numbers. The default is the first."""
        if not len(options):
            raise ScheduleError(f"the decision {name!r} has no options")
        if name not in self.decisions:
            if isinstance(options[0], np.generic):
                options = np.asarray(options).tolist()
            usual = _closest(default, options, options[0])
            value = self._random.choice(options) if self._random else usual
            if name in self._wanted:
                value = _closest(_frozen(self._wanted[name]), options, usual)
            self.decisions[name] = Decision(options, value, usual)
        chosen: Option = self.decisions[name].value
        return chosen

    def pin(self, values: Mapping[str, Any]) -> None:
        """Settle some decisions before they come up, and leave a search no other options for them."""
        for name, value in values.items():
            self.decisions[name] = Decision([_frozen(value)], _frozen(value), _frozen(value))

    @property
    def made(self) -> dict[str, Any]:
        """Every answer that was given. `Choices(made)` gives them again."""
        return {name: decision.value for name, decision in self.decisions.items()}


Space = Callable[[Choices], Schedule]
# Tried on each stage, consumers first, before the built-in rules. True means that it has scheduled the stage.
Rule = Callable[[Schedule, Stage, Choices], bool]


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def _closest(value: Any, options: Sequence[Any], otherwise: Any) -> Any:
    if value in options:
        return value
    sizes = [option for option in options if type(option) is int and option > 0]
    if type(value) is int and value > 0 and sizes:
        return min(sizes, key=lambda size: abs(math.log(size / value)))
    return otherwise
