import itertools
import math
import random

import pytest

import tilewright as tw
from tilewright import ops, te
from tilewright.ir import Axis, Dag, Facts, arith, const, index, substitute, typical, within
from tilewright.ir.checks import index_checks
from tilewright.ir.expr import size_variable
from tilewright.ir.ranges import doubtful_subscripts
from tilewright.ir.reach import highest, largest, lowest
from tilewright.ir.sizes import expecting, presumed, requirements, with_sizes

n, m = te.size_var("n"), te.size_var("m")


def at(value, numbers):
    return substitute(value, {variable: const(number) for variable, number in numbers.items()}).value


def opened(*tensors, batches=()):
    dag = Dag(tensors)
    return with_sizes(dag, presumed(dag, batches))


def test_two_ways_to_write_a_size_are_one_expression():
    assert (n + 2) * (m * 3) is 3 * m * n + 6 * m
    assert (n + m) * (n - m) is n * n - m * m
    assert index.exact_quotient(n * n - m * m, n + m) is n - m
    assert index.exact_quotient(384 * n * m, 32 * m) is 12 * n
    assert index.exact_quotient(n * m + 1, m) is None
    assert index.exact_quotient(n * m, 2 * m) is None


def test_a_product_of_very_many_sums_is_refused():
    with pytest.raises(tw.DefinitionError, match="terms"):
        index.product(te.var(f"n{count}") + 1 for count in range(20))


def test_a_fused_loop_runs_through_memory_in_order():
    fused = Axis("fused", 5 * n * m).var
    rows, columns = index.promised_positive(n), index.promised_positive(m)
    place = [fused // columns // rows, fused // columns % rows, fused % columns]
    assert (place[0] * n + place[1]) * m + place[2] is fused
    assert all(Facts().prove(within(each, size)) for each, size in zip(place, (5, n, m), strict=True))


def test_a_remainder_by_a_size_that_may_be_zero_is_not_rejoined():
    i = Axis("i", 9).var
    assert at(i // n * n + i % n, {i: 7, n: 0}) == 0


def random_index(rng, leaves, depth):
    if not depth:
        return rng.choice(leaves)
    a, b = random_index(rng, leaves, depth - 1), random_index(rng, leaves, rng.randrange(depth))
    number, size = rng.randint(1, 4), rng.choice([n, m, n * m, n + 1, m - 1])
    options = [a + b, a - b, a * number, a - number, a // number, a % number, a * size, a // size, a % size]
    return rng.choice([*options, index.minimum(a, b), index.maximum(a, b)])


def test_no_bound_or_proof_is_wrong_at_any_small_size():
    rng, proofs = random.Random(0), 0
    for _ in range(150):
        extents = [rng.choice([n, m, n * m, (n + 1) // 2, m - 1, n + m]) for _ in range(2)]
        i, j = (Axis(name, extent).var for name, extent in zip("ij", extents, strict=True))
        value, guard = random_index(rng, [i, j, n, m], 2), random_index(rng, [i, j], 1) < rng.choice([n, m, n * m])
        facts, first, last = Facts().assuming([guard]), lowest(value), highest(value)
        claims = [claim for claim in (value >= 0, value < n, value < m, value < n * m) if facts.prove(claim)]
        proofs += sum(not claim.is_const for claim in claims)
        for sizes in ({n: a, m: b} for a, b in itertools.product(range(4), repeat=2)):
            ends = [None if end is None else at(end, sizes) for end in (first, last)]
            for steps in itertools.product(*(range(at(extent, sizes)) for extent in extents)):
                point = sizes | dict(zip((i, j), steps, strict=True))
                actual = at(value, point)
                assert (first is None or ends[0] <= actual) and (last is None or actual <= ends[1]), (value, point)
                assert actual <= largest(value), (value, point)
                assert not at(guard, point) or all(at(claim, point) for claim in claims), (claims, guard, point)
    assert proofs > 30


def test_the_reads_of_strided_windows_need_no_check():
    x = te.placeholder((n,))
    for _ in range(3):
        tap = te.reduce_axis((0, 3))
        x = te.compute(((x.shape[0] - 3) // 2 + 1,), lambda i, x=x, tap=tap: te.sum(x[2 * i + tap], axis=tap))
        assert not doubtful_subscripts(x.op)


def test_the_least_size_is_the_first_that_makes_no_tensor_negative():
    length = te.var("length")
    x = te.placeholder((length,))
    dag = opened(x, te.compute(((length - 10) // 5 - 2,), lambda i: x[i]))
    assert dag.sizes[0].lo == 20
    assert not requirements(dag)


def test_a_read_that_sizes_alone_decide_is_a_requirement_and_no_check():
    x, y = te.placeholder((m,), name="x"), te.placeholder((n,))
    dag = Dag([x, y, te.compute((n,), lambda i: x[i + 2] + y[i], name="shifted")])
    [(condition, reason)] = [each[:2] for each in requirements(dag) if "outside" in each.reason]
    assert "'shifted'" in reason and "'x'" in reason
    assert [at(condition, {n: a, m: b}) for a, b in [(3, 5), (3, 4), (0, 0)]] == [True, False, True]
    assert index_checks(dag) is None


def test_sizes_are_presumed_large_and_batches_small():
    x = te.placeholder((n, m, 64))
    dag = opened(x, ops.softmax(x), batches=[n])
    assert [typical(size) for size in dag.sizes] == [2, 8192]


def test_typical_sizes_are_stored_and_tell_tasks_apart():
    x = te.placeholder((m, n))
    dag = opened(x, ops.reshape(x, (m * n,)))
    other = with_sizes(dag, expecting(dag, {dag.sizes[0]: 7}))
    restored = Dag.from_json(other.to_json())
    assert [(size.lo, typical(size)) for size in restored.sizes] == [(0, 7), (0, 1024)]
    assert restored.structural_hash == other.structural_hash != dag.structural_hash
    assert other.family_hash == dag.family_hash


def test_nothing_is_proved_of_data_that_may_wrap_around():
    for dtype, may_wrap in (("int32", False), ("int64", True)):
        data = te.placeholder((1,), dtype)
        place = index.minimum(4 * index.maximum(arith.cast(n.dtype, data[0]), 0), n)
        assert Facts().prove(place >= 0) != may_wrap


def test_a_proof_takes_no_bound_from_a_multiple_that_would_wrap():
    n = size_variable("n", least=2)
    far, middle, near, tile = (Axis("i", extent).var for extent in (n, 64, 256, n))
    start = far * 2**32 + middle * 2**26 + near * 8
    assert (
        Facts().assuming([start < n, n < start + 8]).upper(far * 2**29 + middle * 2**23 + near - tile * 4) == math.inf
    )
