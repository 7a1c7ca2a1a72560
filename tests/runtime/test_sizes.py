"""Calls of a kernel with open sizes. Its code only reports the sizes, so the runtime is tested by itself."""

import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from handwritten import artifact, load, store

import tilewright as tw
from tilewright.errors import SizeError, StorageError
from tilewright.ir import dtype as dt
from tilewright.ir import index
from tilewright.ir.expr import size_variable
from tilewright.ir.sizes import Requirement
from tilewright.loading import load_artifact
from tilewright.runtime import Artifact, Parameter

n, m = size_variable("n", least=0), size_variable("m", least=0)


def reporting(inputs, outputs=(), sizes=(n, m), **fields):
    """Its first output is its sizes. An input is a shape, or a size that it gives."""
    parameters = [Parameter("sizes", (len(sizes),), dt.INT64, "sizes")]
    parameters += [
        Parameter(name, each, dt.UINT8, "input")
        if isinstance(each, tuple)
        else Parameter(name, (), dt.INT64, "input", size=each)
        for name, each in zip("ABCD", inputs, strict=False)
    ]
    parameters += [Parameter("seen", (len(sizes),), dt.INT64, "output")]
    parameters += [Parameter(name, shape, dt.UINT8, "output") for name, shape in zip("XYZ", outputs, strict=False)]
    body = load("size", "p0", "i64") + store("size", f"p{len(inputs) + 1}", "i64")
    return load_artifact(replace(artifact(parameters, len(sizes), body), sizes=tuple(sizes), **fields))


def of(*shape):
    return np.zeros(shape, np.uint8)


def address(array):
    return array.ctypes.data


@pytest.mark.parametrize(
    ("declared", "given", "sizes"),
    [
        ([(n, 3, m)], [of(4, 3, 0)], [4, 0]),
        ([(n + m,), (2 * n + 1,)], [of(7), of(9)], [4, 3]),
        ([(n * m + n,), (n,)], [of(12), of(3)], [3, 3]),
        ([(n,), (n * m,), ((n + 1) * m,)], [of(0), of(0), of(5)], [0, 5]),
        ([(n // 2,), n, (m,)], [of(2), 5, of(1)], [5, 1]),
        ([n, m], [np.int32(2), np.array(3)], [2, 3]),
        ([(n, m)], [of(3, 5).T], [5, 3]),
    ],
)
def test_sizes_follow_from_the_arguments(declared, given, sizes, tmp_path):
    kernel = reporting(declared, [(index.maximum(n, m) + 1, n % 3)])
    kernel.save(tmp_path / "open.twk")
    for each in (
        kernel,
        tw.load(tmp_path / "open.twk"),
        load_artifact(Artifact.from_bytes(kernel.artifact.to_bytes())),
    ):
        seen, output = each(*given)
        assert seen.tolist() == sizes == list(each.sizes_for(given).values())
        assert output.shape == (max(sizes) + 1, sizes[0] % 3)


def test_an_output_or_the_caller_may_give_a_size():
    kernel, seen = reporting([(n,)], [(m,)]), np.zeros(2, np.int64)
    assert kernel(of(2), out=(seen, of(6)))[0].tolist() == [2, 6]
    with pytest.raises(tw.CallError, match="no input's shape gives 'm'; pass `out`"):
        kernel(of(2))
    kernel = reporting([(n, m // 2)])
    with pytest.raises(tw.CallError, match="no input's shape gives 'm'"):
        kernel(of(2, 2))
    bound = kernel.bind([of(1, 2)], [seen], sizes={"m": 5})
    assert bound.time(3) > 0
    assert seen.tolist() == [1, 5]
    with pytest.raises(tw.CallError, match="dimension 1 of input 'A' is 2, but must be 3"):
        kernel.bind([of(1, 2)], [seen], sizes={m: 6})


@pytest.mark.parametrize(
    ("given", "kind", "message"),
    [
        (
            (of(2, 3), of(5), of(7)),
            tw.CallError,
            r"dimension 0 of input 'C' is 7, but must be 8 .* 'n' is 2 \(from dim",
        ),
        ((of(2, 4), of(5), of(8)), tw.CallError, "dimension 1 of input 'A' is 4, but must be 3"),
        ((of(2), of(5), of(8)), tw.CallError, r"input 'A' must have shape \(n, 3\), not \(2,\)"),
        ((of(2, 3), [0], of(8)), tw.CallError, "input 'B' must be a NumPy array"),
        ((of(2, 3), np.zeros(5), of(8)), tw.CallError, "input 'B' must have dtype uint8"),
        ((of(2, 3), of(5)), tw.CallError, "takes 3 inputs"),
        (
            (of(6, 3), of(5), of(12)),
            SizeError,
            r"n is too great, since 'n' is 6 .* 'm' is 5 \(from dimension 0 of input 'B",
        ),
        ((of(6, 3), of(5), of(11)), tw.CallError, "dimension 0 of input 'C' is 11"),
    ],
)
def test_bad_shapes_are_named_and_leave_the_kernel_usable(given, kind, message):
    requirement = Requirement(index.less_equal(n, m), "n is too great")
    kernel = reporting([(n, 3), (m,), (n + m + 1,)], requirements=(requirement,))
    with pytest.raises(tw.CallError, match=message) as caught:
        kernel(*given)
    assert isinstance(caught.value, kind)
    assert bool(getattr(caught.value, "requirement", None)) == ("too great" in message)
    assert kernel(of(2, 3), of(5), of(8)).tolist() == [2, 5]


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ((-1, 1), r"'n' is -1 \(from input 'A'\), but must be at least 0"),
        ((2**70, 1), "sizes are limited to"),
        ((1.5, 1), "input 'A' takes a whole number"),
        ((2**40, 2**40), r"output 'X' would be too large.* \(from input 'B'\)"),
        ((0, 2**32), "would overflow 64 bits"),
        ((2**44, 1), r"not enough memory.* \(from input 'A'\)"),
        ((0, 2**24), "not enough memory"),
    ],
)
def test_impossible_sizes_are_refused(sizes, message):
    kernel = reporting([n, m], [(n, m)], workspace_bytes=m * m)
    with pytest.raises(tw.CallError, match=message) as caught:
        kernel(*sizes)
    assert isinstance(caught.value, tw.OutOfMemoryError) == ("memory" in message)
    assert kernel(2, 3)[1].shape == (2, 3)


def test_an_artifact_at_some_sizes_serves_no_others():
    fixed = reporting([n, m], [(n + m,)], workspace_bytes=n * m).artifact.at({n: 2, m: 3})
    assert (fixed.parameters[-1].shape, fixed.workspace_bytes) == ((5,), 6)
    with pytest.raises(SizeError):
        load_artifact(fixed)(3, 3)


@pytest.mark.parametrize("keep", [lambda x: x[5:].view(np.int8), memoryview, np.from_dlpack, lambda x: x.base])
def test_an_output_is_used_again_only_when_nothing_reaches_it(keep):
    kernel = reporting([n], [(n,)], sizes=[n])
    output = kernel(100_000)[1]
    first, kept = address(output), keep(output)
    del output
    other = kernel(100_001)[1]
    assert address(other) != first
    del kept
    decoy = of(125_064)  # It would take the memory, had that been freed.
    assert address(kernel(100_002)[1]) == first != address(decoy)


def test_memory_stays_flat_and_a_large_call_is_forgotten():
    kernel = reporting([n], [(n,)], sizes=[n], workspace_bytes=n)
    tracemalloc.start()
    try:
        kernel(50_000_000)
        assert tracemalloc.get_traced_memory()[0] > 100_000_000
        for size in range(100_000, 1_100_000, 1000):
            kernel(size)
        assert tracemalloc.get_traced_memory()[0] < 5_000_000
    finally:
        tracemalloc.stop()


def test_the_memory_of_a_large_call_is_kept_longer_once_such_calls_have_come_back():
    kernel, held = reporting([n], [(n,)], sizes=[n], workspace_bytes=n), []
    tracemalloc.start()
    try:
        for _ in range(2):
            for size in [10_000_000, *[100_000] * 200]:
                kernel(size)
            held.append(tracemalloc.get_traced_memory()[0] > 20_000_000)
    finally:
        tracemalloc.stop()
    assert held == [False, True]


def test_threads_never_share_an_output():
    kernel = reporting([n], [(n,)], sizes=[n])

    def work(mark):
        for size in range(200_000, 200_200):
            seen, output = kernel(size + mark)
            output[:] = mark
            assert seen[0] == size + mark
            assert (output == mark).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.parametrize(
    "damage",
    [
        {"workspace_bytes": {"row": 99}},
        {"workspace_bytes": {"row": -1}},
        {"workspace_bytes": "much"},
        {"sizes": []},
        {"sizes": [["n", 2**70, None], ["m", 0, None]]},
        {"requirements": [[{"row": 0}, "a size is no condition"]]},
        {"formulas": [["LOAD", [0], None]]},
        {"formulas": [["LT", [0, 1], None]]},
        {"formulas": [["MUL", [0], None]]},
        {"formulas": [["LINEAR", [0, 1], [[1, 1], 0]], *(["MUL", [k, k], None] for k in range(2, 60))]},
        {"formulas": [["MUL", [0, 1], None], *(["MUL", [k, k], None] for k in range(2, 60))]},
    ],
)
def test_a_hostile_header_is_refused(damage, tmp_path, monkeypatch):
    kernel = reporting([(n, m)], [(n + m,)])
    header = json.loads(json.dumps(kernel.artifact.describe())) | damage
    monkeypatch.setattr(Artifact, "describe", lambda self: header)
    kernel.save(tmp_path / "bad.twk")
    with pytest.raises(StorageError, match="does not describe a kernel"):
        tw.load(tmp_path / "bad.twk")
