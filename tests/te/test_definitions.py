"""What the language accepts, the types that it gives, and how it refuses the rest."""

import numpy as np
import pytest

from tilewright import te
from tilewright.errors import DefinitionError
from tilewright.ir import Dag

A, M = te.placeholder((8,), name="A"), te.placeholder((8, 8), name="M")
INDICES = te.placeholder((8,), "int32", name="indices")
EMPTY = te.placeholder((0,))
K = te.reduce_axis((0, 8), "k")


def vector(formula, size=8):
    return te.compute((size,), formula, name="out")


def checked(formula, size=8):
    return Dag([A, M, INDICES, vector(formula, size)])


def recurrence(step):
    state = te.placeholder((8,), name="state")
    return Dag([A, te.scan(vector(lambda t: A[0], 1), vector(lambda t: step(state, t)), state)])


REFUSALS = {
    r"A\[i \+ 1\]` out of range: index 0 is 8 at i = 7": lambda: checked(lambda i: A[i + 1]),
    "index 0 is -1 at i = 0": lambda: checked(lambda i: A[i - 1]),
    "Negative indices do not wrap": lambda: checked(lambda i: A[-1]),
    "index 1 is 14": lambda: checked(lambda i: te.sum(M[i, i + K], axis=K)),
    "index 0 is 8 at i = 6": lambda: checked(lambda i: te.if_then_else(i < 7, A[i + 2], 0.0)),
    "has no elements": lambda: Dag([EMPTY, INDICES, vector(lambda i: EMPTY[INDICES[i]])]),
    "ends before it starts": lambda: te.reduce_axis((5, 3)),
    "must be a pair": lambda: te.reduce_axis(8),
    "must be integers": lambda: te.reduce_axis((0, 2.5)),
    "a size is a whole number": lambda: te.placeholder((4, -1)),
    r"limit of 2\*\*48": lambda: te.placeholder((2**30, 2**30)),
    "the limit is 32": lambda: te.placeholder((1,) * 33),
    "unsupported dtype 'complex64'": lambda: te.placeholder((1,), np.complex64),
    "takes 2 indices": lambda: vector(lambda i, j: A[i]),
    "read with 1 indices": lambda: vector(lambda i: M[i] + 1),
    "read with a slice": lambda: vector(lambda i: A[:i]),
    "an index is an integer": lambda: vector(lambda i: A[A[i]]),
    "returns nothing": lambda: vector(lambda i: None),
    "no truth value": lambda: vector(lambda i: A[i] if A[i] > 0 else 0),
    "must be bool": lambda: vector(lambda i: te.if_then_else(A[i], 1, 0)),
    "divides integers": lambda: vector(lambda i: A[i / 2]),
    "need integers": lambda: vector(lambda i: A[i] % 2),
    "through te.placeholder": lambda: vector(lambda i: A[i] + np.ones(8)),
    "whole body": lambda: vector(lambda i: te.sum(A[K], axis=K) + 1),
    "not one of its indices": lambda: vector(lambda i: A[K]),
    "made by te.reduce_axis": lambda: vector(lambda i: te.sum(A[i], axis=i)),
    "only its own arguments": lambda: vector(lambda i: te.comm_reducer(lambda a, b: a + A[0], lambda _: 0)(A[K], K)),
    "cannot broadcast": lambda: A + te.placeholder((7,)),
    "only earlier rows": lambda: recurrence(lambda state, t: state[t] + 1),
    "out of range: index 0 is -1 at t = 1": lambda: recurrence(lambda state, t: state[t - 2]),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises(DefinitionError, match=message):
        REFUSALS[message]()


def test_reads_that_a_condition_or_a_range_keeps_inside_are_accepted():
    def prefix(i):
        k = te.reduce_axis((0, i + 1))
        return te.sum(A[i - k], axis=k)

    for formula in [
        lambda i: te.if_then_else(i < 7, A[i + 1], 0.0),
        lambda i: te.if_then_else(te.any(i == 0, i == 7), 0.0, A[i - 1] + A[i + 1]),
        lambda i: te.all(i > 0, A[i - 1] > 0),
        lambda i: te.sum(A[i + K], axis=K, where=i + K < 8),
        lambda i: A[INDICES[i]],
        prefix,
    ]:
        assert checked(formula).outputs[0].shape == (8,)
    assert checked(lambda i: A[i + 99], size=0).flops == 0
    assert recurrence(lambda state, t: state[t - 1] + A[t]).outputs[0].shape == (8,)


def test_only_reducers_known_to_commute_may_be_reordered():
    def reducer(combine, start, **promise):
        return vector(lambda i: te.comm_reducer(combine, lambda _: start, **promise)(A[K], K)).op.reducer

    assert reducer(lambda a, b: b + a, 0).reorderable and reducer(te.max, 3).reorderable
    assert not reducer(lambda a, b: a - b, 0).reorderable and not reducer(lambda a, b: a + b, 1).reorderable
    assert reducer(lambda a, b: a + b + a * b, 0, commutative=True).reorderable
