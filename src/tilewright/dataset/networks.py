"""The standard corpus of the layout collection: small ONNX networks of several architectures, drawn from a seed."""

import math
from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper, shape_inference

from tilewright.dataset.sources import Source
from tilewright.frontend import load_onnx

NETWORKS_IN_A_FAMILY = 4
SEED = 0
OPSET, IR_VERSION = 18, 9


class _Edge(NamedTuple):
    name: str
    shape: tuple[int, ...]


class _Sketch:
    """A graph under construction. Weights are scaled so that every layer's values stay near one."""

    def __init__(self, random: Random) -> None:
        self.pick = random.choice
        self._weights = np.random.default_rng(random.getrandbits(64))
        self._inputs: list[Any] = []
        self._nodes: list[Any] = []
        self._initializers: list[Any] = []

    def input(self, *shape: int) -> _Edge:
        self._inputs.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, shape))
        return _Edge("x", shape)

    def image(self, scales: Sequence[tuple[int, int]]) -> _Edge:
        """With one of these pairs of channels and side."""
        channels, side = self.pick(scales)
        return self.input(1, channels, side, side)

    def constant(self, array: Any) -> _Edge:
        self._initializers.append(numpy_helper.from_array(array, f"w{len(self._initializers)}"))
        return _Edge(self._initializers[-1].name, array.shape)

    def weight(self, shape: Sequence[int], terms: int) -> _Edge:
        return self.constant(self._weights.standard_normal(shape, np.float32) / np.float32(math.sqrt(terms)))

    def node(self, kind: str, *inputs: _Edge, **attributes: Any) -> _Edge:
        name = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, [edge.name for edge in inputs], [name], name, **attributes))
        so_far = shape_inference.infer_shapes(self.model(name), strict_mode=True)
        return _Edge(name, tuple(size.dim_value for size in so_far.graph.value_info[-1].type.tensor_type.shape.dim))

    def conv(self, x: _Edge, outputs: int, taps: int = 1, stride: int = 1, groups: int = 1, relu: bool = True) -> _Edge:
        inputs = x.shape[1] // groups
        weights = self.weight((outputs, inputs, taps, taps), inputs * taps * taps), self.weight((outputs,), 16)
        y = self.node("Conv", x, *weights, group=groups, **_window(taps, stride))
        return self.node("Relu", y) if relu else y

    def doubled(self, x: _Edge) -> _Edge:
        scales = self.constant(np.array([1, 1, 2, 2], np.float32))
        return self.node("Resize", x, _Edge("", ()), scales, mode="nearest")

    def dense(self, x: _Edge, outputs: int) -> _Edge:
        y = self.node("MatMul", x, self.weight((x.shape[-1], outputs), x.shape[-1]))
        return self.node("Add", y, self.weight((outputs,), 16))

    def reshaped(self, x: _Edge, *shape: int) -> _Edge:
        return self.node("Reshape", x, self.constant(np.array(shape, np.int64)))

    def model(self, name: str, *results: _Edge) -> ModelProto:
        outputs = [helper.make_tensor_value_info(y.name, TensorProto.FLOAT, y.shape) for y in results]
        graph = helper.make_graph(self._nodes, name, self._inputs, outputs, self._initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def _window(taps: int, stride: int) -> dict[str, list[int]]:
    return {"kernel_shape": [taps] * 2, "strides": [stride] * 2, "pads": [(taps - 1) // 2] * 4}


# Channels and side, from an early layer to a late one. A network takes a millisecond or so.
_SCALES = ((4, 64), (6, 48), (8, 40), (12, 32), (16, 28), (24, 20), (32, 14), (48, 10))


def _plain(net: _Sketch) -> _Edge:
    y = net.image(_SCALES)
    width = y.shape[1]
    y = net.conv(net.conv(y, width, 3), net.pick((width, 2 * width)), net.pick((1, 3)))
    y = net.node(net.pick(("MaxPool", "AveragePool")), y, **_window(2, 2))
    return net.conv(y, 2 * width, net.pick((1, 3)))


def _residual(net: _Sketch) -> _Edge:
    x = net.image(_SCALES)
    narrow, stride = x.shape[1], net.pick((1, 2))
    wide = narrow * net.pick((2, 4))
    y = net.conv(net.conv(net.conv(x, narrow), narrow, 3, stride), wide, relu=False)
    return net.node("Relu", net.node("Add", y, net.conv(x, wide, 1, stride, relu=False)))


def _inverted_bottleneck(net: _Sketch) -> _Edge:
    x = net.image(_SCALES)
    narrow = x.shape[1]
    wide = narrow * net.pick((2, 3, 4, 6))
    y = net.conv(net.conv(net.conv(x, wide), wide, net.pick((3, 3, 5)), groups=wide), narrow, relu=False)
    return net.conv(net.node("Add", x, y), net.pick((narrow, wide)))


def _inception(net: _Sketch) -> _Edge:
    x = net.image(_SCALES)
    widths = [x.shape[1] // 2, x.shape[1]]
    point, window = net.conv(x, net.pick(widths)), net.conv(net.conv(x, widths[0]), net.pick(widths), 3)
    pooled = net.conv(net.node("MaxPool", x, **_window(3, 1)), widths[0])
    return net.node("Concat", point, window, pooled, axis=1)


def _unet(net: _Sketch) -> _Edge:
    x = net.image(((1, 96), (2, 64), (3, 48), (4, 40), (8, 32), (16, 16)))
    width = x.shape[1] * net.pick((1, 2)) + (x.shape[1] == 1) * 2
    skip = net.conv(x, width, 3)
    low = net.conv(net.node("MaxPool", skip, **_window(2, 2)), 2 * width, net.pick((1, 3)))
    return net.conv(net.node("Concat", skip, net.doubled(low), axis=1), net.pick((2, width)), relu=False)


def _image_filter(net: _Sketch) -> _Edge:
    x = net.input(1, net.pick((1, 3)), *[net.pick((64, 80, 96, 128))] * 2)
    y = net.conv(x, net.pick((2, 3, 4)), net.pick((3, 5)))
    y = net.conv(net.conv(y, y.shape[1], 3, groups=y.shape[1]), net.pick((2, 3, 4)))
    return net.conv(y, 3, net.pick((1, 3)), relu=False)


def _mlp(net: _Sketch) -> _Edge:
    rows, widths = net.pick(((6, (128, 256)), (32, (24, 96, 200)), (200, (10, 32, 64)), (1500, (3, 6, 16))))
    y = net.input(rows, net.pick(widths))
    for _ in range(net.pick((4, 5))):
        y = net.node("Relu", net.dense(y, net.pick(widths)))
    return net.dense(y, net.pick(widths))


def _transformer(net: _Sketch) -> _Edge:
    tokens, heads, depth = net.pick((12, 32, 50, 64)), net.pick((2, 4)), net.pick((8, 16, 24))
    x = net.input(1, tokens, width := heads * depth)
    q, k, v = (
        net.node("Transpose", net.reshaped(net.dense(x, width), 1, tokens, heads, depth), perm=order)
        for order in ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3))
    )
    weights = net.node("Softmax", net.node("MatMul", q, k))
    mixed = net.node("Transpose", net.node("MatMul", weights, v), perm=(0, 2, 1, 3))
    y = net.node("Add", x, net.dense(net.reshaped(mixed, *x.shape), width))
    return net.node("LayerNormalization", y, net.weight((width,), 1))


FAMILIES: dict[str, Callable[[_Sketch], _Edge]] = {
    "plain": _plain,
    "residual": _residual,
    "inverted_bottleneck": _inverted_bottleneck,
    "inception": _inception,
    "unet": _unet,
    "image_filter": _image_filter,
    "mlp": _mlp,
    "transformer": _transformer,
}


def standard_network(family: str, number: int) -> ModelProto:
    sketch = _Sketch(Random(f"{SEED} {family}_{number}"))
    return sketch.model(f"{family}_{number}", FAMILIES[family](sketch))


def standard_networks() -> Iterator[Source]:
    """The families take turns, so that a collection that stops early has networks of each."""
    for number in range(NETWORKS_IN_A_FAMILY):
        for family in FAMILIES:
            yield Source(f"{family}_{number}", load_onnx(standard_network(family, number)), family)
