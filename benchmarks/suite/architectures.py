"""Architectures of the `transformers` package with seeded weights, which need no download."""

import torch

RESNET_18 = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
MINILM = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6, "num_attention_heads": 12}
VIT = MINILM | {"num_hidden_layers": 12, "num_attention_heads": 6}
SMOLLM = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9}
#: The architecture, its settings, and the shape of its input.
ARCHITECTURES = {
    "ResNet-18": ("resnet", RESNET_18, (1, 3, 224, 224)),
    "ResNet-50": ("resnet", {}, (1, 3, 224, 224)),
    "MobileNetV2": ("mobilenet_v2", {"initializer_range": 0.1}, (1, 3, 224, 224)),
    "ViT-S/16": ("vit", VIT, (1, 3, 224, 224)),
    "MiniLM": ("bert", MINILM, (1, 128)),
    "SmolLM2-135M": ("llama", SMOLLM | {"num_key_value_heads": 3, "vocab_size": 49152, "use_cache": False}, (1, 64)),
}


def seeded(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    """The model, ready for inference, and an input."""
    import transformers

    kind, settings, shape = ARCHITECTURES[name]
    torch.manual_seed(0)
    module = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings))
    x = torch.randn(shape) if len(shape) == 4 else torch.randint(1000, shape)
    for norm in (each for each in module.modules() if isinstance(each, torch.nn.BatchNorm2d)):
        norm.momentum = 1  # With the statistics of real activations, none of these becomes subnormal.
    module(x)
    return module.eval(), x
