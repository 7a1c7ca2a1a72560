import math
import os
import subprocess
import sys

import pytest

from tilewright.devices import device_of
from tilewright.errors import StorageError, TargetError
from tilewright.machine import Target
from tilewright.machine.host import cpu_quota, linux_caches
from tilewright.target import resolve_target

X86 = "llvm -mtriple=x86_64-linux-gnu"
ARM = "llvm -mtriple=aarch64-linux-gnu"


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")


def test_every_spelling_of_the_host_is_one_target():
    host = resolve_target()
    assert {resolve_target(text) for text in ("llvm", "cpu", " llvm  -mcpu=native", host)} == {host}
    assert device_of(host).why_not_runnable(host) is None
    assert host.l1_bytes <= host.l2_bytes <= host.l3_bytes


@pytest.mark.parametrize(
    ("text", "vector_bytes", "registers", "has_fma"),
    [
        (X86, 16, 16, False),
        (f"{X86} -mcpu=core-avx2", 32, 16, True),
        (f"{X86} -mcpu=skylake-avx512", 64, 32, True),
        (f"{X86} -mcpu=skylake-avx512 -mattr=-avx512f,-fma", 32, 16, False),
        (ARM, 16, 32, True),
    ],
)
def test_vector_unit_of_a_named_cpu(text, vector_bytes, registers, has_fma):
    target = resolve_target(text)
    assert (target.vector_bytes, target.vector_registers, target.has_fma) == (vector_bytes, registers, has_fma)


def test_a_cpu_name_stands_for_its_instruction_sets():
    assert resolve_target(X86).instruction_sets == {"sse2"}
    assert resolve_target(ARM).instruction_sets == {"neon"}
    graviton2 = resolve_target(f"{ARM} -mcpu=neoverse-n1").instruction_sets
    assert {"neon", "lse", "dotprod", "fullfp16"} <= graviton2 and "sve" not in graviton2


def test_options_change_the_target_but_not_the_machine():
    tuned = resolve_target("llvm -num-cores=7 -assume-no-nan")
    assert (tuned.threads, tuned.assume_no_nan) == (7, True)
    assert tuned.machine == resolve_target().machine
    assert resolve_target(tuned, threads=3).threads == 3


def test_another_architecture_is_not_runnable():
    other = resolve_target(ARM if resolve_target().architecture == "x86_64" else X86)
    assert other.triple in device_of(other).why_not_runnable(other)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vulkan", "unknown target 'vulkan'"),
        ("llvm -fast", "unknown target option '-fast'"),
        ("llvm -mattr=avx2", "write it like -mattr="),
        ('llvm -mcpu=a"b', "write it like -mcpu="),
        ("llvm -num-cores=0", "from 1 to 1024"),
        ("llvm -mtriple=mips-linux-gnu", "the architectures are x86_64 and aarch64"),
        ("llvm -mcpu=pentium9", "no .* CPU named 'pentium9'"),
        ("llvm -mattr=+warp-drive", "no .* feature named 'warp-drive'"),
        (f"{X86} -mcpu=pentium4", "cannot generate code for 'pentium4'"),
        (f"{X86} -mattr=-sse2", "sse2 cannot be switched off"),
        (3, "not int"),
    ],
)
def test_bad_targets_are_refused(text, message):
    with pytest.raises(TargetError, match=message):
        resolve_target(text)


@pytest.mark.parametrize("threads", [0, -1, 2.0, "2", True, 10**6])
def test_bad_thread_counts_are_refused(threads):
    with pytest.raises(TargetError, match="thread count"):
        resolve_target(threads=threads)


def test_json_round_trip():
    target = resolve_target("llvm -assume-no-nan", threads=5)
    assert Target.from_json(target.to_json()) == target
    with pytest.raises(StorageError, match="newer"):
        Target.from_json('{"version": 99}')
    for damaged in ("", "[]", '{"version": 1}'):
        with pytest.raises(StorageError, match="damaged"):
            Target.from_json(damaged)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinity masks")
def test_threads_follow_the_affinity_mask():
    script = f"""import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])
from tilewright.target import resolve_target; print(resolve_target().threads)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "400000 100000"}, 1.5),
        ("3:cpu,cpuacct:/docker/x", {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 3),
        ("1:cpu:/\n2:cpuset:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        ("", {}, math.inf),
    ],
)
def test_cgroup_quota(tmp_path, groups, files, quota):
    write_files(tmp_path, {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": t for name, t in files.items()})
    assert cpu_quota(tmp_path) == quota


def test_cache_sizes_skip_the_instruction_cache(tmp_path):
    for index, facts in enumerate([("1", "Data", "48K"), ("1", "Instruction", "32K"), ("2", "Unified", "2048K")]):
        write_files(tmp_path / f"index{index}", dict(zip(("level", "type", "size"), facts, strict=True)))
    assert linux_caches(tmp_path) == {1: 48 << 10, 2: 2 << 20}
