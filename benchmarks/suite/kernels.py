"""Rows that no library has as one operator. The peers are loops in Numba, and the best spellings over whole arrays."""

import numba
import numpy as np
import torch
import workloads
from torch.nn import functional

from suite.case import Case, Peer, aligned, random_arrays
from suite.libraries import tensors
from tilewright import te

serial = numba.njit(fastmath=True, cache=True, error_model="numpy")
parallel = numba.njit(fastmath=True, cache=True, error_model="numpy", parallel=True)

BORDER = np.float32(1e4)  # what `workloads.erosion` pads with
FIFTH = np.float32(0.2)


def min_plus(n: int) -> Case:
    a, b, out = random_arrays((n, n), (n, n), (n, n))
    ta, tb, tout, sums = tensors(a, b, out, aligned(a))

    def by_rows():
        for i in range(n):
            torch.amin(torch.add(ta[i, :, None], tb, out=sums), 0, out=tout[i])
        return tout

    peers = [
        Peer("Numba", "parallel rows, four terms a pass", lambda: _min_plus(a, b, out)),
        Peer("NumPy", "a row at a time", lambda: workloads.ANSWERS["min_plus"]((n,), a, b)),
        Peer("PyTorch", "a row at a time", by_rows),
    ]
    return Case(workloads.min_plus(n), [a, b], workloads.ANSWERS["min_plus"]((n,), a, b), peers)


@parallel
def _min_plus(a, b, out):
    """For sizes that 4 divides. A minimum taken in place would compile to a masked store, at half the speed."""
    n = len(a)
    for i in numba.prange(n):
        old, new = np.full(n, np.finfo(np.float32).max, np.float32), np.empty(n, np.float32)
        for k in range(0, n, 4):
            a0, a1, a2, a3 = a[i, k], a[i, k + 1], a[i, k + 2], a[i, k + 3]
            for j in range(n):
                first, second = min(a0 + b[k, j], a1 + b[k + 1, j]), min(a2 + b[k + 2, j], a3 + b[k + 3, j])
                new[j] = min(old[j], min(first, second))
            old, new = new, old
        for j in range(n):
            out[i, j] = old[j]
    return out


def erosion(channels: int, size: int, window: int) -> Case:
    """Ours is spelled as a convolution with a one-hot filter. The peers know that it is a separable minimum."""
    image, out = random_arrays(*[(1, channels, size, size)] * 2)
    edge, erode, (tensor,) = window // 2, _erosion(window), tensors(image)

    def separably(padded, minimum):
        rows = minimum(padded[..., :size, :], padded[..., 1 : size + 1, :])
        for shift in range(2, window):
            minimum(rows, padded[..., shift : shift + size, :], out=rows)
        result = minimum(rows[..., :size], rows[..., 1 : size + 1])
        for shift in range(2, window):
            minimum(result, rows[..., shift : shift + size], out=result)
        return result

    edges = [(0, 0), (0, 0), (edge, edge), (edge, edge)]
    peers = [
        Peer("Numba", "separable, parallel planes", lambda: erode(image, out)),
        Peer("NumPy", "separable", lambda: separably(np.pad(image, edges, constant_values=BORDER), np.minimum)),
        Peer(
            "PyTorch", "separable", lambda: separably(functional.pad(tensor, [edge] * 4, value=BORDER), torch.minimum)
        ),
    ]
    arguments = (channels, size, window)
    expected = workloads.expected("erosion", arguments, [image])
    return Case(workloads.erosion(*arguments), [image], expected, peers, flops=image.size * 2 * (window - 1))


def _erosion(window):
    """Compiled for one window, so that the loops over it unroll."""
    edge = window // 2

    @parallel
    def erode(image, out):
        _, channels, size, _ = image.shape
        for c in numba.prange(channels):
            line = np.full(size + 2 * edge, BORDER)
            for y in range(size):
                for x in range(size):
                    least = BORDER
                    for shift in range(window):  # at the border, a row seen twice does no harm
                        least = min(least, image[0, c, min(max(y + shift - edge, 0), size - 1), x])
                    line[edge + x] = least
                for x in range(size):
                    least = BORDER
                    for shift in range(window):
                        least = min(least, line[x + shift])
                    out[0, c, y, x] = least
        return out

    return erode


def stencil_chain(size: int, sweeps: int) -> Case:
    """Jacobi sweeps of the five-point stencil, each of which drops the border."""

    def sweep(u):
        return te.compute(
            (u.shape[0] - 2, u.shape[1] - 2),
            lambda i, j: 0.2 * (u[i, j + 1] + u[i + 1, j] + u[i + 1, j + 1] + u[i + 1, j + 2] + u[i + 2, j + 1]),
            name="sweep",
        )

    result = grid = te.placeholder((size, size), name="grid")
    for _ in range(sweeps):
        result = sweep(result)

    def with_slices(u):
        for _ in range(sweeps):
            total = u[:-2, 1:-1] + u[1:-1, :-2]
            for neighbour in (u[1:-1, 1:-1], u[1:-1, 2:], u[2:, 1:-1]):
                total += neighbour
            total *= 0.2
            u = total
        return u

    x, *buffers = random_arrays(*[(size - 2 * n,) * 2 for n in range(sweeps + 1)])
    (tensor,) = tensors(x)

    def with_loops():
        for source, target in zip([x, *buffers], buffers, strict=False):
            _sweep(source, target)
        return buffers[-1]

    peers = [
        Peer("Numba", "a parallel loop for each sweep", with_loops),
        Peer("NumPy", "slices, in place", lambda: with_slices(x)),
        Peer("PyTorch", "slices, in place", lambda: with_slices(tensor)),
    ]
    return Case([grid, result], [x], with_slices(x.astype(np.float64)), peers)


@parallel
def _sweep(u, out):
    for i in numba.prange(out.shape[0]):
        above, here, below, row = u[i], u[i + 1], u[i + 2], out[i]
        for j in range(len(row)):
            row[j] = FIFTH * (above[j + 1] + here[j] + here[j + 1] + here[j + 2] + below[j + 1])


def conjugate_gradient(n: int, steps: int) -> Case:
    definition = workloads.conjugate_gradient(n, steps)
    inputs = [aligned(array) for array in workloads.inputs_for("conjugate_gradient", definition)]
    formula, arguments = workloads.ANSWERS["conjugate_gradient"], tensors(*inputs)
    peers = [
        Peer("Numba", "serial loops", lambda: _conjugate_gradient(*inputs, steps)),
        Peer("NumPy", "BLAS", lambda: formula((n, steps), *inputs)),
        Peer("PyTorch", "BLAS", lambda: formula((n, steps), *arguments)),
    ]
    return Case(definition, inputs, workloads.expected("conjugate_gradient", (n, steps), inputs), peers)


@serial
def _dot(u, v):
    total = np.float32(0)
    for k in range(len(u)):
        total += u[k] * v[k]
    return total


@serial
def _conjugate_gradient(a, b, start, steps):
    n, x, residual, image = len(b), start.copy(), np.empty_like(b), np.empty_like(b)
    for i in range(n):
        residual[i] = b[i] - _dot(a[i], x)
    direction, energy = residual.copy(), _dot(residual, residual)
    for _ in range(steps):
        for i in range(n):
            image[i] = _dot(a[i], direction)
        alpha = energy / _dot(direction, image)
        for i in range(n):
            x[i] += alpha * direction[i]
            residual[i] -= alpha * image[i]
        energy, previous = _dot(residual, residual), energy
        beta = energy / previous
        for i in range(n):
            direction[i] = residual[i] + beta * direction[i]
    return x
