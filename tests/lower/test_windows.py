"""Sliding windows: what they compute, what they hold, and where the rules use them."""

import math

import numpy as np
import pytest
from property.checking import check, host
from property.fuzz import run_case

import tilewright as tw
from tilewright import te
from tilewright.compiler import lower_task
from tilewright.devices.cpu.lowering import CpuLowering
from tilewright.ir import Dag, Op, postorder
from tilewright.lower.loops import Allocate, For, Prefetch, Store, find_each
from tilewright.search import default_schedule
from tilewright.task import Task


def blurs(count, height=40, width=24, read=lambda u, y, x: u[y, x] + u[y + 1, x] + u[y + 2, x], lost=2):
    stages = [te.placeholder((height, width), name="image")]
    for _ in range(count):
        u = stages[-1]
        stages.append(te.compute((u.shape[0] - lost, width), lambda y, x, u=u: read(u, y, x), name="blur"))
    return stages


def edge_repeating(u, y, x):
    rows, columns = (size - 1 for size in u.shape)
    return sum(u[te.min(te.max(y + n, 0), rows), te.min(te.max(x - n, 0), columns)] for n in (-1, 0, 1))


def slid(stages, rows=1):
    s = te.create_schedule(stages[-1])
    steps, _ = s[stages[-1]].split(stages[-1].op.axis[0], rows)
    for stage in stages[1:-1]:
        s[stage].compute_at(s[stages[-1]], steps)
        s[stage].slide()
    return s


def planned(schedule, output):
    [root] = CpuLowering(host()).plan(schedule, [output], ()).roots
    return list(root.descendants())


def rows_computed(nest):
    return math.prod(loop.extent.value for loop in nest.loops) // nest.stage.tensor.shape[1]


@pytest.mark.parametrize(("rows", "held", "warm_up"), [(1, 3, 6), (2, 4, 3), (4, 8, 3)])
def test_each_step_adds_only_new_rows_to_a_small_ring(rows, held, warm_up):
    stages = blurs(4)
    schedule = slid(stages, rows)
    function = check([stages[0], stages[-1]], schedule)
    root, *producers = planned(schedule, stages[-1])
    assert root.loops[0].warm_up == warm_up
    assert [rows_computed(nest) for nest in producers] == [rows] * 3
    assert [stmt.buffer.shape for stmt in find_each(function.body, Allocate)] == [(held, 24)] * 3


def test_a_filter_that_repeats_the_edge_slides_too():
    stages = blurs(3, read=edge_repeating, lost=0)
    schedule = slid(stages)
    check([stages[0], stages[-1]], schedule)
    assert [(nest.window.length, nest.window.pace) for nest in planned(schedule, stages[-1])[1:]] == [(3, 1)] * 2


def test_without_sliding_such_a_filter_needs_only_its_neighbours():
    image, first, second = blurs(2, read=edge_repeating, lost=0)
    s = te.create_schedule([image, second])
    s[first].compute_at(s[second], second.op.axis[0])
    check([image, second], s)
    assert rows_computed(planned(s, second)[1]) == 3


def test_a_window_may_move_backwards():
    image, first, _ = blurs(2)
    flipped = te.compute((36, 24), lambda y, x: first[37 - y, x] - first[35 - y, x])
    schedule = slid([image, first, flipped])
    check([image, flipped], schedule)
    assert planned(schedule, flipped)[1].window.pace == -1


def test_regions_that_do_not_overlap_are_computed_as_before():
    stages = blurs(2, read=lambda u, y, x: u[y, x] * 2, lost=0)
    root, producer = planned(slid(stages), stages[-1])
    assert (root.loops[0].warm_up, producer.window) == (0, None)


def test_refusals():
    image, first, second = stages = blurs(2)
    with pytest.raises(tw.ScheduleError, match="use compute_at first"):
        te.create_schedule(second)[first].slide()
    s = slid(stages)
    s[second].parallel(s[second].leaf_iter_vars[0])
    with pytest.raises(tw.ScheduleError, match="marked parallel; split it"):
        tw.build([image, second], s)

    k = te.reduce_axis((0, 30))
    total = te.compute((24,), lambda x: te.sum(first[k, x] * first[k + 1, x], axis=k))
    s = te.create_schedule([image, total])
    s[first].compute_at(s[total], k)
    s[first].slide()
    with pytest.raises(tw.ScheduleError, match="must be spatial"):
        tw.build([image, total], s)


def default_of(stages):
    task = Task(Dag([stages[0], stages[-1]]), host(64))
    return task, default_schedule(task)


def test_large_images_slide_by_default_and_small_ones_do_not():
    assert sum(stage.slides for stage in default_of(blurs(4, 2000, 2000))[1].stages) == 3
    assert not any(stage.slides for stage in default_of(blurs(4, 64, 64))[1].stages)


def test_every_stage_of_a_group_helps_to_prefetch():
    task, schedule = default_of(blurs(5, 3000, 3000))
    loops = [each.body for each in find_each(lower_task(task, schedule).body, For)]
    hinting = [body for body in loops if any(isinstance(stmt, Prefetch) for stmt in body)]
    assert len({write.buffer for body in hinting for stmt in find_each(body, Store) for write in stmt.writes}) == 5


def test_clamps_are_left_to_the_borders():
    stages = blurs(1, 64, 256, edge_repeating, lost=0)
    stores = find_each(check([stages[0], stages[-1]], default_of(stages)[1], vector_bytes=64, steps=0).body, Store)
    lane_clamps = [
        any(
            node.op in (Op.MIN, Op.MAX) and any(x.name == "lane" for x in node.vars)
            for node in postorder([write.value])
        )
        for stmt in stores
        for write in stmt.writes
    ]
    assert set(lane_clamps) == {False, True}


def test_stretching_a_row_loads_whole_vectors():
    x = te.placeholder((8, 129), name="x")
    y = te.compute((8, 256), lambda i, j: te.if_then_else(j % 2 == 0, x[i, j // 2], x[i, j // 2 + 1] * 2))
    kernel, data = tw.build([x, y], "default"), np.arange(8 * 129, dtype=np.float32).reshape(8, 129)
    np.testing.assert_array_equal(kernel(data), np.stack([data[:, :-1], data[:, 1:] * 2], 2).reshape(8, 256))
    assert "load float" not in kernel.source("llvm")


@pytest.mark.parametrize("seed", range(12))
def test_random_chains(seed):
    run_case(seed, ["chain", "open-chain"])


def test_a_read_under_the_guard_of_a_second_split_needs_no_division():
    scales = te.placeholder((4,))
    spread = te.compute((4 * 39,), lambda c: scales[c // 39])
    s = te.create_schedule(spread)
    s[spread].split(s[spread].split(spread.op.axis[0], 39)[1], 16)
    assert "//" not in tw.lower([scales, spread], s)
