"""Checks one scheduled definition against the reference."""

from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import compress
from random import Random
from unittest import mock

import numpy as np
from property.definitions import random_inputs
from property.guarded import run_guarded
from property.interpreter import TooLong, interpret

from tilewright.compiler import compile_function, lower_task
from tilewright.errors import CallError
from tilewright.ir import Dag, Op
from tilewright.ir import dtype as dt
from tilewright.ir.checks import index_checks
from tilewright.loading import load_artifact
from tilewright.lower import long_sums
from tilewright.program import Program, ProgramSchedule, compile_program
from tilewright.reference import formula, reference
from tilewright.target import resolve_target
from tilewright.task import Task


@cache
def host(vector_bytes=32, may_round=False):
    """This machine with three threads. LLVM copes with any width of vector."""
    return replace(resolve_target("llvm"), threads=3, winograd=may_round, vector_bytes=vector_bytes)


def short_blocks():
    """Lowering then treats the sums of small cases as it does long ones."""
    return mock.patch.multiple(long_sums, TERMS_IN_A_ROW=5, BLOCKS_IN_A_ROW=3, _LONGEST_PLANNED=40)


def expected(tensors, inputs):
    """What a task gives: it clamps a bad index, which only a whole program reports."""
    return as_tuple(reference(tensors, *inputs, check_indices=False))


def as_tuple(outputs):
    return outputs if isinstance(outputs, tuple) else (outputs,)


def assert_same(outputs, wanted, what, tolerance=0.0):
    for position, (actual, answer) in enumerate(zip(outputs, wanted, strict=True)):
        if dt.parse(actual.dtype).is_narrow_float:
            actual, answer = actual.astype(np.float32), answer.astype(np.float32)
        if tolerance:
            allowed = tolerance * abs(answer[np.isfinite(answer)]).max(initial=1)
            np.testing.assert_allclose(actual, answer, 0, allowed, err_msg=f"output {position} of {what}", strict=True)
        elif not np.array_equal(actual, answer, equal_nan=actual.dtype.kind == "f"):
            np.testing.assert_array_equal(actual, answer, f"output {position} of {what}")


def check(tensors, schedule, constants=(), vector_bytes=32, seed=0, steps=200_000):
    """Run natively between guard pages, and in the interpreter for at most `steps`. Returns the loop IR."""
    task = Task(Dag(tensors), host(vector_bytes), frozenset(constants))
    function, inputs = lower_task(task, schedule), random_inputs(seed, tensors)
    wanted = expected(tensors, inputs)
    with suppress(TooLong), np.errstate(all="ignore"):
        assert_same(interpret(function, inputs, steps=steps), wanted, "the loop IR")
    assert_same(run_guarded(compile_function(function, task.target), inputs, Random(seed)), wanted, "the machine code")
    if index_checks(task.dag):
        check_reported_indices(task, schedule, inputs, wanted)
    return function


def check_reported_indices(task, schedule, inputs, wanted):
    """A call fails exactly where the reference does; and if neither does, no bad read can have mattered."""
    program = ProgramSchedule(Program(task.dag, task.constants, ()), [schedule])
    is_fixed = [tensor in task.constant_tensors for tensor in task.dag.inputs]
    kernel = load_artifact(compile_program(program, task.target), list(compress(inputs, is_fixed)))
    outputs = unless_refused(kernel, *(x for x, fixed in zip(inputs, is_fixed, strict=True) if not fixed))
    assert (outputs is None) == (unless_refused(reference, task.dag.arguments, *inputs) is None)
    if outputs is not None:
        assert_same(as_tuple(outputs), wanted, "the checked kernel")
        with mock.patch.object(formula, "_apply", partial(_misreading, formula._apply)):
            assert_same(expected(task.dag.arguments, inputs), wanted, "a reference that misreads out of range")


def unless_refused(function, *arguments):
    try:
        return function(*arguments)
    except CallError as error:
        assert "at the index" in str(error)
        return None


def _misreading(apply, node, args, read):
    value = np.asarray(apply(node, args, read))
    for subscript, size in zip(args, node.value.shape, strict=True) if node.op is Op.LOAD else ():
        value = np.where((subscript < 0) | (subscript >= size), (value != 1).astype(value.dtype), value)
    return value
