"""The facts about a machine that scheduling and code generation depend on."""

from __future__ import annotations

import dataclasses
import json
import numbers
import re
import zlib
from collections.abc import Container, Iterable
from dataclasses import dataclass

from tilewright.caching import cached_property
from tilewright.decoding import check_version, decoded, reading
from tilewright.errors import TargetError
from tilewright.machine.instruction_sets import INSTRUCTION_SETS, architecture, parse_features

FORMAT_VERSION = 2
PRECISIONS = EXACT, ROUNDED, TF32 = "float32", "bfloat16", "tf32"
GPU_FEATURE = r"sm_([0-9]{2,3})(a?)"
MAX_THREADS = 1024

# Of a stored target's numbers. The others are positive. A cache that the system does not report has size 0.
_RANGES: dict[str, Container[int]] = {
    "threads": range(1, MAX_THREADS + 1),
    "vector_bytes": (8, 16, 32, 64, 128, 256),
    "vector_registers": range(8, 257),
    **dict.fromkeys(("l1_bytes", "l2_bytes", "l3_bytes", "cache_bytes", "shared_bytes"), range(2**62)),
}


@dataclass(frozen=True)
class GpuLimits:
    """What schedules must fit and cost formulas need. The defaults stand in for what a driver does not report."""

    name: str
    arch: str  # "sm_90" and the like; "opencl" for every OpenCL device
    shared_bytes: int  # for one block
    multiprocessors: int = 108
    cache_bytes: int = 40 << 20
    max_threads: int = 1024  # in one block
    max_threads_z: int = 64
    resident_threads: int = 2048  # on one multiprocessor
    registers: int = 65536  # on one multiprocessor, of 4 bytes each
    warp_size: int = 32
    has_float64: bool = True


@dataclass(frozen=True)
class Target:
    """A machine and the options for compiling to it. Make one with `resolve_target`."""

    kind: str  #: Names its device: "llvm", "cuda" or "opencl".
    triple: str  #: The architecture and the system, in LLVM's spelling.
    cpu: str  #: The processor's name.
    features: str = dataclasses.field(repr=False)
    vector_bytes: int  #: The width of a vector register.
    vector_registers: int  #: How many of them there are.
    has_fma: bool  #: Whether one instruction multiplies and adds.
    l1_bytes: int
    l2_bytes: int
    l3_bytes: int
    threads: int  #: The most that one call may use.
    assume_no_nan: bool = False  #: Set by `-assume-no-nan`.
    winograd: bool = True  #: Cleared by `-no-winograd`.
    skips_zeros: bool = True  #: Cleared by `-keep-zeros`.
    device: GpuLimits | None = None
    precision: str = EXACT  #: "bfloat16" or "tf32" lets products round their operands to that type.

    @property
    def gpu(self) -> GpuLimits:
        assert self.device, "only a GpuTarget has these limits"
        return self.device

    @property
    def architecture(self) -> str:
        """The first part of the triple, in LLVM's spelling: "x86_64" or "aarch64"."""
        return architecture(self.triple)

    @cached_property
    def instruction_sets(self) -> frozenset[str]:
        """The extensions, by LLVM's names, that generated code may use."""
        switches = parse_features(self.features)
        return frozenset(name for name in INSTRUCTION_SETS.get(self.architecture, ()) if switches.get(name))

    def has(self, features: Iterable[str]) -> bool:
        """Whether it is a CPU with all of these, by LLVM's names."""
        return self._features.issuperset(features)

    @cached_property
    def _features(self) -> frozenset[str]:
        return frozenset(name for name, is_on in parse_features(self.features).items() if is_on)

    @cached_property
    def machine(self) -> str:
        """Names the hardware, whatever the thread count and options."""
        extensions = zlib.crc32(",".join(sorted(self.instruction_sets)).encode())
        caches = "/".join(f"{size // 1024}K" for size in (self.l1_bytes, self.l2_bytes, self.l3_bytes))
        return f"{self.architecture} {self.cpu} isa-{extensions:08x} {caches}"

    def __str__(self) -> str:
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        rounding = "" if self.precision == EXACT else f", products in {self.precision}"
        return f"{self.cpu} ({self.architecture}, {self.vector_bytes * 8}-bit vectors, {threads}{rounding})"

    def to_json(self) -> str:
        """In the first version if that can say it all, since records are found by this text."""
        fields = dataclasses.asdict(self)
        if self.precision == EXACT:
            del fields["precision"]
        return json.dumps({"version": FORMAT_VERSION if "precision" in fields else 1, **fields})

    @staticmethod
    def from_json(text: str) -> Target:
        """Whether a device has its kind is for `device_of` to say."""
        with reading("a stored target cannot be read"):
            fields = json.loads(text)
            check_version(fields.pop("version"), FORMAT_VERSION)
            target: Target = decoded(Target if fields.get("device") is None else GpuTarget, fields, "target")
            for name, value in [*fields.items(), *(fields.get("device") or {}).items()]:
                if not _is_plausible(name, value):
                    raise ValueError(f"its {name} cannot be {value!r}")
            return target


class GpuTarget(Target):
    """A target whose hardware is the GPU that `gpu` describes."""

    def has(self, features: Iterable[str]) -> bool:
        """Whether it runs code for all these architectures. One such as "sm_90a" does not carry over to later ones."""
        own, *wanted = (re.fullmatch(GPU_FEATURE, each) for each in (self.gpu.arch, *features))
        return bool(wanted) and all(
            own and each and (own[1] == each[1] if each[2] else int(own[1]) >= int(each[1])) for each in wanted
        )

    @property
    def is_preview(self) -> bool:
        """Set by `-preview`: whether defaults may use what has yet to run on such hardware."""
        return "preview" in self._features

    @cached_property
    def machine(self) -> str:
        return f"{self.kind} {self.gpu.name} {self.gpu.arch} x{self.gpu.multiprocessors}"

    def __str__(self) -> str:
        return f"{self.gpu.name} ({self.gpu.arch}, {self.gpu.multiprocessors} multiprocessors)"


def checked_threads(threads: int) -> int:
    if isinstance(threads, bool) or not isinstance(threads, numbers.Integral) or not 1 <= threads <= MAX_THREADS:
        raise TargetError(f"the thread count must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return int(threads)


def _is_plausible(name: str, value: object) -> bool:
    if type(value) is int:
        return value in _RANGES.get(name, range(1, 2**62))
    return value in PRECISIONS if name == "precision" else not isinstance(value, str) or value.isprintable()
