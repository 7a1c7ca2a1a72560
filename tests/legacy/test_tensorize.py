"""TVM's intrinsics, by their formulas."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.legacy as tvm
from tilewright.instructions import catalogue
from tilewright.legacy import te


@pytest.fixture(autouse=True)
def _no_declarations_left(monkeypatch):
    monkeypatch.setattr(catalogue, "_declared", {})


def gemv(columns, depth, types, wide):
    a, b = te.placeholder((depth,), types[0], "a"), te.placeholder((columns, depth), types[1], "b")
    k = te.reduce_axis((0, depth), "k")
    c = te.compute((columns,), lambda i: te.sum(a[k].astype(wide) * b[i, k].astype(wide), axis=k), "c")
    buffers = {x: tvm.tir.decl_buffer(x.shape, x.dtype, offset_factor=1) for x in (a, b, c)}
    return te.decl_tensor_intrin(c.op, lambda ins, outs: tvm.tir.ir_builder.create(), binds=buffers)


@pytest.mark.parametrize(
    ("types", "wide", "depth"), [(["float32"] * 2, "float32", 64), (["uint8", "int8"], "int32", 4)]
)
def test_a_product_is_tensorized(types, wide, depth):
    a, b, k = te.placeholder((5, 64), types[0]), te.placeholder((32, 64), types[1]), te.reduce_axis((0, 64))
    c = te.compute((5, 32), lambda i, j: te.sum(a[i, k].astype(wide) * b[j, k].astype(wide), axis=k))
    s = te.create_schedule(c.op)
    (outer, lanes), (steps, terms) = s[c].split(c.op.axis[1], factor=16), s[c].split(k, factor=depth)
    s[c].reorder(outer, steps, lanes, terms)
    s[c].pragma(c.op.axis[0], "import_llvm", "; the intrinsic's own code")
    s[c].tensorize(lanes, gemv(16, depth, types, wide))
    x, y = (np.random.default_rng(0).integers(-128, 128, each.shape).astype(each.dtype) for each in (a, b))
    tvm.build(s, [a, b, c])(tvm.nd.array(x), tvm.nd.array(y), z := tvm.nd.empty((5, 32), wide))
    np.testing.assert_array_equal(z.numpy(), x.astype(int) @ y.T.astype(int))
    assert ".tensorize(" in s.to_python()


def test_another_formula_is_refused():
    a, k = te.placeholder((16, 4)), te.reduce_axis((0, 4))
    c = te.compute((16,), lambda i: te.sum(te.exp(a[i, k]), axis=k))
    with pytest.raises(tw.ScheduleError, match="the formula is not"):
        te.create_schedule(c.op)[c].tensorize(c.op.axis[0], gemv(16, 4, ["float32"] * 2, "float32"))
