"""What is known about a schedule before it runs."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Estimate:
    seconds: float  # By a formula. Only the ratios between schedules of one task need to be right.
    features: tuple[float, ...]  # For the online model. Their number is fixed for each kind of target.
    #: On a CPU, a row of `cost.features.NEST_FEATURES` for each loop nest, slowest first: what a trained ranker reads.
    nests: np.ndarray | None = field(default=None, compare=False, repr=False)
