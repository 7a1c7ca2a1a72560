"""Reverse-mode differentiation of formulas. What comes out is ordinary stages."""

from tilewright.autodiff.sweep import NO_GRADIENT, gradients

__all__ = ["NO_GRADIENT", "gradients"]
