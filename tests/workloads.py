"""Ten kernels of different structure, each with its answer in plain NumPy.

`WORKLOADS[name](*arguments)` gives the tensors, and `ANSWERS[name](arguments, *inputs)` the expected output.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilewright import ops, te


def matmul(m, n, k):
    a, b = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    return [a, b, ops.matmul(a, b, name="C")]


def dense_relu(m, n, k):
    x, w = te.placeholder((m, k), name="X"), te.placeholder((n, k), name="W")
    bias = te.placeholder((n,), name="bias")
    return [x, w, bias, ops.relu(ops.dense(x, w, bias), name="out")]


def conv_relu(size, cin, cout, kernel, stride):
    x, w = te.placeholder((1, size, size, cin), name="X"), te.placeholder((kernel, kernel, cin, cout), name="W")
    bias = te.placeholder((cout,), name="bias")
    return [x, w, bias, ops.relu(ops.conv2d(x, w, bias, stride, kernel // 2, channels_last=True))]


def conv_nchw(size, cin, cout, kernel, stride):
    x, w = te.placeholder((1, cin, size, size), name="X"), te.placeholder((cout, cin, kernel, kernel), name="W")
    return [x, w, ops.conv2d(x, w, stride=stride, padding=kernel // 2)]


def depthwise(size, channels, kernel, stride):
    x, w = te.placeholder((1, size, size, channels), name="X"), te.placeholder((kernel, kernel, channels, 1), name="W")
    return [x, w, ops.depthwise_conv2d(x, w, stride=stride, padding=kernel // 2, channels_last=True)]


def softmax(rows, cols):
    x = te.placeholder((rows, cols), name="X")
    return [x, ops.softmax(x)]


def frobenius(batch, rows, cols):
    x = te.placeholder((batch, rows, cols), name="X")
    return [x, ops.sqrt(ops.sum(x * x, axis=(1, 2), name="total"), name="norm")]


def min_plus(n):
    a, b = te.placeholder((n, n), name="A"), te.placeholder((n, n), name="B")
    k = te.reduce_axis((0, n), name="k")
    return [a, b, te.compute((n, n), lambda i, j: te.min(a[i, k] + b[k, j], axis=k), name="C")]


def erosion(channels, size, window):
    """A minimum filter spelled as a one-hot convolution; several stages share one name."""
    image = te.placeholder((1, channels, size, size), name="image")
    edge, taps = window // 2, window * window
    planes = ops.reshape(ops.pad(image, [0, 0, edge, edge], 1e4), (channels, 1, size + 2 * edge, -1))
    eye = te.compute((taps, taps), lambda i, j: te.if_then_else(i == j, 1, 0))
    shifted = ops.conv2d(planes, ops.reshape(eye, (taps, 1, window, window)))
    return [image, ops.reshape(ops.min(shifted, 1), image.shape)]


def conjugate_gradient(n, steps):
    """`steps` unrolled iterations on A x = b: a deep graph whose stage names repeat."""

    def dot(u, v):
        k = te.reduce_axis((0, n), name="k")
        return te.compute((1,), lambda _: te.sum(u[k] * v[k], axis=k), name="dot")

    def axpy(scale, u, v, sign=1.0):
        return te.compute((n,), lambda i: v[i] + sign * scale[0] * u[i], name="axpy")

    a, b, start = te.placeholder((n, n), name="A"), te.placeholder((n,), name="b"), te.placeholder((n,), name="x0")
    x = start
    direction = residual = ops.subtract(b, ops.matmul(a, x, name="Av"), name="r")
    energy = dot(residual, residual)
    for _ in range(steps):
        image = ops.matmul(a, direction, name="Av")
        alpha = ops.divide(energy, dot(direction, image), name="ratio")
        x, residual = axpy(alpha, direction, x), axpy(alpha, image, residual, -1.0)
        energy, previous = dot(residual, residual), energy
        direction = axpy(ops.divide(energy, previous, name="ratio"), direction, residual)
    return [a, b, start, x]


def _windows(x, axes, kernel, stride=1, fill=0.0):
    pads = [(kernel // 2,) * 2 if axis in axes else (0, 0) for axis in range(x.ndim)]
    view = sliding_window_view(np.pad(x, pads, constant_values=fill), (kernel, kernel), axes)
    return view[tuple(slice(None, None, stride if axis in axes else 1) for axis in range(x.ndim))]


def _softmax(_, x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _conjugate_gradient(arguments, a, b, x):
    p = r = b - a @ x
    for _ in range(arguments[1]):
        ap = a @ p
        alpha = (r @ r) / (p @ ap)
        x, previous, r = x + alpha * p, r, r - alpha * ap
        p = r + (r @ r) / (previous @ previous) * p
    return x


ANSWERS = {
    "matmul": lambda _, a, b: a @ b,
    "dense_relu": lambda _, x, w, bias: np.maximum(x @ w.T + bias, 0),
    "conv_relu": lambda n, x, w, bias: np.maximum(
        np.einsum("nhwcyx,yxcf->nhwf", _windows(x, (1, 2), *n[3:]), w, optimize=True) + bias, 0
    ),
    "conv_nchw": lambda n, x, w: np.einsum("nchwyx,fcyx->nfhw", _windows(x, (2, 3), *n[3:]), w, optimize=True),
    "depthwise": lambda n, x, w: np.einsum("nhwcyx,yxc->nhwc", _windows(x, (1, 2), *n[2:]), w[..., 0]),
    "softmax": _softmax,
    "frobenius": lambda _, x: np.sqrt((x * x).sum((1, 2))),
    "min_plus": lambda _, a, b: np.stack([(row[:, None] + b).min(0) for row in a]),
    "erosion": lambda n, image: _windows(image, (2, 3), n[2], fill=1e4).min((-1, -2)),
    "conjugate_gradient": _conjugate_gradient,
}
WORKLOADS = {name: globals()[name] for name in ANSWERS}

# Arguments that are quick and that no vector width divides.
SMALL = {
    "matmul": (13, 37, 19),
    "dense_relu": (7, 21, 18),
    "conv_relu": (9, 5, 19, 3, 2),
    "conv_nchw": (11, 3, 6, 3, 1),
    "depthwise": (9, 21, 3, 1),
    "softmax": (5, 43),
    "frobenius": (3, 11, 29),
    "min_plus": (23,),
    "erosion": (2, 13, 3),
    "conjugate_gradient": (17, 2),
}


def inputs_for(name, tensors, seed=0):
    """Random float32 inputs. The solver's matrix is symmetric and positive definite."""
    rng = np.random.default_rng(seed)
    arrays = [rng.uniform(-1, 1, tensor.shape).astype(np.float32) for tensor in tensors[:-1]]
    if name == "conjugate_gradient":
        a = arrays[0]
        arrays[0] = a @ a.T / len(a) + np.eye(len(a), dtype=np.float32)
    return arrays


def expected(name, arguments, inputs):
    """The answer, computed in double precision."""
    return ANSWERS[name](arguments, *(array.astype(np.float64) for array in inputs))
