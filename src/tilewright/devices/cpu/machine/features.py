"""Which instruction set extensions a CPU name and a feature string stand for."""

import json
import subprocess
import sys
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from tilewright.errors import TargetError

# The extensions that LLVM may pick for arithmetic, loads, stores and atomics. Those that only an intrinsic
# reaches (AES, RDRAND, XSAVE...) are left out, so their absence never stops a saved kernel from loading.
_X86 = """sse2 sse3 ssse3 sse4.1 sse4.2 sse4a popcnt lzcnt bmi bmi2 tbm movbe avx avx2 f16c fma fma4 xop gfni
avxvnni avxvnniint8 avxvnniint16 avxifma avxneconvert avx512f avx512cd avx512bw avx512dq avx512vl avx512ifma avx512vbmi
avx512vbmi2 avx512vnni avx512bitalg avx512vpopcntdq avx512bf16 avx512fp16 avx10.1 avx10.2 egpr ndd ccmp push2pop2"""
_ARM = "neon lse rcpc rdm dotprod fullfp16 fp16fml bf16 i8mm sha3 sve sve2 mops cssc"
INSTRUCTION_SETS: Mapping[str, tuple[str, ...]] = {"x86_64": tuple(_X86.split()), "aarch64": tuple(_ARM.split())}

BASELINE_CPU: Mapping[str, str] = {"x86_64": "x86-64", "aarch64": "generic"}
_ARCHITECTURE_ALIASES = {"arm64": "aarch64", "amd64": "x86_64"}


def architecture(triple: str) -> str:
    name = triple.partition("-")[0]
    return _ARCHITECTURE_ALIASES.get(name, name)


def parse_features(features: str) -> dict[str, bool]:
    """Read "+a,-b". The last mention of a name counts."""
    return {item[1:]: item[0] == "+" for item in features.split(",") if item}


def format_features(switches: Mapping[str, bool]) -> str:
    return ",".join(f"{'+' if enabled else '-'}{name}" for name, enabled in switches.items())


@lru_cache(maxsize=64)
def expand_features(triple: str, cpu: str, features: str) -> str:
    """`features`, with every one of INSTRUCTION_SETS spelled out as on or off.

    LLVM is asked in a child process, because it aborts on a CPU that it does not know.
    """
    arch = architecture(triple)
    names = INSTRUCTION_SETS[arch]
    probe = Path(__file__).with_name("probe.py")
    question = json.dumps([triple, cpu, features, BASELINE_CPU[arch], names, sys.path])
    child = subprocess.run([sys.executable, "-P", probe], input=question, capture_output=True, text=True)
    switches = parse_features(features)
    if f"'{cpu}' is not a recognized processor" in child.stderr:
        raise TargetError(f"LLVM knows no {arch} CPU named {cpu!r}; for another architecture give -mtriple too")
    for name, enabled in switches.items():
        if f"'{format_features({name: enabled})}' is not a recognized feature" in child.stderr:
            raise TargetError(f"LLVM knows no {arch} feature named {name!r}")
    if child.returncode:
        reason = child.stderr.strip().rpartition("\n")[2]
        raise TargetError(f"LLVM cannot generate code for {cpu!r} on {triple}: {reason}")
    present = json.loads(child.stdout)
    others = {name: enabled for name, enabled in switches.items() if name not in names}
    return format_features(others | {name: name in present for name in names})
