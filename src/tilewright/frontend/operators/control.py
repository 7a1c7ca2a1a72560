"""If, Loop and Scan."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.lists import Growing, Listed, Ragged, Stacked, joined, moved, stacked
from tilewright.frontend.operators.shapes import reshaped
from tilewright.frontend.registry import translation
from tilewright.frontend.subgraphs import Misfit, Subgraph
from tilewright.graph import Value, as_size, call, constant, control, from_sizes
from tilewright.graph.assumptions import decide, require, scope_in_force, sizes_in
from tilewright.graph.measuring import is_measured, measured
from tilewright.ir import index, variable
from tilewright.ops.arguments import one_axis
from tilewright.ops.extents import larger
from tilewright.ops.flow import step_of
from tilewright.ops.shapes import with_shape

Ints = Sequence[int]


def _tensors(results: Sequence[Any]) -> list[Value]:
    if not all(isinstance(each, Value) for each in results):
        raise ModelImportError("a sequence cannot leave a branch that depends on data, or be stacked by a loop")
    return list(results)


@translation("If")
def if_(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Any]:
    scope, branches = scope_in_force(), (then_branch, else_branch)
    follows_inputs = condition.listed is not None and not scope.is_from_data(*condition.listed)
    if condition.size != 1 or not (condition.reads_data or condition.follows_sizes) or follows_inputs:
        return _decided(condition, *branches)
    if scope.root.deciding is not None:  # A device that has no branches may still compute both.
        with suppress(Misfit):
            pairs = list(zip(*(_tensors(branch(may_misfit=True)) for branch in branches), strict=True))
            if all(a.shape == b.shape for a, b in pairs):
                return [call(ops.where, reshaped(condition), a, b) for a, b in pairs]
        if not is_measured(condition):
            return _decided(condition, *branches)
    bodies = []
    for number, branch in enumerate(branches):
        try:
            bodies.append(control.enclosed(lambda branch=branch: _tensors(branch(may_misfit=True))))  # type: ignore[misc]
        except Misfit as misfit:
            require(index.equal(measured(condition)[0], number), f"the branch that it takes cannot run ({misfit})")
            return branches[1 - number]()
    then, otherwise = ([(each.ndim, each.dtype) for each in body.results] for body in bodies)
    return control.choose(condition, *bodies) if then == otherwise else _decided(condition, *branches)


def _decided(condition: Value, then_branch: Subgraph, else_branch: Subgraph) -> list[Any]:
    """Only one branch is translated."""
    is_listed = condition.listed is not None and condition.size == 1
    return then_branch() if (decide(as_size(condition), "If") if is_listed else condition.number()) else else_branch()


class _Collected:
    """A sequence that a loop appends to. Its tensors leave the loop as rows."""

    def __init__(self, start: Listed) -> None:
        self._start, self._age = start, variable("now").rank
        self._axis: int | None = None  # Along which their lengths vary.

    def seen(self) -> Growing:
        return Growing(self._start.dtype, (), self)

    def rows(self, after: object) -> list[Value]:
        if not (isinstance(after, Growing) and after.origin is self and after.values):
            raise ModelImportError("a sequence that a loop carries must be appended to, and nothing else")
        parts = [*self._start.items(), *after.values]
        varying = {
            axis
            for axis, sizes in enumerate(zip(*(each.shape for each in parts), strict=True))
            if len(set(sizes)) > 1 or any(size.rank > self._age for size in sizes_in(sizes))
        }
        if len(varying) > 1:
            raise ModelImportError("the tensors that a loop appends to a sequence may differ along one axis only")
        self._axis = min(varying, default=None)
        return self._as_rows(after.values)

    def _as_rows(self, parts: Sequence[Value]) -> list[Value]:
        if (axis := self._axis) is None:
            return [stacked(parts, 0)]
        return [moved(joined(parts, axis), axis, 0), from_sizes([each.shape[axis] for each in parts], (len(parts),))]

    def result(self, rows: list[Value]) -> Listed:
        """It takes its own from the front of `rows`."""
        own = [rows.pop(0) for _ in range(1 if self._axis is None else 2)]
        if first := self._start.items():
            own = [joined(pair, 0) for pair in zip(self._as_rows(first), own, strict=True)]
        if self._axis is None:
            return Stacked(self._start.dtype, own)
        return Ragged(self._start.dtype, (moved(own[0], 0, self._axis), own[1]), self._axis)


@translation("Loop")
def loop(most: Value | None = None, begins: Value | None = None, *starts: Any, body: Subgraph) -> list[Any]:
    """With a count and no condition, the body's own is ignored."""
    limit, true = most and reshaped(most), constant(np.array(True))
    lists = {n: _Collected(each) for n, each in enumerate(starts) if isinstance(each, Listed)}
    is_counted = [False]

    def within_limit(holds: Value, number: Value) -> Value:
        return call(ops.logical_and, reshaped(holds), call(ops.less, number, limit)) if limit else holds

    def step(number: Value, state: list[Value]) -> control.Step:
        head = [reshaped(x, *[1] * (rank or 0)) for x, rank in zip((number, true), body.ranks, strict=False)]
        if head[1:] and head[1].array is None:
            head[1] = constant(np.ones(head[1].shape, bool))
        carried = [lists[n].seen() if n in lists else state.pop(0) for n in range(len(starts))]
        goes_on, *results = body(*head, *carried)
        goes_on = true if limit and not begins else goes_on
        is_counted[0] = goes_on.array is not None and bool(goes_on.number())
        rows = [row for n, each in lists.items() for row in each.rows(results[n])]
        rows += [call(ops.expand_dims, each, axis=0) for each in _tensors(results[len(starts) :])]
        after = _tensors([each for n, each in enumerate(results[: len(starts)]) if n not in lists])
        return control.Step(within_limit(goes_on, call(ops.add, number, 1)), after, rows)

    tensors = [each for each in starts if isinstance(each, Value)]
    last, rows = control.loop(step, tensors, within_limit(begins or true, constant(np.int64(0))))
    results = [lists[n].result(rows) if n in lists else last.pop(0) for n in range(len(starts))]
    always_begins = begins is None or (begins.array is not None and begins.number())
    if most and is_counted[0] and always_begins and (most.array is not None or most.listed is not None):
        count = larger(as_size(most), 0)
        rows = [call(with_shape, each, shape=(count, *each.shape[1:])) for each in rows]
    return [*results, *rows]


def _for_each(given: Ints, count: int, what: str) -> Ints:
    if given and len(given) != count:
        raise ModelImportError(f"it needs {count} {what}, not {len(given)}")
    return given or [0] * count


@translation("Scan")
def batched_scan(
    lengths: None = None, *operands: Value, body: Subgraph, num_scan_inputs: int, directions: Ints = ()
) -> list[Value]:
    """Opset 8 scans each sample of a batch."""
    if lengths is not None:
        raise ModelImportError("its input sequence_lens is not supported")
    one = partial(scan, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)
    count = operands[0].shape[0]
    for each in operands:
        require(index.equal(each.shape[0], count), "its inputs must have one batch size")
    return control.repeat(count, lambda number, _: ([], one(*(call(step_of, x, number) for x in operands))), [])[1]


@translation("Scan", since=9)
def scan(
    *operands: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Value]:
    if not 0 < num_scan_inputs <= len(operands):
        raise ModelImportError(f"it has {len(operands)} inputs, so it cannot scan {num_scan_inputs}")
    starts, inputs = operands[:-num_scan_inputs], operands[-num_scan_inputs:]
    given = zip(inputs, _for_each(scan_input_axes, len(inputs), "input axes"), strict=True)
    axes = [one_axis(x.name, axis, x.ndim) for x, axis in given]
    walks = list(zip(inputs, axes, _for_each(scan_input_directions, len(inputs), "input directions"), strict=True))
    count = inputs[0].shape[axes[0]]
    for x, axis, _ in walks:
        require(index.equal(x.shape[axis], count), "the inputs that it scans must have one length")

    def step(number: Value, state: list[Value]) -> tuple[list[Value], list[Value]]:
        slices = [call(step_of, control.seen(x), number, axis=n, is_reversed=bool(back)) for x, n, back in walks]
        results = _tensors(body(*state, *slices))
        return results[: len(state)], results[len(state) :]

    last, rows = control.repeat(count, step, starts)
    turns = _for_each(scan_output_directions, len(rows), "output directions")
    rows = [call(ops.flip, x, axis=0) if back else x for x, back in zip(rows, turns, strict=True)]
    places = zip(rows, _for_each(scan_output_axes, len(rows), "output axes"), strict=True)
    return [*last, *(moved(x, 0, one_axis(x.name, axis, x.ndim)) for x, axis in places)]
