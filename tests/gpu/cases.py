"""Small computations that between them reach every GPU sketch."""

from functools import partial

import workloads

from tilewright import ops, te


def of_one(function, *shape):
    x = te.placeholder(shape, name="X")
    return [x, function(x)]


def layer_norm(rows, columns):
    x, weight, bias = (te.placeholder(shape) for shape in ((rows, columns), (columns,), (columns,)))
    return [x, weight, bias, ops.layer_norm(x, weight, bias)]


def batched_product(batch, m, n, k):
    a, b = te.placeholder((batch, m, k), name="A"), te.placeholder((batch, k, n), name="B")
    return [a, b, ops.matmul(a, b)]


CASES = {
    "product": partial(workloads.matmul, 32, 64, 48),
    "ragged product": partial(workloads.matmul, 13, 37, 35),
    "long product": partial(workloads.matmul, 8, 12, 300),
    "batched product": partial(batched_product, 3, 10, 16, 24),
    "dense": partial(workloads.dense_relu, 12, 20, 40),
    "min-plus": partial(workloads.min_plus, 24),
    "convolution": partial(workloads.conv_relu, 7, 8, 12, 3, 1),
    "strided convolution": partial(workloads.conv_nchw, 11, 3, 8, 3, 2),
    "depthwise": partial(workloads.depthwise, 9, 8, 3, 1),
    "erosion": partial(workloads.erosion, 2, 12, 3),
    "softmax": partial(workloads.softmax, 5, 300),
    "softmax over channels": partial(of_one, partial(ops.softmax, axis=1), 2, 21, 3, 5),
    "layer norm": partial(layer_norm, 7, 96),
    "frobenius": partial(workloads.frobenius, 3, 20, 36),
    "column sums": partial(of_one, partial(ops.sum, axis=0), 300, 10),
    "total": partial(of_one, ops.sum, 70, 130),
    "argmax": partial(of_one, partial(ops.argmax, axis=1), 6, 150),
    "running sums": partial(of_one, partial(ops.cumsum, axis=0), 9, 40),
    "pool": partial(of_one, lambda x: ops.max_pool(x, 3, 1, 1), 1, 3, 9, 16),
}


def random_layer(rng):
    """One layer of a model, at sizes from tiny to large."""

    def size(most=5000):
        return rng.choice((1, rng.randint(2, 20), rng.randint(2, most), 1 << rng.randint(2, most.bit_length() - 1)))

    def tensor(*shape):
        inputs.append(te.placeholder(shape, dtype))
        return inputs[-1]

    inputs, dtype = [], rng.choice(("float32", "float32", "float16", "float64"))
    n, k, window, stride = size(8), size(), rng.choice((1, 3, 5, 7, 11)), rng.choice((1, 2, 4))
    channels, image = size(600), (size(200), size(200))
    layers = (
        lambda: ops.matmul(tensor(n, size(), k), tensor(n, k, size())),
        lambda: ops.gelu(ops.dense(tensor(size(), k), tensor(size(), k))),
        lambda: ops.conv2d(tensor(n, channels, *image), tensor(size(600), channels, window, window), None, stride, 5),
        lambda: ops.conv2d(
            tensor(n, *image, k), tensor(window, window, k, size()), None, stride, 5, channels_last=True
        ),
        lambda: ops.avg_pool(tensor(n, channels, *image), window, stride, window // 2),
        lambda: ops.softmax(tensor(size(), size(300), size(100_000)), rng.randrange(3)),
        lambda: ops.instance_norm(tensor(n, channels, *image)),
        lambda: ops.argmax(tensor(size(), size(100_000)), rng.randrange(2)),
        lambda: ops.var(tensor(size(), size(300), size()), rng.sample(range(3), rng.randint(1, 3))),
    )
    output = rng.choice(layers)()
    return [*inputs, output]
