"""ONNX Runtime's own operators on floats, against it."""

import numpy as np
import onnx
import pytest
from onnx_models import assert_matches_runtime, ints, model_of, normal, with_dimensions

import tilewright as tw

X = normal(2, 5, 32)
ANGLES = normal(16, 4) * 3
WEIGHTS = {
    "b": normal(32),
    "g": normal(32, seed=1),
    "skip": normal(1, 5, 32),
    "w": normal(32, 96) * 0.2,
    "bias": normal(96),
    "uneven": normal(32, 80) * 0.2,
    "short": normal(80),
    "taps": normal(4, 5, 3) * 0.3,
    "k": normal(2, 7, 32),
    "v": normal(2, 7, 32, seed=1),
    "kh": normal(2, 4, 7, 8),
    "vh": normal(2, 4, 7, 8, seed=1),
    "past": normal(2, 2, 4, 3, 8),
    "ends": np.int32([5, 2]),
    "spans": np.int32([5, 4, 0, 2]),
    "mask": np.int32([[1, 1, 1, 1, 1], [1, 0, 1, 0, 0]]),
    "masks": np.int32(normal(2, 5, 7) > -0.5),
    "relative": normal(1, 4, 5, 5),
    "cos": np.cos(ANGLES),
    "sin": np.sin(ANGLES),
    "at": ints([[0, 1, 2, 3, 4], [7, 3, 15, 2, 2]]),
    "first": ints([3]),
    "ids": np.int32([[3, 1, 0, 9, 9], [2, 8, 0, 0, 1]]),
    "table": normal(10, 32),
    "places": normal(6, 32),
    "matrix": normal(32, 6),
    "rows": normal(3, 32),
    "addend": normal(2, 4, 30),
}


def microsoft(body, feeds, outputs=("y",), weights=WEIGHTS):
    model = model_of(body.replace("ms.", "com.microsoft."), feeds, outputs=outputs, weights=weights)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


@pytest.mark.parametrize(
    "body",
    [
        "y = ms.Gelu(x)",
        "y = ms.BiasGelu(x, b)",
        "y = ms.FastGelu(x, b)",
        "y = ms.QuickGelu<alpha=1.3>(x)",
        'y = ms.FusedConv<activation="HardSigmoid", activation_params=[0.3, 0.4]>(x, taps, "", addend)',
        'y = ms.FusedConv<activation="Clip", activation_params=[-0.5, 1.0], pads=[1, 1]>(x, taps)',
        'y = ms.FusedGemm<activation="LeakyRelu", activation_alpha=0.2, alpha=0.5>(rows, matrix)',
        "y = ms.FusedMatMul<alpha=0.25, transB=1>(x, k)",
        "y = ms.FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(x, x)",
        "y = SimplifiedLayerNormalization<epsilon=0.1>(x, g)",
        'y, "", "", z = ms.SkipLayerNormalization(x, skip, g, b, g)',
        'y, "", "", z = ms.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, skip, g, b)',
        "y, z = ms.EmbedLayerNormalization(ids, mask, table, places, rows, g, b, mask)",
        "y = ms.Attention<num_heads=4>(x, w, bias, mask)",
        'y = ms.Attention<num_heads=4, scale=0.2>(x, w, bias, ends, "", relative)',
        "y = ms.Attention<num_heads=4, qkv_hidden_sizes=[32, 32, 16]>(x, uneven, short, spans)",
        'y, z = ms.Attention<num_heads=4, unidirectional=1>(x, w, bias, "", past)',
        "y = ms.MultiHeadAttention<num_heads=4, mask_filter_value=-3.0>(x, k, v, bias, masks)",
        "y = ms.MultiHeadAttention<num_heads=4>(x, kh, vh, bias)",
        'y, z, u = ms.MultiHeadAttention<num_heads=4, unidirectional=1>(x, x, x, "", "", "", kh, vh)',
        "y = ms.RotaryEmbedding(x, at, cos, sin)",
        "y = ms.RotaryEmbedding<interleaved=1, num_heads=2, rotary_embedding_dim=8>(x, first, cos, sin)",
    ],
)
def test_against_onnx_runtime(body):
    outputs = [name for name in body.split(" = ")[0].split(", ") if name != '""']
    model = microsoft(body, feeds := {"x": X}, outputs)
    assert_matches_runtime(model, feeds, tw.build(tw.load_onnx(model), threads=1).run(feeds))


def grouped(attributes, is_packed=False):
    """Its total length comes from the shape of a mask, as in the files of ONNX Runtime's model builder."""

    def feeds(new, past, lengths):
        mask = np.int32(np.arange(max(lengths)) < np.array(lengths)[:, None])
        given = {"q": normal(2, new, 128 if is_packed else 64), "mask": mask}
        given |= {} if is_packed else {name: normal(2, new, 32, seed=ord(name)) for name in "kv"}
        return given | {name: normal(2, 2, past, 16, seed=len(name)) for name in ("keys", "values")}

    body = f"""
        counts = ReduceSum<keepdims=0>(mask, axes) last = Sub(counts, one)
        shape = Shape<start=1>(mask) total = Cast<to=6>(shape)
        y, new_keys, new_values = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2{attributes}>(
            q, {'"", ""' if is_packed else "k, v"}, keys, values, last, total, cos, sin)"""
    weights = {
        "axes": ints([1]),
        "one": np.array(1, np.int32),
        "cos": np.cos(normal(32, 8)),
        "sin": np.sin(normal(32, 8)),
    }
    model = microsoft(body, example := feeds(1, 1, [2, 2]), ["y", "new_keys", "new_values"], weights)
    shapes = {name: [2, "new", array.shape[2]] for name, array in example.items() if array.ndim == 3}
    return with_dimensions(
        model, mask=[2, "total"], keys=[2, 2, "past", 16], values=[2, 2, "past", 16], **shapes
    ), feeds


@pytest.mark.parametrize(
    ("attributes", "is_packed"), [("", False), (", do_rotary=1, local_window_size=3, softcap=2.0", True)]
)
def test_grouped_queries_read_a_prompt_and_go_on_from_each_samples_own_end(attributes, is_packed):
    model, feeds = grouped(attributes, is_packed)
    kernel = tw.build(tw.load_onnx(model), threads=1)
    assert kernel.artifact.sizes
    for call in ((6, 0, [6, 6]), (1, 6, [7, 7]), (1, 6, [7, 4]), (1, 20, [9, 5])):
        assert_matches_runtime(model, feeds(*call), kernel.run(feeds(*call)))
    with pytest.raises(tw.CallError, match="-1"):
        kernel.run(feeds(1, 6, [7, 0]))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = ms.Attention<num_heads=4, do_rotary=1>(x, w, bias)", "do_rotary"),
        ("y = ms.Attention<num_heads=5>(x, w, bias)", "5 heads"),
        ("y = ms.Attention<num_heads=4>(x, w, short)", "cannot be cut"),
        ('y = ms.MultiHeadAttention<num_heads=4>(x, x, x, "", "", "", kh, vh, ends)', "past_sequence_length"),
        ('y = ms.FusedConv<activation="Step">(x, taps)', "'Step'"),
    ],
)
def test_what_is_not_supported_is_named(body, message):
    with pytest.raises(tw.ModelImportError, match=message):
        tw.load_onnx(microsoft(body, {"x": X}))


def test_a_model_need_not_import_the_domain():
    model = microsoft("y = ms.BiasGelu(x, b)", {"x": X})
    del model.opset_import[-1]
    assert_matches_runtime(model, {"x": X}, tw.build(tw.load_onnx(model)).run({"x": X}))
