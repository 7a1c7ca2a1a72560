"""Chooses layouts across layers, by the estimated time of the whole program.

A trial cuts the DAG as it would be built, so a conversion is paid for in the task that it ends up in, and the
estimate sees what it breaks or saves there.
"""

from collections.abc import Callable, Collection, Iterator, Mapping

from tilewright.devices import device_of
from tilewright.graph.layout.stages import ConfigurableNode, Layouts, configurable_nodes
from tilewright.graph.layout.stored import Order
from tilewright.ir import Dag, Operation, iterations
from tilewright.machine import Target

LEAST_ITERATIONS = 1 << 16
CLEAR_GAIN = 0.85  # What the tasks that change must come down to, since the formula is rough.
LEAST_SAVING = 0.03  # Of the whole.
MOST_TRIALS = 12
TRIED_STAGES = 1200  # A trial takes time in proportion to the DAG, so a large one gets fewer.

Times = Mapping[object, float]  # The estimated seconds that a program spends in each of its distinct tasks.


def promising_layouts(dag: Dag, target: Target) -> dict[int, Order]:
    """For each busy node whose rows are short, an order with long ones. Structure alone decides, so it is quick."""
    found, full_bytes = {}, device_of(target).full_row_bytes(target)
    for node in configurable_nodes(dag) if full_bytes else ():
        full = full_bytes // node.op.output().dtype.bytes
        if iterations(node.op) >= LEAST_ITERATIONS and _row(node, node.order("defined")) < full:
            order = max(node.order("channels_first"), node.order("channels_last"), key=lambda x: _row(node, x))
            if _row(node, order) >= full:
                found[node.position] = order
    return found


def fastest_layouts(dag: Dag, promising: Layouts, times_with: Callable[[Layouts], Times]) -> list[Layouts]:
    """Some of the promising orders, or none if no choice of them is clearly faster. Then any close runner-up."""
    best: Layouts = {}
    best_times = defined_times = times_with(best)
    trials = [(best, best_times)]
    allowed = min(MOST_TRIALS, max(TRIED_STAGES // len(dag.ops), 1))
    tried = {frozenset[int]()}
    for switched in _moves(dag, promising):
        if len(tried) > allowed:
            break
        if (moved := frozenset(best.keys() ^ switched)) in tried:
            continue
        tried.add(moved)
        trial = {position: promising[position] for position in sorted(moved)}
        times = times_with(trial)
        trials.append((trial, times))
        if sum(times.values()) < sum(best_times.values()) and _is_clear_gain(defined_times, times):
            best, best_times = trial, times
    close = [pair for pair in trials if pair[0] is not best and _is_close(best_times, pair[1])]
    return [best, *(layouts for layouts, _ in sorted(close, key=lambda pair: sum(pair[1].values()))[:1])]


def _row(node: ConfigurableNode, order: Order) -> int:
    return [node.shape[n] for n in order if node.shape[n] > 1][-1]


def _moves(dag: Dag, promising: Layouts) -> Iterator[Collection[int]]:
    """Sets of nodes to switch at once: all, each run of neighbours, and then single ones from the busiest down.

    Neighbours go together because one that switches alone pays for conversions on both sides.
    """
    yield promising.keys()
    yield from sorted(_runs(dag, promising), key=lambda run: -sum(iterations(dag.ops[n]) for n in run))
    yield from ([n] for n in sorted(promising, key=lambda n: -iterations(dag.ops[n])))


def _runs(dag: Dag, members: Collection[int]) -> list[frozenset[int]]:
    """The members, in groups that feed each other with no other node between."""
    nodes = {node.op for node in configurable_nodes(dag)}
    runs: dict[int, frozenset[int]] = {}
    feeding: dict[Operation, set[int]] = {}
    for position, op in enumerate(dag.ops):
        feeding[op] = {n for tensor in op.input_tensors for n in feeding[tensor.op]}
        if position in members:
            run = frozenset([position]).union(*(runs[n] for n in feeding[op]))
            runs |= dict.fromkeys(run, run)
        if op in nodes:
            feeding[op] = {position} if position in members else set()
    return list(dict.fromkeys(runs.values()))


def _is_clear_gain(before: Times, after: Times) -> bool:
    old, new = _differing(before, after)
    return new <= CLEAR_GAIN * old and old - new >= LEAST_SAVING * sum(before.values())


def _is_close(chosen: Times, other: Times) -> bool:
    """Whether the other would gain something, were the formula wrong by as much as it may be."""
    old, new = _differing(chosen, other)
    return old - CLEAR_GAIN**2 * new >= LEAST_SAVING * sum(chosen.values())


def _differing(first: Times, second: Times) -> tuple[float, float]:
    """The seconds of each that are in tasks which the other lacks."""
    shared = sum(min(seconds, second.get(task, 0)) for task, seconds in first.items())
    return sum(first.values()) - shared, sum(second.values()) - shared
