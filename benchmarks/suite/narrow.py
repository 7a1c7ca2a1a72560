"""Rows for models and formulas in fewer bits, at fixed shapes."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import zoo

import tilewright as tw
from suite.contest import tune
from suite.findings import Effort, Finding
from suite.libraries import onnx_runtime, openvino
from suite.sessions import ONNX_RUNTIME, session
from suite.streams import Feeds, Server, server_of
from suite.turns import race
from tilewright import te

FLOAT32 = "our float32"
ERROR_SEEDS = range(100, 108)  # Calibration saw others.
WRONG = 2  # times the peer's error


def int8_model(name: str, effort: Effort) -> list[Finding]:
    path, feeds = zoo.path(f"{name}-int8"), zoo.feeds(name)
    ours, theirs = _ours(path, name, effort), session(path)
    calls = {who: partial(server, feeds) for who, server in ours.items()}
    peer = onnx_runtime("all optimisations", path, feeds)  # It holds the buffers that its call writes to.
    timed = race({ONNX_RUNTIME: peer.call, **calls}, effort.choose(11, 3))
    servers = {ONNX_RUNTIME: lambda feeds: theirs.run(None, feeds)[0], **ours}
    return [Finding("a request", ONNX_RUNTIME, timed.samples, timed.busy_cores), _errors(name, servers, ONNX_RUNTIME)]


def float16_model(name: str, effort: Effort) -> list[Finding]:
    path, untuned = zoo.path(f"{name}-float16"), Effort(effort.quick, 0, effort.records)
    servers = {FLOAT32: _ours(zoo.path(name), name, untuned)["untuned"], **_ours(path, name, untuned)}
    return [_speed(servers, zoo.feeds(name), FLOAT32, effort)]


def bfloat16_precision(name: str, effort: Effort) -> list[Finding]:
    """OpenVINO computes in bfloat16 by default, on a CPU that has instructions for it."""
    path = zoo.path(name)
    theirs = openvino(path, feeds := zoo.feeds(name), precision=None)

    def by_openvino(given: Feeds) -> np.ndarray:
        for key, array in given.items():
            feeds[key][...] = array  # It reads these in place.
        return theirs.call()[0]

    servers = {"OpenVINO": by_openvino, **_ours(path, name, effort, precision="bfloat16")}
    return [_speed(servers, zoo.feeds(name), "OpenVINO", effort), _errors(name, servers, "OpenVINO")]


def product(dtype: str, size: int, effort: Effort) -> list[Finding]:
    """The formula that a user would write, with constant weights. Small whole numbers are exact in every type."""
    x, weights = np.random.default_rng(0).integers(-8, 8, (2, size, size))
    expected, calls = x.astype(np.float64) @ weights, {}
    for who, each in {FLOAT32: "float32", "untuned": dtype}.items():
        a, b = (te.placeholder((size, size), each, name) for name in "ab")
        given = x.astype(a.dtype.numpy)
        kernel = tw.build([a, b, _product(a, b)], "default", constants={b: weights.astype(b.dtype.numpy)})
        calls[who] = partial(kernel, given, out=(found := kernel(given)))
        np.testing.assert_array_equal(found, expected)
    timed = race(calls, effort.choose(11, 3))
    return [Finding("a call", FLOAT32, timed.samples, timed.busy_cores)]


def _product(a: te.Tensor, b: te.Tensor) -> te.Tensor:
    k, wide = te.reduce_axis((0, a.shape[1])), "float32" if a.dtype.is_float else "int32"
    return te.compute(a.shape, lambda i, j: te.sum(a[i, k].astype(wide) * b[k, j].astype(wide), axis=k))


def _ours(path: Path, name: str, effort: Effort, **options: str) -> dict[str, Server]:
    model = partial(tw.load_onnx, path, zoo.SHAPES[name])
    servers = {"untuned": server_of(tw.build(model(), schedule="default", **options))}
    if effort.seconds:
        servers["tuned"] = server_of(tune(model(), effort.seconds, effort.records, **options).kernel)
    return servers


def _speed(servers: Mapping[str, Server], feeds: Feeds, peer: str, effort: Effort) -> Finding:
    timed = race({who: partial(server, feeds) for who, server in servers.items()}, effort.choose(11, 3))
    return Finding("a request", peer, timed.samples, timed.busy_cores)


def _errors(name: str, servers: Mapping[str, Server], peer: str) -> Finding:
    exact, requests = session(zoo.path(name)), [zoo.feeds(name, seed) for seed in ERROR_SEEDS]
    answers = {who: lambda n, server=server: server(requests[n]) for who, server in servers.items()}
    return errors([exact.run(None, feeds)[0] for feeds in requests], answers, peer)


def errors(expected: list[np.ndarray], answers: Mapping[str, Callable[[int], np.ndarray]], peer: str) -> Finding:
    """Rounding leaves no one right answer, so each is held against the float32 model's."""
    samples = {
        who: [float(np.linalg.norm(answer(n) - exact) / np.linalg.norm(exact)) for n, exact in enumerate(expected)]
        for who, answer in answers.items()
    }
    found = Finding("error against float32", peer, samples, unit="error")
    if wrong := [who for who in found.ours if not found.median(who) <= WRONG * found.median(peer) + 1e-2]:
        raise AssertionError(f"{wrong[0]} is off by {found.median(wrong[0]):.2g}, and {peer} {found.median(peer):.2g}")
    return found
