"""What gets tuned: a DAG with fixed sizes, for one target."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass

from tilewright.caching import cached_property
from tilewright.decoding import check_version, decoded, reading
from tilewright.ir import Dag, Tensor
from tilewright.machine import Target
from tilewright.machine.description import EXACT
from tilewright.schedule import Schedule, Step

VERSION = 1


@dataclass(frozen=True, eq=False)
class Task:
    """A `Dag` with fixed sizes, for one target. It is what a schedule is tuned for, and what records belong to."""

    dag: Dag
    target: Target
    constants: frozenset[int] = frozenset()  # Positions in `dag.arguments`.

    @cached_property
    def constant_tensors(self) -> frozenset[Tensor]:
        return frozenset(self.dag.arguments[position] for position in self.constants)

    @cached_property
    def key(self) -> str:
        """Equal for tasks that one schedule serves equally well on one machine. Names play no part."""
        return self._digest(self.dag.structural_hash)

    @cached_property
    def family(self) -> str:
        """Equal for tasks that differ only in their sizes."""
        return self._digest(self.dag.family_hash)

    def _digest(self, structure: str) -> str:
        parts = [structure, sorted(self.constants), self.target.kind, self.target.assume_no_nan]
        parts += [option for option in ("winograd", "skips_zeros") if not getattr(self.target, option)]
        parts += [self.target.precision] if self.target.precision != EXACT else []
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

    def schedule(self, steps: Iterable[Step] = ()) -> Schedule:
        return Schedule.replay(self.dag.outputs, steps)

    def to_json(self) -> str:
        parts = {"dag": self.dag.to_json(), "target": self.target.to_json(), "constants": sorted(self.constants)}
        return json.dumps({"version": VERSION, **parts})

    @staticmethod
    def from_json(text: str) -> Task:
        with reading("a stored task cannot be read"):
            data = json.loads(text)
            check_version(data["version"], VERSION)
            dag, constants = Dag.from_json(data["dag"]), decoded(frozenset[int], data["constants"], "constants")
            if not all(0 <= position < len(dag.arguments) for position in constants):
                raise ValueError(f"its constants {data['constants']} are not positions of arguments")
            return Task(dag, Target.from_json(data["target"]), constants)
