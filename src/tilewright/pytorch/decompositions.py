"""The rules by which PyTorch writes its other operators in terms of those that have converters."""

from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from tilewright.aten import operators as _  # noqa: F401
from tilewright.aten.registry import CONVERTERS

#: PyTorch counts these as core, and yet has them in terms of others.
_ALSO_DECOMPOSED = (
    "_native_batch_norm_legit _native_batch_norm_legit_functional native_batch_norm_backward addcmul addcdiv "
    "native_layer_norm_backward native_group_norm_backward upsample_nearest2d upsample_bilinear2d upsample_bicubic2d "
    "clamp_min clamp_max"
)


@cache
def decompositions() -> dict[Any, Any]:
    """Random operators stay whole, so that they draw the numbers that they do in eager mode."""
    extra = get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED.split()])
    rules: dict[Any, Any] = {**core_aten_decompositions(), **extra}
    return {
        op: rule
        for op, rule in rules.items()
        if op not in CONVERTERS and torch.Tag.nondeterministic_seeded not in op.tags
    }
