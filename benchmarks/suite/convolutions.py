"""Rows made of convolutions. Ours are channels last; a peer may use either order, and pays for no change of order."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from suite.case import Case, Peer, aligned, random_arrays
from suite.libraries import in_double, node, onnx_graph, tensors
from tilewright import ops, te

DEPTH = 16  # of the 3D convolutions
POSE = 4  # a capsule is a matrix of this size
EPSILON = 1e-5


@dataclass(frozen=True)
class Convolution:
    """What the peers compute. `x` is (batch, *space, channels) and `w` is (*taps, inputs, outputs)."""

    x: np.ndarray
    w: np.ndarray
    stride: int
    padding: int
    dilation: int = 1
    groups: int = 1
    transposed: bool = False
    bias: np.ndarray | None = None  # comes with a ReLU
    read: Callable[[np.ndarray], np.ndarray] = np.asarray  # from channels last to the row's own layout

    def answer(self) -> np.ndarray:
        return self._from_first(in_double(self._eager, *self._operands()))

    def peers(self) -> list[Peer]:
        peers = [*self._pytorch(), *self._onnx_runtime()]
        if self.x.ndim == 3:  # both libraries keep their best code for images
            image = replace(self, x=self.x[:, None], w=self.w[None], read=lambda y: y[:, 0])
            peers += [replace(peer, setup=f"{peer.setup}, as 2D") for peer in image.peers()]
        return peers

    def _operands(self) -> list[np.ndarray]:
        """Channels first."""
        x, w = aligned(np.moveaxis(self.x, -1, 1)), aligned(np.moveaxis(self.w, (-1, -2), (0, 1)))
        return [x, w] if self.bias is None else [x, w, self.bias]

    def _settings(self) -> tuple[list[int], list[int], list[int]]:
        """Stride, padding and dilation for each dimension. One of size 1 is there only to make an image."""
        settings = [
            (self.stride, self.padding, self.dilation) if size > 1 else (1, 0, 1) for size in self.x.shape[1:-1]
        ]
        return tuple(map(list, zip(*settings, strict=True)))

    def _from_first(self, y) -> np.ndarray:
        return self.read(np.moveaxis(np.asarray(y), 1, -1))

    def _eager(self, x, w, bias=None):
        y = torch.convolution(x, w, bias, *self._settings(), self.transposed, [0] * (x.ndim - 2), self.groups)
        return y if bias is None else y.relu_()

    def _pytorch(self) -> list[Peer]:
        x, w, bias = [*tensors(*self._operands()), None][:3]
        stride, padding, dilation = self._settings()
        zeros, relu = [0] * len(stride), "none" if bias is None else "relu"

        def eager(x, w):
            arguments = (x, w, bias, stride, padding, dilation, self.transposed, zeros, self.groups)
            if bias is None:
                return lambda: torch.convolution(*arguments)
            return lambda: torch.convolution(*arguments).relu_()

        calls = {"channels first": eager(x, w)}
        if x.ndim > 3:
            order = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
            last, onednn = x.contiguous(memory_format=order), torch.ops.mkldnn
            if self.transposed:
                pack, fused = onednn._reorder_convolution_transpose_weight, onednn._convolution_transpose_pointwise
                settings = (padding, zeros, stride, dilation, self.groups)
            else:
                pack, fused = onednn._reorder_convolution_weight, onednn._convolution_pointwise
                settings = (padding, stride, dilation, self.groups)
            arguments, run = (last, pack(w, *settings, list(x.shape)), bias, *settings, relu, [], ""), fused.default
            calls["channels last"] = eager(last, w.contiguous(memory_format=order))
            calls["oneDNN, channels last, prepacked and fused"] = lambda: run(*arguments)
        return [Peer("PyTorch", setup, call, self._from_first) for setup, call in calls.items()]

    def _onnx_runtime(self) -> list[Peer]:
        x, *weights = self._operands()
        constants = dict(zip("wb", weights, strict=False))
        stride, padding, dilation = self._settings()
        attributes = {"strides": stride, "pads": padding * 2, "dilations": dilation, "group": self.groups}

        def layer(source: str, result: str) -> list:
            operator, operands = "ConvTranspose" if self.transposed else "Conv", " ".join([source, *constants])
            if self.bias is None:
                return [node(operator, operands, result, **attributes)]
            return [node(operator, operands, "sum", **attributes), node("Relu", "sum", result)]

        peers = [onnx_graph("channels first", layer("x", "y"), {"x": x}, constants, self._from_first)]
        if x.ndim == 4 and not self.transposed:  # it folds these transposes into the change to its blocked layout
            nodes = [node("Transpose", "x", "first", perm=[0, 3, 1, 2]), *layer("first", "result")]
            nodes.append(node("Transpose", "result", perm=[0, 2, 3, 1]))
            peers.append(onnx_graph("channels last", nodes, {"x": self.x}, constants, self.read))
        return peers


def _plain(space: tuple[int, ...], inputs: int, outputs: int, k: int, s: int, p: int, dilation=1, groups=1) -> Case:
    x, w = random_arrays((1, *space, inputs), (*[k] * len(space), inputs // groups, outputs))
    data, weight = te.placeholder(x.shape, name="X"), te.placeholder(w.shape, name="W")
    result = ops.conv(data, weight, None, s, p, dilation, groups, channels_last=True)
    theirs = Convolution(x, w, s, p, dilation, groups)
    return Case([data, weight, result], [x], theirs.answer(), theirs.peers(), {weight: w})


def conv1d(length: int, *rest: int) -> Case:
    return _plain((length,), *rest)


def conv3d(size: int, *rest: int) -> Case:
    return _plain((DEPTH, size, size), *rest)


def dilated(size: int, *rest: int) -> Case:
    return _plain((size, size), *rest, dilation=2)


def grouped(size: int, *rest: int) -> Case:
    return _plain((size, size), *rest, groups=4)


def depthwise(size: int, channels: int, *rest: int) -> Case:
    return _plain((size, size), channels, channels, *rest, groups=channels)


def conv2d_operands(size: int, inputs: int, outputs: int, k: int) -> list[np.ndarray]:
    """The image, the filter, and batch norm's mean, variance, scale and shift."""
    x, w, mean, variance, scale, shift = random_arrays((1, size, size, inputs), (k, k, inputs, outputs), *[outputs] * 4)
    return [x, w, mean, variance + 1.5, scale, shift]


def folded(w, mean, variance, scale, shift) -> tuple[np.ndarray, np.ndarray]:
    """The filter and bias that do the batch norm too, which is what the peers are given."""
    factor = scale / np.sqrt(variance + EPSILON)
    return aligned(w * factor), aligned(shift - mean * factor)


def conv2d(size: int, inputs: int, outputs: int, k: int, s: int, p: int) -> Case:
    """With batch norm and ReLU."""
    x, *weights = arrays = conv2d_operands(size, inputs, outputs, k)
    names = ("X", "W", "mean", "variance", "scale", "shift")
    data, weight, *statistics = (te.placeholder(a.shape, name=name) for a, name in zip(arrays, names, strict=True))
    total = ops.conv2d(data, weight, stride=s, padding=p, channels_last=True)
    result = ops.relu(ops.batch_norm(total, *statistics, axis=-1, eps=EPSILON))
    w, bias = folded(*weights)
    theirs = Convolution(x, w, s, p, bias=bias)
    constants = dict(zip([weight, *statistics], weights, strict=True))
    return Case([data, *constants, result], [x], theirs.answer(), theirs.peers(), constants)


def transposed(size: int, inputs: int, outputs: int, k: int, s: int, p: int) -> Case:
    x, w = random_arrays((1, size, size, inputs), (k, k, outputs, inputs))
    data, weight = te.placeholder(x.shape, name="X"), te.placeholder(w.shape, name="W")
    result = ops.conv_transpose2d(data, weight, stride=s, padding=p, channels_last=True)
    theirs = Convolution(x, w, s, p, transposed=True)
    return Case([data, weight, result], [x], theirs.answer(), theirs.peers(), {weight: w})


def capsule(size: int, inputs: int, outputs: int, k: int, s: int, p: int) -> Case:
    """A convolution whose elements are matrices."""
    x, w = random_arrays((size, size, POSE, POSE, inputs), (k, k, POSE, POSE, inputs, outputs))
    data, weight = te.placeholder(x.shape, name="X"), te.placeholder(w.shape, name="W")
    padded, side = ops.pad(data, [p, p, 0, 0, 0]), (size + 2 * p - k) // s + 1
    ry, rx, m, c = axes = [
        te.reduce_axis((0, n), name) for n, name in ((k, "ry"), (k, "rx"), (POSE, "m"), (inputs, "c"))
    ]
    result = te.compute(
        (side, side, POSE, POSE, outputs),
        lambda y, x, i, j, f: te.sum(padded[y * s + ry, x * s + rx, i, m, c] * weight[ry, rx, m, j, c, f], axis=axes),
        name="capsule",
    )
    # To the peers it is a plain convolution, with the rows of the poses as its batch and their columns as channels.
    images = x.transpose(2, 0, 1, 3, 4).reshape(POSE, size, size, -1)
    filters = w.swapaxes(3, 4).reshape(k, k, POSE * inputs, -1)
    theirs = Convolution(images, filters, s, p, read=lambda y: np.moveaxis(y, 0, 2).reshape(result.shape))
    return Case([data, weight, result], [x], theirs.answer(), theirs.peers(), {weight: w})
