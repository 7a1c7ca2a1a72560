"""Checks one scheduled definition against the reference."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from random import Random

import numpy as np
from property.definitions import random_inputs
from property.guarded import run_guarded
from property.interpreter import TooLong, interpret

from tilewright.compiler import compile_function, lower_task
from tilewright.ir import Dag
from tilewright.ir import dtype as dt
from tilewright.reference import reference
from tilewright.target import resolve_target
from tilewright.task import Task


@cache
def host(vector_bytes=32):
    """This machine with three threads, and no rewrite that rounds. LLVM copes with any width of vector."""
    return replace(resolve_target("llvm"), threads=3, winograd=False, vector_bytes=vector_bytes)


def expected(tensors, inputs):
    outputs = reference(tensors, *inputs)
    return outputs if isinstance(outputs, tuple) else (outputs,)


def assert_same(outputs, wanted, what):
    for position, (actual, answer) in enumerate(zip(outputs, wanted, strict=True)):
        if actual.dtype.name in dt.HALVES:
            actual, answer = actual.astype(np.float32), answer.astype(np.float32)
        if not np.array_equal(actual, answer, equal_nan=actual.dtype.kind == "f"):
            np.testing.assert_array_equal(actual, answer, f"output {position} of {what}")


def check(tensors, schedule, constants=(), vector_bytes=32, seed=0, steps=200_000):
    """Run natively between guard pages, and in the interpreter for at most `steps`. Returns the loop IR."""
    task = Task(Dag(tensors), host(vector_bytes), frozenset(constants))
    function, inputs = lower_task(task, schedule), random_inputs(seed, tensors)
    wanted = expected(tensors, inputs)
    with suppress(TooLong), np.errstate(all="ignore"):
        assert_same(interpret(function, inputs, steps=steps), wanted, "the loop IR")
    assert_same(run_guarded(compile_function(function, task.target), inputs, Random(seed)), wanted, "the machine code")
    return function
