"""Spaces of schedules, and the search through them."""

from tilewright.cost.estimate import Estimate
from tilewright.cost.ranker import CostModel
from tilewright.search.automatic import (
    automatic_space,
    default_schedule,
    estimate,
    task_space,
)
from tilewright.search.points import Point
from tilewright.search.space import Choices, Rule, Space
from tilewright.search.tuner import TaskTuner

__all__ = [
    "Choices",
    "CostModel",
    "Estimate",
    "Point",
    "Rule",
    "Space",
    "TaskTuner",
    "automatic_space",
    "default_schedule",
    "estimate",
    "task_space",
]
