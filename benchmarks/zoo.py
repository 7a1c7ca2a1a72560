"""The benchmark models as ONNX files, fetched or exported once into the user's cache folder.

    pip install -e '.[bench]'
    python benchmarks/zoo.py [--check] [NAME ...]      # prints each file's path

ResNet-18, MobileNetV2 and the LSTM get seeded random weights; the others have their published ones. The models in
`SHAPES` are benchmarked at those shapes. MiniLM and the rest have open sizes, and `*-past` are decoders that take their
past. A name that ends in a type is the model before it, in that type. `q4_0` is a file for llama.cpp.
"""

import argparse
import functools
import re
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
    "dinov2": {"pixel_values": IMAGE},
    "minilm": {"input_ids": TOKENS, "attention_mask": TOKENS, "token_type_ids": TOKENS},
    "distilgpt2": {"input_ids": TOKENS, "attention_mask": TOKENS},
}
DECODERS = {"distilgpt2-past": "distilbert/distilgpt2", "smollm2-past": "HuggingFaceTB/SmolLM2-135M-Instruct"}


def path(name: str) -> Path:
    """The model's file, made on first use."""
    file = FOLDER / f"{name}.{'gguf' if name.endswith('q4_0') else 'onnx'}"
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


def _export(model, file: Path, inputs: dict[str, np.ndarray], axes: dict | None = None, **options) -> None:
    import exporting

    exporting.write(exporting.FirstOutput(model, list(inputs), **options), file, inputs, ["logits"], axes)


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
    _export(_seeded(config), file, feeds("resnet18"))


def _resnet50(file: Path, axes: dict | None = None) -> None:
    from transformers import ResNetForImageClassification

    _export(ResNetForImageClassification.from_pretrained("microsoft/resnet-50"), file, feeds("resnet50"), axes)


def _open_resnet50(file: Path) -> None:
    _resnet50(file, {"pixel_values": {0: "batch_size", 2: "height", 3: "width"}, "logits": {0: "batch_size"}})


def _dinov2(file: Path) -> None:
    from transformers import AutoModel

    _export(AutoModel.from_pretrained("facebook/dinov2-small"), file, feeds("dinov2"))


def _mobilenetv2(file: Path) -> None:
    from transformers import MobileNetV2Config

    _export(_seeded(MobileNetV2Config(num_labels=1000, tf_padding=False)), file, feeds("mobilenetv2"))


def _published(repository: str, name: str, file: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, name), file)


def _optimised(name: str, file: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(path(name)), "bert", opt_level=0).save_model_to_file(str(file))


def _log_mel(file: Path) -> None:
    import exporting
    from transformers import WhisperFeatureExtractor

    module = exporting.LogMel(WhisperFeatureExtractor().mel_filters)
    exporting.write(module, file, {"sound": np.zeros((1, 480_000), np.float32)}, ["input_features"])


def _detector(file: Path) -> None:
    import exporting
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    # The published backbone needs timm and torchvision. Transformers' own ResNet is the same under other names.
    names = {
        r"model\.conv1": "model.embedder.embedder.convolution",
        r"model\.bn1": "model.embedder.embedder.normalization",
        r"model\.layer(\d)": lambda match: f"model.encoder.stages.{int(match[1]) - 1}.layers",
        r"\.conv(\d)": lambda match: f".layer.{int(match[1]) - 1}.convolution",
        r"\.bn(\d)": lambda match: f".layer.{int(match[1]) - 1}.normalization",
        r"downsample\.0": "shortcut.convolution",
        r"downsample\.1": "shortcut.normalization",
    }
    weights = load_file(hf_hub_download("facebook/detr-resnet-50", "model.safetensors"))
    for old, new in names.items():
        weights = {re.sub(old, new, name): tensor for name, tensor in weights.items()}
    config = DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=91)
    model, loading = DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=weights, output_loading_info=True
    )
    if loading["missing_keys"]:
        raise RuntimeError(f"DETR's file has no {min(loading['missing_keys'])}")
    module = exporting.Detections(model)
    image = {"pixel_values": np.random.default_rng(0).standard_normal((1, 3, 320, 416), np.float32)}
    exporting.write(module, file, image, ["boxes", "scores", "labels"], {"pixel_values": {2: "height", 3: "width"}})


def _lstm(file: Path) -> None:
    import exporting
    import torch

    torch.manual_seed(0)
    module = exporting.FirstOutput(torch.nn.LSTM(128, 256, num_layers=3, bidirectional=True), ["input"])
    axes = dict.fromkeys(["input", "output"], {0: "steps", 1: "batch_size"})
    exporting.write(module, file, {"input": np.zeros((5, 1, 128), np.float32)}, ["output"], axes)


def _distilgpt2(file: Path) -> None:
    from transformers import GPT2LMHeadModel

    model = GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", attn_implementation="eager")
    _export(model, file, feeds("distilgpt2"), use_cache=False)


def _wav2vec2(file: Path) -> None:
    from transformers import Wav2Vec2ForCTC

    axes = {"input_values": {0: "batch_size", 1: "sequence_length"}, "logits": {0: "batch_size", 1: "frames"}}
    second = {"input_values": np.zeros((1, 16000), np.float32)}
    _export(Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h"), file, second, axes)


def _decoder(repository: str, file: Path) -> None:
    import exporting
    from transformers import AutoModelForCausalLM

    exporting.write_decoder(AutoModelForCausalLM.from_pretrained(repository, dtype="float32"), file)


def _static(name: str, file: Path) -> None:
    import quantizing

    quantizing.write_static(path(name), file, (feeds(name, seed) for seed in range(1, 9)))


def _converted(how: str, name: str, file: Path) -> None:
    import quantizing

    getattr(quantizing, f"write_{how}")(path(name), file)


def _gguf(name: str, file: Path) -> None:
    import quantizing

    quantizing.write_gguf(DECODERS[name], file)


_MAKERS: dict[str, Callable[[Path], None]] = {
    "resnet18": _resnet18,
    "resnet50": _resnet50,
    "mobilenetv2": _mobilenetv2,
    "dinov2": _dinov2,
    "minilm": functools.partial(_published, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "distilgpt2": _distilgpt2,
    "resnet50-open": _open_resnet50,
    "wav2vec2": _wav2vec2,
    "minilm-int8": functools.partial(_published, "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "resnet50-int8": functools.partial(_static, "resnet50"),
    "mobilenetv2-int8": functools.partial(_static, "mobilenetv2"),
    "smollm2-past-int4": functools.partial(_converted, "blocks", "smollm2-past"),
    "smollm2-past-q4_0": functools.partial(_gguf, "smollm2-past"),
    "minilm-float16": functools.partial(_converted, "halves", "minilm"),
    "resnet50-float16": functools.partial(_converted, "halves", "resnet50"),
    "piper": functools.partial(
        _published, "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    ),
    "kokoro": functools.partial(_published, "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "whisper-features": _log_mel,
    "whisper-encoder": functools.partial(_published, "Xenova/whisper-tiny", "onnx/encoder_model.onnx"),
    "whisper-decoder": functools.partial(_published, "Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx"),
    "detr": _detector,
    "lstm": _lstm,
    "minilm-optimised": functools.partial(_optimised, "minilm"),
} | {name: functools.partial(_decoder, repository) for name, repository in DECODERS.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(_MAKERS))
    parser.add_argument("--check", action="store_true", help="compare fixed shapes with ONNX Runtime, to 1e-3")
    options = parser.parse_args()
    if unknown := set(options.names) - set(_MAKERS):
        parser.error(f"unknown models {sorted(unknown)}; choose from {', '.join(_MAKERS)}")
    for name in options.names or _MAKERS:
        print(name, path(name), flush=True)
        if options.check and name in SHAPES:
            print(f"  differs from ONNX Runtime by {(found := difference(name)):.1e}", flush=True)
            if not found <= 1e-3:
                sys.exit(1)


if __name__ == "__main__":
    main()
