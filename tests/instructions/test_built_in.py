"""Each instruction's formula is its test: on this CPU, through its stand-in, and for Arm under qemu."""

import platform
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright import instructions, ops, te
from tilewright.api.checking import as_kernel, operand_cases
from tilewright.export import export_c
from tilewright.instructions.catalogue import is_built_in
from tilewright.search import Choices, task_space
from tilewright.target import resolve_target
from tilewright.task import Task

BUILT_IN = [each for each in instructions.known() if is_built_in(each) and not each.fragments]
HOST = resolve_target(threads=1)
PLAIN = "llvm -mcpu=x86-64" if platform.machine() == "x86_64" else "llvm -mcpu=generic"
ARM = "llvm -mtriple=aarch64-linux-gnu -mcpu=generic -mattr=+dotprod,+i8mm,+bf16"
AMX = "llvm -mtriple=x86_64-linux-gnu -mcpu=sapphirerapids"

PROGRAM = """
#include <stdio.h>
#include "kernel.h"

int main(void) {{
    static _Alignas(64) char {arrays};
    kernel_context *context = kernel_create(1);
    while ({reads}) {{
        kernel_run(context, {pointers});
        fwrite({result}, sizeof {result}, 1, stdout);
    }}
}}
"""


def on_arm(kernel, tensors, cases, folder):
    """The results for each case's inputs."""
    if not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")):
        pytest.skip("needs aarch64-linux-gnu-gcc and qemu-aarch64")
    names, files = [f"x{n}" for n in range(len(tensors))], export_c(kernel, folder)
    parts = {
        "arrays": ", ".join(f"{name}[{x.size * x.dtype.bytes}]" for name, x in zip(names, tensors, strict=True)),
        "reads": " && ".join(f"fread({name}, sizeof {name}, 1, stdin)" for name in names[:-1]),
        "pointers": ", ".join(f"(void *){name}" for name in names),
    }
    (folder / "main.c").write_text(PROGRAM.format(result=names[-1], **parts))
    command = ["aarch64-linux-gnu-gcc", "-static", "main.c", files.object, "-lm", "-pthread", "-o", "main"]
    subprocess.run(command, cwd=folder, check=True)
    given = b"".join(array.tobytes() for case in cases for array in case)
    output = subprocess.check_output(["qemu-aarch64", "-cpu", "max", folder / "main"], input=given, timeout=60)
    return np.frombuffer(output, tensors[-1].dtype.numpy).reshape(len(cases), *tensors[-1].shape)


def proposed(tensors, target, name):
    """The schedule that the search proposes with the instruction whose name starts so. The weights are constant."""
    space, choices = task_space(Task(tw.Dag(tensors), target, frozenset([1]))), Choices()
    space(choices)
    key = next(key for key in choices.decisions if key.endswith("instruction"))
    return space(Choices({key: next(each for each in choices.decisions[key].options if each.startswith(name))}))


def product(first="uint8", second="int8", rows=37, depth=131, columns=45):
    a, b = te.placeholder((rows, depth), first, "a"), te.placeholder((depth, columns), second, "b")
    k, wide = te.reduce_axis((0, depth)), "float32" if a.dtype.is_float else "int32"
    return [a, b, te.compute((rows, columns), lambda i, j: te.sum(a[i, k].astype(wide) * b[k, j].astype(wide), axis=k))]


def extremes(tensor, seed=0):
    """Mostly the ends of the type's range, where a saturating sum would show."""
    low, high = (-8, 8) if tensor.dtype.is_float else tensor.dtype.limits
    values = np.random.default_rng(seed).choice([low, low, high, high, high, 1], tensor.shape)
    return values.astype(tensor.dtype.numpy)


def exact(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


@pytest.mark.parametrize("instruction", [each for each in BUILT_IN if each.runs_on(HOST)], ids=str)
def test_on_this_cpu(instruction):
    tw.check_instruction(instruction)
    assert instruction.results >= 4


@pytest.mark.parametrize("instruction", BUILT_IN, ids=str)
def test_stand_in(instruction):
    tensors, schedule = as_kernel(instruction)
    kernel = tw.build(tensors, schedule, target=PLAIN, threads=1)
    for arrays in operand_cases(instruction)[::5]:
        assert_array_equal(kernel(*arrays), tw.reference(tensors, *arrays))


@pytest.mark.parametrize("instruction", [each for each in BUILT_IN if each.name.startswith("neon")], ids=str)
def test_under_qemu(instruction, tmp_path):
    (tensors, schedule), cases = as_kernel(instruction), operand_cases(instruction)
    kernel = tw.build(tensors, schedule, target=ARM, threads=1)
    assert re.search(r"\t(smlal|smull)" if "smull" in instruction.name else instruction.name[5:], kernel.source("asm"))
    assert_array_equal(on_arm(kernel, tensors, cases, tmp_path), [tw.reference(tensors, *case) for case in cases])


@pytest.mark.parametrize(("name", "types"), [("usdot", ("uint8", "int8")), ("smmla", ("int8", "int8"))])
def test_a_whole_product_under_qemu(name, types, tmp_path):
    tensors = a, b, c = product(*types)
    x, weights, target = extremes(a), extremes(b, 1), resolve_target(ARM, 1)
    kernel = tw.build(tensors, proposed(tensors, target, f"neon.{name}"), target=target, constants={b: weights})
    assert f"\t{name}" in kernel.source("asm")
    assert_array_equal(on_arm(kernel, [a, c], [[x]], tmp_path)[0], exact(x, weights))


@pytest.mark.parametrize("types", [("uint8", "int8"), ("int8", "int8"), ("int8", "uint8"), ("uint8", "uint8")])
@pytest.mark.parametrize("cpu", ["x86-64", "haswell", "alderlake", "cascadelake"])
def test_default_products_are_exact_under_each_cpus_rules(cpu, types):
    tensors = a, b, _ = product(*types)
    target = resolve_target(f"llvm -mtriple=x86_64-linux-gnu -mcpu={cpu}", 1)
    schedule = task_space(Task(tw.Dag(tensors), target, frozenset([1])))(Choices())
    assert ".tensorize(" in schedule.to_python()
    x, weights = extremes(a), extremes(b, 1)
    assert_array_equal(tw.build(tensors, schedule, constants={b: weights})(x), exact(x, weights))


@pytest.mark.parametrize(
    ("cpu", "mnemonic"), [("haswell", "vpmaddwd"), ("alderlake", "vpdpbusd"), ("cascadelake", "vpdpbusd")]
)
def test_a_users_formula_gets_the_instruction_by_default(cpu, mnemonic):
    assert mnemonic in tw.build(product(), target=f"llvm -mtriple=x86_64-linux-gnu -mcpu={cpu}").source("asm")


@pytest.mark.parametrize("types", [("uint8", "int8"), ("bfloat16", "bfloat16")])
def test_amx_keeps_its_sums_in_tiles_and_is_right_through_its_stand_in(types):
    tensors = a, b, _ = product(*types, rows=70, depth=320, columns=64)
    x, weights, target = extremes(a), extremes(b, 1), resolve_target(AMX, 1, "bfloat16")
    schedule = proposed(tensors, target, "amx")
    listing = tw.build(tensors, schedule, target=target, constants={b: weights}).source("asm")
    loops = [block for block in re.split(r"\n(?=\.LBB|\tj)", listing) if "\ttdp" in block]
    assert (4, 4, 0) in [tuple(map(each.count, ("\ttdp", "\ttileloadd", "\ttilestored"))) for each in loops]
    assert_array_equal(tw.build(tensors, schedule, target=PLAIN, constants={b: weights})(x), exact(x, weights))


def test_no_default_uses_amx():
    assert "tdp" not in tw.build(product(rows=64, depth=256, columns=64), target=AMX).source("asm")


@pytest.mark.skipif(HOST.architecture != "x86_64" or sys.platform != "linux", reason="needs x86-64 Linux")
@pytest.mark.skipif(HOST.has(["amx-tile"]), reason="this CPU has AMX")
def test_code_for_an_instruction_that_the_cpu_lacks_is_refused(tmp_path):
    instruction = instructions.named("amx.tdpbusd")
    tensors, schedule = as_kernel(instruction)
    claimed = replace(HOST, features=f"{HOST.features},+amx-tile,+amx-int8")
    with pytest.raises(tw.TargetError, match="uses AMX"):
        tw.build(tensors, schedule, target=claimed)
    tw.build(tensors, schedule, target=AMX).save(tmp_path / "amx.twk")
    with pytest.raises(tw.TargetError, match="lacks"):
        tw.load(tmp_path / "amx.twk")(*operand_cases(instruction)[0])


def test_convolutions_of_codes_pad_with_the_zero_point():
    x, w = te.placeholder((1, 5, 9, 9), "uint8"), te.placeholder((7, 5, 3, 3), "int8")
    zero = te.placeholder((), "uint8")
    kernel = tw.build([x, w, zero, ops.integer_conv(x, w, zero, padding=1)])
    image, taps = extremes(x), extremes(w, 1)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(image[0].astype(int) - 200, [(0,), (1,), (1,)]), (3, 3), (1, 2)
    )
    assert_array_equal(kernel(image, taps, np.array(200, np.uint8))[0], np.einsum("chwij,ocij->ohw", windows, taps))
