"""The decisions that a template leaves to the search."""

import itertools
import numbers
from collections.abc import Iterable, Sequence
from typing import TypeVar

from tilewright.errors import DefinitionError
from tilewright.ir import Axis
from tilewright.schedule import Stage
from tilewright.space import Choices

Option = TypeVar("Option")

MAX_PERMUTED = 6
_LONGEST = 4096  # Of the lengths offered when a split lists none.


class Knobs:
    """The decisions that a template leaves to the search. It is the first argument of a `tw.template` function.

    Each knob has a `name` of its own, and takes its default until the search, or a record, asks for something else.
    """

    def __init__(self, choices: Choices) -> None:
        self._choices = choices

    def choice(self, name: str, options: Iterable[Option], default: Option | None = None) -> Option:
        """One of `options`, which may be any objects. The default is the first, unless one is given."""
        listed = list(options)
        if name in self._choices.decisions:
            raise DefinitionError(f"the knob {name!r} is declared twice")
        if not listed or (default is not None and default not in listed):
            raise DefinitionError(f"the options of the knob {name!r}, {listed}, must include its default, {default!r}")
        if all(type(option) in (int, bool, str) for option in listed):
            return self._choices.pick(name, listed, default)
        return listed[self._choices.pick(name, range(len(listed)), 0 if default is None else listed.index(default))]

    def split(
        self, name: str, stage: Stage, loop: Axis, default: int | Sequence[int], options: Iterable[int] | None = None
    ) -> tuple[Axis, ...]:
        """Split `loop` by a length that need not divide it, and return the new loops, outermost first.

        Several defaults, outermost first, make as many inner loops. Each takes its length from the same `options`.
        Without those, a length is a divisor of the extent, or one or three times a power of two.
        """
        _checked_stage(name, stage).position_of(loop, "split")
        defaults = list(default) if isinstance(default, Sequence) else [default]
        listed = None if options is None else list(options)
        if not all(isinstance(length, numbers.Integral) for length in (*defaults, *(listed or ()))):
            raise DefinitionError(f"each default and option of the knob {name!r} must be one length, a whole number")
        inner: list[Axis] = []
        for level, usual in reversed(list(enumerate(defaults))):
            lengths = sorted({usual, *(_lengths(loop) if listed is None else listed)})
            knob = f"{name}.{level}" if len(defaults) > 1 else name
            loop, piece = stage.split(loop, self.choice(knob, lengths, usual))
            inner.insert(0, piece)
        return loop, *inner

    def reorder(
        self, name: str, stage: Stage, loops: Sequence[Axis], options: Iterable[Sequence[Axis]] | None = None
    ) -> tuple[Axis, ...]:
        """Put `loops` in some order, and return it. The default is the order given; `options` limits the others."""
        if options is None and len(loops) > MAX_PERMUTED:
            raise DefinitionError(f"the knob {name!r} permutes more than {MAX_PERMUTED} loops; list the orders to try")
        orders = dict.fromkeys(map(tuple, [loops, *(itertools.permutations(loops) if options is None else options)]))
        if any(len(order) != len(loops) or set(order) != set(loops) for order in orders):
            raise DefinitionError(f"each option of the knob {name!r} must be an order of the same loops")
        order = self.choice(name, orders)
        _checked_stage(name, stage).reorder(*order)
        return order


def _checked_stage(knob: str, stage: object) -> Stage:
    if not isinstance(stage, Stage):
        raise DefinitionError(f"the knob {knob!r} takes a stage, such as s[y], not {stage!r}")
    return stage


def _lengths(loop: Axis) -> list[int]:
    extent = loop.extent.value if loop.extent.is_const else 0
    longest = min(loop.extent.hi, _LONGEST)
    rounded = [factor << shift for shift in range(_LONGEST.bit_length()) for factor in (1, 3)]
    divisors = [length for length in range(1, min(extent, _LONGEST) + 1) if extent % length == 0]
    return [length for length in rounded if length <= longest] + divisors
