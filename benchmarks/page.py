"""Write the stored results of core.py, compare.py and serving.py into docs/performance.md, and draw its chart."""

import argparse
import re
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from suite import FOLDER, figures
from suite.hosts import hosts_table, keep_host
from suite.results import TUNER, Result, Results

PART_OF_ROWS = dict.fromkeys(["int8", "int4", "float16", "bfloat16"], "narrow") | {"file": "files"}
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
PART = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
CORE_PARTS = ("rate", "overheads", "workloads")
WIN, LOSS, UNTUNED = "#2b6cb0", "#c05621", "#1a202c"
TUNER_SECTION = """## Against MetaSchedule

Here a speed-up is against MetaSchedule's best kernel. It uses its default rules and cost model, is told the CPU and the
number of cores, and may choose the filter's layout. Its authors recommend more trials than it gets here."""
NO_TUNER = "There are no figures against TVM's MetaSchedule. `compare.py tuners` measures them."


def parts(results: Results, chart: Path, hosts: Path) -> dict[str, str]:
    """The text of each part of the page that has figures."""
    facts, rows = results.facts, results.in_order()
    suites = {suite: found for suite in figures.TITLES if (found := [row for row in rows if row.suite == suite])}
    texts = {suite: figures.suite_table(found) + ties(found) for suite, found in suites.items()}
    if suites:
        draw(suites, chart)
        texts["summary"] = f"{figures.summary_table(suites)}\n\n![Each row's speed-up]({chart.name})"
        texts["tuners"] = NO_TUNER
    if suites and "machine" in facts:
        keep_host(hosts, facts, suites)
        texts["hosts"] = hosts_table(hosts)
    if raced := [row for row in rows if TUNER in row.samples]:
        texts["tuners"] = f"{TUNER_SECTION}\n\n{figures.tuner_table(raced)}"
    tables: dict[str, dict] = {}
    for row, findings in results.findings().items():
        tables.setdefault(PART_OF_ROWS.get(row.partition(":")[0], "serving"), {})[row] = findings
    texts |= {part: f"Machine: {facts['machine']}.\n\n{figures.serving_table(own)}" for part, own in tables.items()}
    if core := [line for part in CORE_PARTS if part in facts for line in figures.core(part, facts[part])]:
        texts["core"] = figures.table(["What", "Figure"], core, numbers_from=2)
    if "machine" in facts:
        ceilings = {name: value / 1e9 for name, value in facts["ceilings"].items() if value and name != "narrow"}
        l3 = f" {ceilings['shared_cache_bandwidth']:.0f} GB/s from L3," if "shared_cache_bandwidth" in ceilings else ""
        texts["machine"] = (
            f"- Machine: {facts['machine']}.\n"
            f"- Measured ceilings: {ceilings['flops']:.0f} GFLOP/s of FMA, {ceilings['cache_bandwidth']:.0f} GB/s "
            f"from L2,{l3} and {ceilings['memory_bandwidth']:.0f} GB/s from memory."
        )
    if "versions" in facts:
        texts["machine"] += f"\n- Peers: {', '.join(map(' '.join, facts['versions'].items()))}."
    return texts


def ties(results: list[Result]) -> str:
    """A note on the rows whose median times favour one side, while the median of their ratios favours the other."""
    names = [
        f"`{row.name}`"
        for row in results
        if (row.median(row.fastest) < row.median("tuned")) != (row.speedup("tuned")[0] < 1)
    ]
    if not names:
        return ""
    return f"\n\nThe times and the tuned speed-up disagree on who is faster in {', '.join(names)}. Read that as a tie."


def draw(suites: dict[str, list[Result]], path: Path) -> None:
    counts = [len(results) for results in suites.values()]
    figure = Figure(figsize=(8, 0.2 * sum(counts) + 0.5 * len(counts) + 0.9), layout="constrained")
    panels = figure.subplots(len(suites), sharex=True, height_ratios=counts, squeeze=False)[:, 0]
    for axes, (suite, results) in zip(panels, suites.items(), strict=True):
        names = [result.name for result in results]
        tuned, untuned = ([result.speedup(ours)[0] for result in results] for ours in ("tuned", "untuned"))
        colours = [WIN if ratio >= 1 else LOSS for ratio in tuned]
        axes.barh(names, [ratio - 1 for ratio in tuned], left=1, height=0.7, color=colours)
        axes.plot(untuned, names, "o", markersize=4, color=UNTUNED, markerfacecolor="white")
        axes.axvline(1, color=UNTUNED, linewidth=0.8)
        axes.set(ylim=(len(names) - 0.4, -0.6), axisbelow=True)
        axes.set_xscale("log", base=2)
        axes.set_title(figures.TITLES[suite], loc="left", fontsize=10, fontweight="bold")
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.tick_params(length=0, labelsize=8, labelbottom=True)
        axes.grid(axis="x", color="#e2e8f0")
        axes.spines[:].set_visible(False)
        axes.use_sticky_edges = False
    panels[-1].set_xlabel("The fastest peer's time over ours. Bars are tuned, and circles untuned.", fontsize=9)
    with matplotlib.rc_context(
        {"svg.hashsalt": "tilewright", "svg.fonttype": "none"}
    ):  # the same file for the same data
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="to write, such as serving; by default, all")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="that has the results (%(default)s)")
    parser.add_argument("--page", type=Path, default=PAGE)
    options = parser.parse_args()
    results = Results(options.folder / "results.json")
    texts = parts(results, options.page.with_suffix(".svg"), options.page.parent / "hosts")

    def rewritten(part: re.Match) -> str:
        if options.parts and part[2] not in options.parts:
            return part[0]
        body = f"\n{texts[part[2]]}\n\n" if part[2] in texts else ""
        return part[1] + body + part[3]

    if not texts:
        sys.exit(f"{results.path} has no results: run `make bench`")
    options.page.write_text(PART.sub(rewritten, options.page.read_text("utf-8")), "utf-8")
    print(f"{options.page} has {len(results.rows)} rows")
    busy = [row.name for row in results.rows.values() if row.busy]
    busy += [name for name, findings in results.findings().items() if any(each.busy for each in findings)]
    if busy:
        sys.exit(f"These were timed while the machine was busy, and the next run times them again: {' '.join(busy)}")


if __name__ == "__main__":
    main()
