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
from typing import Any, Concatenate, ParamSpec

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
        if callable(pattern):
            yield from pattern(self, subject)
        elif not isinstance(pattern, str):
            if _number(subject) == pattern:
                yield self
        elif self.captured.get(pattern, subject) == subject:
            yield replace(self, captured={**self.captured, pattern: subject})

    def is_replaceable(self) -> bool:
        """Whether no call of the match rounds to integers, and nothing outside needs a result that would be skipped."""
        if not all(value.dtype.is_float or value.dtype == dt.BOOL for value in self.taken):
            return False
        nodes = {value.node for value in self.taken}
        return all(value is self.root or nodes.issuperset(self.readers[value]) for value in self.taken)


Parts = ParamSpec("Parts")
Pattern = Callable[[Match, Any], Iterator[Match]]


def _pattern(matches: Callable[Concatenate[Match, Any, Parts], Iterator[Match]]) -> Callable[Parts, Pattern]:
    """A pattern is written with its parts alone. The match so far and the subject come when it is tried."""

    def with_parts(*parts: Parts.args, **settings: Parts.kwargs) -> Pattern:
        return lambda match, subject: matches(match, subject, *parts, **settings)

    return with_parts


@_pattern
def call_of(match: Match, subject: Any, op: Op, *operands: Any, **settings: Any) -> Iterator[Match]:
    """A call of `op` on these operands. A setting must equal the one given, or is captured if that is a string."""
    node = subject.node if isinstance(subject, Value) else None
    if node is None or node.op is not op or len(node.arguments) > len(operands):
        return
    pairs = list(itertools.zip_longest(operands, node.arguments))
    for name, wanted in settings.items():
        if isinstance(wanted, str):
            pairs.append((wanted, node.attributes[name]))
        elif node.attributes[name] != wanted:
            return
    yield from replace(match, taken=(*match.taken, subject)).then(pairs)


@_pattern
def either(match: Match, subject: Any, *choices: Pattern) -> Iterator[Match]:
    for choice in choices:
        yield from choice(match, subject)


def sum_of(first: Any, second: Any) -> Pattern:
    """Two terms in either order."""
    return either(call_of(ops.add, first, second), call_of(ops.add, second, first))


@_pattern
def named(match: Match, subject: Any, name: str, pattern: Pattern) -> Iterator[Match]:
    """Captures the value that `pattern` matches."""
    return match.then([(pattern, subject), (name, subject)])


@_pattern
def scalar(match: Match, subject: Any, name: str) -> Iterator[Match]:
    """Captures a constant scalar as a Python number."""
    if (number := _number(subject)) is not None:
        yield from match.of(name, number)


@_pattern
def about(match: Match, subject: Any, wanted: float) -> Iterator[Match]:
    """A constant scalar that is `wanted`, as nearly as a model of the root's type would write it."""
    tolerance = 1e-3 if match.root.dtype.is_narrow_float else 1e-6
    if (number := _number(subject)) is not None and math.isclose(number, wanted, rel_tol=tolerance):
        yield match


@_pattern
def copied(match: Match, subject: Any, pattern: Pattern) -> Iterator[Match]:
    """`pattern`, behind any number of identities."""
    copies = []
    while subject.node and subject.node.op is ops.identity:
        copies.append(subject)
        (subject,) = subject.operands
    return pattern(replace(match, taken=(*match.taken, *copies)), subject)


@_pattern
def reduction(match: Match, subject: Any, op: Op, operand: Any) -> Iterator[Match]:
    """A reduction that keeps its dimensions. It captures its sorted axes as `axes`."""
    for found in match.of(call_of(op, operand, keepdims=True), subject):
        yield from found.of("axes", sorted(some_axes(subject.name, subject.node.attributes["axis"], subject.ndim)))


@_pattern
def widened(match: Match, subject: Any, op: Op, first: Any, *operands: Any, **settings: Any) -> Iterator[Match]:
    """A call that may be made on its first operand cast to a wider float, with the result cast back."""
    yield from match.of(call_of(op, first, *operands, **settings), subject)
    for found in match.of(call_of(ops.cast, call_of(op, call_of(ops.cast, first), *operands, **settings)), subject):
        wide = subject.operands[0].operands[0]
        if wide.dtype.holds(subject.dtype) and wide.operands[0].dtype == subject.dtype:
            yield found


@_pattern
def product(match: Match, subject: Any, wanted_scale: Any, *wanted: Any) -> Iterator[Match]:
    """A scale times some factors, in any order and however they are bracketed. A square or a cube is its factors."""
    if subject is match.root and subject.node and subject.node.op is not ops.multiply:
        return  # Matching one that ends in a division would change record keys.
    scale, factors, taken, pending = 1.0, [], list(match.taken), [subject]
    while pending:
        term = pending.pop()
        if (number := _number(term)) is not None:
            scale *= number
        elif step := _factoring(term, match):
            taken += step.taken
            scale /= step.captured.get("divisor", 1)
            pending += [step.captured["left"]] * int(step.captured.get("exponent", 1))
            pending += [step.captured["right"]] if "right" in step.captured else []
        else:
            factors.append(term)
        is_tame = 1 / _MAX_SCALE <= abs(scale) <= _MAX_SCALE
        if not is_tame or len(factors) > len(wanted) or len(taken) > _MAX_CALLS:
            return
    if len(factors) == len(wanted):
        for order in itertools.permutations(factors):
            pairs = [(wanted_scale, scale), *zip(wanted, order, strict=True)]
            yield from replace(match, taken=tuple(taken)).then(pairs)


_FACTORS = either(
    call_of(ops.multiply, "left", "right"),
    call_of(ops.divide, "left", scalar("divisor")),
    widened(ops.power, "left", scalar("exponent")),
)


def _factoring(term: Value, match: Match) -> Match | None:
    """How `term` comes apart. One that has other readers stays whole."""
    if term is not match.root and len(match.readers[term]) != 1:
        return None
    step = next(_FACTORS(Match(match.root, match.readers), term), None)
    if step and step.captured.get("divisor") != 0 and step.captured.get("exponent", 2) in (2, 3):
        return step
    return None


def _number(subject: Any) -> float | None:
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
        for operand in value.operands:
            readers[operand].add(value.node)
    for value in values:
        if value.node:
            _replace(Match(value, readers), rules)


def _replace(start: Match, rules: Sequence[Rule]) -> None:
    """Patterns do not spell out shapes and types, so a replacement that refuses or changes them is passed over."""
    root = start.root
    for pattern, build in rules:
        for match in filter(Match.is_replaceable, pattern(start, root)):
            with suppress(DefinitionError):
                made = build(**match.captured)
                if made and (made.shape, made.dtype) == (root.shape, root.dtype):
                    _substitute(match, made)
                    return


def _substitute(match: Match, replacement: Value) -> None:
    """Whatever reads the root now gets it from the new calls. They take its origin, and note those of the others."""
    root = match.root
    origins = dict.fromkeys(origin for value in match.taken for origin in (value.origin, *value.absorbed))
    absorbed = tuple(origin for origin in origins if origin != root.origin)
    for new in (root, *values_behind([replacement], lambda value: value not in match.readers)):
        new.origin, new.absorbed = root.origin, absorbed
    root.array, root.node, root.result = replacement.array, replacement.node, replacement.result
