"""Branches and loops. A body has assumptions of its own, which a call checks only if it gets there."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright import ops
from tilewright.errors import DefinitionError
from tilewright.graph.assumptions import Assumptions, scope_in_force, sizes_in
from tilewright.graph.building import call, flow_call
from tilewright.graph.folding import from_sizes
from tilewright.graph.values import Value, constant, placeholder
from tilewright.ir import Expr, index
from tilewright.ir import dtype as dt
from tilewright.ir.flow import GuardOp, IfOp, LoopOp
from tilewright.ops.flow import flow
from tilewright.ops.shapes import with_shape

Body = Callable[[], Sequence[Value]]


class Enclosed(NamedTuple):
    results: Sequence[Value]
    assumptions: Assumptions

    def has(self, own: Any, outer: Any) -> bool:
        """Whether its size is the same as one from outside."""
        return index.as_index(self.assumptions.current(outer)) is index.as_index(own)


class Step(NamedTuple):
    """What one step of a loop gives."""

    goes_on: Value
    state: Sequence[Value]
    rows: Sequence[Value] = ()  # Those of all steps are joined along the first dimension.


#: From the number of the step and the state.
Stepper = Callable[[Value, list[Value]], Step]


def enclosed(body: Body, step_number: Value | None = None) -> Enclosed:
    inner = scope_in_force().inner(step_number)
    return Enclosed(guarded(inner.settled(body), inner), inner)


def guarded(results: Sequence[Value], assumptions: Assumptions) -> list[Value]:
    """The same, tied to the sizes that were found on the way and to what a call must check."""
    if not (results and ((checks := assumptions.checks()) or assumptions.finders)):
        return list(results)
    first, *others = results
    types, operands = ((first.shape, first.dtype),), (list(assumptions.finders), [first])
    return [*flow_call(flow, types, *operands, kind=GuardOp, name=first.name, types=types, checks=checks), *others]


def seen(value: Value) -> Value:
    """A value from outside a body, with the sizes that it has in there."""
    scope = scope_in_force()
    if value.listed is not None:
        return from_sizes([*map(scope.current, value.listed)], value.shape, value.dtype)
    return call(with_shape, value, shape=tuple(map(scope.current, value.shape))) if scope.is_solved else value


def choose(condition: Value, then: Enclosed, otherwise: Enclosed) -> list[Value]:
    """The results of one branch. They must agree in rank and type."""
    scope, sizes = scope_in_force(), dict[tuple[Expr, Expr], Expr]()
    taken = scope.new_size(f"{scope.node}.branch", 0)

    def merged(first: Any, second: Any, name: str) -> Any:
        if otherwise.has(second, first) and then.assumptions.is_outer(first):
            return first
        if then.has(first, second) and otherwise.assumptions.is_outer(second):
            return second
        if (key := (index.as_index(first), index.as_index(second))) not in sizes:
            sizes[key] = scope.new_size(name, 0)
        return sizes[key]

    types = []
    for a, b in zip(then.results, otherwise.results, strict=True):
        if (a.ndim, a.dtype) != (b.ndim, b.dtype):
            raise DefinitionError(f"its branches give {a.dtype}{list(a.shape)} and {b.dtype}{list(b.shape)}")
        names = (f"{a.name}[{axis}]" for axis in range(a.ndim))
        types.append((tuple(map(merged, a.shape, b.shape, names)), a.dtype))
    operands = [_flag(condition)], list(then.results), list(otherwise.results)
    results = flow_call(
        flow, types, *operands, kind=IfOp, name="if", types=tuple(types), found=(taken, *sizes.values())
    )
    scope.finders += results[:1] if sizes else []
    return results


def loop(step: Stepper, starts: Sequence[Value], begins: Value) -> tuple[list[Value], list[Value]]:
    """The last state and the joined rows. Sizes are taken to stay as they start, until a step changes them."""
    scope = scope_in_force()
    init = [_flag(begins), constant(np.int64(0), "step"), *starts]
    shapes: Sequence[Sequence[Any]] = [each.shape for each in init]
    while True:
        state = [placeholder(shape, each.dtype, each.name) for shape, each in zip(shapes, init, strict=True)]
        inner = _one_step(step, state)
        update, rows = inner.results[: len(state)], inner.results[len(state) :]
        if (wider := _widened(init, state, inner)) is None:
            break
        shapes = wider
    carried = {
        x: x for old, new in zip(init, state, strict=True) for x, y in zip(new.shape, old.shape, strict=True) if x != y
    }
    last = {size: scope.new_size(size.name, 0) for size in carried}
    of_rows: dict[tuple[bool, Any], Expr] = {}

    def joined(axis: int, size: Any) -> Any:
        if axis and inner.assumptions.is_outer(size) and carried.keys().isdisjoint(sizes_in([size])):
            return size
        if (key := (axis > 0, size)) not in of_rows:
            of_rows[key] = scope.new_size(f"{scope.node}.{'width' if axis else 'rows'}", 0)
        return of_rows[key]

    types = [(tuple(last.get(size, size) for size in each.shape), each.dtype) for each in state]
    types += [(tuple(map(joined, range(each.ndim), each.shape)), each.dtype) for each in rows]
    found = (scope.new_size(f"{scope.node}.steps", 0), *carried, *last.values(), *of_rows.values())
    results = flow_call(
        flow, types, init, state, [*update], [*rows], kind=LoopOp, name="loop", types=(*types,), found=found
    )
    scope.finders += results[:1] if found[1:] else []
    return results[2 : len(state)], results[len(state) :]


def repeat(
    count: Any, step: Callable[[Value, list[Value]], tuple[Sequence[Value], Sequence[Value]]], starts: Sequence[Value]
) -> tuple[list[Value], list[Value]]:
    """A loop of so many steps. Each gives the next state and some values, which are stacked."""
    limit = from_sizes([count], ())

    def counted(number: Value, state: list[Value]) -> Step:
        after, values = step(number, state)
        rows = [call(ops.expand_dims, each, axis=0) for each in values]
        return Step(call(ops.less, call(ops.add, number, 1), limit), after, rows)

    last, stacked = loop(counted, starts, call(ops.greater, limit, 0))
    return last, [call(with_shape, each, shape=(count, *each.shape[1:])) for each in stacked]


def _flag(value: Value) -> Value:
    if value.dtype != dt.BOOL or value.size != 1:
        raise DefinitionError(f"a condition must be one bool, not {value.dtype}{list(value.shape)}")
    return call(ops.reshape, value, shape=())


def _one_step(step: Stepper, state: Sequence[Value]) -> Enclosed:
    def body() -> list[Value]:
        goes_on, after, rows = step(state[1], [*map(seen, state[2:])])
        if len(after) != len(state) - 2:
            raise DefinitionError(f"its body gives {len(after)} values to carry on, and takes {len(state) - 2}")
        return [_flag(goes_on), call(ops.add, state[1], 1), *after, *rows]

    return enclosed(body, state[1])


def _widened(init: Sequence[Value], state: Sequence[Value], step: Enclosed) -> list[list[Any]] | None:
    """Other shapes for the state, or None if these hold. Sizes that start and change alike stay one size."""
    scope, fates = scope_in_force(), dict[Expr, Expr]()
    made: dict[tuple[Expr, Expr], Expr] = {}

    def wider(first: Any, own: Any, after: Any, name: str) -> Any:
        if own == first and step.has(after, own):
            return own
        key = index.as_index(own), index.as_index(after)
        if own != first and fates.setdefault(*key) is key[1]:
            return own
        if key not in made:
            made[key] = scope.new_size(name, 0)
        return made[key]

    shapes = []
    for start, old, new in zip(init, state, step.results, strict=False):
        if (old.ndim, old.dtype) != (new.ndim, new.dtype):
            forms = f"{old.dtype}{list(old.shape)} into {new.dtype}{list(new.shape)}"
            raise DefinitionError(f"its body turns {forms}, but a rank or a type cannot change")
        names = (f"{old.name}[{axis}]" for axis in range(old.ndim))
        shapes.append([*map(wider, start.shape, old.shape, new.shape, names)])
    return shapes if made else None
