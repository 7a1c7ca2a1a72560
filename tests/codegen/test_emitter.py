"""What the machine code does beyond giving right answers on small arrays."""

import mmap
import re
import threading

import numpy as np
import pytest
from property.checking import check

import tilewright as tw
from tilewright import te
from tilewright.ir import dtype as dt
from tilewright.ir.dtype import DType
from tilewright.target import resolve_target


def tiled_product(rows, columns, depth, width=16):
    a, b = te.placeholder((rows, depth), name="A"), te.placeholder((depth, columns), name="B")
    k = te.reduce_axis((0, depth), "k")
    c = te.compute((rows, columns), lambda i, j: te.sum(a[i, k] * b[k, j], k), "C")
    s = te.create_schedule(c)
    _, _, i, j = s[c].tile(*c.op.axis, 4, width)
    s[c].reorder(k, i, j)
    s[c].unroll(i)
    s[c].vectorize(j)
    return [a, b, c], s


def inner_loops(assembly):
    """The instructions of each loop that is one basic block."""
    blocks = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)+)", assembly, re.MULTILINE)
    return [body[: body.index(f"{label}\n")] for label, body in blocks if f"{label}\n" in body]


@pytest.mark.parametrize(
    ("target", "multiply", "count"),
    [
        ("-mtriple=x86_64-linux-gnu -mcpu=haswell", r"vfmadd\w+ps\t.*ymm", 8),
        ("-mtriple=x86_64-linux-gnu -mcpu=skylake-avx512", r"vfmadd\w+ps\t.*zmm", 4),
        ("-mtriple=x86_64-linux-gnu -mcpu=x86-64", r"\tmulps\t.*xmm", 16),
        ("-mtriple=aarch64-linux-gnu -mcpu=neoverse-n1", r"fmla\t.*\.4s", 16),
    ],
)
def test_a_whole_tile_is_one_loop_of_vector_instructions_even_beside_tails(target, multiply, count):
    assembly = tw.build(*tiled_product(30, 45, 50), target=f"llvm {target}").source("asm")
    whole_tiles = [loop for loop in inner_loops(assembly) if len(re.findall(multiply, loop)) == count]
    assert any("mask" not in loop and "%k" not in loop for loop in whole_tiles)
    if "x86-64" not in target:  # SSE2 has too few registers for this tile.
        assert any(not re.search(r"\(%rsp\)|\[sp", loop) for loop in whole_tiles)


def mixed_types(dtype):
    a, picks = te.placeholder((3, 70), dtype, "A"), te.placeholder((33,), "int32", "picks")
    b = te.compute((3, 33), lambda i, j: te.max(a[i, 2 * j], a[2 - i, picks[j] % 70]), "B")
    c = te.compute((33, 3), lambda j, i: te.if_then_else(j > i, b[i, j - 1], 0).astype("float32").astype(dtype), "C")
    s = te.create_schedule(c)
    s[b].vectorize(b.op.axis[1])
    s[c].vectorize(c.op.axis[0])
    return [a, picks, c], s


@pytest.mark.parametrize("dtype", dt.STORABLE)
def test_strides_gathers_masks_and_scatters_of_every_type(dtype):
    check(*mixed_types(dtype))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float64"])
@pytest.mark.parametrize("cpu", ["x86_64 -mcpu=x86-64", "x86_64 -mcpu=sapphirerapids", "aarch64 -mcpu=generic"])
def test_other_cpus_need_no_helper_library(dtype, cpu):
    target = resolve_target("llvm -mtriple=" + cpu.replace(" ", "-linux-gnu "))
    assembly = tw.build(*mixed_types(dtype), target=target).source("asm")
    assert "tw_main:" in assembly and not re.search(r"\t(callq?|bl)\t__", assembly)


@pytest.mark.parametrize("vector", [False, True])
def test_offsets_beyond_32_bits(vector):
    rows, columns = 9, 2**29 + 3
    a, picks = te.placeholder((rows, columns), "uint8", "A"), te.placeholder((rows,), "int64", "picks")
    b = te.compute((rows,), lambda i: a[i, columns - 1] + a[picks[i] // columns, picks[i] % columns], "B")
    places = te.compute((rows,), lambda i: (i * columns + 1).astype("int64"), "places")
    s = te.create_schedule([b, places])
    for tensor in (b, places) if vector else ():
        s[tensor].vectorize(tensor.op.axis[0])
    # Only the pages that are written take memory.
    x = np.frombuffer(mmap.mmap(-1, rows * columns, mmap.MAP_PRIVATE), np.uint8).reshape(rows, columns)
    x[:, -1], x[:, 1] = np.arange(rows), 10 * np.arange(rows)
    wanted = np.arange(rows) * columns + 1
    total, found = tw.build([a, picks, b, places], s)(x, wanted)
    np.testing.assert_array_equal(total, 11 * np.arange(rows))
    np.testing.assert_array_equal(found, wanted)


def test_large_and_many_temporaries_stay_off_the_stack():
    a = te.placeholder((2, 2**18), name="A")
    large = te.compute(a.shape, lambda i, j: a[i, j] + 1, "large")
    small = [te.compute((2, 1000), lambda i, j, n=n: large[i, j * 262] + n, "small") for n in range(150)]
    out = te.compute((2, 1000), lambda i, j: sum(each[i, j] for each in small) + large[i, 2**18 - 1], "out")
    s = te.create_schedule(out)
    for tensor in (large, *small):
        s[tensor].compute_at(s[out], out.op.axis[0])
        s[tensor].set_scope("local")
    kernel, results = tw.build([a, out], s, threads=1), []
    assert sum(map(int, re.findall(r"alloca \[(\d+) x i8\]", kernel.source("llvm")))) < 80_000
    usual = threading.stack_size(256 * 1024)
    try:
        thread = threading.Thread(target=lambda: results.append(kernel(np.zeros(a.shape, np.float32))))
        thread.start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert (results[0] == sum(range(1, 151)) + 1).all()


def test_each_thread_has_temporaries_of_its_own():
    a = te.placeholder((64, 5000), name="A")
    b = te.compute(a.shape, lambda i, j: a[i, j] + 1, "B")
    c = te.compute(a.shape, lambda i, j: b[i, 4999 - j], "C")
    s = te.create_schedule(c)
    s[b].compute_at(s[c], c.op.axis[0])
    s[c].parallel(c.op.axis[0])
    kernel, x = tw.build([a, c], s, threads=2), np.arange(64 * 5000, dtype=np.float32).reshape(a.shape)
    assert kernel.artifact.workspace_bytes >= 2 * 5000 * 4
    for _ in range(20):
        np.testing.assert_array_equal(kernel(x), x[:, ::-1] + 1)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
@pytest.mark.parametrize("vector", [False, True])
def test_integer_operators_at_the_ends_of_their_range(dtype, vector):
    low, high = DType(dtype).limits
    values = np.array(sorted({low, low + 1, max(low, -3), max(low, -1), 0, 1, 2, 7, 8, 64, high - 1, high}), dtype)
    a = te.placeholder(values.shape, dtype, "A")

    def formula(i, j):
        x, y = a[i], a[j]
        return x // y, x % y, te.div(x, y), te.truncmod(x, y), x << y, x >> y, x // 4, x % 4, x // 7, te.abs(y), x < y

    results = te.compute(values.shape * 2, formula)
    s = te.create_schedule(results)
    if vector:
        s[results[0]].vectorize(results[0].op.axis[1])
    for actual, wanted in zip(tw.build([a, *results], s)(values), tw.reference([a, *results], values), strict=True):
        np.testing.assert_array_equal(actual, wanted)
