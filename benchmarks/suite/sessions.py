"""ONNX Runtime's sessions, on as many threads as Tilewright."""

from pathlib import Path

import onnxruntime

from tilewright.target import resolve_target

THREADS = resolve_target().threads
ONNX_RUNTIME = "ONNX Runtime"


def session(model: bytes | Path, sizes: dict[str, int] | None = None) -> onnxruntime.InferenceSession:
    """All optimisations are on, and the dimensions in `sizes` are fixed."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    for name, size in (sizes or {}).items():
        options.add_free_dimension_override_by_name(name, size)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
