"""Names that public scripts use, many of them from TVM 0.7 and before."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright as tw
import tilewright.legacy as tvm
from tilewright.legacy import auto_scheduler, autotvm, te, topi
from tilewright.legacy.auto_scheduler import _ffi_api
from tilewright.legacy.contrib import nvcc

SCRIPT = """
import numpy as np
import topi
import topi.testing
import tvm
from topi.cuda.depthwise_conv2d import schedule_depthwise_conv2d_nchw
from topi.nn.pad import pad
from topi.nn.util import get_pad_tuple
from topi.util import get_const_tuple
from tvm.contrib.pickle_memoize import memoize

assert topi is tvm.topi and topi.nn.pad is pad

@memoize("demo.data")
def data(n):
    x, w = np.arange(3 * n, dtype="float32").reshape(3, n), np.ones((2, n), "float32")
    return x, w, topi.testing.dense(x, w, None)

x, w = tvm.placeholder((3, 4), name="x"), tvm.placeholder((2, 4), name="w")
k = tvm.reduce_axis((0, 4), "k")
y = tvm.compute((3, 2), lambda i, j: tvm.sum(x[i, k] * w[j, k], axis=k))
ctx = tvm.context("llvm", 0)
assert tvm.module.enabled("llvm")
with tvm.target.create("llvm"):
    f = tvm.build(topi.testing.get_reduce_schedule("llvm")(y), [x, w, y])
*arrays, expected = data(4)
arrays = [tvm.nd.array(each, ctx=ctx) for each in arrays]
out = tvm.nd.empty(get_const_tuple(y.shape), ctx=arrays[0].ctx)
assert f.time_evaluator(f.entry_name, ctx=ctx, number=0)(*arrays, out).mean > 0
tvm.testing.assert_allclose(out.asnumpy(), expected)
print(out.asnumpy()[2, 1])
"""


def output_of(script):
    Path("script.py").write_text(script)
    return subprocess.check_output([sys.executable, "-B", "-m", "tilewright", "legacy", "script.py"], text=True)


def test_a_script_from_when_topi_was_a_package_of_its_own():
    assert output_of(SCRIPT) == "38.0\n"
    assert os.listdir() == ["script.py"]


def test_a_projects_own_topi_comes_first():
    Path("topi").mkdir()
    Path("topi/__init__.py").touch()
    Path("topi/nn.py").write_text("NAME = 'own'")
    assert output_of("import topi.nn\nprint(topi.nn.NAME)") == "own\n"


@pytest.mark.parametrize(
    ("module", "name", "ours"),
    [
        ("autotvm.tuner.ga_tuner", "GATuner", autotvm.tuner.GATuner),
        ("autotvm.tuner.xgboost_tuner", "XGBTuner", autotvm.tuner.XGBTuner),
        ("autotvm.tuner.index_based_tuner", "RandomTuner", autotvm.tuner.RandomTuner),
        ("topi.image.resize", "resize2d", topi.image.resize2d),
        ("topi.testing.dense", "dense", topi.testing.dense),
        ("topi.x86.dense", "dense_nopack", topi.nn.dense),
        ("topi.broadcast", "add", topi.add),
        ("autotvm.task.dispatcher", "FallbackConfigEntity", autotvm.task.space.FallbackConfigEntity),
        ("autotvm.measure.measure", "MeasureErrorNo", autotvm.MeasureErrorNo),
        ("topi.tag", "is_injective", topi.tag.is_injective),
        ("topi.generic.nn", "schedule_reduce", topi.generic.schedule_reduce),
        ("contrib.cc", "create_shared", tvm.contrib.cc.create_shared),
        ("auto_scheduler._ffi_api", "SearchPolicyUtilsGetConsumers", _ffi_api.SearchPolicyUtilsGetConsumers),
    ],
)
def test_a_name_can_be_imported_from_the_module_that_tvm_had_it_in(module, name, ours):
    tvm.install()
    exec(f"from tvm.{module} import {name}", names := {})
    assert names[name] is ours
    assert topi.testing.dense.__name__ == "dense" and topi.image.resize.__name__ == "resize"


def test_importing_everything_hides_no_builtin():
    exec("from tilewright.legacy import *", names := {})
    assert not {"sum", "max", "abs"} & names.keys()


def test_a_pooling_schedule_is_told_the_layout():
    x = te.placeholder((1, 4, 8, 8))
    y = topi.nn.pool2d(x, (2, 2), (2, 2), (1, 1), (0, 0, 0, 0), "max")
    with tvm.target.cuda():
        assert "threadIdx" in str(tvm.lower(topi.cuda.pooling.schedule_pool(y, "NCHW"), [x, y]))


def test_runners_and_builders_have_their_base_classes():
    assert isinstance(auto_scheduler.LocalRPCMeasureContext().runner, auto_scheduler.measure.ProgramRunner)
    assert isinstance(auto_scheduler.LocalBuilder(), auto_scheduler.measure.ProgramBuilder)


def test_a_template_without_a_name():
    @autotvm.template
    def double(n):
        x = te.placeholder((n,))
        y = te.compute((n,), lambda i: x[i] * 2)
        autotvm.get_config().define_knob("unroll", [1, 2, 4])
        return te.create_schedule(y.op), [x, y]

    task = autotvm.task.create(double, args=(8,), target="llvm")
    assert (task.name, len(task.config_space)) == ("double", 3)


KERNEL = 'extern "C" __global__ void seven(float* out) { out[threadIdx.x] = SEVEN; }'


def test_cuda_source_compiles_without_nvcc(monkeypatch):
    pytest.importorskip("cuda.core")
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with tvm.target.cuda(arch="sm_86"):
        ptx = nvcc.compile_cuda(f"#define SEVEN 7\n{KERNEL}", target="ptx", path_target="k.ptx")
    assert b".entry seven" in ptx and b"sm_86" in ptx and Path("k.ptx").read_bytes() == ptx
    with pytest.raises(tw.TargetError, match="need nvcc"):
        nvcc.compile_cuda(KERNEL, options="-DSEVEN=7")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_nvcc_takes_its_options():
    assert b".entry seven" in nvcc.compile_cuda(KERNEL, "ptx", "sm_80", "-DSEVEN=7")
    with pytest.raises(tw.TargetError, match="no-such-option"):
        nvcc.compile_cuda(KERNEL, options=["--no-such-option"])


def test_what_a_compute_version_has():
    assert nvcc.get_target_compute_version("cuda -arch=sm_120") == "12.0"
    assert [nvcc.have_fp16(each) for each in ("5.2", "5.3", "10.0")] == [False, True, True]
    assert [nvcc.have_tensorcore(each) for each in ("6.1", "7.0", "9.0")] == [False, True, True]
