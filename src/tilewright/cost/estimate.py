"""What is known about a schedule before it runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    seconds: float  # By a formula. Only the ratios between schedules of one task need to be right.
    features: tuple[float, ...]  # For the learned model. Their number is fixed for each kind of target.
