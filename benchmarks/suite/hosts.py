"""Each kind of CPU's latest speed-ups. They are kept beside the page, so that a run on one leaves the others' alone."""

import json
import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from suite.figures import TITLES, table
from suite.results import OURS, Result


def keep_host(folder: Path, facts: Mapping[str, Any], suites: Mapping[str, Sequence[Result]]) -> None:
    speedups = {
        suite: {row.name: [round(row.speedup(ours)[0], 3) for ours in OURS] for row in rows}
        for suite, rows in suites.items()
    }
    folder.mkdir(exist_ok=True)
    name = re.sub(r"\W+", "-", facts["machine"]).strip("-")
    (folder / f"{name}.json").write_text(json.dumps({"machine": facts["machine"], "suites": speedups}) + "\n")


def hosts_table(folder: Path) -> str:
    """A column for each CPU, with the untuned and the tuned speed-up."""
    hosts = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]

    def cell(rows: Mapping[str, Sequence[float]], fold: Any) -> str:
        return " / ".join(f"{fold(column):.2f}x" for column in zip(*rows.values(), strict=True))

    lines = [
        [f"{title}, {what}", *(cell(host["suites"].get(suite, {}), fold) for host in hosts)]
        for suite, title in TITLES.items()
        for what, fold in (("mean", statistics.geometric_mean), ("least", min))
        if any(suite in host["suites"] for host in hosts)
    ]
    return table(["Untuned / tuned", *(host["machine"] for host in hosts)], lines)
