"""Published models on a GPU target, each built once and compared with ONNX Runtime at three sizes.

    python benchmarks/gpu_models.py [--target opencl] [NAME ...]

A difference is the largest one, over the largest output. The decoder reads a prompt and then two more tokens.
"""

import argparse
import sys
from collections.abc import Iterator

import numpy as np
import zoo
from suite.sessions import session
from suite.streams import texts

import tilewright as tw

TOLERANCE = 1e-4


def difference(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float(abs(ours - theirs).max() / abs(theirs).max())


def encoder(name: str, target: str) -> Iterator[tuple[str, float]]:
    kernel, theirs = tw.build(tw.load_onnx(zoo.path(name)), "default", target=target), session(zoo.path(name))
    assert isinstance(kernel, tw.Kernel), "it would compile at each size"
    for batch, length in [(1, 16), (3, 37), (2, 128)]:
        feeds = texts(batch, length)
        yield f"{batch}x{length}", max(map(difference, kernel.run(feeds).values(), theirs.run(None, feeds)))


def decoder(name: str, target: str) -> Iterator[tuple[str, float]]:
    kernel = tw.build(tw.load_onnx(zoo.path(name), state=True), "default", target=target)
    assert isinstance(kernel, tw.Kernel), "it would compile at each size"
    theirs = session(zoo.path(name))
    cache = [each for each in theirs.get_inputs() if each.name.startswith("past_key_values.")]
    for batch, prompt in [(1, 5), (2, 19), (1, 70)]:
        past = {each.name: np.zeros((batch, each.shape[1], 0, each.shape[3]), np.float32) for each in cache}
        ours, seen, worst = kernel.start(), 0, 0.0
        for new in (prompt, 1, 1):
            feeds = {
                "input_ids": np.random.default_rng(seen).integers(1000, 20000, (batch, new)),
                "attention_mask": np.ones((batch, seen + new), np.int64),
                "position_ids": np.tile(np.arange(seen, seen + new), (batch, 1)),
            }
            logits, *presents = theirs.run(None, feeds | past)
            worst = max(worst, difference(ours.run(feeds)["logits"], logits))
            past, seen = dict(zip(past, presents, strict=True)), seen + new
        yield f"{batch}x{prompt}", worst


MODELS = {"minilm": encoder, "smollm2-past": decoder}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(MODELS), metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--target", default="opencl")
    options = parser.parse_args()
    for name in options.names:
        for size, found in MODELS[name](name, options.target):
            print(f"{name} at {size} differs from ONNX Runtime by {found:.1e}", flush=True)
            if not found <= TOLERANCE:
                sys.exit(1)


if __name__ == "__main__":
    main()
