"""Public architectures with seeded weights, compiled and compared with eager mode at three sizes each.

    PYTHONPATH=tests python -m pytorch.architectures [--train] [--freeze] [NAME ...]

It needs torchvision and transformers.
"""

import argparse
import sys
import time
import traceback
from functools import partial

import torch
from torch.utils._pytree import tree_leaves

from tilewright.pytorch import explain

IMAGES = [(1, 224, 224), (2, 160, 192), (3, 128, 96)]
BATCHES = [(1, 224, 224), (2, 224, 224), (3, 224, 224)]
TEXTS = [(1, 16), (2, 37), (3, 128)]
NARROW = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 3, "num_attention_heads": 4}


def vision(name, sizes=IMAGES):
    import torchvision

    return torchvision.models.get_model(name), [{"x": torch.randn(n, 3, *space)} for n, *space in sizes]


def language(kind, task="AutoModel", **settings):
    import transformers

    config = transformers.AutoConfig.for_model(kind, **settings)
    calls = [{"input_ids": torch.randint(5, 900, shape), "attention_mask": torch.ones(shape).long()} for shape in TEXTS]
    for call in calls:
        call["attention_mask"][1:, -5:] = 0
        call |= {"decoder_input_ids": call["input_ids"][:, 3:].clone()} if config.is_encoder_decoder else {}
    config.use_cache = False
    return getattr(transformers, task).from_config(config), calls


decoder = partial(language, task="AutoModelForCausalLM")
ARCHITECTURES = {
    **{name: partial(vision, name) for name in ("resnet50", "mobilenet_v2", "mobilenet_v3_small", "efficientnet_b0")},
    **{name: partial(vision, name) for name in ("convnext_tiny", "squeezenet1_1", "shufflenet_v2_x0_5")},
    **{name: partial(vision, name) for name in ("regnet_y_400mf", "vgg11")},
    **{name: partial(vision, name, BATCHES) for name in ("vit_b_32", "swin_t")},
    **{kind: partial(language, kind, **NARROW) for kind in ("bert", "roberta")},
    "t5": partial(language, "t5", num_layers=2, d_model=256),
    "gpt2": partial(decoder, "gpt2", n_layer=3, n_embd=256, n_head=4),
    **{kind: partial(decoder, kind, **NARROW, num_key_value_heads=2, vocab_size=4000) for kind in ("llama", "qwen3")},
}


def results(module, call, trains):
    torch.manual_seed(1)
    found = tree_leaves(module(*call.values()) if "x" in call else module(**call))
    if trains:
        loss = (found[0] * torch.randn(found[0].shape)).sum()
        gradients = torch.autograd.grad(loss, list(module.parameters()), materialize_grads=True)
        found.append(torch.cat([each.flatten() for each in gradients]))
    return found


def check(name, trains=False, **options):
    torch.manual_seed(0)
    torch._dynamo.reset()
    module, calls = ARCHITECTURES[name]()
    with torch.no_grad():  # Fresh norms and zeroed heads would hide mistakes.
        for parameter in module.parameters():
            parameter += torch.randn_like(parameter) * 0.01
        if "x" in calls[0]:
            for norm in (each for each in module.modules() if isinstance(each, torch.nn.BatchNorm2d)):
                norm.momentum = 1
            module(calls[-1]["x"])
    fast, errors = torch.compile(module.eval(), backend="tilewright", options=options), []
    with torch.set_grad_enabled(trains):
        for call in calls:
            pairs = zip(results(fast, call, trains), results(module, call, trains), strict=True)
            errors.append(max(((ours - theirs).norm() / theirs.norm()).item() for ours, theirs in pairs))
        report = explain(module, *calls[1].values()) if "x" in calls[1] else explain(module, **calls[1])
    assert all(error < (1e-2 if trains else 1e-3) for error in errors), errors
    return f"relative error {max(errors):.1e}; {report}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--train", action="store_true", help="compare the parameters' gradients too")
    parser.add_argument("--freeze", action="store_true")
    options, failed = parser.parse_args(), []
    for name in options.names or ARCHITECTURES:
        start = time.monotonic()
        try:
            print(f"{name}: {check(name, options.train, freeze=options.freeze)} ({time.monotonic() - start:.0f} s)")
        except Exception:
            print(f"{name}: {traceback.format_exc(limit=-6)}")
            failed.append(name)
        sys.stdout.flush()
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
