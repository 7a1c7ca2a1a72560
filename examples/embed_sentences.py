"""Find the sentence nearest in meaning to each question, with MiniLM. It needs `pip install tokenizers`."""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import tilewright as tw

SENTENCES = [
    "The cat sleeps on the warm windowsill.",
    "Heavy rain will reach the coast by the evening, and strong winds will follow it.",
    "Bake the bread for forty minutes.",
]
QUESTIONS = ["What is the weather forecast?", "Where is the cat?", "How long does the bread stay in the oven?"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--folder", type=Path, help="has onnx/model.onnx and tokenizer.json; by default they are fetched")
files = ["onnx/model.onnx", "tokenizer.json"]
folder = parser.parse_args().folder or Path(snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=files))

tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
tokenizer.enable_padding()  # only to the longest text of each batch
encoder = tw.build(tw.load_onnx(folder / "onnx/model.onnx"))  # compiled once, for any batch and any length


def embed(texts):
    """A unit vector for each text: the direction of the mean over its tokens."""
    encoded = tokenizer.encode_batch(texts)
    ids, mask = np.array([each.ids for each in encoded]), np.array([each.attention_mask for each in encoded])
    outputs = encoder.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    sums = (outputs["last_hidden_state"] * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


known = embed(SENTENCES)
for question in QUESTIONS:
    similarities = known @ embed([question])[0]
    print(f"{question}\n  {similarities.max():.2f}  {SENTENCES[similarities.argmax()]}")
