"""Target strings, and whether this machine can run a target's code."""

import dataclasses
import numbers
import re
from functools import cache

from tilewright.devices.cpu.machine.features import (
    BASELINE_CPU,
    INSTRUCTION_SETS,
    architecture,
    expand_features,
    parse_features,
)
from tilewright.devices.cpu.machine.host import TYPICAL_CACHES, available_threads, cache_sizes
from tilewright.devices.gpu.machine import GPU_KINDS, describe_cuda, opencl_device
from tilewright.errors import TargetError
from tilewright.machine import MAX_THREADS, Target

_FEATURE = r"[+-][a-z0-9][a-z0-9._-]*"
# Each option's value, as a pattern and as an example.
_NUMERIC_OPTIONS = {name: ("", f"-{name}") for name in ("assume-no-nan", "no-winograd", "keep-zeros")}
_OPTIONS = {
    "mcpu": (r"[a-z0-9][a-z0-9._-]*", "-mcpu=skylake-avx512"),
    "mattr": (rf"{_FEATURE}(,{_FEATURE})*", "-mattr=+avx2,-fma"),
    "mtriple": (r"[a-z0-9_]+(-[a-z0-9_.]+){1,3}", "-mtriple=aarch64-linux-gnu"),
    "num-cores": (r"[0-9]{1,9}", "-num-cores=4"),
    **_NUMERIC_OPTIONS,
}
_GPU_OPTIONS = {
    "cuda": {"arch": (r"sm_[0-9]{2,3}", "-arch=sm_90"), **_NUMERIC_OPTIONS},
    "opencl": _NUMERIC_OPTIONS,
}


def resolve_target(target: str | Target | None = None, threads: int | None = None) -> Target:
    """The Target that a string names. None, "llvm" and "cpu" mean this machine; `threads` overrides the count."""
    if target is None or isinstance(target, str):
        target = _parse(target or "llvm")
    elif not isinstance(target, Target):
        raise TargetError(f"a target is a string such as 'llvm' or a Target, not {type(target).__name__}")
    return target if threads is None else dataclasses.replace(target, threads=_checked_threads(threads))


def why_not_runnable(target: Target) -> str | None:
    """Why this machine cannot run code made for a CPU target, or None if it can."""
    triple, cpu, features = _host_cpu()
    if (target.triple, target.cpu, target.features) == (triple, cpu, features):
        return None
    if _platform(target.triple) != _platform(triple):
        return f"it was compiled for {target.triple}, and this machine is {triple}"
    missing = _extensions(target.triple, target.cpu, target.features) - _extensions(triple, cpu, features)
    if missing:
        return f"it was compiled for {target.cpu}, and this CPU ({cpu}) lacks {', '.join(sorted(missing))}"
    return None


def _parse(text: str) -> Target:
    kind, *words = text.split() or [""]
    if kind not in ("llvm", "cpu", *GPU_KINDS):
        raise TargetError(f"unknown target {text!r}: it should start with 'llvm' or 'cpu', or 'cuda' or 'opencl'")
    options = dict(_parse_option(word, _GPU_OPTIONS.get(kind, _OPTIONS)) for word in words)
    return dataclasses.replace(
        _gpu_target(kind, options) if kind in GPU_KINDS else _cpu_target(options),
        assume_no_nan="assume-no-nan" in options,
        winograd="no-winograd" not in options,
        skips_zeros="keep-zeros" not in options,
    )


def _cpu_target(options: dict[str, str]) -> Target:
    triple, cpu, features = _choose_cpu(options)
    switches = parse_features(features)
    if architecture(triple) == "aarch64":
        vector_bytes, vector_registers, has_fma = 16, 32, True
    else:
        vector_bytes = 64 if switches["avx512f"] else 32 if switches["avx"] else 16
        vector_registers = 32 if switches["avx512f"] else 16
        has_fma = switches["fma"] or switches["fma4"]
    caches = cache_sizes() if triple == _host_cpu()[0] else TYPICAL_CACHES
    threads = int(options["num-cores"]) if "num-cores" in options else min(available_threads(), MAX_THREADS)
    return Target(
        "llvm",
        triple,
        cpu,
        features,
        vector_bytes,
        vector_registers,
        has_fma,
        *caches,
        threads=_checked_threads(threads),
    )


def _gpu_target(kind: str, options: dict[str, str]) -> Target:
    """A GPU thread moves 16 bytes at once. `threads` counts the host's, of which a call takes one."""
    device = describe_cuda(options.get("arch")) if kind == "cuda" else opencl_device()
    return Target(
        kind,
        triple=kind,
        cpu=device.name,
        features="",
        vector_bytes=16,
        vector_registers=64,
        has_fma=True,
        l1_bytes=device.shared_bytes,
        l2_bytes=device.cache_bytes,
        l3_bytes=0,
        threads=1,
        device=device,
    )


def _parse_option(word: str, known: dict[str, tuple[str, str]]) -> tuple[str, str]:
    name, _, value = word.lstrip("-").partition("=")
    if not word.startswith("-") or name not in known:
        raise TargetError(f"unknown target option {word!r}; the options are {', '.join(f'-{n}' for n in known)}")
    pattern, example = known[name]
    if not re.fullmatch(pattern, value):
        raise TargetError(f"cannot read the target option {word!r}; write it like {example}")
    return name, value


def _choose_cpu(options: dict[str, str]) -> tuple[str, str, str]:
    """The triple, CPU and features. Only a string that names no CPU and no triple starts from the host's."""
    host_triple, host_cpu, host_features = _host_cpu()
    triple = options.get("mtriple", host_triple)
    if architecture(triple) not in INSTRUCTION_SETS:
        raise TargetError(f"cannot compile for {triple}: the architectures are {' and '.join(INSTRUCTION_SETS)}")
    cpu = options.get("mcpu", BASELINE_CPU[architecture(triple)] if "mtriple" in options else "native")
    is_local = _platform(triple) == _platform(host_triple)
    triple = host_triple if is_local else triple
    changes = options.get("mattr", "")
    if cpu == "native":
        if not is_local:
            raise TargetError(f"-mcpu=native is this machine's CPU, which does not run {triple}")
        if not changes:
            return _host_cpu()
        cpu, changes = host_cpu, f"{host_features},{changes}".lstrip(",")
    features = expand_features(triple, cpu, changes)
    essential = INSTRUCTION_SETS[architecture(triple)][0]
    if not parse_features(features)[essential]:
        raise TargetError(f"{essential} cannot be switched off: all generated code uses it")
    return triple, cpu, features


def _checked_threads(threads: int) -> int:
    if isinstance(threads, bool) or not isinstance(threads, numbers.Integral) or not 1 <= threads <= MAX_THREADS:
        raise TargetError(f"the thread count must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return int(threads)


@cache
def _host_cpu() -> tuple[str, str, str]:
    import llvmlite.binding as llvm

    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _platform(triple: str) -> tuple[str, str | None]:
    """What two triples must share to run each other's objects: the architecture and the system."""
    systems = {"linux": "linux", "darwin": "darwin", "macos": "darwin", "windows": "windows", "freebsd": "freebsd"}
    return architecture(triple), next((system for word, system in systems.items() if word in triple), None)


def _extensions(triple: str, cpu: str, features: str) -> set[str]:
    names = INSTRUCTION_SETS[architecture(triple)]
    switches = parse_features(features)
    if not all(name in switches for name in names):  # an ARM host leaves most of them to its CPU's name
        switches = parse_features(expand_features(triple, cpu, features))
    return {name for name in names if switches[name]}
