"""Register tiles compute on nothing that was left in memory, and stay in registers when they are unrolled."""

import ctypes
import re

import numpy as np
import pytest

import tilewright as tw
from tilewright import ops, te
from tilewright.runtime import recycling

SIGNALLING_NAN, FE_INVALID = 0x7FA00000, 1
AVX512 = "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512"


def packed_copy(columns):
    a, b = te.placeholder((6, 90)), te.placeholder((90, columns))
    c = ops.matmul(a, b)
    s = te.create_schedule(c)
    copy = s[s.cache_read(b, "global", [c])]
    depth, column = copy.leaf_iter_vars
    panels, within = copy.split(column, 32)
    copy.reorder(panels, depth, within)
    copy.pack()
    copy.vectorize(within)
    outer, inner = s[c].split(c.op.axis[1], 32)
    s[c].reorder(outer, c.op.reduce_axis[0], inner)
    s[c].vectorize(inner)
    return [a, b, c], s


def short_block(reduces):
    columns = te.var("n")
    a, k = te.placeholder((90, 3, columns)), te.reduce_axis((0, 3))
    part = te.compute((90, columns), lambda i, j: te.sum(a[i, k, j], axis=k) if reduces else a[i, 1, j] * 3)
    c = ops.sum(part * part, 0)
    s = te.create_schedule(c)
    s[c.op.input_tensors[0]].compute_inline()
    outer, inner = s[c].split(c.op.axis[0], 32)
    s[c].reorder(outer, c.op.reduce_axis[0], inner)
    s[c].vectorize(inner)
    s[part].compute_at(s[c], outer)
    s[part].reorder(*part.op.reduce_axis, part.op.axis[1])
    s[part].vectorize(part.op.axis[1])
    return [a, c], s


def window_over_short_block():
    columns, taps = te.var("n"), te.reduce_axis((0, 9))
    a, rows = te.placeholder((90, columns)), te.reduce_axis((0, 90))
    padded = te.compute((90, columns + 8), lambda i, j: te.if_then_else(j < columns, a[i, j], 0.0))
    c = te.compute((columns,), lambda j: te.sum(padded[rows, j + taps], axis=[rows, taps]))
    s = te.create_schedule(c)
    outer, inner = s[c].split(c.op.axis[0], 64)
    s[c].reorder(outer, rows, taps, inner)
    s[c].vectorize(inner)
    s[padded].compute_at(s[c], outer)
    s[padded].vectorize(padded.op.axis[1])
    return [a, c], s


RAGGED = {
    "a packed copy": lambda: packed_copy(21),
    "a packed copy of open size": lambda: packed_copy(te.var("n")),
    "a block of a map": lambda: short_block(reduces=False),
    "a block of sums": lambda: short_block(reduces=True),
    "a block under a window": window_over_short_block,
}


@pytest.mark.parametrize("name", RAGGED)
def test_spare_lanes_hold_nothing_from_before(name, monkeypatch):
    """A denormal there would only be slow. A signalling NaN shows the same reads, by the flag that it raises."""
    allocate, libm = recycling.aligned_empty, ctypes.CDLL("libm.so.6")
    tensors, schedule = RAGGED[name]()
    kernel = tw.build(tensors, schedule, threads=1)
    shapes = ([size if isinstance(size, int) else 21 for size in tensor.shape] for tensor in tensors[:-1])
    arrays = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]
    expected, poisoned = tw.reference(tensors, *arrays), []

    def poison(*arguments):
        poisoned.append(memory := allocate(*arguments))
        memory.reshape(-1).view(np.uint32)[:] = SIGNALLING_NAN
        return memory

    monkeypatch.setattr(recycling, "aligned_empty", poison)
    libm.feclearexcept(FE_INVALID)
    actual = kernel(*arrays)
    assert poisoned and not libm.fetestexcept(FE_INVALID)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def tiled(tensors, rows, width, steps):
    result = tensors[-1]
    s = te.create_schedule(result)
    (down, row), (across, column) = s[result].split(result.op.axis[0], rows), s[result].split(result.op.axis[1], width)
    rounds, step = s[result].split(result.op.reduce_axis[-1], steps)
    s[result].reorder(down, across, *result.op.reduce_axis[:-1], rounds, step, row, column)
    s[result].unroll(step)
    s[result].unroll(row)
    s[result].vectorize(column)
    return s


def product():
    a, b = te.placeholder((96, 64)), te.placeholder((64, 96))
    return [a, b, ops.matmul(a, b)]


def window():
    x, w = te.placeholder((8, 100, 96)), te.placeholder((8, 5, 96))
    y, k = te.reduce_axis((0, 8)), te.reduce_axis((0, 5))
    return [x, w, te.compute((96, 96), lambda i, c: te.sum(x[y, i + k, c] * w[y, k, c], axis=[y, k]))]


@pytest.mark.parametrize(("make", "steps"), [(product, 4), (window, 5)])
def test_unrolled_steps_of_a_full_tile_spill_nothing(make, steps):
    tensors = make()
    assembly = tw.build(tensors, tiled(tensors, 8, 48, steps), target=AVX512, threads=1).source("asm")
    assert assembly.count("vfmadd") == 24 * steps
    assert not re.search(r"zmm\d+, -?\d*\(%r[sb]p\)", assembly)
    arrays = [np.random.default_rng(0).standard_normal(tensor.shape, np.float32) for tensor in tensors[:-1]]
    actual = tw.build(tensors, tiled(tensors, 8, 48, steps))(*arrays)
    np.testing.assert_allclose(actual, tw.reference(tensors, *arrays), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("target", ["-mtriple=aarch64-linux-gnu", "-mtriple=x86_64-linux-gnu -mcpu=x86-64"])
def test_such_a_tile_compiles_for_narrow_vectors(target):
    tensors = product()
    assert "asm sideeffect" in tw.build(tensors, tiled(tensors, 8, 12, 4), target=f"llvm {target}").source("llvm")
