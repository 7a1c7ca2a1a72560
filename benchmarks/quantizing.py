"""Makes files of few bits from float32 ones, with ONNX Runtime's own tools and their usual settings."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

BLOCK = 32
INT4_OPSET = 21  # The quantiser would claim it without converting any node.

logging.disable(logging.INFO)


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds: Iterable[dict[str, np.ndarray]]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def write_static(source: Path, file: Path, feeds: Iterable[dict[str, np.ndarray]]) -> None:
    """The QDQ form, with a scale for each output channel. Unsigned activations are what it runs fastest on x86."""
    quantization.quant_pre_process(source, file, skip_symbolic_shape=True)
    quantization.quantize_static(
        file, file, _Samples(feeds), per_channel=True, activation_type=quantization.QuantType.QUInt8
    )


def write_blocks(source: Path, file: Path) -> None:
    """Four bits for every weight, the embeddings included. Products may round their activations to int8."""
    model = onnx.version_converter.convert_version(onnx.load(source), INT4_OPSET)
    settings = {"op_types_to_quantize": ("MatMul", "Gather"), "quant_axes": (("MatMul", 0), ("Gather", 1))}
    quantizer = MatMulNBitsQuantizer(model, block_size=BLOCK, is_symmetric=True, accuracy_level=4, **settings)
    quantizer.process()
    onnx.save(quantizer.model.model, file)


def write_halves(source: Path, file: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), file)
