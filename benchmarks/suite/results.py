"""What has been measured, kept row by row in one JSON file so that a run can stop and go on."""

import json
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from suite.findings import Finding
from suite.turns import BUSY_CORES, speedup

VERSION = 1
OURS = ("untuned", "tuned")
TUNER = "MetaSchedule"
UNSTEADY = 1.5


@dataclass(frozen=True)
class Result:
    suite: str
    name: str
    samples: dict[str, list[float]]  # "untuned", "tuned" if it was, and each library
    setups: dict[str, str]  # the fastest set-up of each library
    error: float  # of our last kernel, as a fraction of the answer's largest element
    ceiling: str  # the one that binds: "FMA", "L2", "L3" or "memory"
    floor_seconds: float  # the time at that ceiling
    busy_cores: float
    seconds: float = 0  # of tuning
    trials: int = 0

    def median(self, who: str) -> float:
        return statistics.median(self.samples[who])

    @property
    def ours(self) -> str:
        return "tuned" if "tuned" in self.samples else "untuned"

    @property
    def libraries(self) -> list[str]:
        return [who for who in self.samples if who not in (*OURS, TUNER)]

    @property
    def fastest(self) -> str:
        return min(self.libraries, key=self.median)

    def speedup(self, ours: str, theirs: str | None = None) -> tuple[float, float]:
        return speedup(self.samples[theirs or self.fastest], self.samples[ours])

    @property
    def share(self) -> float:
        return self.floor_seconds / self.median(self.ours)

    @property
    def busy(self) -> bool:
        return self.busy_cores > BUSY_CORES

    @property
    def unsteady(self) -> list[str]:
        """Those whose usual turn is far slower than their best one, as when two threads have shared a core."""
        return [who for who, samples in self.samples.items() if self.median(who) > UNSTEADY * min(samples)]


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        stored = json.loads(path.read_text()) if path.exists() else {"version": VERSION, "rows": [], "facts": {}}
        if stored["version"] != VERSION:
            raise SystemExit(f"{path} has format {stored['version']}, not {VERSION}: delete it, and measure again")
        self.rows = {row["name"]: Result(**row) for row in stored["rows"]}
        self.facts: dict[str, Any] = stored["facts"]  # the machine, the rows' order, and the other scripts' figures

    def in_order(self) -> list[Result]:
        return [self.rows[name] for name in self.facts.get("order", ()) if name in self.rows]

    def findings(self) -> dict[str, list[Finding]]:
        """Those of each row of serving.py."""
        return {name: [Finding(**each) for each in row] for name, row in self.facts.get("serving", {}).items()}

    def add(self, result: Result) -> None:
        self.rows[result.name] = result
        self._save()

    def drop(self, name: str) -> None:
        self.rows.pop(name, None)
        self._save()

    def note(self, **facts: Any) -> None:
        self.facts |= facts
        self._save()

    def _save(self) -> None:
        stored = {"version": VERSION, "facts": self.facts, "rows": [asdict(row) for row in self.rows.values()]}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_suffix(".partial")
        partial.write_text(json.dumps(stored, indent=1))
        partial.replace(self.path)
