from contextlib import suppress
from random import Random

import numpy as np
import pytest
from onnx_models import assert_matches_runtime, floats, ints, model_of, normal
from property.checking import assert_same, expected
from property.definitions import random_definition, random_inputs
from typer.testing import CliRunner
from verdicts import proven

import tilewright as tw
from tilewright import ops, te
from tilewright.cli.app import app
from tilewright.graph.layout.stages import configurable_nodes, laid_out, resolve_layouts
from tilewright.program.choose import Chooser, default_candidate
from tilewright.records import Database
from tilewright.target import resolve_target

AVX2 = resolve_target("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell", 1)
FIRST, LAST = (0, 3, 1, 2), (0, 1, 2, 3)

# Each is a body, the input's shape and the weights.
MODELS = {
    "convolutions": (
        """a = Conv <pads = [1, 1, 1, 1]> (x, w, b)
        r = Relu(a)
        g = Conv <group = 2, strides = [2, 1], dilations = [1, 2]> (r, grouped)
        t = ConvTranspose <strides = [2, 1]> (g, up)
        p = MaxPool <kernel_shape = [2, 2]> (t)
        y = Softmax <axis = 1> (p)""",
        (2, 3, 9, 8),
        {"w": normal(4, 3, 3, 3), "b": normal(4), "grouped": normal(6, 2, 2, 2) / 4, "up": normal(6, 2, 3, 1) / 4},
    ),
    "branches": (
        """a = Conv(x, w)
        p = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x)
        s = Add(a, p)
        c = Concat <axis = 1> (s, a)
        u = Resize <mode = "linear"> (c, , scales)
        m = GlobalAveragePool(u)
        e = Mul(u, m)
        f = Reshape(e, rows)
        y = MatMul(f, dense)""",
        (1, 3, 4, 5),
        {"w": normal(3, 3, 1, 1), "scales": floats([1, 1, 2, 2]), "rows": ints([6, 80]), "dense": normal(80, 7) / 9},
    ),
    "attention": (
        """q = MatMul(x, w)
        k = Transpose <perm = [0, 2, 1]> (x)
        s = MatMul(q, k)
        p = Softmax(s)
        m = MatMul(p, x)
        y = LayerNormalization(m, gain)""",
        (3, 5, 6),
        {"w": normal(6, 6) / 3, "gain": normal(6)},
    ),
}


def random_layouts(dag, rng):
    return {node.name: rng.sample(range(len(node.shape)), len(node.shape)) for node in configurable_nodes(dag)}


def filters(channels, size, taps=3):
    """A model whose layers have these numbers of channels."""
    pairs = list(zip(channels, channels[1:], strict=False))
    weights = {f"w{n}": normal(after, before, taps, taps, seed=n) / 5 for n, (before, after) in enumerate(pairs)}
    names, pads = ["x", *(f"r{n}" for n in range(len(pairs) - 1)), "y"], [taps // 2] * 4
    layer = "[conv{0}] c{0} = Conv <pads = {1}> ({2}, w{0})\n{3} = Relu(c{0})"
    feeds = {"x": normal(1, channels[0], size, size)}
    body = "\n".join(layer.format(n, pads, *names[n : n + 2]) for n in range(len(pairs)))
    return model_of(body, feeds, weights=weights), feeds


def chosen(model, target=AVX2):
    return tw.partition(model, layouts="auto", target=target).layouts


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("layouts", ["channels_first", 0, 1])
def test_any_layout_matches_onnx_runtime(name, layouts):
    body, shape, weights = MODELS[name]
    feeds = {"x": normal(*shape)}
    proto = model_of(body, feeds, weights=weights)
    model = tw.load_onnx(proto)
    if layouts != "channels_first":
        layouts = random_layouts(tw.Dag(model.specialize().tensors), Random(layouts))
    assert tw.partition(model, layouts=layouts).program.layouts
    assert_matches_runtime(proto, feeds, tw.build(model, layouts=layouts).run(feeds))


def test_the_rewrite_keeps_the_meaning_of_random_definitions():
    changed = 0
    for seed in range(300):
        rng, dag = Random(seed), None
        with suppress(tw.DefinitionError, tw.CallError):
            dag = tw.Dag(random_definition(rng).tensors)
        if dag and (layouts := resolve_layouts(dag, random_layouts(dag, rng))):
            changed += 1
            inputs, moved = random_inputs(seed, dag.inputs), laid_out(dag, layouts)
            assert moved.inputs == dag.inputs
            assert_same(expected(moved.arguments, inputs), expected(dag.arguments, inputs), f"seed {seed}")
    assert changed >= 10


def test_a_transposed_product_that_is_an_output_and_is_read_again():
    a, b = te.placeholder((5, 7), name="a"), te.placeholder((7, 7), name="b")
    first = ops.matmul(a, b, name="first")
    tensors = [a, b, first, ops.relu(ops.matmul(first, b, name="second"), name="y")]
    assert tw.partition(tensors, layouts="channels_first").layouts == {"first": (1, 0), "second": (1, 0)}
    x, w = normal(5, 7), normal(7, 7)
    results = tw.build(tensors, layouts={"first": (1, 0)}).run({"a": x, "b": w})
    np.testing.assert_allclose(results["first"], x @ w, atol=1e-5)
    np.testing.assert_allclose(results["y"], np.maximum(x @ w @ w, 0), atol=1e-4)
    assert first.op.name == "first"


def test_layers_that_agree_need_no_conversion():
    model = tw.load_onnx(filters((3, 4, 5, 3), 64)[0])
    tasks = tw.partition(model, layouts="channels_first").tasks
    assert [task.dag.outputs[0].shape for task in tasks] == [(1, 4, 64, 64), (1, 5, 64, 64), (1, 3, 64, 64)]
    tasks = tw.partition(model, layouts={"conv1": "channels_first"}).tasks
    assert [task.dag.outputs[0].shape for task in tasks] == [(1, 64, 64, 4), (1, 5, 64, 64), (1, 3, 64, 64)]


def test_few_channels_go_first_and_many_stay_last():
    assert set(chosen(tw.load_onnx(filters((3, 4, 4, 3), 128)[0])).values()) == {FIRST}
    assert set(chosen(tw.load_onnx(filters((32, 64, 32), 56)[0])).values()) == {LAST}
    layouts = chosen(tw.load_onnx(filters((3, 3, 3, 3, 16), 128)[0]))
    assert (layouts["conv0"], layouts["conv3"]) == (FIRST, LAST)


def test_a_single_kernel_keeps_its_stages():
    assert chosen(tw.load_onnx(filters((3, 3), 128)[0])) == {"conv0": LAST}


def test_a_program_that_was_tuned_as_defined_stays_so_only_if_that_makes_it_faster(tmp_path):
    model = tw.load_onnx(filters((3, 4, 3), 128)[0])
    plain, moved = (tw.partition(model, layouts=layouts, target=AVX2).program for layouts in ("defined", "auto"))
    with Database(tmp_path / "records.db") as db:

        def layouts_after_tuning(program, ratio):
            for task in (part.task(AVX2) for part in program.tunable):
                db.forget(task)
                db.add(task, *proven(default_candidate(task), ratio))
            return Chooser(AVX2, db).program(plain.dag, plain.constants).layouts

        assert Chooser(AVX2, db).program(plain.dag, plain.constants).layouts == moved.layouts != {}
        insisting = Chooser(AVX2, db, lambda part, target: default_candidate(part.task(target)))
        assert insisting.program(plain.dag, plain.constants).layouts == {}
        assert layouts_after_tuning(plain, 0.95) == moved.layouts
        assert layouts_after_tuning(plain, 0.05) == {}
        assert layouts_after_tuning(moved, 0.9) == {}
        assert layouts_after_tuning(moved, 0.05) == moved.layouts


def test_a_tuned_schedule_carries_its_layouts():
    proto, feeds = filters((2, 3, 2), 48)
    result = tw.tune(tw.load_onnx(proto), trials=0, layouts={"conv0": "channels_first"}, progress=False)
    assert result.schedule.layouts == {"conv0": FIRST, "conv1": LAST}
    assert_matches_runtime(proto, feeds, result.kernel.run(feeds))
    scope, again = {}, tw.load_onnx(proto)
    exec(result.schedule.to_python(), scope)
    assert tw.lower(again, scope["schedule"](again)) == tw.lower(again, result.schedule)


def test_the_command_line_fixes_layouts(tmp_path):
    (tmp_path / "m.onnx").write_bytes(filters((2, 3, 2), 48)[0].SerializeToString())
    shown = [
        CliRunner().invoke(app, ["show", str(tmp_path / "m.onnx"), "loops", "--schedule", "naive", "--layouts", name])
        for name in ("defined", "channels_first")
    ]
    assert ["1, 3, 48, 48" in each.output for each in shown] == [False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layouts": "nchw"}, "layouts must be 'auto'"),
        ({"layouts": np.arange(3)}, "layouts must be 'auto'"),
        ({"layouts": {"relu": "channels_first"}}, r"'relu' is not a node .* \['conv0', 'conv1'\]"),
        ({"layouts": {"conv0": (0, 1, 2, 2)}}, r"the layout of 'conv0' .* \(1, 8, 8, 3\)"),
        ({"layouts": {"conv0": "auto"}}, "the layout of 'conv0'"),
    ],
)
def test_a_wrong_layout_is_refused(options, message):
    model = tw.load_onnx(filters((2, 3, 2), 8)[0])
    with pytest.raises(tw.ScheduleError, match=message):
        tw.build(model, **options)


def test_layouts_cannot_be_laid_over_a_schedule_or_cuts():
    model = tw.load_onnx(filters((2, 3, 2), 8)[0])
    with pytest.raises(tw.ScheduleError, match="brings its own layouts"):
        tw.build(model, tw.partition(model), layouts="channels_first")
    with pytest.raises(tw.ScheduleError, match="cuts depend on the layouts"):
        tw.partition(model, cuts=(), layouts="auto")
    with pytest.raises(tw.CallError, match="as they are defined"):
        tw.tune(model, space=lambda choices: None, layouts="channels_first")
