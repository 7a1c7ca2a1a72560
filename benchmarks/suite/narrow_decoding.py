"""The row for a decoder whose weights have four bits."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import zoo

from suite.decoding import Step, decoders, next_logits, prompt_of
from suite.findings import Effort, Finding
from suite.narrow import errors
from suite.sessions import ONNX_RUNTIME, THREADS
from suite.starting import PEAK, environment_in
from suite.turns import in_silence, race
from tilewright.measure import measure_ceilings
from tilewright.target import resolve_target

LLAMA, BANDWIDTH, OURS = "llama.cpp", "memory's bandwidth", "with state"
ROOM = 1.5  # times the file's size

DECODING = """
import sys
import numpy as np
import tilewright as tw

run = tw.build(tw.load_onnx(sys.argv[1], state=True)).start().run
for n in range(int(sys.argv[2])):
    run({"input_ids": np.array([[n]]), "attention_mask": np.ones((1, n + 1), int), "position_ids": np.array([[n]])})
"""


def decode(model: str, length: int, effort: Effort) -> list[Finding]:
    """All read the same text, as rounding would soon lead greedy choices apart."""
    path, count = zoo.path(f"{model}-int4"), effort.choose(100, 10)
    ways, text = decoders(path), prompt_of(model, length + count)
    turns = {who: partial(_read, begin, text, length) for who, begin in ways.items()}
    turns[BANDWIDTH] = partial(_least_time, _bytes_of_products(path))
    if program := shutil.which("llama-bench"):
        turns[LLAMA] = partial(_llama, program, zoo.path(f"{model}-q4_0"), length, count)
    timed = race(turns, effort.choose(7, 2), in_silence)

    def times(what: str, part: int, peer: str, *ours: str) -> Finding:
        samples = {who: [each[part] for each in timed.samples[who]] for who in (peer, *ours)}
        return Finding(what, peer, samples, timed.busy_cores)

    exact = _read(decoders(zoo.path(model), ours=False)[ONNX_RUNTIME], text, length)[2]
    return [
        times("the prompt", 0, ONNX_RUNTIME, OURS),
        *(
            times(f"each of {count} tokens", 1, peer, OURS)
            for peer in (ONNX_RUNTIME, LLAMA, BANDWIDTH)
            if peer in turns
        ),
        errors(exact, {who: timed.samples[who][0][2].__getitem__ for who in ways}, ONNX_RUNTIME),
        _memory(path, length + count),
    ]


def _read(begin: Callable[[], Step], text: list[int], length: int) -> tuple[float, float, list[np.ndarray]]:
    """The time of the prompt, that of each later token, and the logits after those."""
    start, step = time.perf_counter(), begin()
    next_logits(step, text[:length], length)
    middle = time.perf_counter()
    logits = [next_logits(step, text[: end + 1], 1) for end in range(length, len(text))]
    return middle - start, (time.perf_counter() - middle) / len(logits), logits


def _bytes_of_products(path: Path) -> int:
    """What each token must read: the embedding table is not part of it."""
    graph = onnx.load(path).graph
    read = {name for node in graph.node if node.op_type == "MatMulNBits" for name in node.input}
    return sum(onnx.numpy_helper.to_array(each).nbytes for each in graph.initializer if each.name in read)


def _least_time(size: int) -> tuple[None, float]:
    return None, size / measure_ceilings.__wrapped__(resolve_target()).memory_bandwidth


def _llama(program: str, file: Path, length: int, count: int) -> tuple[None, float]:
    options = {"-m": file, "-t": THREADS, "-p": 0, "-d": length, "-n": count, "-r": 1, "-o": "json"}
    command = [program, *(str(part) for option in options.items() for part in option)]
    (result,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return None, result["avg_ns"] / 1e9 / count


def _memory(path: Path, tokens: int) -> Finding:
    with tempfile.TemporaryDirectory() as folder:

        def peak(program: str) -> int:
            command = [sys.executable, "-c", program + PEAK, path, str(tokens)]
            return 1024 * int(subprocess.check_output(command, env=environment_in(Path(folder))))

        samples = {"compiling": [peak(DECODING)], "from the cache": [peak(DECODING)]}
        bound = ROOM * path.stat().st_size + peak("import numpy, tilewright\n")
    peer = f"{ROOM} files and Python"
    return Finding("peak memory", peer, {peer: [bound], **samples}, unit="bytes", is_difference=True)
