from random import Random

import numpy as np
import pytest
from workloads import WORKLOADS

import tilewright as tw
from tilewright import ops, te
from tilewright.schedule import steps
from tilewright.search import Choices, automatic_space, default_schedule, estimate
from tilewright.target import resolve_target
from tilewright.task import Task

AVX2 = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"
AVX512 = "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512"


def attention():
    q, k, v = (te.placeholder((3, 21, 16), name=name) for name in "qkv")
    return [q, k, v, ops.attention(q, k, v)]


def grouped():
    x, w = te.placeholder((1, 6, 6, 32)), te.placeholder((3, 3, 16, 32))
    return [x, w, ops.relu(ops.conv2d(x, w, padding=1, groups=2, channels_last=True))]


def transposed():
    x, w = te.placeholder((1, 5, 6, 20)), te.placeholder((4, 3, 9, 20))
    return [x, w, ops.conv_transpose2d(x, w, stride=2, padding=1, channels_last=True)]


def stencils(size=70):
    grid = result = te.placeholder((size, size))
    for n in (size - 2, size - 4):
        result = te.compute((n, n), lambda i, j, x=result: te.max(x[i, j + 1], x[i + 1, j]) + x[i + 2, j + 2] / 3)
    return [grid, result]


SIZES = {
    "matmul": (37, 50, 300),
    "dense_relu": (33, 70, 90),
    "conv_relu": (7, 16, 40, 3, 1),
    "conv_nchw": (14, 8, 12, 3, 2),
    "depthwise": (14, 24, 3, 1),
    "softmax": (300, 100),
    "frobenius": (1, 300, 500),
    "min_plus": (50,),
    "erosion": (3, 20, 5),
}
CASES = {name: lambda name=name: WORKLOADS[name](*SIZES[name]) for name in SIZES}
CASES |= {make.__name__: make for make in (attention, grouped, transposed, stencils)}


def task_of(tensors, target=None, constants=(), threads=2):
    return Task(tw.Dag(tensors), resolve_target(target, threads), frozenset(constants))


def defaults(task):
    choices = Choices()
    automatic_space(task)(choices)
    return {name.split(".")[1]: value for name, value in reversed(choices.made.items())}


@pytest.mark.parametrize("name", CASES)
def test_the_default_and_random_points_are_right(name):
    tensors = CASES[name]()
    arrays = [np.random.default_rng(0).standard_normal(t.shape, np.float32) for t in tensors[:-1]]
    expected = tw.reference(tensors, *arrays)
    for seed in range(3):
        fixed = range(1, len(arrays)) if seed % 2 else ()
        schedule = automatic_space(task_of(tensors, constants=fixed))(Choices(random=Random(seed) if seed else None))
        kernel = tw.build(tensors, schedule, threads=2, constants={tensors[n]: arrays[n] for n in fixed})
        actual = kernel(*(array for n, array in enumerate(arrays) if n not in fixed))
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def test_choices_give_the_same_schedule_again():
    space = automatic_space(task_of(CASES["conv_relu"]()))
    for seed in range(5):
        choices = Choices(random=Random(seed))
        assert space(choices).steps == space(Choices(choices.made)).steps


def test_a_wanted_number_becomes_the_nearest_on_offer():
    choices = Choices({"tile": 20, "kind": "gone", "pair": [1, 2]})
    assert choices.pick("tile", [4, 16, 64]) == 16
    assert choices.pick("kind", ["a", "b"], "b") == "b"
    assert choices.pick("pair", [(2, 1), (1, 2)]) == (1, 2)


@pytest.mark.parametrize(
    ("target", "lanes", "least", "registers"),
    [
        (AVX2, 8, 10, 16),
        (AVX512, 16, 20, 32),
        ("llvm -mtriple=aarch64-linux-gnu", 4, 20, 32),
    ],
)
def test_each_instruction_set_gets_a_tile_that_fills_its_registers(target, lanes, least, registers):
    tensors = WORKLOADS["matmul"](960, 960, 960)
    made = defaults(task := task_of(tensors, target))
    assert least <= made["rows"] * made["vectors"] < registers - made["vectors"]
    assert f"in vectorize({lanes})" in tw.lower(tensors, default_schedule(task), target=target)


def test_wide_vectors_get_the_tile_with_few_loads_unless_large_weights_serve_few_rows():
    def shape(rows):
        made = defaults(task_of(WORKLOADS["matmul"](rows, 1024, 1024), AVX512, constants=[1]))
        return made["rows"], made["vectors"]

    assert shape(420) == (6, 4)
    assert shape(28) == (14, 2)


def test_threads_divide_the_rows_where_the_panels_would_leave_one_idle():
    choices = Choices({"2.vectors": 4, "2.rows": 6})  # Three panels, and forty tiles of rows.
    automatic_space(task_of(WORKLOADS["matmul"](240, 192, 400), AVX512))(choices)
    assert choices.made["2.columns"] == 3
    assert choices.made["2.block"] <= 20


@pytest.mark.parametrize(("columns", "place"), [(192, "nowhere"), (200, "block"), (512, "block")])
def test_a_small_operand_is_copied_only_if_its_rows_straddle_lines_or_share_cache_sets(columns, place):
    assert defaults(task_of(WORKLOADS["matmul"](96, columns, 80), AVX512, threads=1))["pack1"] == place


def test_padding_that_is_read_few_times_is_not_copied():
    assert defaults(task_of(WORKLOADS["depthwise"](28, 64, 7, 1), AVX512))["inline"]
    assert not defaults(task_of(WORKLOADS["conv_relu"](28, 16, 64, 3, 1), AVX512))["inline"]


def test_a_min_plus_product_is_tiled_and_packed_like_a_product():
    task = task_of(WORKLOADS["min_plus"](512), AVX2)
    assert defaults(task)["rows"] > 1
    assert any(isinstance(step, steps.Pack) for step in default_schedule(task).steps)


def test_one_long_sum_is_shared_among_threads():
    tensors = WORKLOADS["frobenius"](1, 2048, 2048)
    assert "in parallel(" in tw.lower(tensors, default_schedule(task_of(tensors)), threads=2)


def test_a_tiny_kernel_stays_on_one_thread():
    assert not any(getattr(step, "kind", "") == "parallel" for step in default_schedule(task_of(stencils(12))).steps)


@pytest.mark.parametrize("tensors", [WORKLOADS["softmax"](4096, 256), stencils(2048)])
def test_producers_run_block_by_block_inside_the_output(tensors):
    schedule = default_schedule(task_of(tensors))
    computed = [stage for stage in schedule.stages[1:-1] if not stage.inlined]
    assert computed
    assert all(stage.attachment for stage in computed)


def test_decisions_add_up_over_stages_and_never_multiply():
    def count(rounds):
        choices = Choices()
        automatic_space(task_of(WORKLOADS["conjugate_gradient"](80, rounds)))(choices)
        return len(choices.made)

    assert count(8) < 2.5 * count(4)


def test_winograd_is_on_offer_but_never_the_default_and_can_be_switched_off():
    tensors = WORKLOADS["conv_relu"](14, 32, 32, 3, 1)
    assert defaults(task_of(tensors))["winograd"] == 0
    assert "winograd" not in defaults(task_of(tensors, "llvm -no-winograd"))
    assert task_of(tensors).key != task_of(tensors, "llvm -no-winograd").key


def test_the_formula_prefers_tiles_and_threads():
    tensors = WORKLOADS["matmul"](512, 512, 512)
    one, two = task_of(tensors, AVX2, threads=1), task_of(tensors, AVX2)
    naive, serial = (estimate(one, schedule).seconds for schedule in (one.schedule(), default_schedule(one)))
    assert naive > 10 * serial
    assert serial > 1.7 * estimate(two, default_schedule(two)).seconds
