"""A small decoder with a cache, spelt as exporters spell theirs."""

import numpy as np
import onnx
from onnx_models import floats, ints, model_of, normal

WORDS, HEADS, KEY_HEADS, WIDTH, LAYERS = 50, 4, 2, 8, 2

_START = """
hidden0 = Gather(words, input_ids)
shape = Shape(input_ids)  batch = Slice(shape, at0, at1)  new = Slice(shape, at1, at2)
past_shape = Shape(past_key_values_0_key)  past = Slice(past_shape, at2, at3)  total = Add(past, new)
first = Squeeze(past)  last = Squeeze(total)  rows = Range(first, last, one)  columns = Range(zero, last, one)
row = Unsqueeze(rows, at1)  causal = LessOrEqual(columns, row)
kept = Cast<to=9>(attention_mask)  kept4 = Unsqueeze(kept, middle)  allowed = And(causal, kept4)
bias = Where(allowed, nought, lowest)
split = Concat<axis=0>(batch, new, rest, width)  merged = Concat<axis=0>(batch, new, model_width)
grouped = Concat<axis=0>(batch, key_heads, group, total, width)  repeated = Concat<axis=0>(batch, heads, total, width)
"""
_PROJECT = """
{x}{n} = MatMul(hidden{n}, w{x}{n})  {x}s{n} = Reshape({x}{n}, split)  {x}t{n} = Transpose<perm=[0,2,1,3]>({x}s{n})
"""
_APPEND = """
present_{n}_{kind} = Concat<axis=2>(past_key_values_{n}_{kind}, {x}t{n})  {x}u{n} = Unsqueeze(present_{n}_{kind}, at2)
{x}e{n} = Expand({x}u{n}, grouped)  {x}r{n} = Reshape({x}e{n}, repeated)
"""
_ATTEND = """
kk{n} = Transpose<perm=[0,1,3,2]>(kr{n})  scores{n} = MatMul(qt{n}, kk{n})  masked{n} = Add(scores{n}, bias)
weights{n} = Softmax(masked{n})  mixed{n} = MatMul(weights{n}, vr{n})  turned{n} = Transpose<perm=[0,2,1,3]>(mixed{n})
joined{n} = Reshape(turned{n}, merged)  hidden{m} = Add(hidden{n}, joined{n})
"""
CACHE = [f"{n}.{kind}" for n in range(LAYERS) for kind in ("key", "value")]


def decoder():
    body = _START
    weights = {"words": normal(WORDS, HEADS * WIDTH), "head": normal(HEADS * WIDTH, WORDS)}
    for n in range(LAYERS):
        body += " ".join(_PROJECT.format(x=x, n=n) for x in "qkv")
        body += _APPEND.format(x="k", kind="key", n=n) + _APPEND.format(x="v", kind="value", n=n)
        body += _ATTEND.format(n=n, m=n + 1)
        for seed, (x, heads) in enumerate(zip("qkv", (HEADS, KEY_HEADS, KEY_HEADS), strict=True)):
            weights[f"w{x}{n}"] = normal(HEADS * WIDTH, heads * WIDTH, seed=3 * n + seed) / 8
    lists = {"rest": -1, "width": WIDTH, "model_width": HEADS * WIDTH, "heads": HEADS, "key_heads": KEY_HEADS}
    lists |= {"group": HEADS // KEY_HEADS} | {f"at{n}": n for n in range(4)}
    weights |= {name: ints([value]) for name, value in lists.items()}
    weights |= {"zero": ints(0), "one": ints(1), "middle": ints([1, 2]), "nought": floats(0)}
    weights["lowest"] = floats(np.finfo(np.float32).min)
    outputs = ["logits", *(f"present.{each}" for each in CACHE)]
    model = model_of(f"{body} logits = MatMul(hidden{LAYERS}, head)", {}, outputs=outputs, weights=weights)
    for names in (names for node in model.graph.node for names in (node.input, node.output)):
        names[:] = [_dotted(name) for name in names]
    declare, past = onnx.helper.make_tensor_value_info, ["batch", KEY_HEADS, "past", WIDTH]
    model.graph.input.append(declare("input_ids", onnx.TensorProto.INT64, ["batch", "length"]))
    model.graph.input.append(declare("attention_mask", onnx.TensorProto.INT64, ["batch", "past + length"]))
    model.graph.input.extend(declare(f"past_key_values.{each}", onnx.TensorProto.FLOAT, past) for each in CACHE)
    return model


def _dotted(name):
    """ONNX's text syntax has no dots in names."""
    return ".".join(name.rsplit("_", 2)) if name.startswith(("present_", "past_key_values_")) else name


def request(batch, new, past=0):
    ids = np.random.default_rng([batch, new, past]).integers(0, WORDS, (batch, new))
    mask = np.ones((batch, past + new), np.int64)
    mask[1:, 1:2] = 0
    return {"input_ids": ids, "attention_mask": mask}


def no_past(batch):
    return {f"past_key_values.{each}": np.zeros((batch, KEY_HEADS, 0, WIDTH), np.float32) for each in CACHE}
