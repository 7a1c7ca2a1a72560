"""Setting the other libraries up to run as fast as they can, on as many threads as Tilewright."""

from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper
from threadpoolctl import threadpool_limits

from suite import sessions
from suite.case import Peer, aligned
from suite.sessions import ONNX_RUNTIME, THREADS

PACKAGES = {
    "NumPy": "numpy",
    "PyTorch": "torch",
    ONNX_RUNTIME: "onnxruntime",
    "OpenVINO": "openvino",
    "Numba": "numba",
    "Halide": "halide",
}


def prepare() -> None:
    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    numba.set_num_threads(THREADS)
    threadpool_limits(THREADS)
    # Once glibc has freed a block this large it keeps smaller ones for reuse. Otherwise a library that allocates
    # its results would pay for fresh pages at every call.
    np.empty(31 << 20, np.uint8)


def versions() -> dict[str, str]:
    return {library: version(package) for library, package in PACKAGES.items()}


def tensors(*arrays: np.ndarray) -> list[torch.Tensor]:
    return [torch.from_numpy(array) for array in arrays]


def in_double(formula: Callable[..., torch.Tensor], *arrays: np.ndarray) -> np.ndarray:
    return formula(*(tensor.double() for tensor in tensors(*arrays))).numpy()


def node(operator: str, inputs: str, output: str = "y", **attributes: Any) -> Any:
    return helper.make_node(operator, inputs.split(), [output], **attributes)


def onnx_graph(
    setup: str,
    nodes: Sequence[Any],
    inputs: Mapping[str, np.ndarray],
    constants: Mapping[str, np.ndarray] | None = None,
    read: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Peer:
    """ONNX Runtime on a graph whose output is "y"."""
    graph = helper.make_graph(
        nodes,
        setup,
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape) for name, array in inputs.items()],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(array, order="C"), name) for name, array in (constants or {}).items()],
    )
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    feeds = {name: aligned(array) for name, array in inputs.items()}
    return onnx_runtime(setup, model.SerializeToString(), feeds, read)


def onnx_runtime(
    setup: str,
    model: bytes | Path,
    feeds: Mapping[str, np.ndarray],
    read: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Peer:
    """All optimisations on, the shapes fixed, and the inputs and outputs bound once."""
    session = sessions.session(model)
    sizes = {
        size: actual
        for each in session.get_inputs()
        for size, actual in zip(each.shape, feeds[each.name].shape, strict=True)
        if isinstance(size, str)
    }
    if sizes:
        session = sessions.session(model, sizes)
    binding, outputs = session.io_binding(), [aligned(output) for output in session.run(None, feeds)]
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    for each, array in zip(session.get_outputs(), outputs, strict=True):
        array.fill(np.nan)
        binding.bind_output(each.name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
    return Peer(ONNX_RUNTIME, setup, lambda: session.run_with_iobinding(binding), lambda _: read(outputs[0]))


def openvino(model: Path, feeds: Mapping[str, np.ndarray], precision: str | None = "f32") -> Peer:
    """It reads the arrays of `feeds` in place. With no `precision`, it chooses its own."""
    import openvino as ov

    core = ov.Core()
    graph = core.read_model(model)
    graph.reshape({name: list(array.shape) for name, array in feeds.items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": THREADS}
    settings |= {"INFERENCE_PRECISION_HINT": precision} if precision else {}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    for name, array in feeds.items():
        request.set_tensor(name, ov.Tensor(array, shared_memory=True))
    return Peer(
        "OpenVINO", f"latency hint, {precision}", lambda: request.infer(share_outputs=True), lambda result: result[0]
    )
