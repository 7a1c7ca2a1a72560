"""`tilewright dataset train | evaluate | predict`: predictors of run time."""

import json
import math
from pathlib import Path
from typing import Annotated, Any, Literal

from rich import box
from rich.console import Console
from rich.table import Table
from typer import Argument, Option

from tilewright.cli.options import Json
from tilewright.cli.tuning import warnings_shown
from tilewright.dataset import learn
from tilewright.dataset.learn import Result, Sample, Split
from tilewright.display import counted, printable
from tilewright.errors import CallError
from tilewright.extras import require
from tilewright.files import check_output
from tilewright.report import plain

Data = Annotated[
    list[Path], Argument(metavar="DATA...", help="Data sets, TpuGraphs' .npz files, or folders of such files.")
]
Collection = Annotated[Literal["tile", "layout"] | None, Option(help="Use only this collection.")]
Graphs = Annotated[float | None, Option("--graphs", metavar="SHARE", help="Hold out this share of the graphs.")]
Families = Annotated[str | None, Option("--families", metavar="A,B,...", help="Hold out these families.")]
Configurations = Annotated[
    float | None,
    Option("--configurations", metavar="SHARE", help="Hold out this share of each graph's configurations."),
]
Seed = Annotated[int, Option(min=0, max=2**30, metavar="N", help="Of the split and of the training.")]
Steps = Annotated[int | None, Option(min=1, metavar="N", help="How many trees to grow, or batches for the network.")]
_USUAL_SHARE = 0.2
_HEADINGS = {"tau": "tau", "opa": "OPA", "top1": "top-1", "top5": "top-5", "top10": "top-10"}  # By metric.


def train(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The model file to write.")],
    learner: Annotated[Literal["trees", "network"], Option(help="LightGBM, or the graph network.")] = "trees",
    collection: Collection = None,
    graphs: Graphs = None,
    families: Families = None,
    configurations: Configurations = None,
    seed: Seed = 0,
    steps: Steps = None,
    as_json: Json = False,
) -> None:
    """Train a predictor on all the data, or on all but a part, on which it is then scored."""
    held = _held_out(graphs=graphs, families=families, configurations=configurations)
    learn.check_learner(learner)
    if held:
        require("scipy", "scoring a predictor")
    check_output(output)
    found = learn.read(data, collection)
    check_output(output)  # Now against the inputs too, and still before minutes of work.
    samples = learn.merged(found)
    description, splits = _splits(held, samples, seed)
    (split,) = splits or [Split(samples, [])]
    predictor = learn.train(split.train, learner, seed, steps)
    predictor.save(output)
    with warnings_shown():
        results = learn.evaluate([predictor], split.test)
    if as_json:
        sizes = {"graphs": len(split.train), "configurations": sum(map(len, split.train))}
        scores = learn.summary({seed: results}) if results else None
        print(json.dumps({"model": str(output), "learner": learner, **sizes, "held_out": scores}, indent=1))
        return
    print(f"Wrote {printable(str(output))}, trained on {_size(list(map(len, split.train)))}")
    if results:
        _print_results(f"Held out, {description}", {seed: results}, by_family=False)


def evaluate(
    data: Data,
    model: Annotated[Path | None, Option(metavar="FILE", help="Score this model, and train none.")] = None,
    learners: Annotated[
        list[str] | None, Option("--learner", metavar="trees|network", help="By default trees. May be repeated.")
    ] = None,
    collection: Collection = None,
    graphs: Graphs = None,
    families: Families = None,
    folds: Annotated[int | None, Option(min=2, metavar="K", help="Hold out every family once, in K folds.")] = None,
    configurations: Configurations = None,
    seed: Seed = 0,
    seeds: Annotated[int, Option(min=1, max=1000, metavar="N", help="Repeat all with N seeds, from --seed on.")] = 1,
    steps: Steps = None,
    most: Annotated[
        int | None, Option("--sample", min=2, metavar="N", help="Score at most N configurations of each graph.")
    ] = None,
    by_family: Annotated[bool, Option("--by-family", help="Print each family's figures too.")] = False,
    as_json: Json = False,
) -> None:
    """Score predictors beside the formula and a random order.

    Without --model it trains them first, by default on 80% of the graphs. With --model it scores all the data, or the
    part that the same options held out of `train`.
    """
    held = _held_out(graphs=graphs, families=families, configurations=configurations, folds=folds)
    if model and (learners or folds or steps or seeds > 1):
        raise CallError("--learner, --folds, --steps and --seeds are for training, so they do not go with --model")
    if not model and not held:
        held = {"graphs": _USUAL_SHARE}
    wanted = [] if model else list(dict.fromkeys(learners or ["trees"]))
    for learner in wanted:
        learn.check_learner(learner)
    require("scipy", "scoring a predictor")
    given = [learn.Predictor.load(model)] if model else []
    samples = learn.merged(learn.read(data, collection or (given[0].kind.collection if given else None)))
    runs: dict[int, list[Result]] = {run_seed: [] for run_seed in range(seed, seed + seeds)}
    with warnings_shown(), Console(stderr=True).status("") as status:
        for run_seed, results in runs.items():
            description, splits = _splits(held, samples, run_seed)
            for fold, split in enumerate(splits or [Split([], samples)], 1):
                status.update(f"Seed {run_seed}" + (f", fold {fold} of {folds}" if folds else ""))
                predictors = given or [learn.train(split.train, learner, run_seed, steps) for learner in wanted]
                scored = [sample.at_most(most or len(sample), run_seed) for sample in split.test]
                results += learn.evaluate(predictors, scored)
    if as_json:
        print(json.dumps({"held_out": description or None, **learn.summary(runs)}, indent=1))
    else:
        title = f"Held out{' only if `train` had the same options' if model else ''}, {description}"
        _print_results(title if held else "All the data, trained on or not", runs, by_family)


def predict(
    data: Data,
    models: Annotated[
        list[Path], Option("--model", metavar="FILE", help="May be repeated: a graph gets all that can take it.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The CSV file to write.")],
    collection: Collection = None,
    prefix: Annotated[
        str | None, Option(metavar="TEXT", help="The start of each file's ID. By default from its folders.")
    ] = None,
) -> None:
    """Order each graph's configurations, and write them as a Kaggle submission. The data needs no run times."""
    predictors = [learn.Predictor.load(model) for model in models]
    with warnings_shown():
        graphs = learn.read(data, collection, prefix)
        check_output(output)
        orders = learn.predict(predictors, graphs)
    learn.write_submission(output, orders)
    print(f"Wrote {printable(str(output))}, with {counted(len(orders), 'row')}")


def _held_out(**ways: object) -> dict[str, Any]:
    """The one option that holds data out, by its name. Empty if none was given."""
    given = {name: value for name, value in ways.items() if value is not None}
    if len(given) > 1:
        raise CallError(f"--{' and --'.join(given)} are different ways to hold data out; give one")
    return given


def _splits(held: dict[str, Any], samples: list[Sample], seed: int) -> tuple[str, list[Split]]:
    """What is held out, in words, and the splits that do it."""
    match held:
        case {"graphs": share}:
            return f"{share:.0%} of the graphs", [learn.split_graphs(samples, share, seed)]
        case {"configurations": share}:
            return f"{share:.0%} of the configurations", [learn.split_configurations(samples, share, seed)]
        case {"families": names}:
            return f"the families {names}", [learn.split_families(samples, [name.strip() for name in names.split(",")])]
        case {"folds": count}:
            return f"every family in {count} folds", learn.family_folds(samples, count, seed)
    return "", []


def _size(configurations: list[int]) -> str:
    return f"{sum(configurations):,} distinct configurations of {counted(len(configurations), 'graph')}"


def _print_results(title: str, runs: dict[int, list[Result]], by_family: bool) -> None:
    console, pooled = Console(), [result for results in runs.values() for result in results]
    size = _size([result.configurations for result in next(iter(runs.values()))])
    seeds = f" for the first of {len(runs)} seeds" if len(runs) > 1 else ""
    console.print(plain(f"{title}: {size}{seeds}"), soft_wrap=True)
    groups = {"": pooled} | (learn.by_family(pooled) if by_family else {})
    for heading, prefix in ("All configurations", ""), ("Fastest quarter", "quarter_"):
        table = Table(heading, *_HEADINGS.values(), box=box.SIMPLE_HEAD)
        for column in table.columns[1:]:
            column.justify, column.no_wrap = "right", True
        for family, results in groups.items():
            for ranker, figures in learn.means(results).items():
                cells = [_cell(figures, prefix + metric) for metric in _HEADINGS]
                table.add_row(plain(f"{family}: {ranker}" if family else ranker), *cells)
        console.print(table)
    if len(runs) > 1:
        for ranker in [name for name in learn.means(pooled) if name != "random"]:
            taus = (_cell(learn.means(results)[ranker], "tau") for results in runs.values())
            console.print(plain(f"tau by seed, {ranker}: {', '.join(taus)}"), soft_wrap=True)


def _cell(figures: dict[str, float], metric: str) -> str:
    if math.isnan(figure := figures[metric]):
        return "-"
    return f"{figure:.2%}" if "top" in metric else f"{figure:.3f}"
