"""Models with state, and their sessions."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from decoders import CACHE, WORDS, decoder, no_past, request
from numpy.testing import assert_allclose, assert_array_equal
from onnx_models import floats, ints, model_of

import tilewright as tw


@pytest.fixture(scope="module")
def kernel():
    return tw.build(tw.load_onnx(decoder(), state=True))


@pytest.fixture(scope="module")
def runtime():
    return onnxruntime.InferenceSession(decoder().SerializeToString())


def passing_the_past(run, batch, steps):
    """The logits of each step, and the last past."""
    past, length, logits = no_past(batch), 0, []
    for new in steps:
        first, *presents = run(request(batch, new, length) | past)
        past, length = dict(zip(past, presents, strict=True)), length + new
        logits.append(first)
    return np.concatenate(logits, axis=1), past


def in_session(session, batch, steps, length=0):
    logits = []
    for new in steps:
        logits.append(session.run(request(batch, new, length))["logits"])
        length += new
    return np.concatenate(logits, axis=1)


def expected(runtime, batch, steps):
    return passing_the_past(lambda feeds: runtime.run(None, feeds), batch, steps)


def assert_close(actual, wanted):
    assert_allclose(actual, wanted, rtol=1e-4, atol=2e-4, strict=True)


def test_the_state_leaves_the_signature(kernel):
    model = tw.load_onnx(decoder(), state=True)
    assert (model.input_names, model.output_names) == (("input_ids", "attention_mask"), ("logits",))
    assert [each.name for each in (*kernel.inputs, *kernel.outputs)] == ["input_ids", "attention_mask", "logits"]
    with pytest.raises(tw.CallError, match=r"kernel\.start\(\)"):
        kernel.run(request(1, 2))


@pytest.mark.parametrize(("batch", "steps"), [(1, [5, *[1] * 80, 40, 1]), (3, [1, 1, 70, 2]), (2, [130, 1])])
def test_a_session_gives_what_passing_the_past_does(kernel, runtime, batch, steps):
    session, (logits, past) = kernel.start(), expected(runtime, batch, steps)
    assert_close(in_session(session, batch, steps), logits)
    assert list(session.state) == list(past)
    for name, value in session.state.items():
        assert_close(value, past[name])


def test_the_past_can_be_passed_in_and_out(runtime):
    plain, steps = tw.build(tw.load_onnx(decoder())), [7, 1, 1, 33]
    assert isinstance(plain, tw.Kernel)
    logits, _ = passing_the_past(lambda feeds: plain.run(feeds).values(), 2, steps)
    assert_close(logits, expected(runtime, 2, steps)[0])
    with pytest.raises(tw.CallError, match="has no state"):
        plain.start()


def test_the_cache_grows_in_place(kernel):
    session, places = kernel.start(), set()
    for length in range(400):
        session.run(request(1, 1, length))
        places.add(session._held.values[f"past_key_values.{CACHE[0]}"].base.nbytes)
    assert 1 < len(places) < 8


def test_reset_allows_another_batch(kernel, runtime):
    session = kernel.start()
    in_session(session, 2, [3])
    with pytest.raises(tw.CallError, match=r"dimension 0 of input 'input_ids' is 1.*reset\(\)"):
        session.run(request(1, 1, 3))
    session.reset()
    assert session.state == {}
    assert_close(in_session(session, 1, [4, 1]), expected(runtime, 1, [4, 1])[0])


def test_a_call_that_fails_leaves_the_session_as_it_was(kernel, runtime):
    session, good = kernel.start(), request(2, 1, 6)
    in_session(session, 2, [6])
    before = session.state
    for bad, message in [
        (good | {"input_ids": ints([[1], [WORDS]])}, str(WORDS)),
        (request(2, 200, 6) | {"input_ids": np.full((2, 200), WORDS)}, str(WORDS)),
        (request(2, 1, 9), "attention_mask"),
        (good | {"input_ids": floats([[1], [2]])}, "dtype"),
        ({"input_ids": good["input_ids"]}, "'attention_mask' is missing"),
    ]:
        with pytest.raises(tw.CallError, match=message):
            session.run(bad)
        for name, value in session.state.items():
            assert_array_equal(value, before[name], strict=True)
    assert_close(session.run(good)["logits"], expected(runtime, 2, [6, 1])[0][:, -1:])


def test_sessions_run_from_several_threads(kernel, runtime):
    plans = [(1 + n % 3, [3 + n, *[1] * 20]) for n in range(6)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda plan: in_session(kernel.start(), *plan), plans)
    for plan, logits in zip(plans, results, strict=True):
        assert_close(logits, expected(runtime, *plan)[0])


def test_a_copy_goes_on_by_itself(kernel, runtime):
    session = kernel.start()
    in_session(session, 1, [4])
    twins = [copy.copy(session), kernel.start(session.state), session]
    for twin, new in zip(twins, (1, 2, 3), strict=True):
        assert_close(in_session(twin, 1, [new, 1], 4), expected(runtime, 1, [4, new, 1])[0][:, 4:])
    with pytest.raises(tw.CallError, match="'past' is not part of the state"):
        kernel.start({"past": floats([])})


def test_a_saved_kernel_keeps_its_state(kernel, runtime, tmp_path):
    kernel.save(tmp_path / "decoder.twk")
    assert_close(in_session(tw.load(tmp_path / "decoder.twk").start(), 2, [9, 1]), expected(runtime, 2, [9, 1])[0])


def test_any_output_can_be_state():
    proto = model_of(
        "total = Add(x, sum) y = Neg(total)", {"x": floats([1, 2]), "sum": floats([0, 0])}, 17, ("y", "total")
    )
    session = tw.build(tw.load_onnx(proto, state={"total": "sum"})).start()
    assert [session.run({"x": floats([1, 2])})["y"].tolist() for _ in range(3)] == [[-1, -2], [-2, -4], [-3, -6]]


def test_a_merged_decoder_takes_its_branch_from_each_call():
    body = """present = If(use_cache) <then_branch = a () => (joined) { joined = Concat<axis=0>(past, x) },
                                       else_branch = b () => (alone) { alone = Identity(x) }>
              y = ReduceSum(present)"""
    proto = model_of(body, {"x": floats([1]), "past": floats([]), "use_cache": np.array([True])}, 17, ("y", "present"))
    for entry in proto.graph.input[:2]:
        entry.type.tensor_type.shape.dim[0].dim_param = f"{entry.name}_length"
    session = tw.build(tw.load_onnx(proto, state={"present": "past"})).start()
    calls = [([1, 2], False), ([3], True), ([4], True), ([5], False)]
    totals = [session.run({"x": floats(x), "use_cache": np.array([flag])})["y"].item() for x, flag in calls]
    assert totals == [3, 6, 10, 5]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (True, "no such pair"),
        ("y", "state must be True, or a dict"),
        ({"z": "x"}, r"output 'z', but the model's outputs are \['y', 'n'\]"),
        ({"y": "z"}, "names the input 'z'"),
        ({"y": "x", "n": "x"}, "cannot come from both 'y' and 'n'"),
        ({"n": "x"}, r"'n' is int64\[1\], so it cannot be the next call's 'x'"),
    ],
)
def test_pairs_that_cannot_work_are_refused(state, message):
    with pytest.raises(tw.CallError, match=message):
        tw.load_onnx(model_of("y = Neg(x) n = Shape(x)", {"x": floats([1, 2])}, 17, ("y", "n")), state=state)
