"""Compiled code, and what a caller must know to run it."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from tilewright.decoding import Count, decoded, from_fields
from tilewright.display import printable
from tilewright.ir import DType
from tilewright.ir import dtype as dt
from tilewright.ir.checks import IndexCheck
from tilewright.machine import Target

Role = Literal["input", "output", "constant", "status", "prepared"]


@dataclass(frozen=True)
class Parameter:
    """One dense row-major buffer in a kernel's argument list.

    The caller passes inputs and outputs. Constants are given once, at load, and tw_setup fills the prepared buffers
    from them. A constant that tw_main never reads is `setup_only`, and is let go after that. The status, which the
    runtime passes, says which of the artifact's `checks` failed, and on what index.
    """

    name: str
    shape: tuple[Count, ...]
    dtype: DType
    role: Role
    setup_only: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.bytes

    def __str__(self) -> str:
        return f"{printable(self.name)}: {self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Artifact:
    """Compiled code that is not loaded yet, and what a caller must know to run it.

    For a CPU, `code` is an object file that defines tw_main and, if `has_setup`, tw_setup.
    Both are `void (ptr arguments, ptr workspace, ptr pool)`: see docs/reference/formats.md.
    `listings` makes the readable forms ("loops", "llvm", "asm") on demand.
    """

    target: Target
    parameters: tuple[Parameter, ...]
    code: bytes = field(repr=False)
    workspace_bytes: Count = 0
    has_setup: bool = False
    listings: Mapping[str, Callable[[], str]] = field(default_factory=dict, repr=False, compare=False)
    checks: tuple[IndexCheck, ...] = ()

    def positions(self, role: Role) -> list[int]:
        """Where the parameters with this role are in the argument list."""
        return [position for position, parameter in enumerate(self.parameters) if parameter.role == role]

    @property
    def passed(self) -> list[int]:
        """The positions of what each call brings: inputs, outputs, and any status."""
        return self.positions("input") + self.positions("output") + self.positions("status")

    def needs_setup(self, stored: Collection[int]) -> bool:
        """Whether tw_setup has yet to run, given the positions of the buffers at hand."""
        return self.has_setup and not all(position in stored for position in self.positions("prepared"))

    def describe(self) -> dict[str, Any]:
        """Everything but the code and the listings, ready for JSON."""
        return {
            "target": json.loads(self.target.to_json()),
            "parameters": [asdict(parameter) for parameter in self.parameters],
            "workspace_bytes": self.workspace_bytes,
            "has_setup": self.has_setup,
            "checks": self.checks,
        }

    @classmethod
    def described(cls, facts: Mapping[str, Any], code: bytes, listings: Mapping[str, Callable[[], str]]) -> Artifact:
        """The inverse of `describe`."""
        target = Target.from_json(json.dumps(facts["target"]))
        checks = decoded(tuple[IndexCheck, ...], facts.get("checks", []), "checks")
        artifact = from_fields(cls, facts, target=target, code=code, listings=listings, checks=checks)
        if any(each.nbytes >= 2**62 for each in artifact.parameters):
            raise ValueError("a parameter is too large")
        statuses = [(each.shape, each.dtype) for each in artifact.parameters if each.role == "status"]
        if statuses != ([((2,), dt.INT64)] if checks else []):
            raise ValueError("its status does not fit its checks")
        return artifact

    def to_bytes(self) -> bytes:
        """For handing to another process, without the listings. `Kernel.save` is the form for keeping."""
        return json.dumps(self.describe()).encode() + b"\n" + self.code

    @classmethod
    def from_bytes(cls, data: bytes) -> Artifact:
        facts, _, code = data.partition(b"\n")
        return cls.described(json.loads(facts), code, {})
