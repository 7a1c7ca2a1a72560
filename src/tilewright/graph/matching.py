"""A small language of patterns over `ops` calls, and the pass that replaces what they match.

Inside a pattern, a string captures an operand under that name, and a number stands for a constant scalar. A name that
comes twice must capture the same thing twice.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from tilewright import ops
from tilewright.errors import DefinitionError
from tilewright.graph.values import Graph, Node, Op, Value, values_behind
from tilewright.ir import dtype as dt
from tilewright.ops.arguments import some_axes

_MAX_CALLS = 32  # No pattern is longer, so a match gives up here, and a long chain of products takes linear time.
_MAX_SCALE = 2.0**8  # Moving a factor changes which values overflow or vanish, so an extreme one stays where it is.


@dataclass(frozen=True)
class Match:
    """How far an attempt has come. Matching yields every way to go on, so a dead end just yields none."""

    root: Value
    readers: Mapping[Value, Collection[Node | None]]  # None stands for whoever takes the graph's outputs.
    captured: Mapping[str, Any] = field(default_factory=dict)
    taken: tuple[Value, ...] = ()  # The results of the calls that matched.

    def then(self, pairs: Iterable[tuple[Any, Any]]) -> Iterator[Match]:
        """Each way in which every (pattern, subject) pair matches."""
        matches = [self]
        for pattern, subject in pairs:
            matches = [longer for match in matches for longer in match.of(pattern, subject)]
        return iter(matches)

    def of(self, pattern: Pattern | str | float, subject: Any) -> Iterator[Match]:
        if isinstance(pattern, Pattern):
            yield from pattern.matches(subject, self)
        elif not isinstance(pattern, str):
            if _scalar(subject) == pattern:
                yield self
        elif self.captured.get(pattern, subject) == subject:
            yield replace(self, captured={**self.captured, pattern: subject})

    def is_replaceable(self) -> bool:
        """Whether no call of the match rounds to integers, and nothing outside needs a result that would be skipped."""
        if not all(value.dtype.is_float or value.dtype == dt.BOOL for value in self.taken):
            return False
        nodes = {value.node for value in self.taken}
        return all(value is self.root or nodes.issuperset(self.readers[value]) for value in self.taken)


class Pattern:
    #: The functions that a match can end in.
    ends: Collection[Op] = ()

    def matches(self, subject: Any, match: Match) -> Iterator[Match]:
        raise NotImplementedError


class Call(Pattern):
    """A call of `op` on these operands. A setting must equal the one given, or is captured if that is a string."""

    def __init__(self, op: Op, *operands: Any, **settings: Any) -> None:
        self.ends, self._operands, self._settings = (op,), operands, settings

    def matches(self, subject: Any, match: Match) -> Iterator[Match]:
        node = subject.node if isinstance(subject, Value) else None
        if node is None or node.op not in self.ends or len(node.arguments) > len(self._operands):
            return
        pairs = list(itertools.zip_longest(self._operands, node.arguments))
        for name, wanted in self._settings.items():
            if isinstance(wanted, str):
                pairs.append((wanted, node.attributes[name]))
            elif node.attributes[name] != wanted:
                return
        yield from replace(match, taken=(*match.taken, subject)).then(pairs)


class Either(Pattern):
    def __init__(self, *choices: Pattern) -> None:
        self._choices = choices
        self.ends = {op for choice in choices for op in choice.ends}

    def matches(self, subject: Any, match: Match) -> Iterator[Match]:
        for choice in self._choices:
            yield from choice.matches(subject, match)


class Sum(Either):
    """Two terms in either order."""

    def __init__(self, first: Any, second: Any) -> None:
        super().__init__(Call(ops.add, first, second), Call(ops.add, second, first))


@dataclass
class Named(Pattern):
    """Captures the value that `pattern` matches."""

    name: str
    pattern: Pattern

    def matches(self, subject: Any, match: Match) -> Iterator[Match]:
        return match.then([(self.pattern, subject), (self.name, subject)])


@dataclass
class Scalar(Pattern):
    """Captures a constant scalar as a Python number."""

    name: str

    def matches(self, subject: Any, match: Match) -> Iterator[Match]:
        if (number := _scalar(subject)) is not None:
            yield from match.of(self.name, number)


@dataclass
class About(Pattern):
    """A constant scalar that is `number`, as nearly as a model of the root's type would write it."""

    number: float

    def matches(self, subject: Any, match: Match) -> Iterator[Match]:
        tolerance = 1e-3 if match.root.dtype.is_narrow_float else 1e-6
        if (number := _scalar(subject)) is not None and math.isclose(number, self.number, rel_tol=tolerance):
            yield match


@dataclass
class Copied(Pattern):
    """`pattern`, behind any number of identities."""

    pattern: Pattern

    def matches(self, subject: Any, match: Match) -> Iterator[Match]:
        copies = []
        while subject.node and subject.node.op is ops.identity:
            copies.append(subject)
            (subject,) = subject.node.operands
        return self.pattern.matches(subject, replace(match, taken=(*match.taken, *copies)))


class Reduction(Call):
    """A reduction that keeps its dimensions. It captures its sorted axes as `axes`."""

    def __init__(self, op: Op, operand: Any) -> None:
        super().__init__(op, operand, keepdims=True)

    def matches(self, subject: Any, match: Match) -> Iterator[Match]:
        for found in super().matches(subject, match):
            axes = some_axes(subject.name, subject.node.attributes["axis"], subject.ndim)
            yield from found.of("axes", sorted(axes))


class Widened(Pattern):
    """A call that may be made on its first operand cast to a wider float, with the result cast back."""

    def __init__(self, op: Op, first: Any, *operands: Any, **settings: Any) -> None:
        self.ends = (op, ops.cast)
        self._plain = Call(op, first, *operands, **settings)
        self._between_casts = Call(ops.cast, Call(op, Call(ops.cast, first), *operands, **settings))

    def matches(self, subject: Any, match: Match) -> Iterator[Match]:
        yield from self._plain.matches(subject, match)
        for found in self._between_casts.matches(subject, match):
            wide = subject.node.operands[0].node.operands[0]
            if wide.dtype.holds(subject.dtype) and wide.node.operands[0].dtype == subject.dtype:
                yield found


class Product(Pattern):
    """`scale` times the `factors`, in any order and however they are bracketed. A square or a cube is its factors."""

    ends = (ops.multiply,)
    _STEP = Either(
        Call(ops.multiply, "left", "right"),
        Call(ops.divide, "left", Scalar("divisor")),
        Widened(ops.power, "left", Scalar("exponent")),
    )

    def __init__(self, scale: Any, *factors: Any) -> None:
        self._scale, self._factors = scale, factors

    def matches(self, subject: Any, match: Match) -> Iterator[Match]:
        scale, factors, taken, pending = 1.0, [], list(match.taken), [subject]
        while pending:
            term = pending.pop()
            if (number := _scalar(term)) is not None:
                scale *= number
            elif step := self._step(term, match):
                taken += step.taken
                scale /= step.captured.get("divisor", 1)
                pending += [step.captured["left"]] * int(step.captured.get("exponent", 1))
                pending += [step.captured["right"]] if "right" in step.captured else []
            else:
                factors.append(term)
            is_tame = 1 / _MAX_SCALE <= abs(scale) <= _MAX_SCALE
            if not is_tame or len(factors) > len(self._factors) or len(taken) > _MAX_CALLS:
                return
        if len(factors) == len(self._factors):
            for order in itertools.permutations(factors):
                pairs = [(self._scale, scale), *zip(self._factors, order, strict=True)]
                yield from replace(match, taken=tuple(taken)).then(pairs)

    def _step(self, term: Value, match: Match) -> Match | None:
        """How `term` comes apart. One that has other readers stays whole."""
        if term is not match.root and len(match.readers[term]) != 1:
            return None
        step = next(self._STEP.matches(term, Match(match.root, match.readers)), None)
        if step and step.captured.get("divisor") != 0 and step.captured.get("exponent", 2) in (2, 3):
            return step
        return None


def _scalar(subject: Any) -> float | None:
    if isinstance(subject, Value):
        return float(subject.number()) if subject.array is not None and subject.size == 1 else None
    return float(subject) if isinstance(subject, int | float) else None


#: A pattern, and a function of what it captures, by keyword. That returns an equal value, or None to decline.
Rule = tuple[Pattern, Callable[..., Value | None]]


def rewrite(graph: Graph, rules: Sequence[Rule]) -> None:
    """One pass from the inputs on, in which each value gets the first replacement that fits it."""
    values = graph.values()
    readers: dict[Value, set[Node | None]] = defaultdict(set, {output: {None} for output in graph.outputs.values()})
    for value in values:
        for operand in value.node.operands if value.node else ():
            readers[operand].add(value.node)
    for value in values:
        candidates = [(pattern, build) for pattern, build in rules if value.node and value.node.op in pattern.ends]
        if found := next(_replacements(Match(value, readers), candidates), None):
            _substitute(*found)


def _replacements(start: Match, rules: Sequence[Rule]) -> Iterator[tuple[Match, Value]]:
    """Patterns do not spell out shapes and types, so a replacement that refuses or changes them is passed over."""
    root = start.root
    for pattern, build in rules:
        for match in filter(Match.is_replaceable, pattern.matches(root, start)):
            with suppress(DefinitionError):
                made = build(**match.captured)
                if made and (made.shape, made.dtype) == (root.shape, root.dtype):
                    yield match, made


def _substitute(match: Match, replacement: Value) -> None:
    """Whatever reads the root now gets it from the new calls. They take its origin, and note those of the others."""
    root = match.root
    origins = dict.fromkeys(origin for value in match.taken for origin in (value.origin, *value.absorbed))
    absorbed = tuple(origin for origin in origins if origin != root.origin)
    for new in (root, *values_behind([replacement], lambda value: value not in match.readers)):
        new.origin, new.absorbed = root.origin, absorbed
    root.array, root.node, root.result = replacement.array, replacement.node, replacement.result
