"""From a target string's options to a CPU, and whether this one can stand in for it."""

import json
import subprocess
import sys
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path

from tilewright.devices.base import Option
from tilewright.errors import TargetError
from tilewright.machine import MAX_THREADS, Target, checked_threads
from tilewright.machine.host import TYPICAL_CACHES, available_threads, cache_sizes
from tilewright.machine.instruction_sets import INSTRUCTION_SETS, OTHER_FEATURES, architecture, parse_features

KIND = "llvm"
BASELINE_CPU = {"x86_64": "x86-64", "aarch64": "generic"}
_FEATURE = r"[+-][a-z0-9][a-z0-9._-]*"
OPTIONS = {
    "mcpu": Option(r"[a-z0-9][a-z0-9._-]*", "-mcpu=skylake-avx512"),
    "mattr": Option(rf"{_FEATURE}(,{_FEATURE})*", "-mattr=+avx2,-fma"),
    "mtriple": Option(r"[a-z0-9_]+(-[a-z0-9_.]+){1,3}", "-mtriple=aarch64-linux-gnu"),
    "num-cores": Option(r"[0-9]{1,9}", "-num-cores=4"),
}


def describe_cpu(options: Mapping[str, str]) -> Target:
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
    vector_unit = vector_bytes, vector_registers, has_fma
    return Target(KIND, triple, cpu, features, *vector_unit, *caches, threads=checked_threads(threads))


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


def _choose_cpu(options: Mapping[str, str]) -> tuple[str, str, str]:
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


@lru_cache(maxsize=64)
def expand_features(triple: str, cpu: str, features: str) -> str:
    """`features`, with every one of INSTRUCTION_SETS spelled out as on or off.

    LLVM is asked in a child process, because it aborts on a CPU that it does not know.
    """
    arch = architecture(triple)
    names = INSTRUCTION_SETS[arch] + OTHER_FEATURES[arch]
    probe = Path(__file__).with_name("probe.py")
    question = json.dumps([triple, cpu, features, BASELINE_CPU[arch], names, sys.path])
    child = subprocess.run([sys.executable, "-P", probe], input=question, capture_output=True, text=True)
    switches = parse_features(features)
    if f"'{cpu}' is not a recognized processor" in child.stderr:
        raise TargetError(f"LLVM knows no {arch} CPU named {cpu!r}; for another architecture give -mtriple too")
    for name, enabled in switches.items():
        if f"'{_format_features({name: enabled})}' is not a recognized feature" in child.stderr:
            raise TargetError(f"LLVM knows no {arch} feature named {name!r}")
    if child.returncode:
        reason = child.stderr.strip().rpartition("\n")[2]
        raise TargetError(f"LLVM cannot generate code for {cpu!r} on {triple}: {reason}")
    present = json.loads(child.stdout)
    others = {name: enabled for name, enabled in switches.items() if name not in names}
    return _format_features(others | {name: name in present for name in names})


def _format_features(switches: Mapping[str, bool]) -> str:
    return ",".join(f"{'+' if enabled else '-'}{name}" for name, enabled in switches.items())
