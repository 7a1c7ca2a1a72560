import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import workloads
from onnx import TensorProto, helper, numpy_helper

import tilewright as tw
from tilewright import ops, te
from tilewright.api import specializing


def product():
    tensors = workloads.matmul(13, 37, 19)
    return tensors, workloads.inputs_for("matmul", tensors)


def scaling():
    n, factor = te.var("n"), te.var("factor", "float32")
    x = te.placeholder((n,), name="x")
    return [x, factor, te.compute((n,), lambda i: x[i] * factor, name="y")]


def two_layers(rows):
    weights = np.random.default_rng(0).standard_normal((2, 64, 64)).astype(np.float32)
    nodes = [
        helper.make_node("MatMul", ["in/0", "w0"], ["hidden"], name="first"),
        helper.make_node("Relu", ["hidden"], ["active"], name="relu"),
        helper.make_node("MatMul", ["active", "w1"], ["out/0"], name="second"),
    ]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, 64])] for name in ("in/0", "out/0")]
    graph = helper.make_graph(nodes, "layers", *ends, [numpy_helper.from_array(weights[n], f"w{n}") for n in (0, 1)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    return tw.load_onnx(model), lambda x: np.maximum(x @ weights[0], 0) @ weights[1]


def test_importing_loads_nothing_heavy():
    script = """
import sys, tilewright as tw
assert "numpy" not in sys.modules
from tilewright.lower import loops
from tilewright.reference import reference_at
assert callable(tw.lower) and callable(tw.reference)
x = tw.te.placeholder((4,))
tw.build([x, x + 1])
assert not {"lightgbm", "onnx", "matplotlib", "rich", "typer"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_public_name_exists():
    assert all(getattr(tw, name) for name in tw.__all__)
    assert set(tw.__all__) <= set(dir(tw))
    assert not hasattr(tw, "nothing")


@pytest.mark.parametrize("name", workloads.SMALL)
def test_the_default_build_is_right_and_writes_no_file(name):
    arguments = workloads.SMALL[name]
    tensors = workloads.WORKLOADS[name](*arguments)
    inputs = workloads.inputs_for(name, tensors)
    np.testing.assert_allclose(tw.build(tensors)(*inputs), workloads.expected(name, arguments, inputs), atol=1e-4)
    assert not Path(os.environ["TILEWRIGHT_DB"]).parent.exists()


def test_listings():
    tensors, _ = product()
    schedule = te.create_schedule(tensors)
    schedule[tensors[2]].split(tensors[2].op.axis[0], factor=5)
    kernel = tw.build(tensors, schedule)
    schedule[tensors[2]].split(tensors[2].op.axis[1], factor=3)
    assert "factor=5" in kernel.source("schedule")
    assert "factor=3" not in kernel.source("schedule")
    assert kernel.source("dag") == str(tw.Dag(tensors))


def test_a_constant_is_no_argument_and_is_copied():
    tensors, (a, b) = product()
    kernel, wanted = tw.build(tensors, constants={tensors[1]: b}), a @ b
    b[:] = 0
    np.testing.assert_allclose(kernel(a), wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda t: {"schedule": "fast"}, "schedule must be"),
        (lambda t: {"schedule": te.create_schedule(workloads.matmul(2, 2, 2))}, "other tensors"),
        (lambda t: {"constants": [t[1]]}, "must map"),
        (lambda t: {"constants": {"B": np.ones((19, 37), "f")}}, "not one of the placeholders"),
        (lambda t: {"constants": {t[2]: np.ones((13, 37), "f")}}, "not one of the placeholders"),
        (lambda t: {"constants": {t[1]: np.ones((19, 36), "f")}}, "must have shape"),
        (lambda t: {"constants": {t[1]: np.ones((19, 37))}}, "must have dtype"),
        (lambda t: {"db": 3}, "file path"),
        (lambda t: {"target": "abacus"}, "abacus"),
    ],
)
def test_bad_options_are_named(options, message):
    tensors, _ = product()
    with pytest.raises(tw.Error, match=message):
        tw.build(tensors, **options(tensors))


@pytest.mark.parametrize("by_hand", [False, True])
def test_symbolic_sizes_and_scalars(by_hand):
    tensors = scaling()
    schedule = te.create_schedule(tensors[2].op)
    cache = schedule.cache_read(tensors[0], "local", [tensors[2]])
    outer, inner = schedule[tensors[2]].split(tensors[2].op.axis[0], factor=8)
    schedule[tensors[2]].vectorize(inner)
    schedule[cache].compute_at(schedule[tensors[2]], outer)
    kernel = tw.build(tensors, schedule if by_hand else None)
    for size, factor in [(11, 2.0), (0, 1.0), (11, -3), (64, 0.5)]:
        x = np.arange(size, dtype=np.float32)
        np.testing.assert_array_equal(kernel(x, factor), x * factor)
    assert kernel.specialize(x, 1.0) is kernel.specialize(x + 1, 2.0)
    assert ("factor=8" in kernel.specialize(x, 1.0).source("schedule")) or not by_hand
    np.testing.assert_array_equal(kernel.run({"x": x, "factor": 2.0})["y"], 2 * x)


def test_a_symbolic_kernel_explains_bad_calls(tmp_path):
    kernel, x = tw.build(scaling()), np.ones(3, np.float32)
    kernel(x, 1.0)
    for call, message in [
        (lambda: kernel(x), "takes 2 inputs"),
        (lambda: kernel(x, "two"), "takes a number"),
        (lambda: kernel(x[None], 1.0), "must have shape"),
        (lambda: kernel(x, 1.0, out=np.ones(4, np.float32)), "must have shape"),
        (lambda: kernel.run({"x": x}), "takes the inputs"),
        (lambda: kernel.source("asm"), "specialize"),
        (lambda: kernel.save(tmp_path / "k.twk"), "specialize"),
    ]:
        with pytest.raises(tw.CallError, match=message):
            call()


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
    with pytest.raises(tw.ScheduleError, match="fixed sizes"):
        tw.lower(tensors, "default")


def test_lowering_a_program_lists_each_task_once():
    x = te.placeholder((40, 40))
    text = tw.lower([x, ops.matmul(ops.matmul(ops.matmul(x, x), x), x)], "default")
    assert text.count("def ") == 2


def test_a_model_runs_by_name_and_survives_saving(tmp_path):
    model, answer = two_layers(16)
    x = np.ones((16, 64), np.float32)
    tw.build(model).save(tmp_path / "model.twk")
    np.testing.assert_allclose(tw.load(tmp_path / "model.twk").run({"in/0": x})["out/0"], answer(x), atol=1e-3)
    assert [list(task.nodes) for task in tw.partition(model).tasks] == [["first", "relu"], ["second"]]
    with pytest.raises(tw.CallError, match="initializers"):
        tw.build(model, constants={"w0": x})


def test_a_model_with_a_named_size_is_built_at_each_call():
    model, answer = two_layers("batch")
    kernel = tw.build(model)
    for rows in (1, 20):
        x = np.ones((rows, 64), np.float32)
        np.testing.assert_allclose(kernel.run({"in/0": x})["out/0"], answer(x), atol=1e-3)
    with pytest.raises(tw.CallError, match="not fixed"):
        tw.tune(model, trials=1)
    result = tw.tune(model, trials=1, inputs={"in/0": x})
    np.testing.assert_allclose(result.kernel(x[:3]), answer(x[:3]), atol=1e-3)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda tensors: tw.load(None),
        lambda tensors: tw.load("a\0b"),
        lambda tensors: tw.build(tensors, "naive").save(None),
        lambda tensors: tw.export_c(tw.build(tensors, "naive"), None),
        lambda tensors: tw.partition(tensors, cuts=1),
        lambda tensors: tw.partition(tensors, constants=1),
        lambda tensors: tw.lower(tensors, constants=tensors[1]),
        lambda tensors: tw.lower(tensors, constants=[[1]]),
    ],
)
def test_an_argument_of_the_wrong_type_is_a_call_error(mistake):
    with pytest.raises(tw.CallError):
        mistake(product()[0])


def test_the_text_of_an_uncut_models_schedule_takes_the_model():
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [40])] for name in "xy"]
    model = tw.load_onnx(helper.make_model(helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "one", *ends)))
    text, namespace = tw.build(model).source("schedule"), {}
    assert "create_schedule" in text
    exec(text, namespace)
    kernel = tw.build(model, namespace["schedule"](model))
    assert kernel.source("schedule") == text
    assert kernel(np.ones(40, np.float32)).tolist() == [-1] * 40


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
    kernel = tw.build([x, y], s).specialize(values)
    np.testing.assert_array_equal(kernel(values), values * (3 if size > 8 else 1))
    assert "factor=4" in kernel.source("schedule")
    assert ("factor=2" in kernel.source("schedule")) == (size > 8)
