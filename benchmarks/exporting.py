"""Writes models of `transformers` as ONNX files, with the inputs, outputs and dimensions that Optimum gives them."""

from pathlib import Path

import numpy as np
import torch
from transformers import DynamicCache

Arrays = dict[str, np.ndarray]
Axes = dict[str, dict[int, str]]

TOKEN_AXES = {0: "batch_size", 1: "sequence_length"}
TOTAL_LENGTH = "past_sequence_length + sequence_length"


class FirstOutput(torch.nn.Module):
    """The model as a function from its inputs, in order, to its first output."""

    def __init__(self, model: torch.nn.Module, names: list[str], **options) -> None:
        super().__init__()
        self.model, self.names, self.options = model, names, options

    def forward(self, *inputs):
        return (self.model(**dict(zip(self.names, inputs, strict=True)), **self.options)[0],)


class WithPast(torch.nn.Module):
    """A decoder that takes each layer's keys and values as tensors, and returns them extended."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids, mask, positions, *past):
        cache = DynamicCache(config=self.model.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            # Set, not appended: `update` would leave a concatenation with an empty tensor in the graph.
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        logits = self.model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


class Suppression(torch.autograd.Function):
    """Exported as NonMaxSuppression of boxes that are given by their centres. Tracing needs only some result."""

    @staticmethod
    def forward(context, boxes, scores):
        return torch.zeros((2, 3), dtype=torch.int64)

    @staticmethod
    def symbolic(graph, boxes, scores):
        most, overlap, least = (graph.op("Constant", value_t=torch.tensor([x])) for x in (20, 0.5, 0.002))
        return graph.op("NonMaxSuppression", boxes, scores, most, overlap, least, center_point_box_i=1)


class Detections(torch.nn.Module):
    """DETR's boxes after suppression in each class, as a detector is deployed."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels):
        found = self.model(pixel_values=pixels)
        scores = found.logits.softmax(-1)[..., :-1].transpose(1, 2)
        kept = Suppression.apply(found.pred_boxes, scores)
        images, labels, places = kept[:, 0], kept[:, 1], kept[:, 2]
        return found.pred_boxes[images, places], scores[images, labels, places], labels


class LogMel(torch.nn.Module):
    """Whisper's features, from 30 s of sound."""

    def __init__(self, filters: np.ndarray) -> None:
        super().__init__()
        self.window, self.filters = torch.hann_window(400), torch.tensor(filters.T, dtype=torch.float32)

    def forward(self, sound):
        power = torch.stft(sound, 400, 160, window=self.window, return_complex=False)[:, :, :-1].square().sum(-1)
        levels = (self.filters @ power).clamp(min=1e-10).log10()
        return (torch.maximum(levels, levels.max() - 8) + 4) / 4


def write(module: torch.nn.Module, file: Path, inputs: Arrays, outputs: list[str], axes: Axes | None = None) -> None:
    """Traces `module` on `inputs`. The dimensions that `axes` names stay open."""
    torch.onnx.export(
        module.eval(),
        tuple(map(torch.from_numpy, inputs.values())),
        str(file),
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


def decoder_inputs(config, batch: int, past: int, length: int) -> Arrays:
    """Random inputs of a decoder that has seen `past` tokens and is given `length` more."""
    rng = np.random.default_rng(0)
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    shape = (batch, heads, past, config.hidden_size // config.num_attention_heads)
    inputs = {
        "input_ids": rng.integers(0, config.vocab_size, (batch, length)),
        "attention_mask": np.ones((batch, past + length), np.int64),
        "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
    }
    for layer in range(config.num_hidden_layers):
        for part in ("key", "value"):
            inputs[f"past_key_values.{layer}.{part}"] = rng.standard_normal(shape, np.float32)
    return inputs


def write_decoder(model: torch.nn.Module, file: Path) -> None:
    inputs = decoder_inputs(model.config, batch=2, past=5, length=3)
    pasts = [name for name in inputs if name.startswith("past_key_values.")]
    presents = [name.replace("past_key_values", "present") for name in pasts]
    axes = dict.fromkeys(["input_ids", "position_ids", "logits"], TOKEN_AXES)
    axes["attention_mask"] = {0: "batch_size", 1: TOTAL_LENGTH}
    axes |= dict.fromkeys(pasts, {0: "batch_size", 2: "past_sequence_length"})
    axes |= dict.fromkeys(presents, {0: "batch_size", 2: TOTAL_LENGTH})
    write(WithPast(model), file, inputs, ["logits", *presents], axes)
