"""Other forms of a program, which the formula cannot tell from the usual one: fewer cuts, or other layouts.

A tuning run times each beside the usual form, and the records then decide between them, as they do between schedules.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tilewright.ir import ComputeOp, Tensor, typical
from tilewright.ir.checks import index_checks
from tilewright.ir.sizes import Sizes
from tilewright.machine import Target
from tilewright.program.program import Call, Program
from tilewright.program.recorded import program_key
from tilewright.records import Database
from tilewright.records.evidence import beats_default
from tilewright.records.wholes import Lineup, WholeTiming, comparisons_of

_PREFIX = "form "
_OTHER = Lineup(["other"])


class Rivalry(NamedTuple):
    usual: Program
    other: Program

    def key(self, target: Target) -> str:
        return f"{_PREFIX}{program_key(self.usual, target)} {program_key(self.other, target)}"


class Verdicts:
    """What the records say of all rivalries on one machine."""

    def __init__(self, db: Database, target: Target) -> None:
        self._db, self._target = db, target
        self._timings: dict[str, dict[str, list[WholeTiming]]] = defaultdict(dict)
        for key, timings in db.wholes_by_key(_PREFIX, target).items():
            rivalry, _, sizes = key.partition(" at ")
            self._timings[rivalry][sizes] = timings

    def __bool__(self) -> bool:
        return bool(self._timings)

    def is_timed(self, rivalry: Rivalry, sizes: Sizes) -> bool:
        return len(self._of(rivalry).get(_named(rivalry, sizes), ())) > 1

    def gain(self, rivalry: Rivalry) -> float:
        """The least fraction of its time that the other form saves, if it has won at all the sizes that were timed."""
        at_sizes = [comparisons_of(_OTHER, timings) for timings in self._of(rivalry).values()]
        return min((1 - each[-1].ratio if beats_default(each) else 0.0 for each in at_sizes), default=0.0)

    def add(self, rivalry: Rivalry, sizes: Sizes, usual: Sequence[float], other: Sequence[float], ended: float) -> None:
        key = f"{rivalry.key(self._target)} at {_named(rivalry, sizes)}"
        self._db.add_whole(key, self._target, WholeTiming(_OTHER, tuple(other), tuple(usual), ended))

    def _of(self, rivalry: Rivalry) -> Mapping[str, list[WholeTiming]]:
        return self._timings.get(rivalry.key(self._target), {})


class Join(NamedTuple):
    """A task and the only one that reads it, on their own: as two, and as one."""

    cut: int
    calls: tuple[Call, Call]
    rivalry: Rivalry


def possible_joins(program: Program, target: Target) -> Iterator[Join]:
    """Where what passes between two tasks is too large for the caches nearest the cores."""
    readers: dict[Tensor, list[Call]] = defaultdict(list)
    for call in () if program.dag.nesting else program.calls:
        for tensor in call.arguments[: len(call.part.dag.inputs)]:
            readers[tensor].append(call)
    kept = {*program.dag.outputs, *program.aliases.values()}
    cuts = {program.dag.ops[cut]: cut for cut in program.cuts}
    for call in program.calls if readers else ():
        tensor, pair = call.arguments[-1], (call, *readers[call.arguments[-1]])
        is_large = typical(tensor.size) * tensor.dtype.bytes > target.l2_bytes * target.threads / 4
        if len(pair) == 2 and is_large and tensor not in kept and tensor.op in cuts and all(map(_is_plain, pair)):
            apart = program.around(tensor.op, pair[1].arguments[-1].op)
            if not index_checks(apart.dag):
                yield Join(cuts[tensor.op], (call, pair[1]), Rivalry(apart, Program(apart.dag, apart.constants, ())))


def with_joins(program: Program, target: Target, verdicts: Verdicts) -> Program:
    """Less the cuts that have lost. A task joins one neighbour at most, as that is what was timed."""
    gains = [(verdicts.gain(join.rivalry), join) for join in (possible_joins(program, target) if verdicts else ())]
    cuts, joined = set(program.cuts), set[Tensor]()
    for gain, join in sorted(gains, key=lambda pair: -pair[0]):
        results = {call.arguments[-1] for call in join.calls}
        if gain > 0 and joined.isdisjoint(results):
            cuts.remove(join.cut)
            joined |= results
    if not joined:
        return program
    return Program(program.source, program.constants, sorted(cuts) if len(cuts) > 1 else (), program.layouts)


def _is_plain(call: Call) -> bool:
    result = call.arguments[-1].op
    return isinstance(result, ComputeOp) and result.num_outputs == 1 and not (call.part.runs_once or call.part.template)


def _named(rivalry: Rivalry, sizes: Sizes) -> str:
    return " ".join(str(sizes[size]) for size in rivalry.usual.dag.sizes)
