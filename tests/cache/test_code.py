"""Lists of tensors: what finds their code in the cache, and what must not."""

import numpy as np
import pytest

import tilewright as tw
from tilewright import te

X = np.arange(24, dtype=np.float32).reshape(4, 6)


def scaled(factor=2.0, rows=4, name="y"):
    x = te.placeholder((rows, 6), name="x")
    return [x, te.compute(x.shape, lambda i, j: factor * x[i, j], name=name)]


def test_an_equal_definition_is_not_compiled_again(compiles):
    first, second = tw.build(scaled()), tw.build(scaled())
    assert np.array_equal(second(X), 2 * X) and len(compiles) == 1
    for kind in ("llvm", "loops", "schedule", "dag"):
        assert second.source(kind) == first.source(kind)


def test_each_difference_is_seen(compiles):
    tw.build(scaled(0.0))
    assert np.signbit(tw.build(scaled(-0.0))(X)).all()
    assert list(tw.build(scaled(0.0, name="z")).run({"x": X})) == ["z"]
    assert tw.build(scaled(0.0), threads=3).target.threads == 3
    assert tw.build(scaled(0.0), target="llvm -assume-no-nan").target.assume_no_nan
    tw.build(scaled(0.0), "naive")
    assert len(compiles) == 6


def test_constants_are_never_taken_from_the_cache(compiles):
    def product(array):
        a, b = te.placeholder((4, 6), name="a"), te.placeholder((6, 16), name="b")
        return tw.build([a, b, a @ b], constants={b: array})(X)

    weights = np.ones((6, 16), np.float32)
    product(weights)
    weights[5, 15] = 7
    assert np.array_equal(product(weights), X @ weights) and len(compiles) == 1


def test_open_sizes_are_still_checked(compiles):
    def shifted():
        n = te.var("n")
        x, y = te.placeholder((n,), name="x"), te.placeholder((n + 1,), name="y")
        return tw.build([x, y, te.compute((n,), lambda i: x[i] + y[i + 1], name="z")], "naive")

    shifted()
    kernel = shifted()
    assert len(compiles) == 1
    assert np.array_equal(kernel(X[0, :5], X[1]), X[0, :5] + X[1, 1:])
    with pytest.raises(tw.CallError, match="'y'"):
        kernel(X[0], X[1])


def test_a_schedule_counts_by_its_steps(compiles):
    def split(tensors, factor):
        schedule = te.create_schedule(tensors)
        schedule[tensors[-1]].split(tensors[-1].op.axis[1], factor)
        return schedule

    for factor in (2, 3, 2):
        tensors = scaled()
        assert np.array_equal(tw.build(tensors, split(tensors, factor))(X), 2 * X)
    assert len(compiles) == 2
    with pytest.raises(tw.ScheduleError):
        tw.build(scaled(), split(scaled(5.0), 2))


def test_jit_sees_a_changed_function(compiles):
    for factor in (2, 3, 2):
        function = tw.jit(lambda x, factor=factor: x * factor)
        assert np.array_equal(function(X), factor * X)
    assert len(compiles) == 2


def test_damaged_code_is_built_again(folder, compiles):
    tw.build(scaled())
    [path] = folder.iterdir()
    damaged = bytearray(path.read_bytes())
    damaged[-200] ^= 1
    path.chmod(0o600)
    path.write_bytes(damaged)
    for _ in range(2):
        assert np.array_equal(tw.build(scaled())(X), 2 * X)
    assert len(compiles) == 2
