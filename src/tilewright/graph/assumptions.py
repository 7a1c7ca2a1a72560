"""What a graph takes for granted about its open sizes, and what follows from that.

Wherever sizes must agree, or an operator must choose a form, the condition is noted and the work goes on as if it
held. The graph is then right for every call that meets the conditions. Some of them solve for a size or bound it, and
the graph is begun again with that knowledge, which makes its formulas simpler.

A choice is made for typical sizes, or for an *example*: a call that an earlier graph could not serve.

Conditions on sizes from data, and all those inside a branch or a loop, are *local*: the generated code checks them.
A body has assumptions of its own, so that what follows from them simplifies only its own formulas.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from tilewright.errors import CallError, DefinitionError
from tilewright.graph import equations
from tilewright.graph.values import Value
from tilewright.ir import (
    FALSE,
    TRUE,
    Expr,
    Facts,
    Shape,
    Substitution,
    conjuncts,
    const,
    define,
    index,
    substitute,
    typical,
)
from tilewright.ir.expr import is_size, size_variable
from tilewright.ir.flow import SizeCheck
from tilewright.ir.sizes import Requirement

Built = TypeVar("Built")
Shapes = Mapping[str, Sequence[int]]  # Of a call's inputs, by name.


class SizesNeeded(DefinitionError):
    """Something needs these open sizes as numbers."""

    def __init__(self, values: Iterable[Any]) -> None:
        self.sizes = sizes_in(values)
        super().__init__(f"it needs a number for {' and '.join(repr(size.name) for size in self.sizes)}")


class Outdated(BaseException):
    """Its argument knows more than when it was begun. It is no `Exception`, so that no converter swallows it."""


def sizes_in(values: Iterable[Any]) -> list[Expr]:
    found = {size for value in values if isinstance(value, Expr) for size in value.vars if is_size(size)}
    return sorted(found, key=lambda size: size.rank)


class _Assumption(NamedTuple):
    reason: str  # What is wrong if it does not hold.
    excuse: Expr  # A call that breaks the assumption, but meets this, may be valid for another graph.


_in_force: ContextVar[Assumptions | None] = ContextVar("assumptions", default=None)
in_force = _in_force.get


class Assumptions:
    """Those of one graph, in the order in which they were made. Each rests only on earlier ones."""

    def __init__(
        self, example: Shapes | None = None, is_careful: bool = False, outer: Assumptions | None = None
    ) -> None:
        """If it `is_careful`, it takes no two sizes to be equal that might be broadcast where only a call can tell."""
        self.example, self.is_careful, self.outer = example, is_careful, outer
        self.root: Assumptions = outer.root if outer else self
        self.step_number: Value | None = None  # If it is for the body of a loop.
        #: If the graph is to have as little flow as can be: the small inputs, which are then asked for as numbers.
        self.deciding: set[Value] | None = None
        self.node = ""  # The model's name for what is being added to the graph.
        self.facts = Facts()  # What was known when the graph was begun.
        self._made: dict[Expr, _Assumption] = {}
        self._places: dict[Expr, tuple[str, int]] = {}  # The input and the axis that give each size.
        self._solved: dict[Expr, Expr] = {}
        self._digested = 0  # How many of the assumptions have been solved.
        self._nodes = self._patience = 0
        self._begin()

    def _begin(self) -> None:
        """Sizes from data are made anew by each attempt, so nothing is ever solved for one that it has made."""
        self._own: set[Expr] = set()
        self._on_own: dict[Expr, _Assumption] = {}
        self.finders: list[Value] = []  # Of the sizes that it has made.
        self.memory: dict[Any, Any] = {}  # What need not be worked out twice, here or further in.
        # Only the root's are used:
        self.read: set[Expr] = set()
        self.stand_ins: dict[Value, Any] = {}

    def inner(self, step_number: Value | None = None) -> Assumptions:
        """New ones, for a body."""
        made = Assumptions(None, self.is_careful, self)
        made.node, made.facts, made.step_number = self.node, self.facts, step_number
        return made

    def around(self) -> Iterator[Assumptions]:
        """These, and then outwards."""
        yield self
        yield from self.outer.around() if self.outer else ()

    def new_size(self, name: str, least: float, key: Any = None) -> Expr:
        """One that a call finds. It can be `recalled` by the key."""
        self._own.add(size := size_variable(name, least=least))
        self.memory[key] = size
        return size

    def recalled(self, key: Any) -> Any:
        return next((each.memory[key] for each in self.around() if key in each.memory), None)

    def is_outer(self, *values: Any) -> bool:
        """Whether they are known before this body is entered."""
        return self._own.isdisjoint(sizes_in(values))

    def is_local(self, *values: Any) -> bool:
        return self.outer is not None or not self.is_outer(*values)

    def is_from_data(self, *values: Any) -> bool:
        return not all(each.is_outer(*values) for each in self.around())

    def doubts(self, *values: Any) -> bool:
        return self.is_careful and self.is_local(*values)

    @property
    def is_solved(self) -> bool:
        return bool(self._solved)

    def checks(self) -> tuple[SizeCheck, ...]:
        """The local conditions."""
        local = {**(self._made if self.outer else {}), **self._on_own}
        return tuple(SizeCheck(condition, *each) for condition, each in local.items())

    def dimension(self, input_name: str, axis: int, name: str, least: float = 0, usual: int | None = None) -> Expr:
        """A new size, for one dimension of an input."""
        size = size_variable(name, least=least, typical=usual)
        self._places[size] = input_name, axis
        return size

    def identify(self, size: Expr, other: Expr, reason: str) -> None:
        """Before the graph is begun: `size` is `other`, unless the example shows that it is not."""
        if self.holds_now(condition := index.equal(size, other)):
            self._made[condition], self._solved[size] = _Assumption(reason, FALSE), other
            self._digested += 1

    def current(self, size: Any) -> Any:
        """`size`, in terms of what has not been solved for."""
        return index.as_size(substitute(size, self._solved)) if isinstance(size, Expr) else size

    def settled(self, build: Callable[[], Built]) -> Built:
        """What `build` gives once nothing more can be learnt from it. It calls `learn` between the model's nodes."""
        token = _in_force.set(self)
        try:
            while True:
                self._nodes = 0
                self._begin()
                try:
                    built = build()
                    if not self._solve():
                        return built
                except Outdated as outdated:
                    if outdated.args[0] is not self:
                        raise
        finally:
            _in_force.reset(token)

    def learn(self) -> None:
        """Begins again if something new follows. Each attempt gets twice as far, so all of them take linear time."""
        self._nodes += 1
        if self._nodes > self._patience and self._solve():
            self._patience = 2 * self._nodes
            raise Outdated(self)

    def pin(self, sizes: Iterable[Expr]) -> None:
        """Begins again with the example's numbers for these sizes."""
        for size in sizes:
            number = self.value_of(size)
            self.add(index.equal(size, number), f"it was built for {size.name!r} = {number}", TRUE)
        self._solve()
        raise Outdated(self)

    def add(self, condition: Expr, reason: str, excuse: Expr) -> None:
        if condition is not TRUE:
            (self._made if self.is_outer(condition, excuse) else self._on_own).setdefault(
                condition, _Assumption(f"{reason}, at {self.node!r}" if self.node else reason, excuse)
            )

    def value_of(self, value: Expr) -> int:
        """At the example, or else at typical sizes."""
        if (example := self.root.example) is None or self.is_from_data(value):
            return typical(value)
        return int(self.root._at(example, value.vars)(value).value)

    def holds_now(self, condition: Expr) -> bool:
        """Whether the graph can assume it, and still serve the example."""
        is_free = self.example is None or self.is_local(condition)
        return condition is not FALSE and (is_free or bool(self.value_of(condition)))

    @property
    def has_chosen(self) -> bool:
        """Whether another graph might serve calls that this one refuses."""
        return any(each.excuse is not FALSE for each in self._made.values())

    @property
    def dimensions(self) -> dict[str, Any]:
        """What each name of a dimension has come to stand for."""
        return {size.name: self.current(size) for size in reversed(self._places)}

    def requirements(self) -> tuple[Requirement, ...]:
        """What the shapes of the inputs and the least values of the sizes leave unsaid."""
        current, found = Substitution(self._solved), dict[Expr, str]()
        for condition, each in self._made.items():
            found.setdefault(current(condition), each.reason)
        return tuple(Requirement(*each) for each in found.items() if each[0] is not TRUE)

    def hold_for(self, shapes: Shapes) -> bool:
        """Whether the graph serves a call. It raises if no graph of the model can."""
        at = self._at(shapes, self._places)
        for condition, (reason, excuse) in self._made.items():
            if at(condition) is not TRUE:
                if at(excuse) is TRUE:
                    return False
                raise CallError(f"{reason}, but {self._described(sizes_in([condition]), shapes)}")
        return True

    def _at(self, shapes: Shapes, sizes: Iterable[Expr]) -> Substitution:
        places = ((size, *self._places[size]) for size in sizes)
        return Substitution({size: const(int(shapes[name][axis])) for size, name, axis in places})

    def _described(self, sizes: Iterable[Expr], shapes: Shapes) -> str:
        places = map(self._places.__getitem__, sizes)
        return " and ".join(f"dimension {axis} of input {name!r} is {shapes[name][axis]}" for name, axis in places)

    def _solve(self) -> bool:
        """Whether anything new follows."""
        if self._digested == len(self._made) or (self.outer and self.is_careful):
            return False
        has_learnt = False
        while self._solve_one():
            has_learnt = True
        self._digested = len(self._made)
        left = conjuncts(*(each.condition for each in self.requirements()))
        self.facts = (self.outer.facts if self.outer else Facts()).assuming(
            each for each in left if index.slack(each) is not None
        )
        return has_learnt

    def _solve_one(self) -> bool:
        for whole, reason in self.requirements():
            for condition in conjuncts(whole):
                if not self.outer and (bounded := equations.with_least(condition)):
                    size, raised = bounded
                    self._places[raised] = self._places[size]
                    self._replace(size, raised)
                    return True
                # What follows may say more than the condition does, as n == m says more than b * n == b * m.
                solution = equations.solution(condition)
                stronger = index.equal(*solution) if solution else equations.without_clamping(condition)
                if stronger is not None and self.holds_now(stronger) and (solution or stronger not in self._made):
                    self._made.setdefault(stronger, _Assumption(reason, condition))
                    if solution:
                        self._replace(*solution)
                    return True
        return False

    def _replace(self, size: Expr, value: Expr) -> None:
        replaced = Substitution({size: value})
        self._solved = {old: replaced(new) for old, new in self._solved.items()} | {size: value}


def scope_in_force() -> Assumptions:
    assumptions = in_force()
    assert assumptions, "only a graph that is being settled can have sizes from data, branches or loops"
    return assumptions


def _gathering(*values: Any) -> Assumptions:
    if (assumptions := in_force()) is None:
        raise SizesNeeded(values)
    return assumptions


def known() -> Facts:
    """Orderings of sizes that every call will meet."""
    return assumptions.facts if (assumptions := in_force()) else Facts()


def require(condition: Expr, reason: str, excuse: Expr = FALSE) -> None:
    """Go on as if `condition` held. No call that breaks it is valid, unless it meets the `excuse`."""
    if condition is TRUE:
        return
    if condition is FALSE or not (assumptions := _gathering(condition)).holds_now(condition):
        raise DefinitionError(reason)
    assumptions.add(condition, reason, excuse)


def assume(condition: Expr, reason: str) -> None:
    """Go on as if `condition` held. A call that breaks it gets numbers for its sizes, or fails if it is local."""
    if not condition.is_const and not _gathering(condition).holds_now(condition):
        raise SizesNeeded([condition])
    require(condition, reason, FALSE if not condition.is_const and _gathering().is_local(condition) else TRUE)


def decide(condition: Expr, subject: str) -> bool:
    """Whether to go on as if `condition` held. A call that differs gets a graph of its own, which is just as open."""
    if condition.is_const:
        return bool(condition.value)
    assumptions = _gathering(condition)
    holds = bool(assumptions.value_of(condition))
    taken = condition if holds else ~condition
    if assumptions.is_from_data(condition):  # There is no other graph to be had for it.
        assumptions.add(taken, f"{subject} was built for {taken}", FALSE)
    else:
        assumptions.root.add(taken, f"{subject} was built for {taken}", TRUE)
    return holds


def _complexity(size: Expr) -> Any:
    return bool(size.vars), _gathering(size).is_from_data(size), len(str(size)), size.rank


def unified(misfit: define.SizesDiffer) -> tuple[Any, Any]:
    """Makes two sizes agree from now on. Gives the one to give up, and what stands for it: the other one, or 1."""
    reason, broadcasts = str(misfit), misfit.broadcasts
    simpler, other = sorted(misfit.sizes, key=_complexity)
    if broadcasts and other.vars:
        values = [_gathering(simpler, other).value_of(size) for size in (simpler, other)]
        if values[0] != values[1] and 1 in values:
            single = (simpler, other)[values.index(1)]
            require(index.equal(single, 1), reason, TRUE)
            return single, 1
    excuse = index.equal(simpler, 1) | index.equal(other, 1) if broadcasts else FALSE
    require(index.equal(simpler, other), reason, excuse)
    return index.as_size(other), index.as_size(simpler)


def broadcast_shape(shapes: Sequence[Shape], name: str) -> Shape:
    """NumPy's rule, with whatever it takes for granted about open sizes."""
    while True:
        try:
            return define.broadcast_shape(shapes, name)
        except define.SizesDiffer as misfit:
            old, new = unified(misfit)
            shapes = [tuple(new if size is old else size for size in shape) for shape in shapes]
