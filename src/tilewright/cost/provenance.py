"""Where and with what a model's training data was measured, and how that differs from where it is used."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import asdict, astuple, dataclass
from typing import Any

from tilewright.decoding import from_fields, reading
from tilewright.machine import Target
from tilewright.records import versions

_LABELS = ("machine", "thread count", "Tilewright version", "LLVM version")


class ProvenanceWarning(UserWarning):
    """A trained model is used with another machine, thread count or compiler than it learned from."""


@dataclass(frozen=True)
class Provenance:
    """Each field lists every value in the data. An empty one is unknown."""

    machines: tuple[str, ...] = ()
    threads: tuple[int, ...] = ()
    tilewright: tuple[str, ...] = ()
    llvm: tuple[str, ...] = ()

    @staticmethod
    def of(sources: Iterable[tuple[str, int, str, str]]) -> Provenance:
        """From a (machine, threads, Tilewright version, LLVM version) for each row."""
        return Provenance(*(tuple(sorted(set(values))) for values in zip(*set(sources), strict=True)))

    @staticmethod
    def union(provenances: Iterable[Provenance]) -> Provenance:
        by_field = zip(*map(astuple, provenances), strict=True)
        return Provenance(*(tuple(sorted(set().union(*values))) for values in by_field))

    @staticmethod
    def here(target: Target) -> Provenance:
        return Provenance.of([(target.machine, target.threads, *versions())])

    def differences(self, use: Provenance) -> list[str]:
        """What `use` has that the training data had not."""
        return [
            f"the {label} is {_listed(new)}, and was {_listed(trained)}"
            for label, trained, used in zip(_LABELS, astuple(self), astuple(use), strict=True)
            if trained and (new := [value for value in used if value not in trained])
        ]

    def warn(self, use: Provenance, model: str = "the model") -> None:
        if found := self.differences(use):
            message = f"{model} was trained under other conditions, and may rank worse: {'; '.join(found)}"
            warnings.warn(message, ProvenanceWarning, stacklevel=3)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(data: Any) -> Provenance:
        with reading("the record of where it was trained cannot be read"):
            return from_fields(Provenance, data)


def _listed(values: Iterable[object]) -> str:
    return " or ".join(map(repr, values))
