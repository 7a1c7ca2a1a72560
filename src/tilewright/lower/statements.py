"""Turns planned nests into statements, with each guard as far out as it can go."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from tilewright.ir import TRUE, Expr, Facts, Op, Rewriter, ScanOp, Tensor, all_of, conjuncts, const, index
from tilewright.lower.loops import Allocate, Block, Stmt, Store, Write, guarded, loop
from tilewright.lower.nests import Loop, Nest
from tilewright.lower.plan import NestPlan
from tilewright.lower.storage import Storage, plain_storage, stage_storage
from tilewright.machine import Target


@dataclass(frozen=True, eq=False)
class Context:
    """A place inside a nest."""

    facts: Facts  # What holds here, for every vector lane alike.
    guards: tuple[Expr, ...]  # What has yet to be tested.

    def adding(self, guards: Sequence[Expr]) -> Context:
        return replace(self, guards=(*self.guards, *guards))


Body = Callable[[Context], Block]


def weaken(guard: Expr, unbound: Collection[Expr]) -> Expr:
    """A condition without the `unbound` variables that holds wherever `guard` could."""
    if guard.vars.isdisjoint(unbound):
        return guard
    if (slack := index.slack(guard)) is None:
        return TRUE
    terms, constant = index.terms_of(slack)
    best = index.range_of({term: n for term, n in terms.items() if not term.vars.isdisjoint(unbound)}, constant)[1]
    known = index.linear((term, n) for term, n in terms.items() if term.vars.isdisjoint(unbound))
    return index.less_equal(-best, known) if isinstance(best, int) else TRUE


class Builder(ABC):
    """A device derives its own from `lowering.PlainBuilder`, and may change what comes before `produce_roots`."""

    #: Whether a reduction may take its start value in its first round, by a branch that saves a pass over the output.
    starts_in_first_round = True

    def __init__(self, plan: NestPlan, storages: dict[Tensor, Storage], target: Target) -> None:
        self.plan, self.storages, self.target = plan, dict(storages), target

    @abstractmethod
    def compute(self, nest: Nest, here: Context) -> Block:
        """The loops that fill a nest's tensors, once those have their buffers."""

    def before_step(self, nest: Nest, loop: Loop) -> Block:
        """What begins each step of a loop."""
        return ()

    def held_guards(self, nest: Nest, loops: Sequence[Loop], guards: Sequence[Expr]) -> Collection[Expr]:
        """Those of the `guards` that may not be tested outside `loops`."""
        return ()

    def tile_guards(self, loops: Sequence[Loop], guards: tuple[Expr, ...]) -> tuple[Expr, ...]:
        """Those of the `guards` that are worth testing around a reduction's tile, where none is needed."""
        return guards

    def keeps_whole(self, loop: Loop) -> bool:
        """Whether a long sum should leave this loop in one piece, and test in each step for the end of a block."""
        return False

    def produce_roots(self) -> tuple[Block, Block]:
        """What runs once, and what runs at each call."""
        setup: list[Stmt] = []
        body: list[Stmt] = []
        for nest in self.plan.roots:
            part = setup if nest in self.plan.once else body
            part += self.produce(nest, Facts())
        return tuple(setup), tuple(body)

    def produce(self, nest: Nest, facts: Facts) -> Block:
        """Allocate whatever the nest's tensors lack, and compute them."""
        block = self._allocate(nest)
        if nest.prologue and isinstance(scan := nest.stage.op, ScanOp):
            for result, state, update in zip(scan.outputs, scan.state, scan.update, strict=True):
                self.storages[state] = self.storages[update] = self.storages[result]
        block += tuple(stmt for part in nest.prologue for stmt in self.produce(part, facts))
        return block + self.compute(nest, Context(facts, nest.guards))

    def _allocate(self, nest: Nest) -> Block:
        block: Block = ()
        # One store writes all its results, so those beside an argument cannot be each thread's own.
        scope = "global" if any(tensor in self.storages for tensor in nest.tensors) else nest.stage.scope
        for tensor in nest.tensors:
            if (owner := self.plan.overwritten.get(tensor, tensor)) not in self.storages:
                is_whole = nest.prologue or owner is not tensor
                storage = plain_storage(owner, owner.name) if is_whole else stage_storage(nest, tensor, scope)
                self.storages[owner] = storage
                block += (Allocate(storage.buffer),)
            self.storages[tensor] = self.storages[owner]
        return block

    def lower(self, value: Expr, facts: Facts) -> Expr:
        """`value` reading buffers. A read that `facts` do not keep in range tests that itself, so any is safe."""

        def read(node: Expr) -> Expr | None:
            if node.op is Op.SELECT and _zero_unless(*node.args):
                return node.args[1]
            if node.op is not Op.LOAD:
                return None
            storage = self.storages[node.value]
            return storage.buffer.read(storage.offset(node.args), facts.unproven(storage.holds(node.args)))

        return Rewriter(read, lambda node: node.reads_data)(value) if value.reads_data else value

    def assign(self, nest: Nest, values: Sequence[Expr], here: Context) -> Block:
        """Store `values` as the nest's current element."""
        targets = [self.storages[tensor] for tensor in nest.tensors] if values else []
        writes = [
            Write(storage.buffer, *(self.lower(x, here.facts) for x in (storage.offset(nest.subscripts), value)))
            for storage, value in zip(targets, values, strict=True)
            if not self._is_already_there(value, storage, nest.subscripts)
        ]
        return (Store(tuple(writes)),) if writes else ()

    def _is_already_there(self, value: Expr, target: Storage, subscripts: Sequence[Expr]) -> bool:
        """As the old part of a tensor is, when it grows in place."""
        if value.op is not Op.LOAD or (source := self.storages[value.value]).buffer is not target.buffer:
            return False
        return source.offset(value.args) is target.offset(subscripts)

    def enter(
        self, nest: Nest, loops: Sequence[Loop], here: Context, body: Body, count: int | None = None, visit: bool = True
    ) -> Block:
        """`body` inside `loops`, with their attached stages if `visit`.

        With a `count`, only so many loops are entered, and `body` inherits the guards on the rest.
        """
        if count == 0:
            return body(here)
        if not loops:
            taken = here.facts.unproven(all_of(here.guards))
            return guarded(self.lower(taken, here.facts), body(Context(here.facts.assuming([taken]), ())))
        first, rest = loops[0], loops[1:]
        unbound = {inner.var for inner in rest}
        held = self.held_guards(nest, loops, here.guards) if visit else ()
        free = [guard for guard in here.guards if guard not in held]
        before = [guard for guard in free if first.var not in guard.vars and unbound.isdisjoint(guard.vars)]
        within = [weaken(guard, unbound) for guard in free if first.var in guard.vars]
        later = tuple(guard for guard in here.guards if guard in held or not unbound.isdisjoint(guard.vars))

        entered = here.facts.unproven(all_of(before))
        around = here.facts.assuming([entered])
        taken = around.unproven(all_of(within))
        # Lanes that fail a guard still evaluate everything, so reads may not rely on it.
        inside = around if first.kind == "vectorize" else around.assuming([taken])

        attached = first.attached if visit else []
        rings = tuple(stmt for inner in attached if inner.window for stmt in self._allocate(inner))
        start = self.before_step(nest, first) if visit else ()
        start += tuple(stmt for inner in attached for stmt in self.produce(inner, around if rings else inside))
        block = self.enter(nest, rest, Context(inside, later), body, count and count - 1, visit)
        test = self.lower(taken, around)
        # A step in which this stage has nothing to do may fill a window for a later one.
        block = start + guarded(test, block) if rings else guarded(test, start + block)
        if not first.is_unit:
            block = loop(first.var, self.lower(first.extent, around), block, first.kind)
        return guarded(self.lower(entered, here.facts), rings + block)


def _zero_unless(condition: Expr, value: Expr, otherwise: Expr) -> bool:
    """Whether `value` is a read whose own predicate already makes this choice, as in padding with zeros."""
    guarded_read = value.op is Op.READ and set(conjuncts(condition)) <= set(conjuncts(value.args[1]))
    return guarded_read and otherwise is const(0, value.dtype)
