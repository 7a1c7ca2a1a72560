"""Rows that send a model requests of many sizes, and build it once."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from random import Random

import numpy as np
import psutil
import zoo

import tilewright as tw
from suite.case import check
from suite.contest import tune
from suite.findings import Effort, Finding
from suite.sessions import ONNX_RUNTIME, session
from suite.turns import in_silence, race

Feeds = dict[str, np.ndarray]
Server = Callable[[Feeds], np.ndarray]  # gives the first output


@dataclass(frozen=True)
class Traffic:
    model: str
    ranges: Sequence[range]  # of each of the arguments of `feeds`
    feeds: Callable[..., Feeds]
    requests: int  # in a round
    typical: Mapping[str, list[int]] | None = None  # the sizes to tune for, if it is tuned

    def sizes(self, count: int) -> list[tuple[int, ...]]:
        """Drawn evenly from the ranges, and all different."""
        rng, drawn = Random(0), {}
        while len(drawn) < count:
            drawn[tuple(map(rng.choice, self.ranges))] = None
        return list(drawn)


def texts(batch: int, length: int) -> Feeds:
    """The first text fills the length, and the others are padded to it."""
    rng = np.random.default_rng([batch, length])
    lengths = np.append(length, rng.integers(length // 2, length, batch - 1, endpoint=True))
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    ids = rng.integers(1000, 20000, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def images(batch: int, height: int, width: int) -> Feeds:
    return {"pixel_values": np.random.default_rng(0).standard_normal((batch, 3, height, width), np.float32)}


def sound(samples: int) -> Feeds:
    return {"input_values": np.random.default_rng(0).standard_normal((1, samples), np.float32)}


TEXTS = Traffic("minilm", (range(1, 17), range(5, 257)), texts, 8, {"batch_size": [1, 8], "sequence_length": [16, 128]})
IMAGES = Traffic("resnet50-open", (range(1, 5), range(160, 321), range(160, 321)), images, 6)
SOUND = Traffic("wav2vec2", (range(16_000, 128_001),), sound, 3)


def stream(traffic: Traffic, effort: Effort) -> list[Finding]:
    path = zoo.path(traffic.model)
    servers = _servers(path)
    if traffic.typical and effort.seconds:
        tuned = tune(tw.load_onnx(path), effort.seconds, effort.records, sizes=traffic.typical)
        servers["tuned"] = server_of(tuned.kernel)
    rounds, count = effort.choose(11, 3), effort.choose(traffic.requests, 1 + traffic.requests // 8)
    requests = [traffic.feeds(*size) for size in traffic.sizes(rounds * count)]
    return [serve(servers, [requests[n::rounds] for n in range(rounds)])]


def serve(servers: Mapping[str, Server], rounds: Sequence[Sequence[Feeds]]) -> Finding:
    """Each request is answered once by each server, so every call is the first at its size."""
    answers: dict[str, list[np.ndarray]] = {who: [] for who in servers}

    def turn(who: str, remaining: Iterator[Sequence[Feeds]]) -> float:
        requests, seconds = next(remaining), 0.0
        for feeds in requests:
            start = time.perf_counter()
            answer = servers[who](feeds)
            seconds += time.perf_counter() - start
            answers[who].append(answer.copy())  # Holding the answer itself would keep its memory from being reused.
        return seconds / len(requests)

    timed = race({who: partial(turn, who, iter(rounds)) for who in servers}, len(rounds), in_silence)
    for who in servers:
        for answer, expected in zip(answers[who], answers[ONNX_RUNTIME], strict=True):
            check(who, answer, expected)
    return Finding("a request", ONNX_RUNTIME, timed.samples, timed.busy_cores)


def one_size(batch: int, length: int, effort: Effort) -> list[Finding]:
    """What open sizes cost, against a build for just this size."""
    path, feeds = zoo.path(TEXTS.model), texts(batch, length)
    servers = _servers(path)
    servers["fixed shapes"] = server_of(_default(path, {name: array.shape for name, array in feeds.items()}))
    expected = servers.pop(ONNX_RUNTIME)(feeds)
    for who, server in servers.items():
        check(who, server(feeds), expected)
    timed = race({who: partial(server, feeds) for who, server in servers.items()}, effort.choose(11, 3))
    return [Finding("a request", "fixed shapes", timed.samples, timed.busy_cores)]


def new_size(effort: Effort) -> list[Finding]:
    """The sizes are small, as the noise in a long call would hide the difference."""
    servers, count = _servers(zoo.path(TEXTS.model)), effort.choose(100, 20)

    def turn(server: Server, sizes: Iterator[tuple[int, int]]) -> float:
        server(texts(1, 4))  # wakes the threads
        feeds, stamps = texts(*next(sizes)), []
        for _ in range(2):
            stamps.append(time.perf_counter())
            server(feeds)
        return (stamps[1] - stamps[0]) - (time.perf_counter() - stamps[1])

    turns = {who: partial(turn, server, iter(_smallest(count))) for who, server in servers.items()}
    timed = race(turns, count, in_silence)
    return [Finding("a first call, less the second", ONNX_RUNTIME, timed.samples, timed.busy_cores, is_difference=True)]


def memory(effort: Effort) -> list[Finding]:
    """The first tenth of the sizes lets buffers reach their full size."""
    sizes, process, growth = _smallest(effort.choose(1100, 110)), psutil.Process(), {}
    warming = len(sizes) // 11
    for who, server in _servers(zoo.path(TEXTS.model)).items():
        resident = []
        for size in sizes:
            server(texts(*size))
            resident.append(process.memory_info().rss)
        growth[who] = [resident[-1] - resident[warming - 1]]
    what = f"growth over {len(sizes) - warming:,} sizes"
    return [Finding(what, ONNX_RUNTIME, growth, unit="bytes", is_difference=True)]


def _smallest(count: int) -> list[tuple[int, ...]]:
    """The sizes of the texts with the fewest tokens, shuffled."""
    return Random(0).sample(sorted(product(*TEXTS.ranges), key=np.prod)[:count], count)


def _servers(path: Path) -> dict[str, Server]:
    theirs = session(path)
    return {ONNX_RUNTIME: lambda feeds: theirs.run(None, feeds)[0], "untuned": server_of(_default(path))}


def _default(path: Path, shapes: Mapping[str, Sequence[int]] | None = None) -> tw.Kernel:
    return tw.build(tw.load_onnx(path, shapes), schedule="default")


def server_of(kernel: tw.Kernel) -> Server:
    return lambda feeds: next(iter(kernel.run(feeds).values()))
