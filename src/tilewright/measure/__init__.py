"""Compiling, checking and timing candidates, in worker processes that may crash without harm."""

from tilewright.measure.bench import Bench
from tilewright.measure.ceilings import Ceilings, measure_ceilings
from tilewright.measure.inputs import Conditions, sample_inputs
from tilewright.measure.measurer import Measurer
from tilewright.measure.pool import LocalWorkers, Workers
from tilewright.measure.stopwatch import Stopwatch
from tilewright.measure.timing import time_interleaved, time_kernels

__all__ = [
    "Bench",
    "Ceilings",
    "Conditions",
    "LocalWorkers",
    "Measurer",
    "Stopwatch",
    "Workers",
    "measure_ceilings",
    "sample_inputs",
    "time_interleaved",
    "time_kernels",
]
