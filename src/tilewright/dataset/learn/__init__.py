"""Predictors of run time, trained on our data sets and on the files of TpuGraphs."""

from tilewright.dataset.learn.evaluation import Result, by_family, evaluate, means, summary
from tilewright.dataset.learn.graphs import ConfigurableGraph, Sample, merged
from tilewright.dataset.learn.predictor import Predictor, check_learner, train
from tilewright.dataset.learn.reading import read
from tilewright.dataset.learn.splits import Split, family_folds, split_configurations, split_families, split_graphs
from tilewright.dataset.learn.submission import predict, write_submission

__all__ = [
    "ConfigurableGraph",
    "Predictor",
    "Result",
    "Sample",
    "Split",
    "by_family",
    "check_learner",
    "evaluate",
    "family_folds",
    "means",
    "merged",
    "predict",
    "read",
    "split_configurations",
    "split_families",
    "split_graphs",
    "summary",
    "train",
    "write_submission",
]
