"""The benchmark models as ONNX files, fetched or exported once into the user's cache folder.

    pip install -e '.[bench]'
    python benchmarks/zoo.py [--check] [NAME ...]      # prints each file's path

ResNet-18 and MobileNetV2 get seeded random weights; the others have their published ones.
"""

import argparse
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

FOLDER = user_cache_path("tilewright") / "zoo"
IMAGE, TOKENS = (1, 3, 224, 224), (1, 128)
SHAPES = {
    "resnet18": {"pixel_values": IMAGE},
    "resnet50": {"pixel_values": IMAGE},
    "mobilenetv2": {"pixel_values": IMAGE},
    "minilm": {"input_ids": TOKENS, "attention_mask": TOKENS, "token_type_ids": TOKENS},
    "distilgpt2": {"input_ids": TOKENS, "attention_mask": TOKENS},
}


def path(name: str) -> Path:
    """The model's file, made on first use."""
    file = FOLDER / f"{name}.onnx"
    if not file.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = file.with_suffix(".partial")
        _MAKERS[name](partial)
        partial.replace(file)
    return file


def feeds(name: str, seed: int = 0) -> dict[str, np.ndarray]:
    """Random inputs of the shapes in `SHAPES`. The last tokens of a text are padding."""
    rng = np.random.default_rng(seed)
    arrays = {
        "pixel_values": rng.standard_normal(IMAGE, np.float32),
        "input_ids": rng.integers(1000, 20000, TOKENS),
        "attention_mask": (np.arange(TOKENS[1]) < 100).astype(np.int64)[None],
        "token_type_ids": np.zeros(TOKENS, np.int64),
    }
    return {key: arrays[key] for key in SHAPES[name]}


def difference(name: str) -> float:
    """The largest difference between the default build and ONNX Runtime, over the largest output."""
    import onnxruntime

    import tilewright as tw

    (actual,) = tw.build(tw.load_onnx(path(name), SHAPES[name]), schedule="default").run(feeds(name)).values()
    (wanted,) = onnxruntime.InferenceSession(path(name)).run(None, feeds(name))
    return float(np.abs(actual - wanted).max() / np.abs(wanted).max())


def _export(name: str, model, file: Path, **options) -> None:
    import torch

    arrays = feeds(name)

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs):
            return self.model(**dict(zip(arrays, inputs, strict=True)), **options).logits

    inputs = tuple(map(torch.from_numpy, arrays.values()))
    names = {"input_names": list(arrays), "output_names": ["logits"]}
    torch.onnx.export(Logits().eval(), inputs, str(file), opset_version=17, dynamo=False, **names)


def _seeded(config):
    """A classifier whose batch norms have seen some data, so that its activations neither vanish nor explode."""
    import torch
    from transformers import AutoModelForImageClassification

    torch.manual_seed(0)
    model = AutoModelForImageClassification.from_config(config).train()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(4, *IMAGE[1:]))
    return model


def _resnet18(file: Path) -> None:
    from transformers import ResNetConfig

    config = ResNetConfig(depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", num_labels=1000)
    _export("resnet18", _seeded(config), file)


def _resnet50(file: Path) -> None:
    from transformers import ResNetForImageClassification

    _export("resnet50", ResNetForImageClassification.from_pretrained("microsoft/resnet-50"), file)


def _mobilenetv2(file: Path) -> None:
    from transformers import MobileNetV2Config

    _export("mobilenetv2", _seeded(MobileNetV2Config(num_labels=1000, tf_padding=False)), file)


def _minilm(file: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), file)


def _distilgpt2(file: Path) -> None:
    from transformers import GPT2LMHeadModel

    model = GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", attn_implementation="eager")
    _export("distilgpt2", model, file, use_cache=False)


_MAKERS: dict[str, Callable[[Path], None]] = {
    "resnet18": _resnet18,
    "resnet50": _resnet50,
    "mobilenetv2": _mobilenetv2,
    "minilm": _minilm,
    "distilgpt2": _distilgpt2,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SHAPES))
    parser.add_argument("--check", action="store_true", help="compare with ONNX Runtime, and fail past 1e-3")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SHAPES):
        parser.error(f"unknown models {sorted(unknown)}; choose from {', '.join(SHAPES)}")
    for name in options.names or SHAPES:
        print(name, path(name), flush=True)
        if options.check:
            print(f"  differs from ONNX Runtime by {(found := difference(name)):.1e}", flush=True)
            if not found <= 1e-3:
                sys.exit(1)


if __name__ == "__main__":
    main()
