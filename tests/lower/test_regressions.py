"""Corners in which lowering has gone wrong."""

import pytest
from property.checking import check

import tilewright as tw
from tilewright import te
from tilewright.ir import TRUE
from tilewright.ir.walk import reads
from tilewright.lower.loops import Prefetch, expressions, statements


@pytest.mark.parametrize("filtered", [False, True])
def test_a_reduction_of_one_step_under_a_vector_loop(filtered):
    a = te.placeholder((1, 11), name="A")
    k = te.reduce_axis((0, 1), "k")
    b = te.compute((11,), lambda i: te.sum(a[k, i], k, where=a[k, i] > 0 if filtered else None, init=5), "B")
    s = te.create_schedule(b)
    s[b].vectorize(b.op.axis[0])
    check([a, b], s)


def test_spare_lanes_of_a_later_round_stay_inside_the_buffer():
    a = te.placeholder((4, 2, 8), name="A")
    r, k = te.reduce_axis((0, 4), "r"), te.reduce_axis((0, 2), "k")
    b = te.compute((8,), lambda i: te.sum(a[r, k, i], [r, k]), "B")
    c = te.compute((8,), lambda i: b[i] + 1, "C")
    s = te.create_schedule(c)
    outer, inner = s[b].split(b.op.axis[0], 3)
    s[b].reorder(r, outer, k, inner)
    s[b].vectorize(inner)
    check([a, c], s)


def test_a_triangular_range_split_into_parts():
    a = te.placeholder((9,), name="A")
    b = te.compute((9,), lambda i: te.sum(a[k := te.reduce_axis((0, i), "k")], k), "B")
    s = te.create_schedule(b)
    s[b].split(b.op.reduce_axis[0], nparts=3)
    check([a, b], s)


def test_the_start_value_is_computed_where_the_range_is_empty():
    a = te.placeholder((12,), name="A")
    start = te.compute((12,), lambda i: a[i] + 7, "start")
    b = te.compute((9,), lambda i: te.sum(a[k := te.reduce_axis((0, i), "k")], k, init=start[i]), "B")
    s = te.create_schedule(b)
    s[b].split(b.op.reduce_axis[0], 4)
    check([a, b], s)


def test_parts_of_a_reduction_do_not_start_from_an_identity_that_init_replaces():
    at_most_zero = te.comm_reducer(te.min, lambda dtype: 0, name="at_most_zero")
    a, k = te.placeholder((9,), "uint8", "A"), te.reduce_axis((0, 9), "k")
    b = te.compute((), lambda: at_most_zero(a[k] + 1, k, init=100), "B")
    with pytest.raises(tw.ScheduleError, match="identity is not neutral"):
        te.create_schedule(b)[b].vectorize(k)


def test_a_skipped_read_of_many_wide_lanes_gives_zeros():
    a = te.placeholder((2, 256), "float64", "A")
    narrow = te.compute((2, 256), lambda i, j: a[i, j].astype("int8"), "narrow")
    b = te.compute((3, 256), lambda i, j: te.if_then_else(i < 2, narrow[i, j], 1), "B")
    s = te.create_schedule(b)
    s[narrow].compute_inline()
    s[b].vectorize(b.op.axis[1])
    s[b].interleave(4)
    check([a, b], s, vector_bytes=64)


def test_a_prefetch_around_an_empty_loop():
    a, k = te.placeholder((4, 8), name="A"), te.reduce_axis((0, 0), "k")
    b = te.compute((4, 8), lambda i, j: te.sum(a[i, j], k), "B")
    s = te.create_schedule(b)
    s[b].prefetch(a, b.op.axis[0], 1)
    check([a, b], s)


def test_a_prefetch_reaches_attached_stages_and_is_shared_among_their_steps():
    a = te.placeholder((4, 64), name="A")
    b = a + 1
    c = b * 2
    s = te.create_schedule(c)
    s[b].compute_at(s[c], c.op.axis[0])
    s[b].unroll(s[b].split(b.op.axis[1], 32)[1])
    s[c].prefetch(a, c.op.axis[0], 1)
    hints = [stmt.offset for stmt in statements(check([a, c], s).body) if isinstance(stmt, Prefetch)]
    assert [(hint.lo, hint.hi) for hint in hints] == [(64, 288), (80, 304)]


def test_only_the_last_vector_of_a_fused_loop_is_masked():
    a = te.placeholder((61, 21), name="A")
    s = te.create_schedule(b := a + 1)
    s[b].vectorize(s[b].fuse(*b.op.axis))
    whole_vectors, _tail = check([a, b], s).body
    assert [read.args[1] is TRUE for read in reads(expressions((whole_vectors,)))] == [True]


@pytest.mark.parametrize("factor", [None, 1, 3])
def test_a_triangular_range_of_which_only_the_first_row_is_read(factor):
    a = te.placeholder((9,), name="A")
    b = te.compute((9,), lambda i: te.sum(a[k := te.reduce_axis((0, i + 1), "k")], k), "B")
    c = te.compute((4,), lambda j: b[0] + j, "C")
    s = te.create_schedule(c)
    if factor:
        s[b].split(b.op.reduce_axis[0], factor)
    check([a, c], s)
