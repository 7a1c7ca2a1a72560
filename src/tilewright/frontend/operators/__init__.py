"""Translations of ONNX's operators. Where an opset changes a rule, the later form is registered later."""

from tilewright.frontend.operators import (  # noqa: F401  (each registers its operators)
    attention,
    fused,
    fused_attention,
    indexing,
    linear,
    normalization,
    pointwise,
    power,
    quantization,
    quantized_extensions,
    recurrent,
    reductions,
    resize,
    shapes,
    sources,
    spatial,
)
