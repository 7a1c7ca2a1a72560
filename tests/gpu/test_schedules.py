"""Schedules written by hand: what they compute, what code they become, and which are refused."""

import dataclasses
import re

import numpy as np
import pytest
import workloads

import tilewright as tw
from tilewright import ops, te
from tilewright.devices.gpu.code import module
from tilewright.devices.gpu.code.module import emit_module
from tilewright.devices.gpu.rules.site import split
from tilewright.devices.gpu.runtime.steps import follow
from tilewright.errors import ScheduleError


def check(tensors, schedule, target):
    """On small whole numbers, whose sums are exact in any order."""
    draw = np.random.default_rng(0).integers
    inputs = [draw(-4, 5, tensor.shape).astype(tensor.dtype) for tensor in tw.Dag(tensors).inputs]
    kernel = tw.build(tensors, schedule, target=target)
    np.testing.assert_array_equal(kernel(*inputs), tw.reference(tensors, *inputs))
    return kernel


def tiled_product(m, n, k, step=8, double_buffer=True, threads=4):
    a, b, c = tensors = workloads.matmul(m, n, k)
    s = te.create_schedule(c)
    work = s[s.cache_write(c, "local")]
    rows, columns = (split(s[c], axis, 2, threads, 4) for axis in s[c].op.axis)
    loops = [loop for level in zip(rows, columns, strict=True) for loop in level]
    s[c].reorder(*loops)
    for loop, tag in zip(
        loops, ("blockIdx.y", "blockIdx.x", "vthread", "vthread", "threadIdx.y", "threadIdx.x"), strict=False
    ):
        s[c].bind(loop, te.thread_axis(tag))
    s[c].vectorize(columns[3])
    work.compute_at(s[c], columns[2])
    outer, inner = work.split(work.op.reduce_axis[0], step)
    work.reorder(outer, inner, *work.op.axis)
    for axis in work.op.axis:
        work.unroll(axis)
    for operand in (a, b):
        tile = s[s.cache_read(operand, "shared", [work])]
        tile.compute_at(work, outer)
        if operand is a:
            tile.reorder(*tile.op.axis[::-1])
            tile.pack()
            tile.reorder(*tile.op.axis)
            tile.storage_align(tile.op.axis[1], 8, 4)
        _, y, x, lanes = split(tile, tile.fuse(*tile.op.axis), threads, threads, 4)
        tile.bind(y, "threadIdx.y")
        tile.bind(x, "threadIdx.x")
        tile.vectorize(lanes)
        if double_buffer:
            tile.double_buffer()
    return tensors, s


@pytest.mark.parametrize("sizes", [(64, 32, 32), (37, 45, 19)])
def test_tiled_product(target, sizes):
    check(*tiled_product(*sizes), target)


def test_shared_memory_beyond_48_kib(cuda):
    kernel = check(*tiled_product(256, 256, 128, step=32, threads=16), cuda)
    assert kernel.module.body[0].dynamic_shared_bytes > 48 << 10


def test_double_buffering_halves_the_barriers_and_virtual_threads_add_none():
    single, double = (
        tw.build(*tiled_product(64, 64, 64, double_buffer=x), target="cuda").source() for x in (False, True)
    )
    assert single.count("__syncthreads") == 2  # in each step
    assert double.count("__syncthreads") == 2  # in each two steps
    assert (single.count("__shared__"), double.count("__shared__")) == (2, 4)
    assert f"[{8 * (32 + 4)}];" in single  # The turned tile's rows are padded.


def test_vector_accesses_need_aligned_rows():
    def vector_loads(k):
        return (
            tw.build(*tiled_product(32, 32, k, double_buffer=False), target="cuda")
            .source()
            .count("(const Vector<float, 4>")
        )

    assert (vector_loads(16), vector_loads(18)) == (2, 1)


def reduced_across(team, teams, tags=("threadIdx.x", "threadIdx.y"), reduce=ops.sum, dtype="float32"):
    x = te.placeholder((7, 150), dtype)
    y = reduce(x, 1)
    s = te.create_schedule(y)
    stage = next(stage for stage in s.stages if getattr(stage.op, "reducer", None))
    block, row = stage.split(stage.fuse(*stage.op.axis), teams)
    stage.bind(block, "blockIdx.x")
    stage.bind(row, tags[1])
    stage.bind(stage.split(stage.op.reduce_axis[0], team)[1], tags[0])
    return [x, y], s


@pytest.mark.parametrize(("team", "teams"), [(8, 3), (96, 2), (13, 4)])
def test_reduction_across_threads(target, team, teams):
    check(*reduced_across(team, teams), target)


def test_reduction_across_threads_that_are_not_neighbours(target):
    check(*reduced_across(4, 5, tags=("threadIdx.y", "threadIdx.x"), reduce=ops.max, dtype="int8"), target)


def test_tuple_reduction_across_threads(target):
    check(*reduced_across(64, 2, reduce=ops.argmax), target)


@pytest.mark.parametrize(("team", "shuffles", "barriers"), [(32, 5, 0), (128, 7, 1), (24, 0, 6)])
def test_cuda_reduces_by_shuffles_where_teams_fill_warps(team, shuffles, barriers):
    source = tw.build(*reduced_across(team, 2), target="cuda").source()
    assert (source.count("__shfl_xor_sync"), source.count("__syncthreads")) == (shuffles, barriers)


def two_stages(read):
    x = te.placeholder((6, 40), name="x")
    doubled = te.compute(x.shape, lambda i, j: x[i, j] * 2, name="doubled")
    y = te.compute(x.shape, lambda i, j: doubled[i, read(j)] + 1, name="y")
    s = te.create_schedule(y)
    return [x, y], s, s[doubled], s[y]


@pytest.mark.parametrize(("read", "is_shared"), [(lambda j: j, False), (lambda j: 39 - j, True)])
def test_a_buffer_is_shared_only_if_threads_read_each_others_elements(target, read, is_shared):
    tensors, s, first, second = two_stages(read)
    block, row = second.split(second.op.axis[0], 4)
    second.bind(block, "blockIdx.x")
    second.bind(row, "threadIdx.y")
    first.compute_at(second, row)
    for stage in (first, second):
        stage.bind(stage.split(stage.op.axis[1], 16)[1], "threadIdx.x")
    source = check(tensors, s, target).source()
    barriers = [line for line in source.splitlines() if "barrier(" in line or "__syncthreads" in line]
    assert len(barriers) == is_shared
    assert all(line.index(line.strip()) == 2 for line in barriers)  # not under the guard on the last rows


def test_blocks_cannot_exchange_a_buffer():
    tensors, s, first, second = two_stages(lambda j: 39 - j)
    second.unroll(second.op.axis[0])
    first.compute_at(second, second.op.axis[0])
    for stage in (first, second):
        stage.bind(stage.op.axis[1], "blockIdx.x")
    with pytest.raises(ScheduleError, match="'doubled' would be filled by some blocks and read by others"):
        tw.build(tensors, s, target="cuda")


@pytest.mark.parametrize("through_a_copy", [False, True])
def test_threads_cannot_share_work_that_differs_for_each(through_a_copy):
    tensors, s, first, second = two_stages(lambda j: j)
    second.bind(second.op.axis[0], "threadIdx.x")
    if through_a_copy:
        s[s.cache_read(tensors[0], "local", [first])].compute_at(second, second.op.axis[0])
    first.compute_at(second, second.op.axis[0])
    first.bind(first.op.axis[1], "threadIdx.x")
    with pytest.raises(ScheduleError, match='differs for each of those threads; give its stage the scope "shared"'):
        tw.build(tensors, s, target="cuda")


@pytest.mark.parametrize(
    ("tag", "scope", "message"),
    [
        ("threadIdx.x", None, "has 70000 threads in a block; the device allows 1024"),
        ("blockIdx.y", None, "70000 steps to blockIdx.y; the device allows 65535"),
        (None, "shared", "needs 280000 bytes of shared memory .* allows 232448"),
        (None, "local", "keeps 280000 bytes in each thread's registers"),
    ],
)
def test_limits_are_checked_before_compiling(tag, scope, message):
    x = te.placeholder((2, 70_000))
    y = te.compute(x.shape, lambda i, j: x[i, j] + 1, name="y")
    s = te.create_schedule(y)
    s[y].bind(y.op.axis[0], "blockIdx.x")
    if tag:
        s[y].bind(y.op.axis[1], tag)
    else:
        s[s.cache_read(x, scope, [y])].compute_at(s[y], y.op.axis[0])
    with pytest.raises(ScheduleError, match=f"the launch that computes 'y' .*{message}"):
        tw.build([x, y], s, target="cuda -arch=sm_90")


@pytest.mark.parametrize(
    ("read", "threads", "launches"), [(lambda j: j, 8, 2), (lambda j: 23 - j, 32, 2), (lambda j: 23 - j, 8, 6)]
)
def test_a_scan_takes_a_launch_for_each_step_only_if_blocks_exchange_values(target, read, threads, launches):
    x, state = te.placeholder((6, 24)), te.placeholder((6, 24))
    update = te.compute(x.shape, lambda t, j: state[t - 1, read(j)] * 2 + x[t, j])
    result = te.scan(te.compute((1, 24), lambda _, j: x[0, j]), update, state)
    s = te.create_schedule(result)
    s[update.op].bind(s[update].split(update.op.axis[1], threads)[0], "blockIdx.x")
    s[update].bind(s[update].leaf_iter_vars[-1], "threadIdx.x")
    s[result.op.init[0]].compute_inline()
    queued = []
    follow(check([x, result], s, target).module.body, (), queued.append)
    assert len(queued) == launches


SHUFFLE_THROUGH_MEMORY = """
#define THREAD (get_local_id(0) + get_local_size(0) * get_local_id(1))
#define LANE(n, like) *(__local __typeof__(like + 0)*)&lanes[n]
#define __shfl_xor_sync(mask, value, bit) ({ barrier(CLK_LOCAL_MEM_FENCE); LANE(THREAD, value) = value; \\
    barrier(CLK_LOCAL_MEM_FENCE); LANE(THREAD ^ bit, value); })
"""


@pytest.mark.parametrize(("team", "teams", "reduce"), [(8, 3, ops.sum), (96, 2, ops.sum), (64, 2, ops.argmax)])
def test_cudas_shuffles_fold_the_right_lanes(opencl, monkeypatch, team, teams, reduce):
    """OpenCL runs the code meant for CUDA, with a stand-in for the instruction."""

    def with_shuffles(function, target, dialect):
        plan = emit_module(function, target, dialect._replace(has_shuffles=True))
        assert "__shfl_xor_sync" in plan.source
        source = re.sub(r"(void compute_.*\{)", r"\1 __local long lanes[1024];", plan.source)
        return dataclasses.replace(plan, source=SHUFFLE_THROUGH_MEMORY + source)

    monkeypatch.setattr(module, "emit_module", with_shuffles)
    check(*reduced_across(team, teams, reduce=reduce), opencl)
