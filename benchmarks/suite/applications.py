"""Rows that run public files as they are: with loops, recurrent layers, sizes from data or ONNX Runtime's operators."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import zoo

import tilewright as tw
from suite.case import check
from suite.contest import tune
from suite.findings import Effort, Finding
from suite.sessions import ONNX_RUNTIME, session
from suite.starting import environment_in
from suite.streams import Feeds, sound, texts
from suite.turns import in_silence, race

Run = Callable[[Feeds], Feeds]
Begin = Callable[[], Run]  # Gives a model with empty state.
Answer = list[np.ndarray]

WHISPER_PROMPT = [50258, 50259, 50359, 50363]  # Transcribe English, with no times.
WHISPER_TOKENS = 40

WRITE_BYTECODE = """
import compileall, llvmlite.binding, onnx.numpy_helper, tilewright
compileall.compile_dir(tilewright.__path__[0], quiet=1)
"""
FIRST_RESULTS = """
import json, sys, time
import numpy as np
import tilewright as tw

for path, state, request in json.loads(sys.argv[1]):
    feeds, start = dict(np.load(request)), time.perf_counter()
    kernel = tw.build(tw.load_onnx(path, state=state))
    (kernel.start() if state else kernel).run(feeds)
    print(time.perf_counter() - start)
"""


def _once(models: Sequence[Begin], feeds: Feeds) -> Answer:
    return list(models[0]()(feeds).values())


@dataclass(frozen=True)
class Application:
    files: Mapping[str, float]  # with each one's share of the time for tuning
    requests: Sequence[Feeds]  # Tuning is given the second.
    serve: Callable[[Sequence[Begin], Feeds], Answer] = _once
    stateful: Sequence[str] = ()
    #: For outputs that rounding alone can change entirely: a check of its own, of a function that builds a model.
    check: Callable[[Callable[[tw.Model], tw.Kernel], Sequence[Feeds]], None] | None = None


def _phonemes(count: int) -> np.ndarray:
    return np.random.default_rng(count).integers(1, 100, (1, count))


def _for_piper(count: int) -> Feeds:
    """Both of its kinds of noise are scaled by zero."""
    return {"input": _phonemes(count), "input_lengths": np.array([count]), "scales": np.float32([0, 1, 0])}


def _for_kokoro(count: int) -> Feeds:
    style = np.random.default_rng(0).standard_normal((1, 256), np.float32) / 10
    return {"input_ids": _phonemes(count), "style": style, "speed": np.float32([1])}


def _check_kokoro(build: Callable[[tw.Model], tw.Kernel], requests: Sequence[Feeds]) -> None:
    """It sums its pitch into phases, and takes the phases of bins that hold only rounding errors.

    So those two tensors are compared, and then ONNX Runtime is given ours to go on from.
    """
    names = ["/encoder/F0_proj/Conv_output_0", "/decoder/decoder/generator/Concat_3_output_0"]
    model, given = onnx.load(zoo.path("kokoro")), {name: f"given {name}" for name in names}
    floats = partial(onnx.helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT, shape=None)
    model.graph.output.extend(map(floats, names))
    kernel = build(tw.load_onnx(model))
    for node in model.graph.node:
        node.input[:] = [given.get(each, each) for each in node.input]
    model.graph.input.extend(map(floats, given.values()))
    theirs = session(model.SerializeToString())
    for feeds in requests:
        ours = [*kernel.run(feeds).values()]
        expected = theirs.run(None, feeds | dict(zip(given.values(), ours[1:], strict=True)))
        check("the waveform", ours[0], expected[0], 1e-3)
        check("the pitch", ours[1], expected[1], 1e-3)
        check("the magnitudes", *(np.split(each[2], 2, axis=1)[0] for each in (ours, expected)), 5e-3)


def _thirty_seconds(samples: int) -> Feeds:
    return {"sound": np.pad(sound(samples)["input_values"] / 10, [(0, 0), (0, 480_000 - samples)])}


def _transcribe(models: Sequence[Begin], feeds: Feeds) -> Answer:
    features, encoder, decoder = (begin() for begin in models)
    heard, tokens, new = encoder(features(feeds))["last_hidden_state"], [], WHISPER_PROMPT
    for step in range(WHISPER_TOKENS):
        given = {"input_ids": np.array([new]), "encoder_hidden_states": heard, "use_cache_branch": np.array([step > 0])}
        logits = decoder(given)["logits"][0, -1]
        tokens += (new := [int(logits.argmax())])
    return [logits, np.array(tokens)]


def _scene(height: int, width: int) -> Feeds:
    """Patches of colour. In noise, a detector finds nothing."""
    rng, pixels = np.random.default_rng(0), np.zeros((1, 3, height, width), np.float32)
    for top, left in rng.integers(0, (height - 90, width - 60), (8, 2)):
        pixels[..., top : top + 90, left : left + 60] = rng.uniform(-2, 2, (3, 1, 1))
    return {"pixel_values": pixels}


def _series(steps: int, batch: int) -> Feeds:
    return {"input": np.random.default_rng(0).standard_normal((steps, batch, 128), np.float32)}


APPLICATIONS = {
    "piper": Application({"piper": 1}, [*map(_for_piper, (15, 60, 150))]),
    "kokoro": Application({"kokoro": 1}, [*map(_for_kokoro, (6, 14, 30))], check=_check_kokoro),
    "whisper": Application(
        {"whisper-features": 0.1, "whisper-encoder": 0.5, "whisper-decoder": 0.4},
        [*map(_thirty_seconds, (50_000, 200_000, 480_000))],
        _transcribe,
        ["whisper-decoder"],
    ),
    "detr": Application({"detr": 1}, [_scene(*size) for size in ((320, 416), (480, 640), (601, 399))]),
    "lstm": Application({"lstm": 1}, [_series(*size) for size in ((200, 1), (100, 4), (50, 16))]),
    "minilm": Application({"minilm-optimised": 1}, [texts(*size) for size in ((1, 12), (1, 128), (8, 70))]),
}


def application(name: str, effort: Effort) -> list[Finding]:
    app = APPLICATIONS[name]
    paths = [zoo.path(file) for file in app.files]
    states = [file in app.stateful or None for file in app.files]
    ways = {ONNX_RUNTIME: list(map(_theirs, paths, states))}
    calls = _calls(app, ways[ONNX_RUNTIME])
    models = [tw.load_onnx(path, state=state) for path, state in zip(paths, states, strict=True)]
    ways["untuned"] = [_ours(tw.build(model, schedule="default")) for model in models]
    if effort.seconds:
        ways["tuned"] = [
            _ours(tune(model, effort.seconds * share, effort.records / file, inputs=own[-1]).kernel)
            for model, (file, share), own in zip(models, app.files.items(), calls, strict=True)
        ]
    if app.check:
        records = {"db": effort.records / name / "records.db"} if effort.seconds else {"schedule": "default"}
        app.check(partial(tw.build, **records), app.requests)
    findings = [_compete(app, ways, effort.choose(7, 3))]
    if not effort.quick:
        firsts = [{x: own[0][x] for x in model.input_names} for model, own in zip(models, calls, strict=True)]
        findings.append(_first_results(paths, states, firsts))
    return findings


def _compete(app: Application, ways: Mapping[str, Sequence[Begin]], rounds: int) -> Finding:
    """A time is the geometric mean of the requests', so that each size counts alike."""
    for feeds in app.requests:
        answers = {who: app.serve(models, feeds) for who, models in ways.items()}
        for who, answer in () if app.check else answers.items():
            for ours, theirs in zip(answer, answers[ONNX_RUNTIME], strict=True):
                check(who, ours, theirs, 0 if theirs.dtype.kind == "i" else 1e-3)

    def turn(models: Sequence[Begin]) -> float:
        stamps = [time.perf_counter()]
        for feeds in app.requests:
            app.serve(models, feeds)
            stamps.append(time.perf_counter())
        return float(np.exp(np.log(np.diff(stamps)).mean()))

    timed = race({who: partial(turn, models) for who, models in ways.items()}, rounds, in_silence)
    return Finding("a request", ONNX_RUNTIME, timed.samples, timed.busy_cores)


def _first_results(paths: Sequence[Path], states: Sequence[bool | None], requests: Sequence[Feeds]) -> Finding:
    """That of the slowest file."""
    with tempfile.TemporaryDirectory() as folder:
        saved = [Path(folder, f"{n}.npz") for n in range(len(paths))]
        for file, feeds in zip(saved, requests, strict=True):
            np.savez(file, **feeds)
        jobs = json.dumps(list(zip(paths, states, saved, strict=True)), default=str)
        environment = environment_in(Path(folder))
        subprocess.run([sys.executable, "-c", WRITE_BYTECODE], env=environment, check=True)
        printed = subprocess.check_output([sys.executable, "-c", FIRST_RESULTS, jobs], env=environment)
    seconds = max(map(float, printed.split()))
    return Finding("first result, empty cache", "the goal", {"the goal": [20.0], "untuned": [seconds]})


def _calls(app: Application, models: Sequence[Begin]) -> list[list[Feeds]]:
    """What each of ONNX Runtime's models is given in its calls for the second request, state and all."""
    seen: list[list[Feeds]] = [[] for _ in models]
    app.serve([partial(begin, calls) for begin, calls in zip(models, seen, strict=True)], app.requests[1])
    return seen


def _ours(kernel: tw.Kernel) -> Begin:
    return (lambda: kernel.start().run) if kernel.artifact.state else lambda: kernel.run


def _theirs(path: Path, has_state: bool | None) -> Begin:
    theirs = session(path)
    names = [each.name for each in theirs.get_outputs()]
    pasts = [each for each in theirs.get_inputs() if has_state and each.name.startswith("past_key_values.")]

    def begin(calls: list[Feeds] | None = None) -> Run:
        past = {each.name: np.zeros((1, each.shape[1], 0, each.shape[3]), np.float32) for each in pasts}

        def run(feeds: Feeds) -> Feeds:
            if calls is not None:
                calls.append(feeds | past)
            outputs = dict(zip(names, theirs.run(names, feeds | past), strict=True))
            presents = {name: outputs[name.replace("past_key_values", "present")] for name in past}
            past.update({name: present for name, present in presents.items() if present.size})
            return outputs

        return run

    return begin
