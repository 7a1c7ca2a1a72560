"""What is known about a schedule before it runs."""

from dataclasses import dataclass, field

import numpy as np

CACHES = ("l1", "l2", "l3")
TRAFFIC = ("missed", "scattered", "written", "hinted")
_INSTRUCTIONS = (
    *("cycles", "arithmetic", "loads", "stores", "latency", "issue", "loops", "results", "indices", "spills"),
    *("broadcasts", "shuffled", "gathered", "scattered", "split_loads", "split_stores"),
    *("masked_loads", "masked_stores", "tests", "tails"),
)
# Those of a nest's features that `FEATURES` sums up. Stored networks depend on this list.
SUMMED_UP = (
    *("share", "forks", "parallel_forks", "over_ideal"),
    *(f"{kind}_share" for kind in _INSTRUCTIONS),
    *(f"{cache}_{kind}_share" for kind in TRAFFIC for cache in CACHES),
    *("crossing_share", "fork_share"),
    *("reduces", "lanes_reduce", "lanes_used", "side_by_side", "partial_vectors", "at_border"),
    *("accumulators", "vectors", "rows", "live", "hoisted", "chains", "overlap", "unrolled_steps"),
    *("operations", "tile_size", "code_size", "loop_size", "trips", "result_size", "rounds", "repeats"),
    *("busy", "blocks", "block_forks", "attached", "visit_size", "hints", "hint_reach"),
    *("step_l1", "loop_l1", "outer_l1", "outer_l2", "block_l2", "call_l2", "call_l3", "own_l2", "buffer_l1"),
    *("crowding", "streams", "shortest_run", "written_run", "widest_step", "pitches"),
)
# What a trained ranker reads of each loop nest. It finds them by name.
NEST_FEATURES = (
    *SUMMED_UP,
    *("slides", "warm_up", "lane_bytes", "instruction", "nests", "nest_work"),
    *("vector_bytes", "registers", "threads", "l2_over_l1", "l3_over_l2"),  # Of the machine.
)
# Those of `Estimate.features` where there are nests: the slowest nest's, and the means over all nests by their shares.
FEATURES = ("cycles", *(f"{which}_{name}" for which in ("slowest", "mean") for name in SUMMED_UP))


@dataclass(frozen=True)
class Estimate:
    seconds: float  # By a formula. Only the ratios between schedules of one task need to be right.
    features: tuple[float, ...]  # For the online model. Their number is fixed for each kind of target.
    #: On a CPU, a row of `NEST_FEATURES` for each loop nest, slowest first: what a trained ranker reads.
    nests: np.ndarray | None = field(default=None, compare=False, repr=False)
