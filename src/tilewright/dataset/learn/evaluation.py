"""Scores a predictor beside the baselines, graph by graph."""

import math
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
    graph: str
    family: str
    configurations: int
    metrics: dict[str, Metrics]  # By ranker: a learner, "formula" or "random".


def evaluate(predictors: Sequence[Predictor], samples: Iterable[Sample]) -> list[Result]:
    """One result for each graph. "random" is the exact mean over all orders, which equal scores give."""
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
    """Each ranker's metrics, averaged over the graphs."""
    rankers = dict.fromkeys(ranker for result in results for ranker in result.metrics)
    return {ranker: average(x.metrics[ranker] for x in results if ranker in x.metrics) for ranker in rankers}


def summary(runs: dict[int, list[Result]]) -> dict[str, Any]:
    """The results of each seed, and their means overall and by family, for `json.dumps`. Undefined figures are None."""
    pooled = [result for results in runs.values() for result in results]
    families = {name: [x for x in pooled if x.family == name] for name in sorted({x.family for x in pooled})}
    return {
        "mean": _plain(means(pooled)),
        "families": {name: _plain(means(results)) for name, results in families.items()},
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
        ranker: {name: None if math.isnan(x) else x for name, x in each.items()} for ranker, each in rankers.items()
    }
