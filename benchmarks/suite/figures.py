"""Results in words and tables."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from suite.findings import Finding
from suite.results import TUNER, Result
from suite.turns import speedup
from tilewright.records.timing import format_seconds

TITLES = {
    "operators": "Operators",
    "kernels": "Kernels that no library has",
    "pipelines": "Image pipelines",
    "models": "Models",
}


def ratio(result: Result, ours: str, theirs: str | None = None) -> str:
    return "{:.2f}x ± {:.0%}".format(*result.speedup(ours, theirs))


def mean_and_least(results: Sequence[Result], ours: str) -> tuple[float, float]:
    ratios = [result.speedup(ours)[0] for result in results]
    return statistics.geometric_mean(ratios), min(ratios)


def core(part: str, facts: Any) -> list[tuple[str, str]]:
    """What core.py measured in one of its parts, and the figure."""
    match part:
        case "rate":
            what = f"Tuning a product of {format_seconds(facts['kernel'])} for {facts['seconds']:.0f} s"
            return [
                (what, f"{facts['trials'] / facts['seconds']:.1f} trials a second"),
                ("Peak resident memory of all its processes", f"{facts['bytes'] / 1e6:.0f} MB"),
            ]
        case "overheads":
            return [("`tw.build` of such a product, once imported", format_seconds(facts["build"]))]
    what = f"The {len(facts['errors'])} kernels of `tests/workloads.py`, each tuned for {facts['seconds']:g} s"
    return [(what, f"match NumPy to {max(facts['errors'].values()):.0e} of the largest element")]


def table(header: Sequence[str], rows: Iterable[Sequence[str]], numbers_from: int = 1) -> str:
    rule = ["---" if column < numbers_from else "--:" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def summary_table(suites: dict[str, list[Result]]) -> str:
    def cells(suite: str, results: list[Result]) -> list[str]:
        ratios = [f"{value:.2f}x" for ours in ("untuned", "tuned") for value in mean_and_least(results, ours)]
        losses = sum(result.speedup("tuned")[0] < 1 for result in results)
        budgets = " or ".join(f"{seconds:g} s" for seconds in sorted({result.seconds for result in results}))
        return [TITLES[suite], budgets, *ratios, f"{losses} of {len(results)}"]

    header = ["Suite", "Tuning for each row", "Untuned, mean", "least", "Tuned, mean", "least", "Rows lost"]
    return table(header, [cells(suite, results) for suite, results in suites.items()])


def suite_table(results: Sequence[Result]) -> str:
    libraries = list(dict.fromkeys(library for result in results for library in result.libraries))

    def cells(result: Result) -> list[str]:
        times = {who: format_seconds(result.median(who)) for who in result.samples}
        times[result.fastest] = f"**{times[result.fastest]}**"
        theirs = [times.get(library, "") for library in libraries]
        ratios = [ratio(result, "untuned"), ratio(result, "tuned")]
        return [f"`{result.name}`", *theirs, times["tuned"], *ratios, f"{result.share:.0%} of {result.ceiling}"]

    return table(["Row", *libraries, "Tilewright", "Untuned", "Tuned", "Ceiling"], map(cells, results))


def finding_cells(finding: Finding) -> list[list[str]]:
    """For each of our ways: what was measured, the way, the peer, the peer's figure, ours, and their ratio."""

    def amount(who: str) -> str:
        value = finding.median(who)
        if finding.unit == "bytes":
            return f"{value / 1e6:,.0f} MB"
        if finding.unit == "error":
            return f"{value:.2g}"
        return f"{value * 1e3:.2f} ms" if finding.is_difference else format_seconds(value)

    def gain(who: str) -> str:
        if finding.is_difference:
            return ""
        if len(finding.samples[who]) == 1:
            return f"{finding.median(finding.peer) / finding.median(who):.2f}x"
        return "{:.2f}x ± {:.0%}".format(*speedup(finding.samples[finding.peer], finding.samples[who]))

    return [[finding.what, who, finding.peer, amount(finding.peer), amount(who), gain(who)] for who in finding.ours]


def serving_table(rows: dict[str, list[Finding]]) -> str:
    lines = [[f"`{name}`", *cells] for name, row in rows.items() for each in row for cells in finding_cells(each)]
    return table(["Row", "What", "Tilewright", "Peer", "Theirs", "Ours", "Theirs over ours"], lines, numbers_from=4)


def tuner_table(results: Sequence[Result]) -> str:
    def cells(result: Result) -> list[str]:
        budgets = [result.setups[TUNER], f"{result.trials} trials in {result.seconds:g} s"]
        ratios = [ratio(result, ours, TUNER) for ours in ("untuned", "tuned")]
        return [f"`{result.name}`", *budgets, format_seconds(result.median(TUNER)), *ratios]

    header = ["Row", "MetaSchedule's search", "Ours", "Its kernel", "Untuned", "Tuned"]
    return table(header, map(cells, results), numbers_from=3)
