"""Compiled code, and what a caller must know to run it."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple

from tilewright.decoding import Count, decoded, from_fields
from tilewright.display import printable
from tilewright.ir import DType, Expr, Substitution, const, index
from tilewright.ir import dtype as dt
from tilewright.ir.checks import IndexCheck
from tilewright.ir.flow import Findings
from tilewright.ir.sizes import Requirement
from tilewright.machine import Target
from tilewright.runtime.frame import frame_length
from tilewright.runtime.size_table import tabulated, untabulated

Role = Literal["input", "output", "constant", "status", "prepared", "sizes"]
Extent = Count | Expr  # A number, or an expression of the artifact's sizes.


@dataclass(frozen=True)
class Parameter:
    """One dense row-major buffer in a kernel's argument list.

    The caller passes inputs and outputs. Constants are given once, at load, and tw_setup fills the prepared buffers
    from them. A constant that tw_main never reads is `setup_only`, and is let go after that. The status, which the
    runtime passes, says which of the artifact's `checks` failed, and on what index. The runtime also passes the
    sizes. An input with a `size` is one integer, which that size or expression of sizes equals.
    The code does not read it.
    """

    name: str
    shape: tuple[Any, ...]  # Of extents.
    dtype: DType
    role: Role
    setup_only: bool = False
    size: Expr | None = None

    @property
    def is_open(self) -> bool:
        return any(isinstance(extent, Expr) for extent in self.shape)

    @property
    def nbytes(self) -> int:
        """Of a parameter that is not open."""
        return int(math.prod(self.shape)) * self.dtype.bytes

    def __str__(self) -> str:
        return f"{printable(self.name)}: {self.dtype}[{', '.join(map(str, self.shape))}]"


class StatePair(NamedTuple):
    """An output that the next call of a session takes as an input, by their positions among the parameters.

    With an `axis`, the input is only the state's length along it. The output is a buffer that begins with the state and
    has room for more, and a call extends the state to `length`.
    """

    input: int
    output: int
    axis: int | None = None
    length: Expr | None = None
    stays: bool = False  # An output with no elements means that the state is to stay as it is.
    #: Another output, with one more dimension in front. If that is 1 and not 0, it has the new state instead.
    instead: int | None = None


@dataclass(frozen=True)
class Artifact:
    """Compiled code that is not loaded yet, and what a caller must know to run it.

    For a CPU, `code` is an object file that defines tw_main and, if `has_setup`, tw_setup.
    Both are `void (ptr arguments, ptr workspace, ptr pool)`: see docs/reference/formats.md.
    `listings` makes the readable forms ("loops", "llvm", "asm") on demand.
    A call gives `sizes` their values, in this order, and is refused unless they meet the `requirements`.
    With `findings`, the code works other sizes out itself, and its status is a frame.
    """

    target: Target
    parameters: tuple[Parameter, ...]
    code: bytes = field(repr=False)
    workspace_bytes: Any = 0  # An extent.
    has_setup: bool = False
    listings: Mapping[str, Callable[[], str]] = field(default_factory=dict, repr=False, compare=False)
    checks: tuple[IndexCheck, ...] = ()
    sizes: tuple[Expr, ...] = ()
    requirements: tuple[Requirement, ...] = ()
    state: tuple[StatePair, ...] = ()
    findings: Findings | None = None

    def positions(self, role: Role) -> list[int]:
        """Where the parameters with this role are in the argument list."""
        return [position for position, parameter in enumerate(self.parameters) if parameter.role == role]

    @property
    def passed(self) -> list[int]:
        """The positions of what each call brings: inputs, outputs, and any status."""
        return self.positions("input") + self.positions("output") + self.positions("status")

    def finds_shape_of(self, parameter: Parameter) -> bool:
        """Whether it is an output whose shape is known only after a call."""
        sizes = (size for extent in parameter.shape if isinstance(extent, Expr) for size in extent.vars)
        return self.findings is not None and not set(self.findings.sizes).isdisjoint(sizes)

    def needs_setup(self, stored: Collection[int]) -> bool:
        """Whether tw_setup has yet to run, given the positions of the buffers at hand."""
        return self.has_setup and not all(position in stored for position in self.positions("prepared"))

    def at(self, sizes: Mapping[Expr, int]) -> Artifact:
        """The same code for one value of each size, with numbers in place of all expressions."""
        substituted = Substitution({size: const(sizes[size]) for size in self.sizes})

        def number(extent: int | Expr) -> int:
            return int(substituted(index.as_index(extent)))

        return replace(
            self,
            parameters=tuple(replace(each, shape=tuple(map(number, each.shape))) for each in self.parameters),
            workspace_bytes=max(number(self.workspace_bytes), 0),
            checks=tuple(
                each._replace(lowest=number(each.lowest), highest=number(each.highest)) for each in self.checks
            ),
            requirements=tuple(
                Requirement(index.equal(size, sizes[size]), f"the kernel is for {size.name!r} = {sizes[size]}")
                for size in self.sizes
            ),
        )

    def describe(self) -> dict[str, Any]:
        """Everything but the code and the listings, ready for JSON."""
        facts = {
            "target": json.loads(self.target.to_json()),
            "parameters": [asdict(parameter) for parameter in self.parameters],
            "workspace_bytes": self.workspace_bytes,
            "has_setup": self.has_setup,
            "checks": self.checks,
            "requirements": self.requirements,
            "state": self.state,
        }
        if self.findings is None:
            return tabulated(self.sizes, facts)
        facts["findings"] = [len(self.findings.sizes), self.findings.checks]
        return tabulated([*self.sizes, *self.findings.sizes], facts)

    @classmethod
    def described(
        cls,
        facts: Mapping[str, Any],
        code: bytes,
        listings: Mapping[str, Callable[[], str]],
        sizes: Sequence[Expr] = (),
    ) -> Artifact:
        """The inverse of `describe`. The `sizes` are for a caller that has the variables."""
        target = Target.from_json(json.dumps(facts["target"]))
        lacking: dict[str, Any] = {"checks": [], "requirements": [], "state": [], "findings": None}
        facts = lacking | untabulated(facts, sizes)
        facts["state"] = [[*pair, None][: len(StatePair._fields)] for pair in facts["state"]]  # Format 3 has one less.
        if facts["findings"] is not None:
            count, checks = facts["findings"]
            given = len(facts["sizes"]) - decoded(Count, count, "findings")
            facts |= {"sizes": facts["sizes"][:given], "findings": [facts["sizes"][given:], checks]}
        artifact = from_fields(cls, facts, target=target, code=code, listings=listings)
        artifact._validate()
        return artifact

    def _validate(self) -> None:
        extents = [self.workspace_bytes, *(extent for each in self.parameters for extent in each.shape)]
        limits = [limit for check in self.checks for limit in (check.lowest, check.highest)]
        decoded(tuple[Extent, ...], extents, "size")
        if any(isinstance(each, Expr) and each.dtype != dt.INDEX for each in (*extents, *limits)):
            raise ValueError("a size is not an integer")
        found_checks = self.findings.checks if self.findings else ()
        if any(each.condition.dtype != dt.BOOL for group in (self.requirements, found_checks) for each in group):
            raise ValueError("a requirement is not a condition")
        for each in self.parameters:
            if each.is_open and each.role not in ("input", "output"):
                raise ValueError("a stored buffer has an open size")
            if not each.is_open and each.nbytes >= 2**62:
                raise ValueError("a parameter is too large")
            is_integer = (each.role, each.shape, each.dtype) == ("input", (), dt.INT64)
            if each.size is not None and not (is_integer and each.size.dtype == dt.INDEX):
                raise ValueError("a parameter cannot give its size")
        status = 2 * bool(self.checks)
        if self.findings:
            blocks = 1 + sum(map(self.finds_shape_of, self.parameters))
            lengths = [each.shape[0] for each in self.parameters if each.role == "status" and each.shape]
            status = max([frame_length(len(self.sizes) + len(self.findings.sizes), blocks), *lengths])
        for role, length in (("status", status), ("sizes", len(self.sizes))):
            found = [(each.shape, each.dtype) for each in self.parameters if each.role == role]
            if found != ([((length,), dt.INT64)] if length else []):
                raise ValueError(f"its {role} parameter does not fit the rest")
        paired = [position for pair in self.state for position in (pair.input, pair.output)]
        if len(set(paired)) < len(paired) or not all(map(self._fits, self.state)):
            raise ValueError("its state does not fit its parameters")

    def _fits(self, pair: StatePair) -> bool:
        if pair.input not in self.positions("input") or pair.output not in self.positions("output"):
            return False
        if pair.instead is not None and pair.instead not in self.positions("output"):
            return False
        old, new = self.parameters[pair.input], self.parameters[pair.output]
        if pair.axis is None:
            return old.dtype == new.dtype and old.size is None
        has_capacity = 0 <= pair.axis < len(new.shape) and new.shape[pair.axis] in set(self.sizes)
        return has_capacity and old.size is not None and pair.length is not None and pair.length.dtype == dt.INDEX

    def to_bytes(self) -> bytes:
        """For handing to another process, without the listings. `Kernel.save` is the form for keeping."""
        return json.dumps(self.describe()).encode() + b"\n" + self.code

    @classmethod
    def from_bytes(cls, data: bytes) -> Artifact:
        facts, _, code = data.partition(b"\n")
        return cls.described(json.loads(facts), code, {})
