"""Spaces of schedules, and the search through them."""

from tilewright.cost.ranker import CostModel
from tilewright.search.automatic import (
    automatic_space,
    default_schedule,
    estimate,
    task_space,
)
from tilewright.search.points import Point
from tilewright.search.tuner import TaskTuner
from tilewright.space import Choices, Estimate, Rule, Space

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
