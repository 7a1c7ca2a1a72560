"""Scores a predictor beside the baselines, graph by graph."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.dataset.learn.graphs import Sample
from tilewright.dataset.learn.metrics import Metrics, average, metrics
from tilewright.dataset.learn.predictor import Predictor
from tilewright.errors import CallError


@dataclass(frozen=True)
class Result:
    """How well each ranker ordered the configurations of one graph."""

    graph: str
    family: str
    configurations: int
    metrics: dict[str, Metrics]  # By ranker: a learner, "formula" or "random".


def evaluate(predictors: Sequence[Predictor], samples: Iterable[Sample]) -> list[Result]:
    """Score `predictors` on each sample's graph, beside the cost formula and a random order. `means` averages these.

    The figures for "random" are the exact mean over all orders, which equal scores give.
    """
    if len({predictor.learner for predictor in predictors}) < len(predictors):
        raise CallError("results are named by learner, so evaluate two predictors of one learner in turn")
    results = []
    for sample in samples:
        graph, rows = sample.graph, sample.rows
        scores = {predictor.learner: predictor.scores(graph, rows) for predictor in predictors}
        if (formula := graph.formula(rows)) is not None:
            scores["formula"] = formula
        scores["random"] = np.zeros(len(rows))
        measured = {ranker: metrics(each, sample.times) for ranker, each in scores.items()}
        results.append(Result(graph.name, graph.family, len(rows), measured))
    return results


def means(results: Sequence[Result]) -> dict[str, Metrics]:
    """Each ranker's metrics, averaged over the graphs, as in `means(results)["trees"]["tau"]`."""
    by_ranker = defaultdict(list)
    for result in results:
        for ranker, figures in result.metrics.items():
            by_ranker[ranker].append(figures)
    return {ranker: average(figures) for ranker, figures in by_ranker.items()}


def by_family(results: Sequence[Result]) -> dict[str, list[Result]]:
    families = sorted({result.family for result in results})
    return {family: [result for result in results if result.family == family] for family in families}


def summary(runs: dict[int, list[Result]]) -> dict[str, Any]:
    """The results of each seed, and their means overall and by family, for `json.dumps`. Undefined figures are None."""
    pooled = [result for results in runs.values() for result in results]
    return {
        "mean": _plain(means(pooled)),
        "families": {name: _plain(means(results)) for name, results in by_family(pooled).items()},
        "runs": [
            {
                "seed": seed,
                "mean": _plain(means(results)),
                "graphs": [vars(result) | {"metrics": _plain(result.metrics)} for result in results],
            }
            for seed, results in runs.items()
        ],
    }


def _plain(rankers: dict[str, Metrics]) -> dict[str, dict[str, float | None]]:
    return {
        ranker: {metric: None if math.isnan(figure) else figure for metric, figure in figures.items()}
        for ranker, figures in rankers.items()
    }
