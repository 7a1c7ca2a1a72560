"""The model of a core's cycles, by which the rules choose tiles and the cost formula estimates them.

What each operation costs, in instructions, is `space.operations.operation_cost`, which GPUs share.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

CACHE_LINE = 64
PAGE_BYTES = 4096  # Addresses this far apart share their sets in a cache.


class Bounds(NamedTuple):
    """The cycles that one step of a register tile would take, if only this held the core up."""

    arithmetic: float
    loads: float
    stores: float
    latency: float
    issue: float
    fetch: float  # From L2.


class Overlap(NamedTuple):
    """How far a step's other bounds hide behind the largest."""

    power: float  # Of the norm that joins them. At infinity only the largest counts.
    loop_cycles: float
    exposed_loads: float  # The parts of these two bounds that are felt whatever the largest is.
    exposed_fetch: float

    def cycles(self, bounds: Bounds) -> float:
        power = self.power
        joined: float = max(bounds) if power == math.inf else sum(bound**power for bound in bounds) ** (1 / power)
        return joined + self.loop_cycles + self.exposed_loads * bounds.loads + self.exposed_fetch * bounds.fetch


@dataclass(frozen=True)
class Core:
    """What today's CPUs have in common. Sizes and widths come from the target."""

    cycles_per_second: float = 3e9
    ports: int = 2  # Vector operations, and also loads, that start in each cycle.
    issued: int = 5  # Instructions of any kind in each cycle.
    window: int = 200  # Instructions in flight.
    latency: int = 4  # Of one step of a reduction.
    loop_cycles: int = 6  # To enter and leave a loop.
    fold_cycles: int = 3  # To fold one vector's lanes, when several folds overlap.
    fold_latency: int = 8  # The same for one alone.
    gather_cycles: float = 0.7  # For each element that is loaded or stored alone.
    scatter_latency: float = 1.25  # To take one result out of its vector and store it.
    turn_cycles: float = 0.25  # For each element of a copy that transposes in squares.
    turn_slots: int = 5  # Loads, and as many operations, for one vector of a square that is turned in registers.
    index_division: int = 3  # Instructions for a quotient or remainder of indices.
    fork_cycles: int = 2500
    bytes_per_cycle: tuple[float, ...] = (24.0, 20.0, 8.0)  # Into L1 from L2, L2 from L3, and L3 from memory.
    crossing_bytes_per_cycle: float = 8.0  # From the core that wrote them to another.
    far_bytes_per_cycle: float = 10.0  # From L3 to a tile that waits for them.
    #: Before there are loops. Of tiles that are bound by arithmetic, it prefers the one with less traffic.
    choosing: Overlap = Overlap(power=math.inf, loop_cycles=0.2, exposed_loads=0.06, exposed_fetch=0.1)
    #: The same with vectors of a whole cache line, of which a core loads little more than one in each cycle.
    choosing_wide: Overlap = Overlap(power=6, loop_cycles=0.2, exposed_loads=0.06, exposed_fetch=0.05)
    wide_load: float = 1.7  # In the time of a narrower one. That of a broadcast too.
    wide_fetch_cycles: float = 2.0  # For one such vector from L2.
    #: Once loops and traffic are counted apart. The shipped ranker was trained on these figures.
    estimating: Overlap = Overlap(power=6, loop_cycles=0, exposed_loads=0.2, exposed_fetch=0)

    def load_slots(self, stride: int | None, lanes: int) -> float:
        """The cost of filling a vector from elements `stride` apart, in plain loads."""
        if stride in (0, 1) or lanes == 1:
            return 1
        return 5 if is_shuffled(stride) else self.gather_slots(lanes)

    def gather_slots(self, lanes: int) -> float:
        return lanes * self.gather_cycles * self.ports

    def step_cycles(self, vector_bytes: int, operations: float, loads: float, latency: float, fetched: float) -> float:
        """For choosing a tile, of whose vectors so many are `fetched` from L2."""
        if vector_bytes < CACHE_LINE:
            return self.choosing.cycles(self.bounds(operations, loads, latency, fetched=fetched * vector_bytes))
        bounds = self.bounds(operations, loads * self.wide_load, latency)
        return self.choosing_wide.cycles(bounds._replace(fetch=fetched * self.wide_fetch_cycles))

    def bounds(
        self, operations: float, loads: float, latency: float, stores: float = 0, issued: float = 0, fetched: float = 0
    ) -> Bounds:
        """For a step with so many instructions of each kind and in all, which has `fetched` bytes from L2."""
        fetch = fetched / self.bytes_per_cycle[0]
        return Bounds(operations / self.ports, loads / self.ports, stores, latency, issued / self.issued, fetch)


def is_shuffled(stride: int | None) -> bool:
    """Whether elements lie so close that whole vectors are loaded, and their lanes picked out."""
    return stride is not None and abs(stride) <= 4


CORE = Core()
