"""Rows made of matrix products, reductions and both."""

import numpy as np
import torch
from torch.nn import functional

from suite.case import Case, Peer, aligned, random_arrays
from suite.libraries import in_double, node, onnx_graph, tensors
from tilewright import ops, te


def matmul(*sizes: int) -> Case:
    *batch, m, n, k = sizes
    a, b, out = random_arrays((*batch, m, k), (*batch, k, n), (*batch, m, n))
    ta, tb, tout = tensors(a, b, out)
    peers = [
        Peer("NumPy", "matmul", lambda: np.matmul(a, b, out=out)),
        Peer("PyTorch", "matmul", lambda: torch.matmul(ta, tb, out=tout)),
        onnx_graph("MatMul", [node("MatMul", "a b")], {"a": a, "b": b}),
    ]
    left, right = te.placeholder(a.shape, name="A"), te.placeholder(b.shape, name="B")
    return Case([left, right, ops.matmul(left, right)], [a, b], in_double(torch.matmul, a, b), peers)


def dense_gelu(m: int, n: int, k: int) -> Case:
    x, w, b = random_arrays((m, k), (n, k), (n,))
    w *= 3 / k**0.5  # keeps the sums where GELU bends

    def formula(x, w, b):
        return functional.gelu(functional.linear(x, w, b))

    tx, tw, tb = tensors(x, w, b)
    packed = torch.ops.mkldnn._reorder_linear_weight(tw, m)
    fused = torch.ops.mkldnn._linear_pointwise.default
    product = node("MatMul", "x w", "p")
    weights = {"w": w.T, "b": b}
    peers = [
        Peer("PyTorch", "eager", lambda: formula(tx, tw, tb)),
        Peer("PyTorch", "oneDNN, prepacked and fused", lambda: fused(tx, packed, tb, "gelu", [], "none")),
        onnx_graph("Gemm, Gelu", [node("Gemm", "x w b", "p"), node("Gelu", "p")], {"x": x}, weights),
        onnx_graph("MatMul, BiasGelu", [product, node("BiasGelu", "p b", domain="com.microsoft")], {"x": x}, weights),
    ]
    data, weight, bias = (te.placeholder(a.shape, name=name) for a, name in ((x, "X"), (w, "W"), (b, "bias")))
    definition = [data, weight, bias, ops.gelu(ops.dense(data, weight, bias))]
    return Case(definition, [x], in_double(formula, x, w, b), peers, {weight: w, bias: b})


def norm(m: int, n: int) -> Case:
    (x,) = random_arrays((m, n))
    (tx,), flat = tensors(x), x.ravel()
    (tflat,) = tensors(flat)
    by_rows = [node("ReduceSumSquare", "x axis", "rows"), node("ReduceSum", "rows", "s", keepdims=0), node("Sqrt", "s")]
    peers = [
        Peer("NumPy", "dot", lambda: np.sqrt(flat.dot(flat))),
        Peer("PyTorch", "dot", lambda: tflat.dot(tflat).sqrt()),
        Peer("PyTorch", "norms of rows", lambda: torch.linalg.vector_norm(torch.linalg.vector_norm(tx, dim=1))),
        onnx_graph("sums of rows", by_rows, {"x": x}, {"axis": np.array([1])}),
    ]
    data = te.placeholder(x.shape, name="X")
    return Case([data, ops.sqrt(ops.sum(data * data))], [x], in_double(torch.linalg.norm, x), peers)


def softmax(rows: int, columns: int) -> Case:
    x, out = random_arrays((rows, columns), (rows, columns))
    x *= 4
    tx, tout = tensors(x, out)
    peers = [
        Peer("PyTorch", "softmax", lambda: torch.softmax(tx, -1, out=tout)),
        onnx_graph("Softmax", [node("Softmax", "x")], {"x": x}),
    ]
    data = te.placeholder(x.shape, name="X")
    return Case([data, ops.softmax(data)], [x], in_double(lambda x: x.softmax(-1), x), peers)


def layer_norm(rows: int, columns: int) -> Case:
    x, w, b = random_arrays((rows, columns), (columns,), (columns,))

    def formula(x, w, b):
        return torch.layer_norm(x, (columns,), w, b)

    arguments = tensors(x, w, b)
    peers = [
        Peer("PyTorch", "layer_norm", lambda: formula(*arguments)),
        onnx_graph("LayerNormalization", [node("LayerNormalization", "x w b")], {"x": x}, {"w": w, "b": b}),
    ]
    data, weight, bias = (te.placeholder(a.shape, name=name) for a, name in ((x, "X"), (w, "W"), (b, "bias")))
    definition = [data, weight, bias, ops.layer_norm(data, weight, bias)]
    return Case(definition, [x], in_double(formula, x, w, b), peers, {weight: w, bias: b})


def attention(length: int, heads: int, width: int) -> Case:
    shape = (1, heads, length, width)
    q, k, v = (aligned(2 * array) for array in random_arrays(shape, shape, shape))
    arguments = tensors(q, k, v)
    spelled = [
        node("FusedMatMul", "q k", "scores", domain="com.microsoft", transB=1, alpha=width**-0.5),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights v"),
    ]
    # The fused operator has the heads side by side in its query and its result.
    fused = [node("MultiHeadAttention", "q k v", domain="com.microsoft", num_heads=heads)]
    joined = {name: a.swapaxes(1, 2).reshape(1, length, -1) for name, a in zip("qkv", (q, k, v), strict=True)}

    def by_head(y):
        return y.reshape(1, length, heads, width).swapaxes(1, 2)

    peers = [
        Peer("PyTorch", "scaled_dot_product_attention", lambda: functional.scaled_dot_product_attention(*arguments)),
        onnx_graph("MatMul, Softmax, MatMul", spelled, {"q": q, "k": k, "v": v}),
        onnx_graph("MultiHeadAttention", fused, joined, read=by_head),
        onnx_graph("MultiHeadAttention, keys by head", fused, {"q": joined["q"], "k": k, "v": v}, read=by_head),
    ]
    operands = [te.placeholder(shape, name=name) for name in "QKV"]
    expected = in_double(functional.scaled_dot_product_attention, q, k, v)
    return Case([*operands, ops.attention(*operands)], [q, k, v], expected, peers)
