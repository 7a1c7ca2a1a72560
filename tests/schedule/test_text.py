"""Schedules as text: names are only labels."""

import subprocess
import sys

import pytest
from property.checking import check

import tilewright as tw
from tilewright import te

NAMES = ["", "s", "te", "tensors", "for", "1st", "größe", "٣", "a\nimport os", "\"'''\\", "%v0 @tw_main", "{0}%s\0"]
NAMES += ["A.local", "lane", "x" * 5000, "\ud800"]


def define(name):
    """Every tensor, axis and reducer has the one name."""
    a = te.placeholder((9, 12), name=name)
    b = te.compute((9, 12), lambda *i: a[i] + 1, name, varargs_names=[name, name])
    k = te.reduce_axis((0, 12), name)
    both = te.comm_reducer(lambda x, y: (x[0] + y[0], te.max(x[1], y[1])), lambda *dtypes: (0, -100), name)
    total, largest = te.compute((9,), lambda i: both((b[i, k], b[i, k]), k), name)
    return [a, te.compute((9,), lambda i: total[i] - largest[i], name)]


def every_step(tensors):
    s = te.create_schedule(tensors)
    a, b, c, d = s.stages
    copy = s[s.cache_read(a.tensor, "local", [b])]
    copy.reorder(*copy.split(copy.op.axis[1], 4))
    copy.pack()
    b.storage_align(b.op.axis[0], 16, 1)
    b.parallel(b.fuse(*b.tile(*b.op.axis, 2, 5)[:2]))
    b.prefetch(copy.tensor, b.leaf_iter_vars[1], 1)
    partial = s[s.rfactor(c.tensor, c.split(c.op.reduce_axis[0], nparts=5)[0], -1)[0]]
    partial.pragma(partial.op.axis[0], "auto_unroll_max_step", 8)
    s[s.cache_read(c.origin_op.output(1), "global", [d])].compute_inline()
    cache = s[s.cache_write(d.tensor, "local")]
    cache.compute_at(d, d.split(d.op.axis[0], 4)[0])
    cache.vectorize(cache.op.axis[0])
    cache.set_scope("shared")
    cache.double_buffer()
    d.unroll(d.leaf_iter_vars[1])
    c.compute_root()
    return s


@pytest.mark.parametrize("name", NAMES, ids=lambda name: ascii(name[:12]))
def test_a_name_changes_neither_the_code_nor_the_shape_of_any_listing(name):
    def listings(tensors, s):
        kernel = tw.build(tensors, s)
        return [kernel.source("llvm"), str(tw.Dag(tensors)), str(s), s.to_python(), kernel.source("loops")]

    plain, tensors = define("A"), define(name)
    s = every_step(tensors)
    texts, usual = listings(tensors, s), listings(plain, every_step(plain))
    assert texts[0] == usual[0]
    assert [len(text.encode().splitlines()) for text in texts] == [len(text.splitlines()) for text in usual]
    scope = {}
    exec(s.to_python(), scope)
    assert scope["schedule"](tensors).steps == s.steps


def test_every_step_together_keeps_the_meaning():
    tensors = define("A")
    check(tensors, every_step(tensors))


def test_to_python_rebuilds_the_same_kernel_in_a_new_process():
    tensors = define("same")
    s = every_step(tensors)
    script = (
        f"import sys, tilewright as tw\n{s.to_python()}\n"
        "tensors = list(tw.Dag.from_json(sys.stdin.read()).arguments)\n"
        "print(tw.build(tensors, schedule(tensors)).source('llvm'), end='')"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], input=tw.Dag(tensors).to_json(), capture_output=True, text=True, check=True
    )
    assert done.stdout == tw.build(tensors, s).source("llvm")


def test_bound_loops_are_lowered_and_printed_without_a_gpu():
    a = te.placeholder((100,), name="A")
    s = te.create_schedule(b := a + 1)
    for loop, tag in zip(s[b].split(b.op.axis[0], 32), ("blockIdx.x", "threadIdx.x"), strict=True):
        s[b].bind(loop, te.thread_axis(tag))
    assert "in blockIdx.x(4):" in tw.lower([a, b], s) and "in threadIdx.x(32):" in str(s)
    assert 'te.thread_axis("threadIdx.x")' in s.to_python()
