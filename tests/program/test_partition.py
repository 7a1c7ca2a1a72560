import re

import numpy as np
import pytest
import workloads

import tilewright as tw
from tilewright import ops, te


def stages(task):
    return [op.name for op in task.dag.ops if op.input_tensors]


def random_inputs(tensors, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.uniform(-1, 1, tensor.shape).astype(tensor.dtype) for tensor in tw.Dag(tensors).inputs]


def assert_computes(tensors, schedule="naive", fixed=()):
    arrays = dict(zip(tw.Dag(tensors).inputs, random_inputs(tensors), strict=True))
    kernel = tw.build(tensors, schedule, constants={tensor: arrays[tensor] for tensor in fixed})
    actual = kernel(*(array for tensor, array in arrays.items() if tensor not in fixed))
    wanted = tw.reference(tensors, *arrays.values())
    for ours, theirs in zip(*(x if isinstance(x, tuple) else (x,) for x in (actual, wanted)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4 * max(1, np.abs(theirs).max(initial=0)))
    return kernel


def encoder(layers, tokens=24, heads=4, width=16):
    """The input and the output, and the weights."""
    size, weights = heads * width, []

    def weight(*shape):
        weights.append(te.placeholder(shape, name="w"))
        return weights[-1]

    def linear(x):
        return ops.dense(x, weight(size, size), weight(size))

    def split(x, order):
        return ops.transpose(ops.reshape(x, (tokens, heads, width)), order)

    x = first = te.placeholder((tokens, size), name="x")
    for _ in range(layers):
        scores = ops.matmul(split(linear(x), (1, 0, 2)), split(linear(x), (1, 2, 0)), name="scores") * 0.01
        mixed = ops.matmul(ops.softmax(scores), split(linear(x), (1, 0, 2)), name="mixed")
        merged = ops.reshape(ops.transpose(mixed, (1, 0, 2)), (tokens, size), name="merged")
        x = ops.layer_norm(linear(merged) + x, weight(size), weight(size))
    return [first, *weights, x], weights


@pytest.mark.parametrize("name", [name for name in workloads.SMALL if name != "conjugate_gradient"])
def test_a_single_kernel_is_not_cut(name):
    large = [size * 3 if size > 4 else size for size in workloads.SMALL[name]]
    assert tw.partition(workloads.WORKLOADS[name](*large)).cuts == ()


def test_attention_is_one_task():
    q, k, v = (te.placeholder(shape) for shape in [(8, 128, 64), (8, 64, 128), (8, 128, 64)])
    assert tw.partition([q, k, v, ops.matmul(ops.softmax(ops.matmul(q, k) * 0.125), v)]).cuts == ()


def test_an_encoder_has_the_same_four_tasks_at_any_depth():
    tensors, weights = encoder(3)
    program = tw.partition(tensors, constants=weights)
    projection, attention, residual, norm = program.tasks
    assert [task.count for task in program.tasks] == [9, 3, 3, 3]
    assert {"scores", "softmax.max", "softmax.sum", "mixed"} <= set(stages(attention))
    assert stages(attention)[-1] == "transpose"
    assert stages(residual) == [*stages(projection), "add"]
    assert all(name.startswith("layer_norm") for name in stages(norm))
    assert [tensor.name for tensor in program.program.aliases] == ["merged"] * 3
    assert_computes(tensors, "default", weights)


def test_a_convolution_takes_its_padding_and_its_epilogue():
    x = first = te.placeholder((1, 20, 20, 16), name="x")
    weights = [te.placeholder(shape) for _ in range(4) for shape in [(3, 3, 16, 16), (16,)]]
    for w, bias in zip(weights[::2], weights[1::2], strict=True):
        x = ops.relu(ops.conv2d(x, w, bias, padding=1, channels_last=True, name="conv") + x, name="relu")
    [task] = tw.partition([first, *weights, x], constants=weights).tasks
    assert task.count == 4
    assert stages(task) == ["conv.pad", "conv.sum", "conv", "add", "relu"]


def test_a_shared_view_is_repeated_in_each_reader():
    x, a, b = (te.placeholder((64, 64)) for _ in range(3))
    turned = ops.transpose(x, name="turned")
    tensors = [x, a, b, ops.matmul(turned, a), ops.relu(ops.matmul(turned, b))]
    assert [stages(task)[0] for task in tw.partition(tensors).tasks] == ["turned", "turned"]
    assert_computes(tensors)


def test_solver_steps_merge_into_a_handful_of_tasks():
    short, long = (tw.partition(workloads.conjugate_gradient(80, steps)) for steps in (40, 160))
    assert len(long.tasks) <= len(short.tasks) + 1 <= 10
    assert max(task.count for task in long.tasks) == 160


def test_solver_steps_reuse_their_buffers():
    arguments = (17, 8)
    tensors = workloads.conjugate_gradient(*arguments)
    inputs, kernel = workloads.inputs_for("conjugate_gradient", tensors), tw.build(tensors)
    np.testing.assert_allclose(kernel(*inputs), workloads.expected("conjugate_gradient", arguments, inputs), atol=1e-5)
    sizes = [tw.build(workloads.conjugate_gradient(17, n), "naive").artifact.workspace_bytes for n in (20, 80)]
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("step", [lambda x: x + 1, ops.transpose, lambda x: ops.reshape(x, x.shape[::-1])])
def test_a_chain_of_thousands_of_stages(step):
    x = first = te.placeholder((3, 5))
    for _ in range(1200):
        x = step(x)
    assert len(tw.partition([first, x]).tasks) <= 4
    array = np.arange(15, dtype=np.float32).reshape(3, 5)
    result = tw.build([first, x])(array)
    np.testing.assert_array_equal(result - result[0, 0], array)
    assert result[0, 0] == (1200 if x.name == "add" else 0)


def test_repeated_softmax_is_never_cut_in_the_middle():
    x = first = te.placeholder((8, 33))
    for _ in range(20):
        x = ops.softmax(x)
    assert {stages(task)[-1] for task in tw.partition([first, x]).tasks} == {"softmax"}


def test_what_follows_from_constants_is_computed_once():
    x, a, b = (te.placeholder((40, 40), name=name) for name in "xab")
    both = ops.matmul(a, b, name="both")
    tensors = [x, a, b, ops.matmul(ops.matmul(x, both), both)]
    once, each_call = tw.partition(tensors, constants=[a, b]).tasks
    assert (once.name, once.runs_once, each_call.count) == ("both", True, 2)
    kernel = assert_computes(tensors, "default", [a, b])
    assert sum(array.nbytes for array in kernel.stored.values()) < 1.5 * 40 * 40 * 4


def test_packed_weights_are_not_kept_twice():
    tensors, weights = encoder(1)
    kernel = tw.build(tensors, constants={w: np.zeros(w.shape, np.float32) for w in weights})
    assert any(parameter.role == "prepared" for parameter in kernel.parameters)
    assert sum(array.size for array in kernel.stored.values()) < 1.3 * sum(w.size for w in weights)


def test_reshapes_that_are_outputs():
    x, w = te.placeholder((36, 36)), te.placeholder((36, 36))
    first = ops.matmul(x, w)
    second = ops.matmul(first, w)
    flat = ops.reshape(second, (-1,))
    outputs = [first, ops.reshape(first, (-1,)), flat, ops.reshape(flat, (4, -1)), ops.reshape(second, (9, -1))]
    tensors = [x, w, *outputs, ops.reshape(x, (-1,)), ops.reshape(w, (2, -1))]
    assert list(tw.partition(tensors).program.aliases) == [flat]
    assert_computes(tensors)
    assert_computes(tensors, fixed=[w])


def test_a_tag_does_not_make_a_stage_a_reshape():
    x = te.placeholder((36, 36))
    square = ops.matmul(x, x)
    turned = te.compute((36 * 36,), lambda i: square[i % 36, i // 36], tag="reshape")
    assert_computes([x, ops.matmul(square, x), turned])


def test_scans_and_tuple_reductions_between_other_tasks():
    x, w = te.placeholder((40, 40)), te.placeholder((40, 40))
    driven, state = ops.matmul(x, w), te.placeholder((40, 40))
    init = te.compute((1, 40), lambda _, i: driven[0, i])
    history = te.scan(init, te.compute((40, 40), lambda t, i: te.tanh(state[t - 1, i]) + driven[t, i]), state)
    mixed = ops.matmul(history, w)
    tensors = [x, w, ops.argmax(mixed, 1), ops.relu(mixed)]
    assert len(tw.partition(tensors).tasks) >= 3
    assert_computes(tensors, "default")


def random_graph(rng):
    inputs = [te.placeholder((6, 6), name="in") for _ in range(4)]
    tensors = list(inputs)
    makers = [
        lambda a, b: ops.tanh(a * b),
        lambda a, b: a - b,
        lambda a, b: ops.matmul(a, b) * 0.3,
        lambda a, _: ops.transpose(a),
        lambda a, _: ops.softmax(a, int(rng.integers(2))),
        lambda a, _: ops.reshape(ops.reshape(a, (4, 9)), (6, 6)),
        lambda a, b: a - ops.mean(b, 1, keepdims=True),
        lambda a, _: ops.strided_slice(ops.pad(a, [1, 1]), np.s_[:6, 2:]),
    ]
    for _ in range(25):
        a, b = (tensors[-min(int(rng.geometric(0.35)), len(tensors))] for _ in range(2))
        tensors.append(makers[rng.integers(len(makers))](a, b))
    outputs = {tensors[-1]: None, **{tensors[n]: None for n in rng.integers(4, len(tensors), 3)}}
    return [*inputs, *outputs], [tensor for tensor in inputs if rng.random() < 0.5]


@pytest.mark.parametrize("seed", range(12))
def test_any_cuts_keep_the_meaning(seed):
    rng = np.random.default_rng(seed)
    tensors, fixed = random_graph(rng)
    assert_computes(tensors, fixed=fixed)
    cuts = [n for n, op in enumerate(tw.Dag(tensors).ops) if op.input_tensors and rng.random() < 0.5]
    assert_computes(tensors, tw.partition(tensors, cuts=cuts), fixed)


@pytest.mark.parametrize("cut", [0, -1, 99, "C"])
def test_impossible_cuts_are_refused(cut):
    with pytest.raises(tw.ScheduleError, match="cut"):
        tw.partition(workloads.matmul(4, 4, 4), cuts=[cut])


def test_a_program_schedule_rebuilds_the_same_code():
    tensors, weights = encoder(1)
    kernel = tw.build(tensors, constants={w: np.zeros(w.shape, np.float32) for w in weights})
    namespace = {}
    exec(kernel.source("schedule"), namespace)
    tensors, weights = encoder(1)
    schedule = namespace["schedule"](tensors)
    assert re.search(r"task \d+ 'mixed', 1x:", str(schedule))
    assert (
        tw.build(tensors, schedule, constants={w: np.zeros(w.shape, "f") for w in weights}).source() == kernel.source()
    )
    assert_computes(encoder(1)[0], schedule)
    with pytest.raises(tw.ScheduleError, match="another computation"):
        tw.build(encoder(2)[0], schedule)


def test_a_template_is_a_task_of_its_own_with_its_own_space():
    def template(task):
        def space(choices):
            schedule = te.create_schedule(task.dag.outputs)
            stage = schedule.stages[-1]
            stage.split(stage.op.axis[0], factor=choices.pick("rows", [7, 2]))
            return schedule

        return space

    x = te.placeholder((21, 5))
    before = ops.exp(x, name="before")
    inner = te.compute(x.shape, lambda i, j: before[i, j] + 1, name="inner", attrs={"space": template})
    outer = te.compute(x.shape, lambda i, j: inner[i, j] * 2, name="outer", attrs={"space": template})
    tensors = [x, ops.sqrt(outer, name="after")]
    assert list(map(stages, tw.partition(tensors).tasks)) == [["before"], ["inner", "outer"], ["after"]]
    assert "factor=7" in assert_computes(tensors, "default").source("schedule")
    assert tw.tune(tensors, trials=20, only="outer").trials == 1


def test_a_task_may_bring_its_own_definition():
    x = te.placeholder((40, 40))
    tensors = [x, ops.matmul(ops.matmul(x, x) * 2, x)]
    program = tw.partition(tensors)
    y = te.placeholder((40, 40))
    variant = [y, ops.matmul(y + y, y, name="doubled_first")]
    program.schedules[0] = te.create_schedule(variant)
    program.schedules[0].arguments = variant
    namespace = {}
    exec(program.to_python(), namespace)
    assert "doubled_first" in assert_computes(tensors, namespace["schedule"](tensors)).source("loops")
    program.schedules[0].arguments = [te.placeholder((1,)), *variant]
    with pytest.raises(tw.ScheduleError, match="other arguments"):
        tw.build(tensors, program)
