"""Predictions in the CSV form of the Kaggle competition on TpuGraphs."""

import csv
import io
import os
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from tilewright.dataset.learn.graphs import ConfigurableGraph
from tilewright.dataset.learn.predictor import Predictor, describe
from tilewright.errors import CallError
from tilewright.files import write_text

TILES_LISTED = 5


def predict(predictors: Sequence[Predictor], graphs: Sequence[ConfigurableGraph]) -> dict[str, list[int]]:
    """For each graph's ID, the numbers of its configurations, fastest first: five of a tile graph, all of a layout's.

    Where several predictors take a graph, their ranks are averaged.
    """
    identifiers = [graph.identifier() for graph in graphs]
    if repeated := [identifier for identifier, count in Counter(identifiers).items() if count > 1]:
        raise CallError(f"two graphs have the ID {repeated[0]}, and a submission has one row for each ID")
    for graph in graphs:
        if not any(predictor.takes(graph) for predictor in predictors):
            offered = "; ".join(map(str, predictors))
            raise CallError(f"{graph.name} is from {describe(graph)}, and there are only models for: {offered}")
    return {identifier: _order(predictors, graph) for identifier, graph in zip(identifiers, graphs, strict=True)}


def write_submission(path: str | os.PathLike[str], orders: Mapping[str, Sequence[int]]) -> None:
    """Write what `predict` gave as a CSV file with the columns ID and TopConfigs."""
    rows = [(identifier, ";".join(map(str, order))) for identifier, order in orders.items()]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([("ID", "TopConfigs"), *rows])
    write_text(path, text.getvalue())


def _order(predictors: Sequence[Predictor], graph: ConfigurableGraph) -> list[int]:
    scores = [predictor.scores(graph) for predictor in predictors if predictor.takes(graph)]
    ranks = np.sum([np.searchsorted(np.sort(each), each) for each in scores], axis=0)
    order: list[int] = np.argsort(ranks, kind="stable").tolist()
    return order[:TILES_LISTED] if graph.collection == "tile" else order
