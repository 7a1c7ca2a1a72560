"""An illegal step is refused with its reason, and changes nothing."""

from types import SimpleNamespace

import pytest

import tilewright as tw
from tilewright import te
from tilewright.schedule import Schedule, steps, steps_from_json


@pytest.fixture
def x():
    """A stage of each kind: elementwise B, the product C, triangular T, ragged R, the scan S, and the output."""
    a, rows = te.placeholder((8, 8), name="A"), te.placeholder((9,), "int32", "rows")
    b = te.compute((8, 8), lambda i, j: a[i, j] + 1, "B")
    k = te.reduce_axis((0, 8), "k")
    c = te.compute((8, 8), lambda i, j: te.sum(b[i, k] * a[k, j], k, init=b[i, j]), "C")

    def triangle(i):
        m = te.reduce_axis((0, i), "m")
        n = te.reduce_axis((0, m), "n")
        return te.sum(c[m, n], [m, n])

    t = te.compute((8,), triangle, "T")
    r = te.compute((8,), lambda i: te.sum(t[e := te.reduce_axis((rows[i], rows[i + 1]), "e")], e), "R")
    state = te.placeholder((8,), name="state")
    update = te.compute((8,), lambda i: state[i - 1] + r[i], "update")
    scan = te.scan(te.compute((1,), lambda i: 0.0, "first"), update, state, name="S")
    out = te.compute((8,), lambda i: scan[i] * 2, "out")
    s = te.create_schedule(out)
    stages = {tensor.name: s[tensor] for tensor in (a, b, c, t, r, update, scan, out)}
    return SimpleNamespace(s=s, tensors=[a, rows, out], i=c.op.axis[0], j=c.op.axis[1], k=k, **stages)


def loop(stage, position=0):
    return stage.leaf_iter_vars[position]


AT_ONCE = [
    (lambda x: x.s[te.placeholder((1,))], "is not part of this schedule"),
    (lambda x: te.create_schedule(x.A.tensor), "needs a computed tensor"),
    (lambda x: x.A.compute_inline(), "it is a placeholder"),
    (lambda x: x.C.split(x.i), "exactly one of factor and nparts"),
    (lambda x: x.C.split(x.i, 2, 2), "exactly one of factor and nparts"),
    (lambda x: x.C.split(x.i, 0), "cannot split 'i' in stage 'C': the length must be from 1"),
    (lambda x: x.C.split(x.i, 2.5), "expected a whole number, not 2.5"),
    (lambda x: x.C.split("i", 2), "expected one of its loops, not 'i'; its loops are 'i', 'j', 'k'"),
    (lambda x: x.B.split(x.i, 2), "it is not a loop of this stage"),
    (lambda x: x.S.split(loop(x.S), 2), "a scan's steps run one by one"),
    (lambda x: x.C.tile(x.i, x.i, 2, 2), "two different loops"),
    (lambda x: x.C.fuse(x.i, x.k), "distinct and adjacent"),
    (lambda x: x.C.fuse(x.i, x.i), "distinct and adjacent"),
    (lambda x: x.C.fuse(x.j, x.k), "a reduction loop cannot be fused with a spatial one"),
    (lambda x: x.T.fuse(loop(x.T, 1), loop(x.T, 2)), "depends on an index or on data"),
    (lambda x: x.S.fuse(), "that adds an outermost loop to a te.compute"),
    (lambda x: x.C.reorder(x.j, x.j), "listed twice"),
    (lambda x: x.T.reorder(loop(x.T, 1), loop(x.T)), "cannot put 'm' outside 'i'"),
    (lambda x: x.C.parallel(x.k), "would race"),
    (lambda x: x.C.bind(x.k, "blockIdx.x"), "would race"),
    (lambda x: x.C.bind(x.i, "threadIdx.w"), "the thread tags are"),
    (lambda x: x.R.vectorize(loop(x.R, 1)), "split it and use the inner loop"),
    (lambda x: x.T.unroll(loop(x.T, 1)), "split it and use the inner loop"),
    (lambda x: x.C.pragma(x.i, "import_llvm"), "the known ones are"),
    (lambda x: x.C.compute_inline(), "it is a reduction; use compute_at"),
    (lambda x: x.out.compute_inline(), "it is an output"),
    (lambda x: x.S.compute_at(x.out, loop(x.out)), "a scan is computed whole"),
    (lambda x: x.C.compute_at(x.B, loop(x.B)), "not one of its consumers"),
    (lambda x: x.C.compute_at(x.C, x.i), "not one of its consumers"),
    (lambda x: x.s.cache_read(x.A.tensor, "texture", [x.B]), "the scopes are global, local, shared"),
    (lambda x: x.s.cache_read(x.A.tensor, "local", []), "at least one reader"),
    (lambda x: x.s.cache_read(x.A.tensor, "local", [x.T]), "'T' is not a te.compute that reads it directly"),
    (lambda x: x.s.cache_write(x.S.tensor, "local"), "it is not a te.compute"),
    (lambda x: x.s.cache_write([], "local"), "takes a tensor, or the outputs of one te.compute"),
    (lambda x: x.s.cache_write([x.B.tensor, x.C.tensor], "local"), "the outputs of one te.compute"),
    (lambda x: x.s.rfactor(x.C.tensor, x.i), "it is not a reduction loop"),
    (lambda x: x.s.rfactor(x.C.tensor, x.k, 3), "factor_axis must be from -3 to 2"),
    (lambda x: x.s.rfactor(x.C.tensor, x.k, "last"), "expected a whole number"),
    (lambda x: x.s.rfactor(x.R.tensor, loop(x.R, 1)), "split it and factor the inner loop"),
    (lambda x: x.S.pack(), "only a te.compute"),
    (lambda x: x.C.storage_align(x.k, 4, 0), "one of the axes in op.axis"),
    (lambda x: x.C.storage_align(x.i, 4, 4), "0 <= offset < factor"),
    (lambda x: x.s.apply(steps.Pack(99)), "names stage 99"),
    (lambda x: x.s.apply(steps.Split(x.C.number, 3, 2)), "it has no loop 3"),
    (lambda x: x.s.apply(steps.Fuse(x.C.number, 0, -1)), "cannot fuse"),
    (lambda x: x.s.apply(steps.Reorder(x.C.number, (0, 0, 1))), "does not list each loop once"),
]


@pytest.mark.parametrize(("step", "reason"), AT_ONCE)
def test_a_step_is_refused(x, step, reason):
    before = str(x.s)
    with pytest.raises(tw.ScheduleError) as refusal:
        step(x)
    assert reason in str(refusal.value)
    assert (x.s.steps, str(x.s)) == ((), before)


def attach_b(x):
    x.B.compute_at(x.C, x.i)


@pytest.mark.parametrize(
    ("earlier", "step", "reason"),
    [
        (lambda x: x.C.split(x.i, 2), lambda x: x.C.unroll(x.i), "it was split or fused; its loops are 'i.outer'"),
        (lambda x: x.C.bind(x.i, "threadIdx.x"), lambda x: x.C.split(x.i, 2), "already bound to threadIdx.x"),
        (lambda x: x.C.bind(x.i, "blockIdx.x"), lambda x: x.C.bind(x.j, "blockIdx.x"), "another of its loops"),
        (attach_b, lambda x: x.C.fuse(x.i, x.j), "'B' is computed between them"),
        (attach_b, lambda x: x.s.cache_write(x.C.tensor, "local"), "'B' is attached to loops"),
        (attach_b, lambda x: x.s.rfactor(x.C.tensor, x.k), "'B' is attached to loops"),
        (lambda x: x.R.compute_at(x.update, loop(x.update)), lambda x: x.update.compute_inline(), "inside its loops"),
        (lambda x: x.T.split(loop(x.T, 2), 2), lambda x: x.s.rfactor(x.T.tensor, loop(x.T, 3)), "depends on another"),
        (lambda x: [x.C.split(loop(x.C), 1) for _ in range(61)], lambda x: x.C.split(x.k, 2), "at most 64 loops"),
        (lambda x: [x.C.fuse() for _ in range(61)], lambda x: x.C.fuse(), "at most 64 loops"),
    ],
)
def test_a_step_is_refused_after_another(x, earlier, step, reason):
    earlier(x)
    before = x.s.steps
    with pytest.raises(tw.ScheduleError) as refusal:
        step(x)
    assert reason in str(refusal.value)
    assert x.s.steps == before


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda x: x.B.compute_at(x.T, loop(x.T)), "'C' also reads it, outside that loop"),
        (lambda x: x.B.compute_at(x.C, x.k), "start value or range needs it before that loop"),
        (lambda x: x.update.compute_inline(), "it is a scan's update, which is computed whole"),
        (lambda x: x.out.pack(), "it is an argument of the kernel, whose layout is fixed"),
        (lambda x: x.out.bind(loop(x.out), "threadIdx.x"), "needs a GPU target"),
    ],
)
def test_steps_that_do_not_fit_together_are_refused_when_built(x, step, reason):
    step(x)
    with pytest.raises(tw.ScheduleError) as refusal:
        tw.build(x.tensors, x.s)
    assert reason in str(refusal.value)


def test_a_stage_cannot_stay_attached_to_one_that_is_inlined():
    a = te.placeholder((4,), name="A")
    b = a + 1
    c = b + 1
    s = te.create_schedule(d := c + 1)
    s[c].compute_inline()
    s[b].compute_at(s[c], c.op.axis[0])
    with pytest.raises(tw.ScheduleError, match="inlined or unused"):
        tw.build([a, d], s)


def test_an_intermediate_that_is_an_argument_is_computed_whole(x):
    x.B.compute_inline()
    with pytest.raises(tw.ScheduleError, match="it is an argument of the kernel, which is computed whole"):
        tw.build([*x.tensors, x.B.tensor], x.s)


def test_a_schedule_of_other_tensors_is_refused(x):
    a = te.placeholder((4,), name="A")
    with pytest.raises(tw.ScheduleError, match="made for other tensors"):
        tw.build([a, a + 1], x.s)


def test_inlining_that_explodes_is_refused():
    stages = [te.placeholder((10**6,), name="A")]
    for n in range(30):
        stages.append(te.compute((10**6,), lambda i, x=stages[-1], n=n: x[i // 2] + x[(i * 3 + n) % 10**6]))
    s = te.create_schedule(stages[-1])
    for tensor in stages[1:-1]:
        s[tensor].compute_inline()
    with pytest.raises(tw.ScheduleError, match="leave some of those stages at the root"):
        tw.lower([stages[0], stages[-1]], s)


def test_a_temporary_beyond_any_memory_is_refused():
    a = te.placeholder((2**20,), name="A")
    outer = te.compute((2**20, 2**20), lambda i, j: a[i] * a[j])
    with pytest.raises(tw.ScheduleError, match="bytes of temporary memory"):
        tw.build([a, te.compute((2**20,), lambda i: outer[i, i])], "naive")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"version": 2, "steps": []}',
        '{"version": 1, "steps": [["Teleport", 0]]}',
        '{"version": 1, "steps": [["Split", 1, 0]]}',
        '{"version": 1, "steps": [["Split", 1, 0, "4", false]]}',
        '{"version": 1, "steps": [["Reorder", 1, [0, null]]]}',
        '{"version": 1, "steps": [7]}',
        "[" * 100_000,
    ],
    ids=lambda text: text[:50],
)
def test_damaged_steps_are_a_storage_error(text):
    with pytest.raises(tw.StorageError, match="a stored schedule cannot be read"):
        Schedule.replay(te.placeholder((4,)) + 1, steps_from_json(text))


@pytest.mark.parametrize(("y_factor", "reason"), [(0, "length must be"), ("two", "whole number"), (2, "depends on")])
def test_a_refused_tile_applies_none_of_its_steps(y_factor, reason):
    a = te.placeholder((8,))
    prefix = te.compute((8,), lambda i: te.sum(a[m := te.reduce_axis((0, i), "m")], m))
    schedule = Schedule(prefix)
    before = str(schedule)
    with pytest.raises(tw.ScheduleError, match=reason):
        schedule[prefix].tile(prefix.op.axis[0], prefix.op.reduce_axis[0], 4, y_factor)
    assert (schedule.steps, str(schedule)) == ((), before)
