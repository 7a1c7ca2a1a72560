"""What today's CPUs have in common, in cycles. Sizes and widths come from the target."""

PORTS = 2  # Vector operations, and also loads, that start in each cycle.
LATENCY = 4  # Of one step of a reduction.
ISSUED = 5  # Instructions of any kind in each cycle.
WINDOW = 200  # Instructions in flight.
GATHER_CYCLES = 0.7  # For each element that is loaded or stored alone.
CYCLES_PER_SECOND = 3e9
BYTES_PER_CYCLE = (24.0, 20.0, 8.0)  # Into one core's L1 from L2, its L2 from L3, and L3 from memory.
CROSSING_BYTES_PER_CYCLE = 8.0  # From the core that wrote them to another.
FORK_CYCLES = 2500
PAGE_BYTES = 4096  # Addresses this far apart share their sets in a cache.


def load_slots(stride: int | None, lanes: int) -> float:
    """The cost of filling a vector from elements `stride` apart, in plain loads."""
    if stride in (0, 1) or lanes == 1:
        return 1
    return 5 if stride is not None and abs(stride) <= 4 else lanes * GATHER_CYCLES * PORTS
