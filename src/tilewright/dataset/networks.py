"""The standard corpus of the layout collection: small ONNX networks of several architectures, drawn from a seed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from tilewright.frontend import Model, load_onnx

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

    def node(self, kind: str, *inputs: _Edge, shape: Sequence[int] | None = None, **attributes: Any) -> _Edge:
        name = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, [edge.name for edge in inputs], [name], name, **attributes))
        return _Edge(name, tuple(shape or inputs[0].shape))

    def conv(self, x: _Edge, outputs: int, taps: int = 1, stride: int = 1, groups: int = 1, relu: bool = True) -> _Edge:
        inputs = x.shape[1] // groups
        weights = self.weight((outputs, inputs, taps, taps), inputs * taps * taps), self.weight((outputs,), 16)
        y = self._sliding("Conv", x, weights, outputs, taps, stride, group=groups)
        return self.node("Relu", y) if relu else y

    def pool(self, x: _Edge, kind: str, taps: int, stride: int) -> _Edge:
        return self._sliding(kind, x, (), x.shape[1], taps, stride)

    def _sliding(
        self, kind: str, x: _Edge, weights: Sequence[_Edge], outputs: int, taps: int, stride: int, **more: Any
    ) -> _Edge:
        pad = (taps - 1) // 2
        side = (x.shape[2] + 2 * pad - taps) // stride + 1
        window = {"kernel_shape": [taps] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        return self.node(kind, x, *weights, shape=(1, outputs, side, side), **window, **more)

    def doubled(self, x: _Edge) -> _Edge:
        scales, side = self.constant(np.array([1, 1, 2, 2], np.float32)), 2 * x.shape[2]
        return self.node("Resize", x, _Edge("", ()), scales, shape=(*x.shape[:2], side, side), mode="nearest")

    def joined(self, *parts: _Edge) -> _Edge:
        return self.node("Concat", *parts, shape=(1, sum(x.shape[1] for x in parts), *parts[0].shape[2:]), axis=1)

    def dense(self, x: _Edge, outputs: int) -> _Edge:
        y = self.node("MatMul", x, self.weight((x.shape[-1], outputs), x.shape[-1]), shape=(*x.shape[:-1], outputs))
        return self.node("Add", y, self.weight((outputs,), 16))

    def reshaped(self, x: _Edge, *shape: int) -> _Edge:
        return self.node("Reshape", x, self.constant(np.array(shape, np.int64)), shape=shape)

    def transposed(self, x: _Edge, *order: int) -> _Edge:
        return self.node("Transpose", x, shape=[x.shape[n] for n in order], perm=order)

    def model(self, name: str, y: _Edge) -> ModelProto:
        output = helper.make_tensor_value_info(y.name, TensorProto.FLOAT, y.shape)
        graph = helper.make_graph(self._nodes, name, self._inputs, [output], self._initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


# Channels and side, from an early layer to a late one. A network takes a millisecond or so.
_SCALES = ((4, 64), (6, 48), (8, 40), (12, 32), (16, 28), (24, 20), (32, 14), (48, 10))


def _plain(net: _Sketch) -> _Edge:
    y = net.image(_SCALES)
    width = y.shape[1]
    y = net.conv(net.conv(y, width, 3), net.pick((width, 2 * width)), net.pick((1, 3)))
    y = net.pool(y, net.pick(("MaxPool", "AveragePool")), 2, 2)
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
    return net.joined(point, window, net.conv(net.pool(x, "MaxPool", 3, 1), widths[0]))


def _unet(net: _Sketch) -> _Edge:
    x = net.image(((1, 96), (2, 64), (3, 48), (4, 40), (8, 32), (16, 16)))
    width = x.shape[1] * net.pick((1, 2)) + (x.shape[1] == 1) * 2
    skip = net.conv(x, width, 3)
    low = net.conv(net.pool(skip, "MaxPool", 2, 2), 2 * width, net.pick((1, 3)))
    return net.conv(net.joined(skip, net.doubled(low)), net.pick((2, width)), relu=False)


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
        net.transposed(net.reshaped(net.dense(x, width), 1, tokens, heads, depth), *order)
        for order in ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3))
    )
    weights = net.node("Softmax", net.node("MatMul", q, k, shape=(1, heads, tokens, tokens)))
    mixed = net.transposed(net.node("MatMul", weights, v, shape=v.shape), 0, 2, 1, 3)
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


@dataclass(frozen=True)
class StandardNetwork:
    family: str
    number: int
    seed: int = 0

    @property
    def name(self) -> str:
        return f"{self.family}_{self.number}"

    def proto(self) -> ModelProto:
        sketch = _Sketch(Random(f"{self.seed} {self.name}"))
        return sketch.model(self.name, FAMILIES[self.family](sketch))

    def load(self) -> Model:
        return load_onnx(self.proto())


def standard_networks(count: int = 32, seed: int = 0) -> list[StandardNetwork]:
    """The families take turns, so that any first few are varied, and a larger corpus only adds to a smaller one."""
    families = list(FAMILIES)
    return [StandardNetwork(families[n % len(families)], n // len(families), seed) for n in range(count)]
