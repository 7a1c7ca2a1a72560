"""Rows that read a prompt and then choose tokens greedily, one at a time."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zoo

import tilewright as tw
from suite.case import check
from suite.findings import Effort, Finding
from suite.sessions import ONNX_RUNTIME, session
from suite.turns import in_silence, race

Arrays = dict[str, np.ndarray]
Step = Callable[[Arrays], np.ndarray]  # From the new tokens to their logits. It remembers the earlier ones.

TEXT = Path(__file__).parents[2] / "LICENSE"


class Generation(NamedTuple):
    prompt_seconds: float
    token_seconds: float
    tokens: list[int]
    logits: np.ndarray  # after the prompt, and after the last token


def decode(model: str, length: int, effort: Effort) -> list[Finding]:
    return compete(decoders(zoo.path(model)), prompt_of(model, length), effort.choose(100, 10), effort.choose(7, 2))


def prompt_of(model: str, length: int) -> list[int]:
    from tokenizers import Tokenizer

    words = " ".join(TEXT.read_text("utf-8").split())
    return Tokenizer.from_pretrained(zoo.DECODERS[model]).encode(words).ids[:length]


def decoders(path: Path, ours: bool = True) -> dict[str, Callable[[], Step]]:
    """For each way to decode, what begins a new text."""
    theirs = session(path)
    outputs = [each.name for each in theirs.get_outputs()]
    no_past = {
        each.name: np.zeros((1, each.shape[1], 0, each.shape[3]), np.float32)
        for each in theirs.get_inputs()
        if each.name.startswith("past_key_values.")
    }

    def run_theirs(feeds: Arrays) -> Arrays:
        return dict(zip(outputs, theirs.run(outputs, feeds), strict=True))

    ways = {ONNX_RUNTIME: partial(_passing_the_past, run_theirs, no_past)}
    if not ours:
        return ways
    plain, stateful = (tw.build(tw.load_onnx(path, **state), schedule="default") for state in ({}, {"state": True}))

    def with_state() -> Step:
        run = stateful.start().run
        return lambda feeds: run(feeds)["logits"]

    return ways | {"with state": with_state, "past passed in": partial(_passing_the_past, plain.run, no_past)}


def compete(ways: Mapping[str, Callable[[], Step]], prompt: list[int], count: int, rounds: int) -> list[Finding]:
    turns = {who: partial(_generate, begin, prompt, count) for who, begin in ways.items()}
    timed = race(turns, rounds, in_silence)
    expected = timed.samples[ONNX_RUNTIME][0]
    for who, generations in timed.samples.items():
        for generation in generations:
            if generation.tokens != expected.tokens:
                raise AssertionError(f"{who} chooses the tokens {generation.tokens}, not {expected.tokens}")
            check(who, generation.logits, expected.logits)

    def finding(what: str, part: str) -> Finding:
        samples = {who: [getattr(each, part) for each in generations] for who, generations in timed.samples.items()}
        return Finding(what, ONNX_RUNTIME, samples, timed.busy_cores)

    return [finding("the prompt", "prompt_seconds"), finding(f"each of {count} tokens", "token_seconds")]


def _passing_the_past(run: Callable[[Arrays], Arrays], past: Arrays) -> Step:
    presents = {name: name.replace("past_key_values", "present") for name in past}

    def step(feeds: Arrays) -> np.ndarray:
        nonlocal past
        outputs = run(feeds | past)
        past = {name: outputs[present] for name, present in presents.items()}
        return outputs["logits"]

    return step


def _generate(begin: Callable[[], Step], prompt: list[int], count: int) -> Generation:
    start = time.perf_counter()
    step, tokens = begin(), list(prompt)
    first = last = next_logits(step, tokens, len(prompt))
    middle = time.perf_counter()
    for _ in range(count):
        tokens.append(int(last.argmax()))
        last = next_logits(step, tokens, 1)
    each = (time.perf_counter() - middle) / count
    return Generation(middle - start, each, tokens[len(prompt) :], np.stack([first, last]))


def next_logits(step: Step, tokens: list[int], new: int) -> np.ndarray:
    feeds = {
        "input_ids": np.array([tokens[-new:]]),
        "attention_mask": np.ones((1, len(tokens)), np.int64),
        "position_ids": np.arange(len(tokens) - new, len(tokens))[None],
    }
    return step(feeds)[0, -1].copy()
