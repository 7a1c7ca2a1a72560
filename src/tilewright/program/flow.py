"""Arranges a program's calls into its branches and loops, with what finds and checks sizes between them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tilewright.ir import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Dag,
    Expr,
    FlowOp,
    Operation,
    ScanOp,
    Tensor,
    all_of,
    arith,
    const,
    index,
    logical_not,
    ravel,
    rewriting_reads,
    variable,
)
from tilewright.ir import dtype as dt
from tilewright.ir.dag import scan_owners
from tilewright.ir.flow import Findings, GuardOp, IfOp, LoopOp, SizeCheck, SizeOp, SortOp
from tilewright.ir.nesting import Region
from tilewright.ir.overflow import stays_small
from tilewright.ir.sizes import MAX_SIZE, requirements_of
from tilewright.lower.loops import (
    HEAP,
    REPEAT,
    Allocate,
    Block,
    Buffer,
    Control,
    For,
    Invoke,
    Stmt,
    Store,
    guarded,
    store,
)
from tilewright.lower.sorting import sorting_routine
from tilewright.program.buffers import Buffers
from tilewright.program.program import Checks
from tilewright.runtime import frame

_RETURN, _BREAK = Control("return"), Control("break")


@dataclass
class _Scope:
    """What holds at a place in the code."""

    sizes: set[Expr]
    checked: set[Expr]
    waiting: list[SizeCheck] = field(default_factory=list)  # For sizes that have yet to be found.

    def inner(self) -> "_Scope":
        return _Scope(set(self.sizes), set(self.checked))


class FlowLinker:
    """`calls` has the code of each task by its last operation. `sizes` are those that a call gives."""

    def __init__(
        self,
        dag: Dag,
        sizes: Sequence[Expr],
        calls: Mapping[Operation, Block],
        checks: Checks,
        buffers: Buffers,
    ) -> None:
        assert dag.nesting
        self._dag, self._nesting, self._calls, self._index_checks = dag, dag.nesting, calls, checks
        self._buffers, self._allocated, self._in_scans = buffers, set(buffers.parameters), scan_owners(dag.ops)
        self._given, self._found = sizes, set(dag.found_sizes)
        self._slots = {size: const(n) for n, size in enumerate([*sizes, *dag.found_sizes], frame.HEAD)}
        self._checks: dict[SizeCheck, int] = {}
        self._first_code = 1 + sum(len(check.checks) for check in checks.values())
        ops = [*dag.ops, *(op for check in checks.values() for op in check.program.dag.ops)]
        stored = (op.outputs for op in ops if op in calls or isinstance(op, FlowOp))
        most_blocks = sum(buffers.of(x).scope == HEAP for each in stored for x in each) + len(buffers.following)
        #: The status parameter.
        self.frame = Buffer("frame", dt.INT64, (frame.frame_length(len(self._slots), 1 + most_blocks),))

    def link(self) -> tuple[Block, Findings]:
        start = [self._put(const(frame.CODE), ZERO), *(self._put(self._slots[size], size) for size in self._given)]
        body = (*start, *self._region(self._nesting.top, _Scope(set(self._given), set())))
        return body, Findings(self._dag.found_sizes, tuple(self._checks))

    def _region(self, region: Region, scope: _Scope) -> Iterator[Stmt]:
        scope.waiting += [check for op in region.ops if isinstance(op, GuardOp) for check in op.checks]
        yield from self._ready_checks(scope)
        for op in region.ops:
            if isinstance(op, FlowOp):
                yield from self._flow(op, scope)
                yield from self._ready_checks(scope)
            elif op not in self._in_scans:
                yield from self._requirements(op, region, scope)
                yield from self._call(op)
        if check := self._index_checks.get(region):
            for op in check.program.dag.ops:
                yield from self._call(op)
            number, given = (self._buffers.of(check.program.dag.outputs[0]).read(n) for n in (ZERO, ONE))
            noted = self._put(const(frame.CODE), number), self._put(const(frame.DETAIL), given)
            yield from guarded(number != 0, (*noted, _RETURN))

    def _call(self, op: Operation) -> Iterator[Stmt]:
        if op in self._calls:
            for tensor in op.outputs:
                yield from self._make_room(self._buffers.of(tensor), tensor)
            yield from self._calls[op]

    def _make_room(self, buffer: Buffer, tensor: Tensor) -> Iterator[Stmt]:
        yield from self._allocate([buffer])
        if buffer.scope == HEAP:
            yield Control("reserve", (buffer,), (index.product(tensor.shape),))

    def _allocate(self, buffers: Iterable[Buffer]) -> Iterator[Stmt]:
        for buffer in buffers:
            if buffer not in self._allocated:
                self._allocated.add(buffer)
                yield Allocate(buffer)

    def _move(self, tensor: Tensor, target: Buffer) -> Iterator[Stmt]:
        if (source := self._buffers.of(tensor)) is not target:
            yield from self._make_room(target, tensor)
            yield Control("copy", (target, source), (ZERO, index.product(tensor.shape)))

    def _flow(self, op: FlowOp, scope: _Scope) -> Iterator[Stmt]:
        results = list(map(self._buffers.of, op.outputs))
        if isinstance(op, SizeOp):
            read = rewriting_reads(lambda load: self._buffers.of(load.value).read(ravel(load.args, load.value.shape)))
            for size, value in zip(op.found, op.values, strict=True):
                yield from self._without_overflow([] if value.reads_data else [value], scope)
                yield self._put(self._slots[size], read(value))
                yield from self._let(size, scope, op)
        elif isinstance(op, GuardOp):
            yield from self._move(op.source, results[0])
        elif isinstance(op, IfOp):
            yield from self._choice(op, results, scope)
        elif isinstance(op, LoopOp):
            yield from self._loop(op, results, scope)
        elif isinstance(op, SortOp):
            yield from self._requirements(op, self._nesting.region_of(op), scope)
            yield from self._make_room(results[0], op.output())
            yield Invoke(sorting_routine(op), (self._buffers.of(op.keys), results[0]))
        else:
            yield from self._make_room(results[0], op.output())
            entropy, serial = (self.frame.read(const(n)) for n in (frame.ENTROPY, frame.SERIAL))
            yield from (store(results[0], ZERO, entropy), store(results[0], ONE, serial))
            yield self._put(const(frame.SERIAL), serial + 1)

    def _choice(self, op: IfOp, results: Sequence[Buffer], scope: _Scope) -> Iterator[Stmt]:
        def branch(number: int) -> Iterator[Stmt]:
            yield from self._region(self._nesting.inside[op][number], scope.inner())
            sizes = {op.found[0]: const(number)}
            for result, buffer, tensor in zip(op.outputs, results, op.branches[number], strict=True):
                sizes |= op.found_in(result, tensor)
                if self._buffers.of(tensor) not in self._buffers.growing:
                    yield from self._move(tensor, buffer)
            yield from self._put_sizes(sizes)

        yield from self._allocate(results)
        yield from guarded(self._buffers.of(op.condition).read(ZERO), tuple(branch(0)), tuple(branch(1)))
        for size in op.found:
            yield from self._let(size, scope, op)

    def _loop(self, op: LoopOp, results: Sequence[Buffer], scope: _Scope) -> Iterator[Stmt]:
        state, joined = results[: len(op.state)], results[len(op.state) :]
        lengths = [index.as_index(buffer.shape[0]) for buffer in joined]
        following = list(map(self._buffers.following.__getitem__, op.state))
        yield from self._allocate([*results, *following])
        for tensor, buffer in zip(op.init, state, strict=True):
            yield from self._move(tensor, buffer)
        yield from self._put_sizes(op.carried(op.init) | dict.fromkeys([op.found[0], *op.of_rows], ZERO))

        def step(here: _Scope) -> Iterator[Stmt]:
            for size in (*op.carried(op.init), *op.of_rows):
                yield from self._let(size, here, op)
            yield from self._region(self._nesting.inside[op][1], here)
            sizes = op.carried(op.update) | op.of_rows | {op.found[0]: self.frame.read(self._slots[op.found[0]]) + 1}
            for rows, buffer, length in zip(op.rows, joined, lengths, strict=True):
                sizes[length] = index.add(length, rows.shape[0])
                row, pairs = index.product(rows.shape[1:]), zip(rows.shape[1:], buffer.shape[1:], strict=True)
                is_alike = index.equal(length, 0) | all_of(index.equal(*pair) for pair in pairs)
                yield from self._check(SizeCheck(is_alike, f"the steps of {_name(op)} give different shapes"), here)
                yield Control("extend", (buffer,), (index.mul(sizes[length], row),))
                yield Control(
                    "copy", (buffer, self._buffers.of(rows)), (index.mul(length, row), index.product(rows.shape))
                )
            changes = [
                each
                for each in zip(op.update, state, following, strict=True)
                if self._buffers.of(each[0]) is not each[1]
            ]
            for tensor, _, buffer in changes:
                yield from self._move(tensor, buffer)
            yield from (Control("swap", (old, new)) for _, old, new in changes)
            yield from self._put_sizes(sizes)
            yield from guarded(logical_not(state[0].read(ZERO)), (_BREAK,))

        once = tuple(self._region(self._nesting.inside[op][0], inner := scope.inner()))
        steps = For(variable("step"), const(MAX_SIZE), tuple(step(inner)), REPEAT)
        yield from guarded(state[0].read(ZERO), (*once, steps))
        yield from self._put_sizes({size: self.frame.read(self._slots[inside]) for size, inside in op.last.items()})
        for size in (*op.last, *op.of_rows):
            yield from self._let(size, scope, op)

    def _put(self, position: Expr, value: Expr) -> Store:
        return store(self.frame, position, arith.cast(dt.INT64, value))

    def _put_sizes(self, sizes: Mapping[Expr, Expr]) -> Iterator[Stmt]:
        return (self._put(self._slots[size], value) for size, value in sizes.items())

    def _let(self, size: Expr, scope: _Scope, finder: Operation) -> Iterator[Stmt]:
        """Takes it from the frame. Code may rely on its least value, so nothing is computed from it before the test."""
        value, least = self.frame.read(self._slots[size]), max(size.lo, -MAX_SIZE)
        check = SizeCheck(
            index.less_equal(size, MAX_SIZE), f"{_name(finder)} needs a size from {least:,} to {MAX_SIZE:,}"
        )
        yield from self._failing((value < least) | (value > MAX_SIZE), check)
        yield Control("let", (), (size, arith.cast(dt.INDEX, value)))
        scope.sizes.add(size)

    def _ready_checks(self, scope: _Scope) -> Iterator[Stmt]:
        waiting, scope.waiting = scope.waiting, []
        for check in waiting:
            if check.condition.vars <= scope.sizes:
                yield from self._check(check, scope)
            else:
                scope.waiting.append(check)

    def _requirements(self, op: Operation, region: Region, scope: _Scope) -> Iterator[Stmt]:
        """The caller has seen to those that every call must meet."""
        if region is self._nesting.top and not scope.sizes & self._found:
            return
        for condition, reason in requirements_of(self._dag, [*(op.cell if isinstance(op, ScanOp) else ()), op]):
            if region is not self._nesting.top or not self._found.isdisjoint(condition.vars):
                yield from self._check(SizeCheck(condition, reason), scope)
        yield from self._without_overflow([index.product(tensor.shape) for tensor in op.outputs], scope)

    def _check(self, check: SizeCheck, scope: _Scope) -> Iterator[Stmt]:
        if check.condition is not TRUE and check.condition not in scope.checked:
            yield from self._without_overflow([check.condition], scope)
            scope.checked.add(check.condition)
            yield from self._failing(logical_not(check.condition), check)

    def _without_overflow(self, values: Sequence[Expr], scope: _Scope) -> Iterator[Stmt]:
        for value in values:
            if (fits := stays_small([value])) not in scope.checked:
                scope.checked.add(fits)
                blamed = index.less_equal(index.linear((size, 1) for size in value.vars), MAX_SIZE)
                yield from self._failing(logical_not(fits), SizeCheck(blamed, "a size would overflow 64 bits"))

    def _failing(self, condition: Expr, check: SizeCheck) -> Block:
        if condition is FALSE:
            return ()
        code = self._first_code + self._checks.setdefault(check, len(self._checks))
        return guarded(condition, (self._put(const(frame.CODE), const(code)), _RETURN))


def _name(op: Operation) -> str:
    return repr(op.attrs.get("node") or op.name)
