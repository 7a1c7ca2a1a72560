"""Which instruction set extensions a CPU name and a feature string stand for."""

import json
import subprocess
import sys
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from tilewright.errors import TargetError
from tilewright.machine.instruction_sets import INSTRUCTION_SETS, architecture, parse_features

BASELINE_CPU: Mapping[str, str] = {"x86_64": "x86-64", "aarch64": "generic"}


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
