"""Continue a text, token by token, with a decoder that Optimum has exported.

pip install 'optimum-onnx[onnxruntime]'
optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct smollm2
python examples/generate_text.py smollm2 "A compiler is"
"""

import argparse
import json
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tilewright as tw

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", type=Path, help="has model.onnx, config.json and tokenizer.json")
parser.add_argument("prompt")
parser.add_argument("--tokens", type=int, default=60, help="the most to add")
options = parser.parse_args()

tokenizer = Tokenizer.from_file(str(options.folder / "tokenizer.json"))
endings = np.ravel(json.loads((options.folder / "config.json").read_text())["eos_token_id"])
decoder = tw.build(tw.load_onnx(options.folder / "model.onnx", state=True))  # compiled once, for any length


def generate(tokens, most):
    """The likeliest next token, again and again. The session keeps the keys and values of those before."""
    session, seen = decoder.start(), 0
    for _ in range(most):
        positions = np.arange(seen, seen + len(tokens))[None]
        seen += len(tokens)
        feeds = {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, seen), int), "position_ids": positions}
        token = int(session.run(feeds)["logits"][0, -1].argmax())
        if token in endings:
            return
        yield token
        tokens = [token]


prompt = tokenizer.encode(options.prompt).ids
text = DecodeStream(prompt)  # A character may take several tokens.
print(options.prompt, end="")
for token in generate(prompt, options.tokens):
    print(text.step(tokenizer, token) or "", end="", flush=True)
print()
