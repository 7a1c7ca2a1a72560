"""Converters for ONNX's standard operators. Where an opset changes a rule, the later form is registered later."""

from tilewright.frontend.operators import (
    attention,
    indexing,
    linear,
    normalization,
    pointwise,
    power,
    reductions,
    resize,
    shapes,
    sources,
    spatial,
)

__all__ = [
    "attention",
    "indexing",
    "linear",
    "normalization",
    "pointwise",
    "power",
    "reductions",
    "resize",
    "shapes",
    "sources",
    "spatial",
]
