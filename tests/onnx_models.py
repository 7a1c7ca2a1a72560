"""Small ONNX models written as text, and ONNX Runtime as their judge."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime


def model_of(body, inputs, opset=17, outputs=("y",), weights=None, functions=""):
    """`body` in ONNX's text syntax; `inputs` and `weights` map names to arrays."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "mine": 1]>'
    model = onnx.parser.parse_model(f"{header} test () => () {{ {body} }} {functions}")
    for name, array in inputs.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, array.shape))
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, outputs))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, name) for name, v in (weights or {}).items())
    return model


def with_dimensions(model, **shapes):
    for entry in model.graph.input:
        entry.CopyFrom(
            onnx.helper.make_tensor_value_info(entry.name, entry.type.tensor_type.elem_type, shapes[entry.name])
        )
    return model


def normal(*shape, seed=0):
    return np.random.default_rng([*shape, seed]).standard_normal(shape, np.float32)


def floats(values):
    return np.array(values, np.float32)


def ints(values):
    return np.array(values, np.int64)


def assert_matches_runtime(model, feeds, results):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    for actual, wanted in zip(results.values(), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=2e-5, strict=True)
