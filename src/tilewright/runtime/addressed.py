"""Calls by address, for a framework that has checked its tensors already and has threads of its own."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class OpenMP(NamedTuple):
    """The addresses of two functions of a library that is loaded."""

    parallel: int  # GOMP_parallel, which LLVM's and Intel's runtimes have too.
    thread_number: int  # omp_get_thread_num


class Addressed(NamedTuple):
    """A kernel at one value of each size."""

    output_shapes: Sequence[tuple[int, ...]]
    #: Takes the addresses of the dense inputs and then of the outputs, and how many threads OpenMP's team has.
    #: On a CUDA device, the addresses are multiples of 16, and the second argument is the stream.
    run: Callable[[Sequence[int], int], None]
