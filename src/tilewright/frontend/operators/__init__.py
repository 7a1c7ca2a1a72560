"""Translations of ONNX's operators. Where an opset changes a rule, the later form is registered later."""

from tilewright.frontend.operators import (  # noqa: F401  (each registers its operators)
    attention,
    indexing,
    linear,
    microsoft,
    normalization,
    pointwise,
    power,
    quantization,
    reductions,
    resize,
    shapes,
    sources,
    spatial,
)
