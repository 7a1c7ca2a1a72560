"""The facts about a machine that scheduling and code generation depend on."""

from __future__ import annotations

import dataclasses
import json
import zlib
from collections.abc import Container
from dataclasses import dataclass

from tilewright.caching import cached_property
from tilewright.devices.cpu.machine.features import INSTRUCTION_SETS, architecture, parse_features
from tilewright.devices.gpu.machine import GPU_KINDS, Device
from tilewright.errors import StorageError

FORMAT_VERSION = 1
MAX_THREADS = 1024

# Of a stored target's numbers. The others are positive. A cache that the system does not report has size 0.
_RANGES: dict[str, Container[int]] = {
    "threads": range(1, MAX_THREADS + 1),
    "vector_bytes": (8, 16, 32, 64, 128, 256),
    "vector_registers": range(8, 257),
    **dict.fromkeys(("l1_bytes", "l2_bytes", "l3_bytes", "cache_bytes", "shared_bytes"), range(2**62)),
}


@dataclass(frozen=True)
class Target:
    """A machine and the options for compiling to it. Make one with `resolve_target`."""

    kind: str
    triple: str
    cpu: str
    features: str = dataclasses.field(repr=False)
    vector_bytes: int
    vector_registers: int
    has_fma: bool
    l1_bytes: int
    l2_bytes: int
    l3_bytes: int
    threads: int
    assume_no_nan: bool = False
    winograd: bool = True  # Whether the search may use these two rewrites: see docs/numerics.md.
    skips_zeros: bool = True
    device: Device | None = None  # for "cuda" and "opencl"

    @property
    def gpu(self) -> Device:
        assert self.device, "only a GPU target has a device"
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

    @cached_property
    def machine(self) -> str:
        """Names the hardware, whatever the thread count and options."""
        if self.device:
            return f"{self.kind} {self.device.name} {self.device.arch} x{self.device.multiprocessors}"
        extensions = zlib.crc32(",".join(sorted(self.instruction_sets)).encode())
        caches = "/".join(f"{size // 1024}K" for size in (self.l1_bytes, self.l2_bytes, self.l3_bytes))
        return f"{self.architecture} {self.cpu} isa-{extensions:08x} {caches}"

    def __str__(self) -> str:
        if self.device:
            return f"{self.device.name} ({self.device.arch}, {self.device.multiprocessors} multiprocessors)"
        threads = f"{self.threads} thread{'s' * (self.threads != 1)}"
        return f"{self.cpu} ({self.architecture}, {self.vector_bytes * 8}-bit vectors, {threads})"

    def to_json(self) -> str:
        return json.dumps({"version": FORMAT_VERSION, **dataclasses.asdict(self)})

    @classmethod
    def from_json(cls, text: str) -> Target:
        try:
            fields = json.loads(text)
            version = fields.pop("version")
            if version > FORMAT_VERSION:
                raise StorageError(f"the stored target has format {version}: it needs a newer Tilewright")
            device = fields.pop("device", None)
            return _checked(cls(**fields, device=None if device is None else Device(**device)))
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise StorageError(f"the stored target is damaged: {error}") from error


def _checked(target: Target) -> Target:
    for part in (target, *([target.device] if target.device else ())):
        for field in dataclasses.fields(part):
            if not _fits(field, value := getattr(part, field.name)):
                raise ValueError(f"its {field.name} cannot be {value!r}")
    if target.kind not in (GPU_KINDS if target.device else ("llvm",)):
        raise ValueError(f"its kind cannot be {target.kind!r}")
    return target


def _fits(field: dataclasses.Field[object], value: object) -> bool:
    if field.type == "str":
        return isinstance(value, str) and value.isprintable()
    if field.type == "int":
        return isinstance(value, int) and value in _RANGES.get(field.name, range(1, 2**62))
    return field.type != "bool" or isinstance(value, int)
