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


def write_gguf(repository: str, file: Path) -> None:
    """A Llama model for llama.cpp, in Q4_0: the same blocks as `write_blocks` makes, with scales of 16 bits."""
    import gguf
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(repository, dtype="float32")
    config, writer = model.config, gguf.GGUFWriter(file, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in model.state_dict().items():
        array = tensor.numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # It rotates neighbours, not a head's two halves.
            array = array.reshape(-1, 2, config.head_dim // 2, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        kind = gguf.GGMLQuantizationType["Q4_0" if array.ndim == 2 else "F32"]
        writer.add_tensor(names.get_name(name, (".weight",)), gguf.quants.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
