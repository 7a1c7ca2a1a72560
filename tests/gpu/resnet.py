"""ResNet-18 as an ONNX model with seeded weights, as an exporter leaves it once batch norm is folded."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def resnet18(size):
    rng, nodes, weights = np.random.default_rng(0), [], []

    def weight(*shape):
        values = rng.standard_normal(shape, np.float32) * np.float32(1 / np.sqrt(np.prod(shape[1:] or 100)))
        weights.append(numpy_helper.from_array(values, f"w{len(weights)}"))
        return weights[-1].name

    def node(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"t{len(nodes)}"], f"{kind}{len(nodes)}", **attributes))
        return nodes[-1].output[0]

    def conv(x, before, after, window, stride):
        parameters = weight(after, before, window, window), weight(after)
        return node("Conv", x, *parameters, strides=[stride] * 2, pads=[window // 2] * 4)

    x = node("MaxPool", node("Relu", conv("image", 3, 64, 7, 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    before = 64
    for after in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = after // before
        branch = conv(node("Relu", conv(x, before, after, 3, stride)), after, after, 3, 1)
        x, before = node("Relu", node("Add", branch, x if stride == 1 else conv(x, before, after, 1, 2))), after
    scores = node("Gemm", node("Flatten", node("GlobalAveragePool", x)), weight(1000, 512), weight(1000), transB=1)
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, (1, 3, size, size))
    result = helper.make_tensor_value_info(scores, TensorProto.FLOAT, (1, 1000))
    graph = helper.make_graph(nodes, "resnet18", [image], [result], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
