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


def product():
    tensors = workloads.matmul(13, 37, 19)
    return tensors, workloads.inputs_for("matmul", tensors)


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


def test_a_model_with_a_named_size_is_built_once():
    model, answer = two_layers("batch")
    kernel = tw.build(model)
    for rows in (1, 20):
        x = np.ones((rows, 64), np.float32)
        np.testing.assert_allclose(kernel.run({"in/0": x})["out/0"], answer(x), atol=1e-3)
    assert [size.name for size in kernel.artifact.sizes] == ["batch"]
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
