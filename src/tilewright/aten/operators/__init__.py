"""Importing it registers the converters."""

from tilewright.aten.operators import indexing, layers, pointwise, reductions, shapes

__all__ = ["indexing", "layers", "pointwise", "reductions", "shapes"]
