import importlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from legacy.legacy_helpers import run

import tilewright as tw
import tilewright.legacy as tvm
from tilewright.legacy import auto_scheduler, te, topi

X = np.arange(12, dtype="float32").reshape(3, 4)


def add_one(shape=(3, 4)):
    x = te.placeholder(shape, name="x")
    y = te.compute(shape, lambda *i: x(*i) + 1, name="y")
    return te.create_schedule(y.op), [x, y]


def test_sizes_are_boxed():
    _, (x, y) = add_one()
    assert (x.shape[0] * 2 + 1).value == 7
    assert y.op.axis[1].dom.extent.value == 4
    assert x.shape[:1] + [5] == (3, 5)
    assert isinstance(y.shape[0], tvm.tir.IntImm)
    assert isinstance(y.op, te.tensor.ComputeOp)
    assert te.compute((7 / 2, 4), lambda i: x[i, 0] / x.shape[1].astype("float32")).shape == (3,)


@pytest.mark.parametrize(
    ("dtype", "literal", "result"),
    [("uint8", 200, "int32"), ("float16", 0.5, "float32"), ("float16", 2, "float16"), ("float64", 0.1, "float64")],
)
def test_literals_take_part_in_promotion(dtype, literal, result):
    x = te.placeholder((3, 4), dtype)
    y = te.compute((3, 4), lambda i, j: x[i, j] * literal)
    assert y.dtype == result
    np.testing.assert_array_equal(run(te.create_schedule(y.op), [x, y], X.astype(dtype)), X.astype(result) * literal)


def test_a_sum_of_halves_is_one_stage():
    x, k = te.placeholder((3, 4), "float16"), te.reduce_axis((0, 4))
    y = te.compute((3,), lambda i: te.sum(x[i, k], axis=k))
    s = te.create_schedule(y.op)
    s[y].split(*y.op.reduce_axis, 2)
    np.testing.assert_array_equal(run(s, [x, y], X.astype("float16")), X.sum(1).astype("float16"), strict=True)


def test_faults_count_only_where_they_are_used():
    s, (x, y) = add_one()
    k, unread = te.reduce_axis((0, 4), "k"), te.placeholder((2,))
    topi.reshape(x, (5, 7))
    faulty = {
        "out of range": te.compute((9,), lambda i: x[i, 0]),
        "negative size": topi.reshape(x, (-1, 2)),
        "uses 'k'": te.compute((3,), lambda i: x[i, k]),
    }
    np.testing.assert_array_equal(run(s, [x, unread, y], X, np.zeros(2, "float32")), X + 1)
    np.testing.assert_array_equal(run(s, [x, faulty["out of range"], y], X, np.zeros(9, "float32")), X + 1)
    for message, tensor in faulty.items():
        with pytest.raises(tvm.TVMError, match=message):
            tvm.build(te.create_schedule(tensor.op), [x, tensor])


def test_whole_tensors_and_tags():
    x = te.placeholder((3, 4), name="x")
    total = topi.sum(x)
    with te.tag_scope("mine"):
        shifted = te.compute((3, 4), lambda i, j: x[i, j] - total * 2)
    y = (-shifted / (total + 1)).astype("float64")
    s = te.create_schedule(y.op)
    assert [stage.op.name for stage in s.stages[1:]] == [
        "x_red",
        "compute",
        "T_multiply",
        "T_add",
        "T_divide",
        "compute",
    ]
    assert shifted.op.tag == "mine"
    np.testing.assert_allclose(run(s, [x, y], X), (132 - X) / 67, rtol=1e-6)


def test_a_parallel_reduction_does_not_race():
    x, k = te.placeholder((5000,)), te.reduce_axis((0, 5000))
    y = te.compute((), lambda: te.sum(x[k], axis=k))
    s = te.create_schedule(y.op)
    with pytest.warns(UserWarning, match="stays serial"):
        s[y].parallel(k)
    assert run(s, [x, y], np.ones(5000, "float32")) == 5000


def test_building_leaves_the_schedule_alone_and_takes_what_lower_made():
    s, (x, y) = add_one()
    before = tvm.lower(s, [x], name="f")
    s[y].vectorize(y.op.axis[1])
    assert "vectorize" not in str(before["f"])
    assert "vectorize" in str(tvm.lower(s, [x, y]))
    with tvm.transform.PassContext(config={"tir.disable_vectorize": True}):
        assert "vectorize" not in str(tvm.lower(s, [x, y]))
    assert tvm.build(before)["f"](tvm.nd.array(X)) is None


@pytest.mark.parametrize("inline", [False, True])
def test_an_argument_may_be_attached_or_inlined(inline):
    _, (x, y) = add_one()
    s = te.create_schedule((z := y * 2).op)
    s[y].compute_inline() if inline else s[y].compute_at(s[z], z.op.axis[0])
    assert str(tvm.lower(s, [x, y, z])).count("\nfor ") == 1
    np.testing.assert_array_equal(run(s, [x, y, z], X), [X + 1, 2 * X + 2])


def test_calls_are_checked_and_may_update_in_place():
    func, a = tvm.build(*add_one(), "c"), tvm.nd.array(X)
    func(a, a)
    np.testing.assert_array_equal(a.asnumpy(), X + 1)
    wrong = [(a,), (X, a), (a, tvm.nd.empty((4, 3))), (tvm.nd.array(X.astype("int32")), a), (a.copyto(tvm.cuda()), a)]
    for arguments in wrong:
        with pytest.raises(tw.CallError):
            func(*arguments)
    assert "define" in func.get_source()
    assert len(func.time_evaluator(func.entry_name, tvm.cpu(), repeat=3, min_repeat_ms=1)(a, a).results) == 3


@pytest.mark.parametrize("file", ["f.o", "f.tar", "f.so"])
def test_a_saved_module_keeps_its_sizes_and_scalars(file):
    if file == "f.so" and not shutil.which("cc"):
        pytest.skip("linking needs cc")
    n, count, scale = te.var("n"), te.var("n"), te.var("scale", "float32")
    x = te.placeholder((n,))
    y = te.compute((count,), lambda i: x[i] * scale)
    s = te.create_schedule(y.op)
    s[y].split(y.op.axis[0], 2)
    func = tvm.build(s, [y, scale, x, count], name="scaled")
    (func.save if file == "f.o" else func.export_library)(file)
    out = tvm.nd.empty((3,))
    tvm.runtime.load_module(file)["scaled"](out, 0.5, tvm.nd.array(X[1]), 3)
    np.testing.assert_array_equal(out.numpy(), X[1, :3] / 2)


def test_loading_other_files_is_refused():
    Path("other.so").write_bytes(b"\x7fELF")
    with pytest.raises(tw.StorageError, match="not saved by Tilewright"):
        tvm.runtime.load_module("other.so")
    with pytest.raises(ValueError, match="cannot find"):
        tvm.runtime.load_module("missing.so")


def test_targets(monkeypatch):
    Target, here = tvm.target.Target, tw.build(add_one()[1]).target
    assert Target("llvm").to_native() == Target(str(Target("llvm -link-params=0"))).to_native() == here
    assert str(Target("llvm -mcpu=x -device=arm_cpu -mattr=+a,+b")) == (
        "llvm -keys=arm_cpu,cpu -device=arm_cpu -mattr=+a,+b -mcpu=x"
    )
    with Target("nvidia/nvidia-a100", host="llvm") as target:
        assert (Target.current().arch, target.max_num_threads, target.host.kind.name) == ("sm_80", 1024, "llvm")
    assert Target.current() is None
    monkeypatch.setenv("TVM_NUM_THREADS", "1")
    assert Target({"kind": "llvm"}).to_native().threads == 1
    for text in ("llvm -fast", "java", "metal"):
        with pytest.raises(tw.TargetError):
            Target(text).to_native()


def test_cuda_source_needs_no_device():
    s, (x, y) = add_one((te.var("n"),))
    blocks, threads = s[y].split(y.op.axis[0], factor=64)
    s[y].bind(blocks, te.thread_axis("blockIdx.x"))
    s[y].bind(threads, index := te.thread_axis((0, 64), "threadIdx.x"))
    s[y].set_store_predicate(index.var.equal(0))
    assert "threadIdx.x" in tvm.build(s, [x, y], "cuda").imported_modules[0].get_source()


def test_views_of_a_schedule(capsys):
    x = te.placeholder((4,), name='a "b"')
    s = te.create_schedule((y := x + 1 + 2).op)
    s[y.op.input_tensors[0]].compute_at(s[y], s[y].split(y.op.axis[0], 2)[0])
    tedd = tvm.contrib.tedd
    assert 'a \\"b\\"' in tedd.viz_dataflow_graph(s, output_dot_string=True)
    assert "stage_2 -> at_1 -> stage_1" in tedd.viz_schedule_tree(s, output_dot_string=True)
    assert tedd.viz_itervar_relationship_graph(s, dot_file_path="no/folder.dot") is None
    assert "Cannot open" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("call", "instead"),
    [
        (lambda: importlib.import_module("tvm.relay.testing").resnet.get_workload(), "load_onnx"),
        (lambda: auto_scheduler.extract_tasks({}, {}, "llvm"), "load_onnx"),
        (lambda: tvm.autotvm.task.extract_from_program(0, 0, "llvm"), "load_onnx"),
        (lambda: tvm.rpc.connect_tracker("", 0), "LocalRunner"),
        (lambda: auto_scheduler.RPCRunner("key", "", 0), "LocalRunner"),
        (lambda: te.extern((1,), [], None), "te.compute"),
        (lambda: tvm.tir.transform.Simplify(), "schedule primitives"),
        (lambda: tvm.transform.PassContext(config={"tir.add_lower_pass": [(1, print)]}), "schedule primitives"),
    ],
)
def test_what_is_left_out_names_its_replacement(call, instead):
    tvm.install()
    with pytest.raises(tw.Error, match=instead):
        call()


def test_tvms_module_names_are_these_modules():
    tvm.install()
    assert importlib.import_module("tvm") is tvm
    assert importlib.import_module("tvm.auto_scheduler.cost_model.xgb_model").XGBModel is auto_scheduler.XGBModel
    assert importlib.import_module("tvm.topi.nn.utils").get_pad_tuple("SAME", (4, 3)) == (2, 1, 1, 1)
    assert tvm.te.__name__ == "tilewright.legacy.te"
    with pytest.raises(ModuleNotFoundError, match="no module tvm.nothing"):
        importlib.import_module("tvm.nothing")


def test_errors_are_runtime_errors_as_tvms_were():
    with pytest.raises(RuntimeError, match="divides integers"):
        te.compute((4,), lambda i: i / 2)


def test_the_tutorials_request_hook_does_nothing():
    assert tvm.testing.utils.install_request_hook(depth=3) is None


def test_slash_divides_integers_if_one_is_unsigned():
    x = te.placeholder((3, 4), "uint8")
    y = te.compute((3, 4), lambda i, j: x[i, j] / -2)
    np.testing.assert_array_equal(run(te.create_schedule(y.op), [x, y], X.astype("uint8")), -(X // 2))
    with pytest.raises(tw.Error, match="divides integers"):
        te.compute((3, 4), lambda i, j: x[i, j].astype("int32") / 2)
    assert tw.te.compute((3, 4), lambda i, j: x[i, j] / 2).dtype == "float64"


@pytest.mark.parametrize(("immediate", "dtype"), [(tvm.tir.IntImm, "int8"), (tvm.tir.FloatImm, "float16")])
def test_an_immediate_keeps_its_dtype(immediate, dtype):
    x, two = te.placeholder((tvm.tir.IntImm("int64", 4),), dtype), immediate(dtype, 2)
    assert (two.value, two.dtype, x.shape) == (2, dtype, (4,))
    assert te.compute((5,), lambda i: te.if_then_else(i < 4, x[i], two)).dtype == dtype
    assert te.compute((4,), lambda i: two * x[i]).dtype == dtype


def test_arithmetic_outside_a_formula_has_tvms_types_too():
    x, counts = te.placeholder((4,)), te.placeholder((4,), "int32")
    k = te.reduce_axis((0, 4))
    for term in [x[k] * counts[k], x[k] / np.sqrt(2), counts[k] * 0.5, te.exp(counts[k]), te.var("n") * np.sqrt(2)]:
        assert te.compute((1,), lambda i, term=term: te.sum(term, axis=k)).dtype == "float32"
    assert tw.te.compute((4,), lambda i: x[i] * counts[i]).dtype == "float64"
