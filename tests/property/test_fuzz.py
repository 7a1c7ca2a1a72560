"""A few of the fuzzer's cases, and proof that its checks can fail."""

from random import Random

import numpy as np
import pytest
from property.checking import host
from property.fuzz import run_case
from property.guarded import run_guarded
from property.interpreter import interpret

from tilewright.compiler import compile_function
from tilewright.ir import ZERO, const
from tilewright.ir import dtype as dt
from tilewright.ir.expr import variable
from tilewright.lower.loops import Allocate, Buffer, For, Function, store


@pytest.mark.parametrize("first", range(0, 150, 10))
def test_random_schedules_keep_the_meaning(first):
    for seed in range(first, first + 10):
        run_case(seed)


A, B, T = (Buffer(name, dt.FLOAT32, (4,)) for name in "ABT")
i = variable("i", bounds=(0, 3))


def function(*body):
    return Function(((A, "input"), (B, "output")), (), body)


def each(*body, kind="serial", count=4):
    return For(i, const(count), body, kind)


@pytest.mark.parametrize(
    ("faulty", "complaint"),
    [
        (function(each(store(B, i, A.read(i + 1)))), r"read of A\[4\] is outside"),
        (function(Allocate(T), each(store(T, i - 1, A.read(i)))), r"write of T\[-1\] is outside"),
        (function(Allocate(T), each(store(B, i, A.read(i) + T.read(i)))), r"B\[0\] .* uninitialised"),
        (function(each(store(B, i, A.read(i)), count=3)), r"B\[3\] is unwritten"),
        (function(each(store(B, i % 4, A.read(ZERO)), count=5)), "promised"),
        (function(each(store(B, i // 2, A.read(i)), kind="parallel")), "two parallel iterations"),
        (function(each(store(B, i // 2, A.read(i)), kind="vectorize")), "two lanes"),
    ],
)
def test_the_interpreter_objects(faulty, complaint):
    with pytest.raises(AssertionError, match=complaint):
        interpret(faulty, [np.ones(4, np.float32)])


def test_canaries_catch_a_stray_write():
    artifact = compile_function(function(each(store(B, i + 1, A.read(i)))), host())
    at_start = Random()
    at_start.random = lambda: 1.0
    with pytest.raises(AssertionError, match="wrote beside B"):
        run_guarded(artifact, [np.ones(4, np.float32)], at_start)


def test_a_masked_load_that_is_then_narrowed_stays_inside_its_buffer():
    assert run_case(30355, ["open"]) > 0
