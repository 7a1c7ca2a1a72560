"""Fourier transforms, windows and mel weights."""

from collections.abc import Sequence
from typing import Any

from tilewright.errors import ModelImportError
from tilewright.frontend.lists import moved
from tilewright.frontend.operators.pointwise import wide, widening
from tilewright.frontend.operators.shapes import reshaped, shaped
from tilewright.frontend.registry import translation
from tilewright.graph import Value, as_size, call
from tilewright.graph.assumptions import SizesNeeded, require
from tilewright.ir import DType, index, is_open
from tilewright.ir import dtype as dt
from tilewright.ops import spectra
from tilewright.ops.arguments import one_axis

Maybe = Value | None


def _length(given: Maybe, usual: Any) -> int:
    """A transform's steps follow from the factors of its length, so that must be a number."""
    if is_open(length := usual if given is None else as_size(given) if given.listed else given.number()):
        raise SizesNeeded([length])
    if length < 1:
        raise ModelImportError(f"a transform cannot have the length {length}")
    return int(length)


def _parts(x: Value, *allowed: int) -> Value:
    if x.ndim >= 2 and is_open(x.shape[-1]):
        raise SizesNeeded(x.shape[-1:])
    if x.ndim < 2 or x.shape[-1] not in allowed:
        raise ModelImportError(f"the last dimension of its input must be one of {allowed}, but the shape is {x.shape}")
    return x


@translation("DFT")
def transform_17(x: Value, length: Maybe = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0) -> Value:
    return _transform(x, length, axis, inverse, onesided)


@translation("DFT", since=20)
def transform(x: Value, length: Maybe = None, axis: Maybe = None, *, inverse: int = 0, onesided: int = 0) -> Value:
    return _transform(x, length, axis.number() if axis else -2, inverse, onesided)


@widening
def _transform(x: Value, length: Maybe, axis: int, inverse: int, onesided: int) -> Value:
    if (axis := one_axis(x.name, axis, x.ndim)) == x.ndim - 1:
        raise ModelImportError("its last axis holds the parts of a number, and cannot be transformed")
    signals = moved(_parts(x, *([2 if inverse else 1] if onesided else [1, 2])), axis, x.ndim - 2)
    if inverse and onesided:
        result = call(spectra.inverse_real_transform, signals, length=_length(length, 2 * (x.shape[axis] - 1)))
    else:
        op = spectra.real_transform if onesided else spectra.inverse_transform if inverse else spectra.transform
        result = call(op, call(spectra.with_length, signals, length=_length(length, x.shape[axis])))
    return moved(result, x.ndim - 2, axis)


@translation("STFT")
@widening
def short_time(x: Value, step: Value, window: Maybe = None, length: Maybe = None, *, onesided: int = 1) -> Value:
    """ONNX Runtime also takes real signals with no last dimension, and exporters rely on that."""
    x = _parts(reshaped(x, *x.shape, 1) if x.ndim == 2 else x, *([1] if onesided else [1, 2]))
    size, stride = _length(length, window.shape[0] if window else x.shape[1]), as_size(step)
    require(index.less(0, stride) & index.less_equal(size, x.shape[1]), f"frames of {size} do not fit {x.shape}")
    frames = call(spectra.frames, x, window and wide(shaped("window", window, size)), length=size, step=stride)
    return call(spectra.real_transform if onesided else spectra.transform, frames)


@translation("HannWindow", (0.5, -0.5))
@translation("HammingWindow", (25 / 46, -21 / 46))
@translation("BlackmanWindow", (0.42, -0.5, 0.08))
def window(
    coefficients: Sequence[float], size: Value, *, output_datatype: DType = dt.FLOAT32, periodic: int = 1
) -> Value:
    settings = {"coefficients": coefficients, "is_periodic": bool(periodic), "dtype": output_datatype}
    return call(spectra.cosine_window, size=as_size(size), **settings)


@translation("HammingWindow", since=29)
def hamming(
    size: Value, *, alpha: float = 0.54, beta: float = 0.46, output_datatype: DType = dt.FLOAT32, periodic: int = 1
) -> Value:
    return window((alpha, -beta), size, output_datatype=output_datatype, periodic=periodic)


@translation("MelWeightMatrix")
def mel_weights(
    bands: Value, length: Value, rate: Value, lowest: Value, highest: Value, *, output_datatype: DType = dt.FLOAT32
) -> Value:
    sizes = {"bands": as_size(bands), "length": as_size(length)}
    return call(spectra.mel_filters, *map(reshaped, (rate, lowest, highest)), **sizes, dtype=output_datatype)
