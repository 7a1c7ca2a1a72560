"""Faults that users met in other tuners."""

import numpy as np
import pytest
from property.checking import check

import tilewright as tw
from tilewright import te
from tilewright.lower.loops import Allocate, statements
from tilewright.records import Database
from tilewright.target import resolve_target
from tilewright.task import Task


def row_sums(rows=5, terms=129, reduce=te.sum, dtype="float32"):
    a = te.placeholder((rows, terms), dtype, "A")
    k = te.reduce_axis((0, terms), "k")
    return a, k, te.compute((rows,), lambda i: reduce(a[i, k], axis=k), "B")


def allocated(function):
    return {stmt.buffer.name: stmt.buffer.shape for stmt in statements(function.body) if isinstance(stmt, Allocate)}


@pytest.mark.parametrize("mark", ["unroll", "vectorize", "parallel"])
def test_a_producer_split_by_10_under_a_consumer_split_by_32(mark):
    a = te.placeholder((48,), name="A")
    b = te.compute((48,), lambda i: a[i] + 1, "B")
    c = te.compute((48,), lambda i: b[i] * 2, "C")
    s = te.create_schedule(c)
    s[b].compute_at(s[c], s[c].split(c.op.axis[0], 32)[0])
    getattr(s[b], mark)(s[b].split(b.op.axis[0], 10)[1])
    assert allocated(check([a, c], s)) == {"B": (32,)}


@pytest.mark.parametrize("again", ["partial", "total"])
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("second", [0, 1])
def test_factoring_a_sum_of_129_terms_twice(again, first, second):
    a, k, b = row_sums()
    s = te.create_schedule(b)
    partial = s.rfactor(b, s[b].split(k, 16)[first])
    tensor = partial if again == "partial" else b
    s.rfactor(tensor, s[tensor].split(s[tensor].op.reduce_axis[0], 4)[second])
    check([a, b], s)


def test_a_parallel_reduction_loop_is_refused_and_rfactor_does_it():
    a, k, b = row_sums()
    s = te.create_schedule(b)
    outer, _ = s[b].split(k, nparts=3)
    with pytest.raises(tw.ScheduleError, match="would race; rfactor it first"):
        s[b].parallel(outer)
    partial = s.rfactor(b, outer)
    s[partial].parallel(partial.op.axis[0])
    check([a, b], s)


@pytest.mark.parametrize("reduce", [te.sum, te.max, te.min])
@pytest.mark.parametrize("terms", [3, 8, 31, 129])
def test_a_vector_reduction_loop(reduce, terms):
    a, k, b = row_sums(terms=terms, reduce=reduce)
    s = te.create_schedule(b)
    s[b].vectorize(k)
    check([a, b], s)


def test_a_write_cache_cannot_be_flushed_inside_a_reduction_loop():
    a, k, b = row_sums()
    s = te.create_schedule(b)
    outer, _ = s[b].split(k, 16)
    cache = s.cache_write(b, "local")
    with pytest.raises(tw.ScheduleError, match="'k.outer' in stage 'B': it is not a loop of this stage"):
        s[cache].compute_at(s[b], outer)
    with pytest.raises(tw.ScheduleError, match="it is an output"):
        s[b].compute_at(s[cache], k)
    check([a, b], s)


def test_a_reduction_inside_the_reduction_loop_of_its_consumer_restarts_there():
    a, _, b = row_sums(rows=7, terms=9)
    r = te.reduce_axis((0, 7), "r")
    c = te.compute((3,), lambda j: te.sum(b[r] * j, axis=r), "C")
    s = te.create_schedule(c)
    cache = s.cache_write(b, "local")
    outer, _ = s[c].split(r, 4)
    s[b].compute_at(s[c], outer)
    s[cache].compute_at(s[c], outer)
    check([a, c], s)


def two_consumers():
    a = te.placeholder((20,), name="A")
    b = te.compute((20,), lambda i: a[i] + 1, "B")
    left = te.compute((17,), lambda i: b[i] * 2, "L")
    right = te.compute((17,), lambda i: b[i + 3] * 3, "R")
    return a, b, left, right, te.compute((17,), lambda i: left[i] - right[i], "C")


def test_a_producer_inside_one_of_its_two_consumers_is_refused():
    a, b, left, _, c = two_consumers()
    s = te.create_schedule(c)
    s[b].compute_at(s[left], left.op.axis[0])
    with pytest.raises(tw.ScheduleError, match="'R' also reads it, outside that loop"):
        tw.build([a, c], s)


def test_a_producer_around_both_consumers_computes_what_either_reads():
    a, b, left, right, c = two_consumers()
    s = te.create_schedule(c)
    outer, _ = s[c].split(c.op.axis[0], 4)
    for tensor in (b, left, right):
        s[tensor].compute_at(s[c], outer)
    assert allocated(check([a, c], s)) == {"B": (7,), "L": (4,), "R": (4,)}


@pytest.mark.parametrize("placement", ["root", "inline", "outer", "inner"])
def test_a_producer_that_is_read_only_under_a_condition(placement):
    a = te.placeholder((11,), name="A")
    b = te.compute((11,), lambda i: a[i] + 1, "B")
    c = te.compute((30,), lambda i: te.if_then_else(te.all(i >= 9, i < 20), b[i - 9], -1), "C")
    s = te.create_schedule(c)
    outer, inner = s[c].split(c.op.axis[0], 8)
    s[c].vectorize(inner)
    if placement == "inline":
        s[b].compute_inline()
    elif placement != "root":
        s[b].compute_at(s[c], outer if placement == "outer" else inner)
    check([a, c], s)


def test_a_reducer_that_subtracts_keeps_its_order():
    subtract = te.comm_reducer(lambda so_far, new: new - so_far, lambda dtype: 0, name="subtract")
    a, k, b = row_sums(reduce=subtract)
    s = te.create_schedule(b)
    outer, inner = s[b].split(k, 16)
    for step in (lambda: s.rfactor(b, inner), lambda: s[b].vectorize(inner), lambda: s[b].reorder(inner, outer)):
        with pytest.raises(tw.ScheduleError, match="'subtract' is not known to be commutative"):
            step()
    s[b].reorder(outer, inner, b.op.axis[0])
    s[b].vectorize(b.op.axis[0])
    check([a, b], s)
    x = np.arange(5 * 129, dtype=np.float32).reshape(5, 129)
    np.testing.assert_array_equal(tw.build([a, b], "default")(x), x[:, ::2].sum(1) - x[:, 1::2].sum(1))


@pytest.mark.parametrize("subscript", [lambda i: i + 1, lambda i: i - 1, lambda i: 2 * i, lambda i: 8])
def test_a_read_that_is_surely_out_of_range_is_refused(subscript):
    a = te.placeholder((8,), name="A")
    with pytest.raises(tw.DefinitionError, match="out of range"):
        tw.build([a, te.compute((8,), lambda i: a[subscript(i)], "B")], "naive")


def test_a_range_that_ends_before_it_starts_is_refused():
    with pytest.raises(tw.DefinitionError, match="'k' ends before it starts"):
        te.reduce_axis((5, 2), "k")


def chain(length):
    stages = [te.placeholder((13,), "int32", "A")]
    for _ in range(length):
        stages.append(te.compute((13,), lambda i, last=stages[-1]: last[12 - i] + 1, "step"))
    return stages


@pytest.mark.parametrize("placement", ["root", "inline", "attached"])
def test_a_chain_of_thousands_of_stages(placement):
    first, *middle, last = chain(2000)
    s = te.create_schedule(last)
    for tensor in middle if placement != "root" else ():
        s[tensor].compute_inline() if placement == "inline" else s[tensor].compute_at(s[last], last.op.axis[0])
    kernel, x = tw.build([first, last], s), np.arange(13, dtype=np.int32)
    np.testing.assert_array_equal(kernel(x), x + 2000)
    assert kernel.artifact.workspace_bytes < 1024  # Dead buffers are reused.
    assert s.to_python() and str(s) and kernel.source("loops")


def nested_sums(count, extra_loops):
    stages = [te.placeholder((5,), "int32", "A")]
    for _ in range(count):
        k = te.reduce_axis((0, 1), "k")
        stages.append(te.compute((5,), lambda i, last=stages[-1], k=k: te.sum(last[i] + 1, k), "step"))
    s = te.create_schedule(stages[-1])
    for inner, outer in zip(stages[1:-1], stages[2:], strict=True):
        for _ in range(extra_loops):
            s[outer].fuse()
        s[inner].compute_at(s[outer], outer.op.reduce_axis[0])
    return [stages[0], stages[-1]], s


def test_stages_nest_up_to_the_limits_of_depth():
    check(*nested_sums(64, 0))
    with pytest.raises(tw.ScheduleError, match="over 128 deep"):
        tw.build(*nested_sums(64, 1))
    stages = chain(1000)
    s = te.create_schedule(stages[-1])
    for inner, outer in zip(stages[1:-1], stages[2:], strict=True):
        s[inner].compute_at(s[outer], outer.op.axis[0])
    with pytest.raises(tw.ScheduleError, match="inside over 64 stages"):
        tw.build([stages[0], stages[-1]], s)


@pytest.mark.parametrize("schedule", ["naive", "default"])
def test_an_argument_that_nothing_reads_keeps_its_place(schedule):
    unread, a = te.placeholder((3,), "int8", "unread"), te.placeholder((4,), name="A")
    kernel = tw.build([unread, a, te.compute((4,), lambda i: a[i] * 2)], schedule)
    np.testing.assert_array_equal(kernel(np.zeros(3, np.int8), np.arange(4, dtype=np.float32)), [0, 2, 4, 6])


def test_renaming_every_tensor_keeps_the_tuned_record():
    def product(*names):
        a, b = te.placeholder((24, 17), name=names[0]), te.placeholder((17, 40), name=names[1])
        k = te.reduce_axis((0, 17), names[2])
        return [a, b, te.compute((24, 40), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), names[3])]

    tuned = tw.tune(product("A", "B", "k", "C"), trials=4, threads=1, progress=False)
    renamed = product("left", "right", "inner", "product")
    with Database(None) as db:
        assert db.best(Task(tw.Dag(renamed), resolve_target(threads=1))).steps == tuned.schedule.steps
    assert tw.build(renamed, threads=1).source("llvm") == tuned.kernel.source("llvm")
