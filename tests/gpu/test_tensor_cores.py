"""Tensor cores: through their stand-ins on OpenCL, on the simulator or a GPU, and as far as NVRTC."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from gpu import products

import tilewright as tw
from tilewright import instructions, ops, te
from tilewright.devices.gpu.runtime.nvrtc import compile_cuda
from tilewright.instructions import Fragment, catalogue
from tilewright.schedule import Schedule, steps_from_json, steps_to_json
from tilewright.search import Choices, automatic_space
from tilewright.target import resolve_target
from tilewright.task import Task

ON_GPU = [each for each in instructions.known() if each.fragments and catalogue.is_built_in(each)]
AMPERE, HOPPER = (f"cuda -arch={arch} -preview" for arch in ("sm_80", "sm_90a"))


def product(m, n, k, first="float16", second=None, turned=False):
    a, b = te.placeholder((m, k), first, "A"), te.placeholder((n, k) if turned else (k, n), second or first, "B")
    total, r = "float32" if a.dtype.is_float else "int32", te.reduce_axis((0, k), "k")
    c = te.compute(
        (m, n), lambda i, j: te.sum(a[i, r].astype(total) * (b[j, r] if turned else b[r, j]).astype(total), r)
    )
    return [a, b, c]


def assert_right(tensors, schedule, target, precision=None):
    draw = np.random.default_rng(0).integers
    inputs = [draw(max(x.dtype.limits[0], -4), 5, x.shape).astype(x.dtype.numpy) for x in tensors[:-1]]
    kernel = tw.build(tensors, schedule, target=target, precision=precision)
    np.testing.assert_array_equal(kernel(*inputs), tw.reference(tensors, *inputs), strict=True)
    return kernel


def with_instruction(instruction, turned):
    """A ragged product, and the default schedule among those that use it."""
    tensors = product(70, 264, 200 - 8 * turned, *(load.dtype for load in instruction.operands), turned)
    task, usual = Task(tw.Dag(tensors), resolve_target(HOPPER, precision="tf32")), Choices()
    automatic_space(task)(usual)
    [name] = [name for name in usual.decisions if name.endswith("instruction")]
    schedule = automatic_space(task)(Choices({name: instruction.name}))
    assert products.instructions_of(schedule) == [instruction.name]
    return tensors, schedule


@pytest.mark.parametrize(("number", "instruction"), list(enumerate(ON_GPU)), ids=[each.name for each in ON_GPU])
class TestEachInstruction:
    def test_it_is_right_through_its_stand_in(self, opencl, number, instruction):
        assert_right(*with_instruction(instruction, number % 2), opencl, "tf32")

    def test_it_is_right_as_ptx(self, on_cuda, number, instruction):
        target = on_cuda(instruction.features[0].removesuffix("a"))
        for turned in (False, True):
            kernel = assert_right(*with_instruction(instruction, turned), target, "tf32")
            assert "mma" in kernel.source() and "ldmatrix" in kernel.source()

    def test_it_compiles_for_both_architectures(self, number, instruction):
        pytest.importorskip("cuda.bindings")
        for arch in ("sm_80", "sm_90a"):
            kernel = tw.build(*with_instruction(instruction, number % 2), target=f"cuda -arch={arch}", precision="tf32")
            assert compile_cuda(kernel.source(), arch).startswith(b"\x7fELF")


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_random_schedules_as_ptx(on_cuda, arch, seed):
    on_cuda(arch)
    assert products.run_case(seed + 5, arch)


@pytest.mark.parametrize("seed", range(4))
def test_random_schedules_through_stand_ins(opencl, seed):
    assert products.run_case(seed + 5, ("sm_90", "sm_80")[seed % 2], opencl)


def attention(length, width, **settings):
    q, k, v = (te.placeholder((1, 2, length, width), "bfloat16", name) for name in "qkv")
    return [q, k, v, ops.attention(q, k, v, **settings)]


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_causal_attention_skips_blocks_inside_its_pipeline(on_cuda, arch):
    tensors = attention(300, 64, causal=True)
    kernel = tw.build(tensors, "default", target=on_cuda(arch), precision="bfloat16")
    inputs = np.random.default_rng(0).standard_normal((3, *tensors[0].shape)).astype(tensors[0].dtype.numpy)
    np.testing.assert_allclose(*(np.float32(x) for x in (kernel(*inputs), tw.reference(tensors, *inputs))), atol=0.02)
    assert "_blocks" in kernel.source() and re.search(r"cp.async.(cg|bulk)", kernel.source())


def convolution():
    x, w = te.placeholder((8, 28, 28, 128), "float16"), te.placeholder((3, 3, 128, 128), "float16")
    return [x, w, ops.relu(ops.conv2d(x, w, None, 1, 1, channels_last=True))]


def dense():
    x, w, bias = (te.placeholder(shape, "bfloat16") for shape in ((4, 250, 776), (1000, 776), (1000,)))
    return [x, w, bias, ops.gelu(ops.dense(x, w, bias))]


@pytest.mark.parametrize("define", [dense, convolution, lambda: attention(1024, 64)])
@pytest.mark.parametrize(("target", "code"), [(AMPERE, "mma.sync"), (HOPPER, "wgmma.mma_async")])
def test_a_layer_is_one_launch_whose_sums_stay_in_registers(define, target, code):
    kernel = tw.build(define(), "default", target=target, precision="bfloat16")
    assert len(kernel.module.launches) == 1 and code in kernel.source()
    assert re.search("cp.async.cg" if target is AMPERE else "cp.async.bulk.tensor", kernel.source())
    assert not re.search(r"float\* const \w*(products|scores|weights|mixed|local)", kernel.source())


@pytest.mark.parametrize(
    ("dtype", "options", "precision", "used"),
    [
        ("float16", "", None, None),
        ("float32", "", "tf32", None),
        ("float32", "-preview", None, None),
        ("float32", "-preview", "tf32", "tf32"),
        ("float32", "-preview", "bfloat16", "bf16"),
        ("float16", "-preview", "bfloat16", "f16"),
        ("float16", "-preview -arch=sm_75", None, None),
    ],
)
def test_what_a_default_may_use(dtype, options, precision, used):
    kernel = tw.build(product(64, 64, 64, dtype), "default", target=f"cuda -arch=sm_80 {options}", precision=precision)
    assert re.findall(r"mma\.sync\S*row\.col\.f32\.(\w+)", kernel.source())[:1] == [used] * bool(used)


def test_the_search_is_offered_tf32_only_when_it_is_asked_for():
    def offered(precision):
        task, choices = (
            Task(tw.Dag(product(64, 64, 64, "float32")), resolve_target("cuda", precision=precision)),
            Choices(),
        )
        automatic_space(task)(choices)
        return any("mma.tf32" in each.options for each in choices.decisions.values())

    assert offered("tf32") and not offered(None)


def by_hand(tensors, instruction="mma.f16", tag="threadIdx.z", depth=1):
    """One warp for each tile, whose results go straight to global memory."""
    a, _, c = tensors
    s = te.create_schedule(c)
    rows, columns, i, j = s[c].tile(*c.op.axis, 16, 16)
    steps, k = s[c].split(c.op.reduce_axis[0], instructions.named(instruction).depth)
    s[c].reorder(steps, i, j, k)
    s[c].bind(rows, "blockIdx.x")
    s[c].bind(columns, tag)
    if depth > 1:
        tile = s[s.cache_read(a, "shared", [c])]
        tile.compute_at(s[c], steps)
        tile.pipeline(depth)
    s[c].tensorize(i, instruction)
    return s


@pytest.mark.parametrize("depth", [1, 3])
def test_a_schedule_by_hand(open_target, depth):
    tensors = product(40, 24, 90)
    schedule = by_hand(tensors, depth=depth)
    scope = {}
    exec(schedule.to_python(), scope)
    assert scope["schedule"](tensors).steps == schedule.steps == steps_from_json(steps_to_json(schedule.steps))
    assert_right(tensors, schedule, open_target)


def test_what_cannot_run_is_refused():
    halves, wide = product(32, 32, 64), product(32, 32, 64, "float32")
    for tensors, schedule, target, message in [
        (halves, by_hand(halves, tag="threadIdx.x"), AMPERE, "bind the loops around it to threadIdx.z"),
        (wide, by_hand(wide, "mma.tf32"), AMPERE, "needs precision='tf32'"),
    ]:
        with pytest.raises(tw.ScheduleError, match=message):
            tw.build(tensors, schedule, target=target)
    s = te.create_schedule(c := (tensors := product(16, 64, 64))[-1])
    s[c].tensorize(c.op.axis[0], "wgmma.f16.n64")
    with pytest.raises(tw.ScheduleError, match="needs a GPU target"):
        tw.build(tensors, s)
    with pytest.raises(tw.ScheduleError, match="whole tile in shared memory"):
        tw.build(tensors, s, target=HOPPER)
    with pytest.raises(tw.ScheduleError, match="depth must be from 1 to 8"):
        s[c].pipeline(9)


def test_too_few_warps_for_wgmma_are_refused():
    tensors, schedule = with_instruction(instructions.named("wgmma.f16.n64"), False)
    warps = next(x for x in schedule.steps if getattr(x, "length", 0) in (4, 8) and x.stage == 2)
    fewer = [replace(step, length=2) if step is warps else step for step in schedule.steps]
    with pytest.raises(tw.ScheduleError, match="a multiple of 4 along z"):
        tw.build(tensors, Schedule.replay(tensors, fewer), target=HOPPER)


def test_code_for_hopper_alone_says_so():
    source = tw.build(product(2048, 2048, 256), "default", target=HOPPER).source()
    with pytest.raises(tw.TargetError, match="only sm_90a runs, so build it again for sm_100"):
        compile_cuda(source, "sm_100")


@pytest.fixture
def declare(monkeypatch):
    monkeypatch.setattr(catalogue, "_declared", {})
    fragments = [Fragment((2, 8), ((2, 1), (2, 64))), instructions.named("mma.f16").fragments[1]]
    fields = {
        "features": ["sm_80"],
        "ptx": "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {total}, {a}, {b}, {total};",
        "fragments": [*fragments, Fragment((2, 16), ((2, 1), (2, 8)))],
        "cost": 1,
    }
    return lambda **changes: instructions.declare("narrow", product(16, 8, 16, turned=True)[-1], **fields | changes)


def test_a_declared_instruction_reaches_the_rules_and_the_workers(declare, open_target):
    made, tensors = declare(), product(48, 40, 64)
    entries = catalogue.declarations()
    catalogue._declared.clear()
    catalogue.declare_all(json.loads(json.dumps(entries)))
    schedule = automatic_space(Task(tw.Dag(tensors), resolve_target(AMPERE)))(Choices())
    assert products.instructions_of(schedule) == [catalogue.key_of(made)]
    assert_right(tensors, schedule, open_target)


def test_the_simulator_sees_a_fragment_that_the_hardware_does_not_have(declare, simulator):
    totals, first, _ = declare().fragments
    declare(fragments=[totals, first, Fragment((4, 16), ((4, 1),))])
    with pytest.raises(AssertionError, match="Mismatched elements"):
        assert_right(product(48, 40, 64), "default", AMPERE)


def test_a_bad_declaration_is_refused(declare):
    totals, first, second = declare().fragments
    for changes, message in [
        ({"fragments": [totals, first]}, "one for each operand"),
        ({"fragments": [totals, first, Fragment((2, 16), ((2, 1), (2, 4)))]}, "each element of 'B' to one of 32"),
        ({"fragments": [totals, first, None]}, "only rows of 64 16-bit terms"),
        ({"fragments": [totals, first, second.lanes]}, "two strides, and pairs"),
        ({"features": ["avx2"]}, "one architecture"),
    ]:
        with pytest.raises(tw.DefinitionError, match=message):
            declare(**changes)
    declare(ptx="mov.b32 {total:9}, 0;")
    with pytest.raises(tw.ScheduleError, match="names a register that it lacks"):
        tw.build(product(48, 40, 64), "default", target=AMPERE)
