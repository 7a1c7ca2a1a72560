import json
import random

import numpy as np
import pytest
from legacy.legacy_helpers import LOGS, REPLAYS, check_record, needs_logs, needs_replays, run

import tilewright as tw
from tilewright.legacy import auto_scheduler, te, topi
from tilewright.legacy.auto_scheduler.loop_state import State, StateObject
from tilewright.legacy.auto_scheduler.steps import parse_step
from tilewright.records import Candidate

PER_WORKLOAD = 3


def matmul_add(m, n, k, **attrs):
    a, b, c = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B"), te.placeholder((m, n), name="C")
    r = te.reduce_axis((0, k), name="k")
    labels = {"layout_free_placeholders": [b]}
    product = te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), name="matmul", attrs=labels)
    return [a, b, c, te.compute((m, n), lambda i, j: product[i, j] + c[i, j], name="out")]


def check(schedule, tensors):
    a, b, c = (np.random.default_rng(0).integers(-4, 4, tensor.shape).astype("float32") for tensor in tensors[:3])
    np.testing.assert_array_equal(run(schedule, tensors, a, b, c), a @ b + c)


def state(text):
    return StateObject(tuple(map(parse_step, json.loads(text))))


@needs_replays
@pytest.mark.parametrize("workload", range(12))
def test_a_sample_of_ansors_own_schedules(workload):
    """replay_all.py takes every one."""
    inputs, _ = auto_scheduler.RecordReader(REPLAYS / "sampled-cpu.json").read_lines(25, 25 * workload)
    for inp in random.Random(workload).sample(inputs, PER_WORKLOAD):
        check_record(inp)


@needs_replays
@pytest.mark.parametrize("log", ["softmax-1536x128", "conv_relu-56x64x64x3x1", "matmul-257x509x1021"])
def test_the_best_of_a_tuned_log(log):
    check_record(auto_scheduler.load_best_record(REPLAYS / "tuned" / f"{log}.json")[0])


WORKED = """[["SP", 2, 0, 64, [2, 2, 4], 1], ["SP", 2, 4, 64, [2, 1, 16], 1], ["SP", 2, 8, 64, [4], 1],
    ["RE", 2, [0, 4, 1, 5, 8, 2, 6, 9, 3, 7]], ["FSP", 4, 0, 0, 2], ["FSP", 4, 3, 1, 2], ["RE", 4, [0, 3, 1, 4, 2, 5]],
    ["CA", 2, 4, 3], ["FU", 4, [0, 1]], ["AN", 4, 0, 3], ["AN", 2, 9, 2], ["PR", 2, 0, "auto_unroll_max_step$16"],
    ["PR", 2, 99, "auto_unroll_max_step$16"]]"""


@pytest.mark.parametrize("layout_rewrite", [0, 1, 2])
def test_layout_rewrite_packs_the_weight_and_keeps_the_arguments(layout_rewrite):
    dag = auto_scheduler.ComputeDAG(matmul_add(64, 64, 64))
    schedule, tensors = dag.apply_steps_from_state(state(WORKED), layout_rewrite)
    assert tensors == dag.tensors
    assert ("B.global" in str(schedule)) == bool(layout_rewrite)
    check(schedule, tensors)


@pytest.mark.parametrize(
    "steps",
    [
        '[["SP", 2, 1, 0, [2, 3], 0], ["FFSP", 4, 0, [0], 1, 0], ["FFSP", 4, 2, [0, 0], 0, 1], ["AN", 4, 3, 1]]',
        '[["CHR", 1, "local", [2]], ["SA", 2, 0, 8, 1], ["CA", 2, 3, 0], ["CR", 2], ["CHW", 3, "global"], ["CI", 4]]',
        '[["SP", 2, 2, 11, [4], 1], ["RF", 2, 3, 1], ["AN", 2, 0, 0], ["PR", 3, 0, "debug_skip_region"]]',
    ],
)
def test_every_step_code(steps):
    check(*auto_scheduler.ComputeDAG(matmul_add(9, 14, 11)).apply_steps_from_state(state(steps)))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ('[["CI", 7]]', "step 0, .*there is no stage 7"),
        ('[["CR", 2], ["FSP", 4, 0, 0, 1]]', "step 1, .*not an earlier split"),
        ('[["AN", 2, 5, 1]]', "has no loop 5"),
        ('[["AN", 2, 1, 11]]', "tensorize is not part of Tilewright"),
        ('[["PR", 2, 1, "other$1"]]', "pragma 'other' is unknown"),
    ],
)
def test_steps_that_do_not_fit_are_named(steps, message):
    with pytest.raises(tw.Error, match=message):
        auto_scheduler.ComputeDAG(matmul_add(4, 4, 4)).apply_steps_from_state(state(steps))


def test_steps_that_ansor_lacks_come_back_from_a_log():
    task = auto_scheduler.SearchTask(auto_scheduler.register_workload(matmul_add), (8, 16, 8), target="llvm")
    _, b, _, out = task.compute_dag.tensors
    s = te.create_schedule(out.op)
    product = s.stages[2]
    copy = s[s.cache_read(b, "global", [product])]
    copy.reorder(*reversed(copy.split(copy.op.axis[1], 4)))
    copy.pack()
    copy.double_buffer()
    product.set_scope("local")
    product.storage_align(product.op.axis[0], 8, 1)
    product.prefetch(copy.tensor, product.op.reduce_axis[0], 2)
    task.layout_rewrite_option = 0
    inp = auto_scheduler.MeasureInput(task, task.compute_dag.state_of([Candidate(s.steps)]))
    auto_scheduler.save_records("log.json", [inp], [auto_scheduler.MeasureResult([0.1], 0, "", 1, 2)])
    with open("log.json") as file:
        assert list(json.load(file)) == ["i", "r", "v"]
    schedule, tensors = task.apply_best("log.json")
    assert schedule.steps == s.steps
    check(schedule, tensors)


def convolution():
    x, w = te.placeholder((1, 2, 6, 6)), te.placeholder((3, 2, 3, 3))
    return [x, w, topi.nn.conv2d_nchw(x, w, 1, 1, 1)]


def window_sum():
    x, u, v = te.placeholder((8, 8)), te.reduce_axis((0, 3)), te.reduce_axis((0, 3))
    return [x, te.compute((6, 6), lambda i, j: te.sum(x[i + u, j + v], axis=[u, v]))]


def weighted_sum():
    x, r = te.placeholder((6, 6)), te.reduce_axis((0, 6))
    scores = x @ x
    top = te.compute((6,), lambda i: te.max(scores[i, r], axis=r))
    return [x, te.compute((6, 6), lambda i, j: te.sum(te.exp(scores[i, r] - top[i]) * x[r, j], axis=r))]


def one_hot_product():
    x, r = te.placeholder((5, 12), "int32"), te.reduce_axis((0, 12))
    one_hot = te.compute((12, 9), lambda k, j: (k == 2 * j - 3).astype("int32"))
    return [x, te.compute((5, 9), lambda i, j: te.sum(x[i, r] * one_hot[r, j], axis=r))]


@pytest.mark.parametrize(
    ("define", "rewrite"),
    [
        (convolution, lambda s, y: s.winograd(y, 2)),
        (window_sum, lambda s, y: s.separate(y, y.op.reduce_axis[1])),
        (window_sum, lambda s, y: s[y].interleave(4)),
        (one_hot_product, lambda s, y: s[y].skip_zeros()),
        (weighted_sum, lambda s, y: s.online_softmax(y, 4, 2)),
    ],
    ids=["winograd", "separate", "interleave", "skip_zeros", "online_softmax"],
)
def test_the_searchs_rewrites_come_back_from_a_log(define, rewrite):
    *inputs, y = define()
    dag = auto_scheduler.ComputeDAG([*inputs, out := y + 1])
    rewrite(s := te.create_schedule(out.op), y)
    s[out].split(out.op.axis[-1], 2)
    logged = state(json.dumps(dag.state_of([Candidate(s.steps)]).transform_steps))
    assert dag.apply_steps_from_state(logged)[0].steps == s.steps
    assert [stage.name for stage in dag.replay(logged).stages] == [stage.name for stage in s.stages]


def test_a_variant_comes_back_with_its_own_definition():
    dag = auto_scheduler.ComputeDAG(matmul_add(4, 4, 4))
    a, b, c = (te.placeholder((4, 4)) for _ in range(3))
    other = tw.Dag([a, b, c, c + topi.matmul(topi.transpose(a), b, True)])
    s = te.create_schedule(other.outputs)
    te.schedule.AutoInlineInjective(s)
    logged = dag.state_of([Candidate(s.steps, other.to_json())])
    check(*dag.apply_steps_from_state(logged))
    exec(dag.print_python_code_from_state(logged), names := {"te": te})
    check(names["s"], names["args"])


@pytest.mark.parametrize(
    ("steps", "stays_attached"),
    [
        ('[["CI", 2], ["CA", 1, 3, 0]]', False),
        ('[["CA", 2, 3, 0], ["CA", 1, 3, 0]]', False),
        ('[["CA", 2, 3, 0], ["CA", 1, 2, 0]]', True),
    ],
)
def test_a_returned_intermediate_that_a_log_moves_is_computed_whole(steps, stays_attached):
    x, data = te.placeholder((8,)), np.arange(8, dtype="float32")
    y = (x + 1) * 2
    schedule, tensors = auto_scheduler.ComputeDAG([x, y, y + 3]).apply_steps_from_state(state(steps))
    assert len(schedule.steps) == stays_attached
    np.testing.assert_array_equal(run(schedule, tensors, data), [2 * data + 2, 2 * data + 5])


def test_stages_are_numbered_as_in_ansor():
    x, unread = te.placeholder((4,), name="x"), te.placeholder((4,), name="unread")
    first, second = (te.compute((4,), lambda i: x[i] + 1, name=name) for name in ("first", "second"))
    assert [op.name for op in auto_scheduler.ComputeDAG([x, unread, first, second]).ops] == ["x", "first", "second"]
    assert [op.name for op in auto_scheduler.ComputeDAG([second, first, x]).ops] == ["x", "second", "first"]


def test_the_dags_text_and_hash():
    x = te.placeholder((1, 1000), name="p0")
    dag = auto_scheduler.ComputeDAG([x, topi.nn.softmax(x)])
    assert dag.workload_key() == '["7d79c516e212fe1d73f5dbb90eaca2cf", [1, 1000], [1, 1000]]'
    assert str(dag).splitlines()[:2] == ["p0 = PLACEHOLDER [1, 1000]", "T_softmax_maxelem(i0) max= p0[i0, k]"]
    assert auto_scheduler.ComputeDAG(matmul_add(2, 3, 4)).flop_ct == 2 * 24 + 6


def test_a_state_by_hand():
    dag = auto_scheduler.ComputeDAG(tensors := matmul_add(8, 12, 6))
    s, out = dag.get_init_state(), tensors[-1]
    product = s.stage_ops[2]
    i, j, k = s[product].iters
    i0, i1, i2 = s.split(product, i, [2, 2])
    assert (i1.name, i1.range.extent.value, k.iter_kind) == ("i.1", 2, 1)
    s.reorder(product, [i0, i1, k, i2, j])
    s.vectorize(product, j)
    outer, inner = s.follow_split(out, s[out].iters[0], 0, 1)
    s.compute_at(product, out, outer)
    before = s.copy()
    assert s.fuse(out, [inner, s[out].iters[2]]).name == "i.1@j@"
    s.parallel(out, outer)
    assert len(before.transform_steps) + 2 == len(s.transform_steps)
    assert State(s.state_object, dag) == s
    assert str(s).startswith("Placeholder: A, B, C\nparallel i.0 (0,2)\n  for i.0 (None)\n")
    check(*dag.apply_steps_from_state(s))


def test_an_iterator_keeps_its_loop_when_names_change():
    x = te.placeholder((64,))
    s = auto_scheduler.ComputeDAG([x, y := x + 1]).get_init_state()
    outer, inner = s.split(y, s[y].iters[0], [16])
    s.split(y, outer, [2])
    assert s.copy().vectorize(y, inner).range.extent == 16
    with pytest.raises(tw.ScheduleError, match="was split or fused"):
        s.parallel(y, outer)


@needs_logs
def test_the_sparse_tutorials_record():
    inp, _ = auto_scheduler.load_best_record(LOGS / "ansor" / "v0.6-cpu-sparse-dense.json")
    weight = topi.testing.random_bsr_matrix(64, 24, 16, 1, 0.6, "float32")
    arrays = [np.random.default_rng(0).uniform(-1, 1, (20, 24)).astype("float32"), weight.data, weight.indices]
    arrays += [weight.indptr, np.ones((20, 64), "float32")]
    x, data, indices, indptr, bias = inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    out = topi.nn.relu(topi.nn.sparse_dense(topi.nn.relu(x), data, indices, indptr) + bias)
    schedule, tensors = auto_scheduler.ComputeDAG([*inputs, out]).apply_steps_from_state(inp.state)
    expected = np.maximum(np.maximum(arrays[0], 0) @ weight.toarray().T + 1, 0)
    np.testing.assert_allclose(run(schedule, tensors, *arrays), expected, atol=1e-5)
