"""Branches and loops in one native function. tests/property/flow.py draws many more."""

import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from shutil import which

import numpy as np
import pytest
from onnx_models import assert_matches_runtime, floats, ints, model_of, normal, with_dimensions

import tilewright as tw

YES, NO = np.array(True), np.array(False)


def choice(then, otherwise, outputs="y"):
    graphs = (f"g () => ({results}) {{ {body} }}" for results, body in (then, otherwise))
    return "{} = If(c) <then_branch = {}, else_branch = {}>".format(outputs, *graphs)


def loop(body, operands, taken, given, outputs="y"):
    return f"{outputs} = Loop({operands}) <body = g (int64 i, bool on, {taken}) => ({given}) {{ {body} }}>"


@pytest.fixture(scope="module")
def halving():
    """Halves a vector's product with weights until it is small, and keeps each step's total."""
    step = "p = MatMul(v, w) next = Mul(p, half) a = Abs(next) t = ReduceSum<keepdims=0>(a) more = Greater(t, half)"
    body = loop(step, "most, c, x", "v", "more, next, t", "y, totals")
    feeds = {"x": normal(3, 32), "most": ints(100), "c": YES}
    proto = model_of(body, feeds, 17, ("y", "totals"), {"w": np.eye(32, dtype=np.float32)[::-1], "half": floats(0.5)})
    proto = with_dimensions(proto, x=["rows", 32], most=[], c=[])
    return proto, feeds, tw.build(tw.load_onnx(proto))


@pytest.mark.parametrize("change", [{}, {"most": ints(2)}, {"x": normal(70, 32) * 1e6}])
def test_a_loop_ends_by_its_condition_or_its_count(halving, change):
    proto, feeds, kernel = halving
    assert_matches_runtime(proto, feeds | change, kernel.run(feeds | change))


@pytest.mark.parametrize("change", [{"most": ints(0)}, {"most": ints(-3)}, {"c": NO}])
def test_a_loop_may_take_no_step(halving, change):
    _, feeds, kernel = halving
    y, totals = kernel.run(feeds | change).values()
    assert (y == feeds["x"]).all() and totals.shape == (0,)


def test_calls_from_several_threads_keep_their_own_memory(halving):
    _, feeds, kernel = halving
    calls = [feeds | {"x": normal(n, 32) * 2.0**n} for n in range(1, 30)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(kernel.run, calls * 4)), list(map(kernel.run, calls)) * 4)


def test_it_is_saved_and_loaded(halving, tmp_path):
    proto, feeds, kernel = halving
    kernel.save(tmp_path / "loop.twk")
    assert_matches_runtime(proto, feeds, tw.load(tmp_path / "loop.twk").run(feeds))
    with pytest.raises(tw.CallError, match="only a call can tell the shape of 'totals'"):
        tw.export_c(kernel, tmp_path)


def test_its_definition_is_stored_whole(halving):
    dag = tw.Dag(tw.load_onnx(halving[0]).tensors)
    assert str(tw.Dag.from_json(dag.to_json())) == str(dag)
    with pytest.raises(tw.StorageError, match="do not fit together"):
        tw.Dag.from_json(dag.to_json().replace('"kind":"loop"', '"kind":"if"'))


def test_the_tasks_of_a_loop_are_tuned_and_counted_for_each_step(halving):
    proto, feeds, kernel = halving
    result = tw.tune(tw.load_onnx(proto), trials=3, inputs=feeds)
    assert {task.count for task in result.tasks} == {1, len(kernel.run(feeds)["totals"])}
    assert [each.sizes for each in result.sizes] == [{"rows": 3}]
    assert_matches_runtime(proto, feeds, result.kernel.run(feeds))


def test_ctrl_c_ends_a_loop_and_the_kernel_still_works():
    body = loop("n = Add(v, v) more = Identity(on)", "most, , x", "v", "more, n")
    kernel = tw.build(tw.load_onnx(model_of(body, {"x": floats([1]), "most": ints(0)})))
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        kernel(floats([0]), ints(2**47))
    assert kernel(floats([1]), ints(3)) == 8


def test_a_bad_index_in_an_endless_loop_ends_it():
    body = loop("n = Gather(x, i) more = Identity(on)", ", c, s", "v", "more, n")
    kernel = tw.build(tw.load_onnx(model_of(body, {"x": floats([1, 2]), "s": floats(0), "c": YES})))
    with pytest.raises(tw.CallError, match="uses 'x' at the index 2"):
        kernel(floats([1, 2]), floats(0), YES)
    assert kernel(floats([1, 2]), floats(7), NO) == 7


def test_only_the_branch_that_is_taken_is_held_to_its_sizes():
    body = choice(("s", "s = Concat<axis=1>(a, b)"), ("t", "t = Gather(a, k)"))
    feeds = {"a": normal(2, 3), "b": normal(5, 3), "k": ints([9]), "c": NO}
    proto = with_dimensions(model_of(body, feeds), a=["n", 3], b=["m", 3], k=[1], c=[])
    kernel = tw.build(tw.load_onnx(proto))
    for change in ({"k": ints([1])}, {"c": YES, "b": normal(2, 3)}):
        assert_matches_runtime(proto, feeds | change, kernel.run(feeds | change))
    with pytest.raises(tw.CallError, match=r"concatenate.* since 'n' is 2 and 'm' is 5"):
        kernel.run(feeds | {"c": YES})
    with pytest.raises(tw.CallError, match="at the index 9"):
        kernel.run(feeds)


def test_a_branch_that_fixed_shapes_rule_out_fails_only_when_it_is_taken():
    feeds = {"a": normal(2, 3), "b": normal(5, 3), "c": NO}
    kernel = tw.build(tw.load_onnx(model_of(choice(("s", "s = Add(a, b)"), ("t", "t = Neg(a)")), feeds)))
    assert (kernel.run(feeds)["y"] == -feeds["a"]).all()
    with pytest.raises(tw.CallError, match=r"the branch that it takes cannot run .*cannot broadcast"):
        kernel.run(feeds | {"c": YES})


def test_both_branches_share_one_packing_of_the_weights():
    body = choice(("s", "p = MatMul(x, w) s = Concat<axis=0>(p, p)"), ("t", "q = MatMul(x, w) t = Relu(q)"))
    feeds, weights = {"x": normal(40, 256), "c": YES}, {"w": normal(256, 256) / 16}
    proto = with_dimensions(model_of(body, feeds, weights=weights), x=["n", 256], c=[])
    kernel = tw.build(tw.load_onnx(proto))
    assert sum(array.nbytes for array in kernel.stored.values()) < 1.5 * weights["w"].nbytes
    for flag in (YES, NO):
        assert_matches_runtime(proto, feeds | {"c": flag}, kernel.run(feeds | {"c": flag}))


def test_a_merged_decoder_is_one_kernel_whose_state_grows_in_place(tmp_path):
    then = "j, s, e", "j = Concat<axis=0>(past, x) a = ReduceSum(j) s = Add(a, memory) e = Identity(none)"
    otherwise = "k, t, m", "k = Neg(x) t = ReduceSum(k) m = Add(t, t)"
    feeds = {"x": floats([1]), "past": floats([]), "memory": floats([]), "c": YES}
    body = choice(then, otherwise, "present, y, kept")
    proto = model_of(body, feeds, 17, ("y", "present", "kept"), {"none": floats([])})
    proto = with_dimensions(proto, x=["new"], past=["old"], memory=["width"], c=[])
    tw.build(tw.load_onnx(proto, state={"present": "past", "kept": "memory"})).save(tmp_path / "merged.twk")
    kernel = tw.load(tmp_path / "merged.twk")
    assert kernel.artifact.state[0].axis == 0
    session = kernel.start()
    calls = [([1, 2], NO), ([10], YES), ([1] * 100, YES), ([5], NO), ([20], YES)]
    assert [session.run({"x": floats(x), "c": c})["y"].item() for x, c in calls] == [-3, 1, 101, -5, 5]
    assert session.state["past"].tolist() == [-5, 20]


def test_steps_must_give_one_shape():
    body = loop("r = Range(zero, i, one) more = Identity(on) n = Identity(v)", "most, , one", "v", "more, n, r", "z, y")
    kernel = tw.build(tw.load_onnx(model_of(body, {"most": ints(0)}, weights={"zero": ints(0), "one": ints(1)})))
    with pytest.raises(tw.CallError, match="give different shapes"):
        kernel(ints(2))
    assert kernel(ints(1)).shape == (1, 0)


def test_a_scan_walks_any_axes_either_way():
    settings = "num_scan_inputs=2, scan_input_axes=[1, 0], scan_input_directions=[1, 0], scan_output_axes=[-1]"
    step = "g (s, a, b) => (n, o) { m = Mul(s, b) n = Add(m, a) o = Neg(n) }"
    body = f"last, y = Scan(s0, x, z) <{settings}, scan_output_directions=[1], body = {step}>"
    feeds = {"s0": normal(3), "x": normal(3, 5), "z": normal(5, 3)}
    proto = with_dimensions(model_of(body, feeds, outputs=("last", "y")), s0=[3], x=[3, "n"], z=["n", 3])
    assert_matches_runtime(proto, feeds, tw.build(tw.load_onnx(proto)).run(feeds))


def test_a_loop_collects_a_sequence_as_repeat_interleave_is_exported():
    step = "p = SequenceAt(parts, i) r = Gather(counts, i) u = Unsqueeze(r, at0) reps = Concat<axis=0>(at1, u) "
    step += "t = Tile(p, reps) n = SequenceInsert(s, t) more = Identity(on)"
    body = "parts = SplitToSequence<axis=1>(x) most = SequenceLength(parts) e = SequenceEmpty() "
    body += loop(step, "most, , e", "s", "more, n", "all") + " y = ConcatFromSequence<axis=1>(all)"
    proto = model_of(body, {"x": normal(2, 3), "counts": ints([1])}, weights={"at0": ints([0]), "at1": ints([1])})
    kernel = tw.build(tw.load_onnx(with_dimensions(proto, x=[2, "n"], counts=["n"])))
    for counts in ([2, 0, 3], [1], [4] * 9):
        np.testing.assert_array_equal(kernel(x := normal(2, len(counts)), ints(counts)), x.repeat(counts, 1))


def test_sequences_of_known_length_cost_nothing():
    body = """s = SplitToSequence(x, cuts) e = SequenceErase(s, zero) i = SequenceInsert(e, x, zero)
        m = SequenceMap(i) <body = g (float[?, 2] v) => (n) { n = Neg(v) }>
        a = SequenceAt(m, last) b = SequenceConstruct(a, a) y = ConcatFromSequence<axis=1, new_axis=1>(b)"""
    weights, x = {"cuts": ints([1, 4]), "zero": ints(0), "last": ints(-1)}, normal(5, 2)
    kernel = tw.build(tw.load_onnx(model_of(body, {"x": x}, weights=weights)))
    assert kernel.artifact.findings is None
    np.testing.assert_array_equal(kernel(x), -np.stack([x[1:]] * 2, 1))


@pytest.mark.skipif(not which("cc"), reason="there is no C compiler")
def test_a_c_program_runs_branches_and_loops(tmp_path):
    grow = loop("n = Concat<axis=0>(v, v) more = Identity(on)", "most, , x", "v", "more, n", "long")
    body = choice(("s", f"{grow} s = ReduceSum(long)"), ("t", "t = ReduceMax(x)"))
    kernel = tw.build(tw.load_onnx(model_of(body, {"x": floats([1, 2]), "most": ints(0), "c": YES})))
    files = tw.export_c(kernel, tmp_path, "k")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "k.h"
        int main(void) {
            k_context *context = k_create(1);
            float x[] = {1, 2}, y;
            int64_t most = 10;
            for (int c = 0; c < 2; c++) {
                int code = k_run(context, x, &most, (void *)&(char){c}, &y);
                printf("%d %g ", code, y);
            }
            k_destroy(context);
        }""")
    subprocess.run(["cc", tmp_path / "main.c", files.object, "-lm", "-pthread", "-o", tmp_path / "main"], check=True)
    assert subprocess.check_output(tmp_path / "main").split() == b"0 2 0 3072".split()


def test_plain_cuda_computes_both_branches_and_refuses_a_loop(halving):
    proto = model_of(choice(("s", "s = Neg(x)"), ("t", "t = Abs(x)")), {"x": normal(4), "c": YES})
    assert tw.build(tw.load_onnx(proto), target="cuda -arch=sm_80").artifact.findings is None
    with pytest.raises(tw.TargetError, match="need a CPU, 'opencl' or 'cuda -preview'"):
        tw.build(tw.load_onnx(halving[0], {"rows": 2}), target="cuda -arch=sm_80")
