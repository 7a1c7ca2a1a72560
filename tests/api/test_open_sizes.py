"""`tw.build` compiles open sizes once, and again only for what cannot stay open."""

import numpy as np
import pytest

import tilewright as tw
from tilewright import ops, te
from tilewright.api import specializing


def scaling():
    n, factor = te.var("n"), te.var("factor", "float32")
    x = te.placeholder((n,), name="x")
    return [x, factor, te.compute((n,), lambda i: x[i] * factor, name="y")]


@pytest.mark.parametrize("by_hand", [False, True])
def test_sizes_and_scalars_are_compiled_once(by_hand, compiled, tmp_path):
    tensors = scaling()
    schedule = te.create_schedule(tensors[2].op)
    cache = schedule.cache_read(tensors[0], "local", [tensors[2]])
    outer, inner = schedule[tensors[2]].split(tensors[2].op.axis[0], factor=8)
    schedule[tensors[2]].vectorize(inner)
    schedule[cache].compute_at(schedule[tensors[2]], outer)
    kernel = tw.build(tensors, schedule if by_hand else None)
    for size, factor in [(11, 2.0), (0, 1.0), (1, -3), (64, np.float64(0.5))]:
        x = np.arange(size, dtype=np.float32)
        np.testing.assert_array_equal(kernel(x, factor), x * factor)
    kernel.save(tmp_path / "k.twk")
    np.testing.assert_array_equal(tw.load(tmp_path / "k.twk")(x[:5], 3.0), 3 * x[:5])
    assert len(compiled) == 1
    assert kernel.specialize(x, 1.0).inputs[0].shape == (64,)
    assert kernel.specialize(x, 1.0) is kernel.specialize(x + 1, 2.0)
    assert ("factor=8" in kernel.specialize(x, 1.0).source("schedule")) or not by_hand
    np.testing.assert_array_equal(kernel.run({"x": x, "factor": 2.0})["y"], 2 * x)


def test_a_symbolic_kernel_explains_bad_calls(compiled):
    kernel, x = tw.build(scaling()), np.ones(3, np.float32)
    kernel(x, 1.0)
    for call, message in [
        (lambda: kernel(x), "takes 2 inputs"),
        (lambda: kernel(x, "two"), "input 'factor' must be"),
        (lambda: kernel(x[None], 1.0), "must have shape"),
        (lambda: kernel(x, 1.0, out=np.ones(4, np.float32)), "dimension 0 of output 'y' is 4"),
        (lambda: kernel.run({"x": x}), "takes the inputs"),
        (lambda: kernel.specialize(x[None], 1.0), "must have shape"),
    ]:
        with pytest.raises(tw.CallError, match=message):
            call()
    assert len(compiled) == 1


def test_integer_parameters_and_constants_fix_sizes():
    n, times = te.var("n"), te.var("times")
    w = te.placeholder((n,), name="w")
    kernel = tw.build([w, times, te.compute((n * times,), lambda i: w[i % n])], constants={w: np.float32([1, 2])})
    assert kernel(3).tolist() == [1, 2] * 3
    assert kernel(1).tolist() == [1, 2]


def test_only_the_latest_specialisations_are_kept(monkeypatch):
    monkeypatch.setattr(specializing, "KEPT_KERNELS", 2)
    kernel = tw.build(scaling(), "naive")
    first, second, _, _ = (kernel.specialize(np.ones(size, np.float32), 1.0) for size in (1, 2, 1, 3))
    assert kernel.specialize(np.ones(1, np.float32), 1.0) is first
    assert kernel.specialize(np.ones(2, np.float32), 1.0) is not second


def test_lowering_symbolic_sizes_and_bound_loops():
    tensors = scaling()
    schedule = te.create_schedule(tensors[2].op)
    blocks, threads = schedule[tensors[2]].split(tensors[2].op.axis[0], factor=64)
    schedule[tensors[2]].bind(blocks, te.thread_axis("blockIdx.x"))
    schedule[tensors[2]].bind(threads, te.thread_axis("threadIdx.x"))
    assert "range(n)" in tw.lower(tensors)
    assert "blockIdx.x((n + 63) // 64)" in tw.lower(tensors, schedule)
    assert "vectorize" in tw.lower(tensors, "default")


@pytest.mark.parametrize("size", [3, 20])
def test_a_hand_schedule_outlives_a_stage_that_some_size_folds_away(size):
    n = te.var("n")
    x = te.placeholder((n,), name="x")
    doubled = te.compute((n,), lambda i: x[i] * 2, name="doubled")
    y = te.compute((n,), lambda i: te.if_then_else(n > 8, doubled[i], 0.0) + x[i], name="y")
    s = te.create_schedule(y)
    both = s.cache_read(x, "local", [doubled, y])
    only_its = s.cache_read(both, "local", [doubled])
    s[doubled].split(doubled.op.axis[0], factor=2)
    work = s.cache_write(y, "local")
    outer, _ = s[work].split(s[work].op.axis[0], factor=4)
    s[work].prefetch(doubled, outer, 1)
    s[only_its].compute_at(s[doubled], s[doubled].leaf_iter_vars[0])
    s[doubled].compute_at(s[work], outer)
    values = np.arange(size, dtype=np.float32)
    whole = tw.build([x, y], s)
    kernel = whole.specialize(values)
    np.testing.assert_array_equal(whole(values), kernel(values))
    np.testing.assert_array_equal(kernel(values), values * (3 if size > 8 else 1))
    assert "factor=4" in kernel.source("schedule")
    assert ("factor=2" in kernel.source("schedule")) == (size > 8)


def test_integer_parameters_are_never_narrowed(compiled):
    n, k = te.var("n"), te.var("k")
    x = te.placeholder((n,), "int8", "x")
    tensors = [x, k, te.compute((n,), lambda i: x[i] * k + i), te.compute((), lambda: (k * k * k).astype("float64"))]
    kernel, values = tw.build(tensors), np.int8([100, -100, 1])
    for count, value in [(1, 3), (1, -300), (1, 2**20), (2, 2**40), (3, -(2**56)), (3, 2**40), (3, 5)]:
        products, cube = kernel(values, value)
        assert products.tolist() == [100 * value, 1 - 100 * value, 2 + value]
        assert cube == float(value**3) == tw.reference(tensors, values, value)[1]
        assert len(compiled) == count
    with pytest.raises(tw.CallError, match="'k' takes a whole number"):
        kernel(values, 2.5)


def test_a_parameter_must_agree_with_a_constant_that_it_sizes():
    n = te.var("n")
    w = te.placeholder((n,), name="w")
    kernel = tw.build([w, n, w * n], constants={w: np.float32([1, 2])})
    assert kernel(2).tolist() == [2, 4]
    with pytest.raises(tw.CallError, match="n must be 2, as in the constant 'w'"):
        kernel(1)


def test_a_constant_is_copied_for_later_kernels_too():
    x, w = te.placeholder((te.var("n"), 2)), te.placeholder((2,))
    weights = np.float32([1, 2])
    kernel = tw.build([x, w, x * w], constants={w: weights})
    weights[:] = 0
    ones = np.ones((1, 2), np.float32)
    assert kernel(ones).tolist() == kernel.specialize(ones)(ones).tolist() == [[1, 2]]


def test_reading_outside_a_tensor_at_some_sizes_is_refused(compiled):
    n, m = te.var("n"), te.var("m")
    x, y = te.placeholder((n,), name="x"), te.placeholder((m,), name="y")
    kernel = tw.build([x, y, te.compute((n,), lambda i: x[i] + y[i + 1], name="z")])
    ones = np.ones(4, np.float32)
    assert kernel(ones[:3], ones).tolist() == [2] * 3
    with pytest.raises(tw.CallError, match="'z' would read outside dimension 0 of 'y'"):
        kernel(ones, ones)
    assert len(compiled) == 1


def test_a_partition_of_open_sizes_is_scheduled_by_hand():
    x, w = te.placeholder((te.var("n"), 24), name="x"), te.placeholder((24, 24), name="w")
    tensors = [x, w, ops.matmul(ops.relu(ops.matmul(x, w)), w)]
    program = tw.partition(tensors)
    stage = program.schedules[-1][program.tasks[-1].dag.outputs[0]]
    stage.split(stage.op.axis[0], factor=3)
    kernel, ones = tw.build(tensors, program), np.ones((24, 24), np.float32)
    assert "factor=3" in kernel.source("schedule")
    assert (kernel(ones[:7], ones) == 576).all()
    assert (kernel.specialize(ones[:2], ones)(ones[:2], ones) == 576).all()


def test_a_table_from_constants_serves_readers_whose_range_depends_on_a_size():
    n, weights = te.var("n"), te.placeholder((33, 40), "int32", "weights")
    x, k = te.placeholder((n,), "int32", "x"), te.reduce_axis((0, 40))
    table = te.compute((33,), lambda i: te.max(weights[i, k], axis=k))
    y = te.compute((n,), lambda i: x[i] + te.if_then_else(i + n < 33, table[i + n], 0))
    values = np.random.default_rng(0).integers(0, 1000, (33, 40), dtype=np.int32)
    kernel = tw.build([weights, x, y], constants={weights: values})
    for size in (1, 9, 20, 40):
        wanted = np.pad(values.max(axis=1), (0, 50))[size : 2 * size] + 1
        np.testing.assert_array_equal(kernel(np.ones(size, np.int32)), wanted)


@pytest.mark.parametrize(
    ("of_size", "wanted"),
    [
        (lambda n: te.div(n - 12, 2) + 3, [2, 3]),
        (lambda n: te.truncmod(n - 12, 5) + 4, [2, 5]),
        (lambda n: n >> 1, [5, 6]),
        (lambda n: 1 << n % 2, [1, 2]),
        (lambda n: n // 2 ^ 1, [4, 7]),
        (lambda n: (n > 11) * 2 + 1, [1, 3]),
        (lambda n: (n // 2).astype("int32"), [5, 6]),
    ],
)
def test_any_integer_arithmetic_on_a_size_gives_a_subscript_or_a_shape(of_size, wanted):
    x = te.placeholder((n := te.var("n"),))
    picked, head = (
        tw.build([x, te.compute((n,), lambda i: x[of_size(n)])]),
        tw.build([x, te.compute((of_size(n),), lambda i: x[i])]),
    )
    for size, place in zip((10, 13), wanted, strict=True):
        values = np.arange(size, dtype=np.float32)
        assert (picked(values).tolist(), head(values).tolist()) == ([place] * size, list(range(place)))


def test_a_shape_that_needs_numbers_is_tuned_at_one_size():
    x = te.placeholder((n := te.var("n"),))
    result = tw.tune([x, te.compute((n // 2 ^ 1,), lambda i: x[i] + 1)], sizes={"n": 64}, trials=1)
    assert result.kernel(np.zeros(64, np.float32)).tolist() == [1] * 33
