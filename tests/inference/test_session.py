"""Each script here runs under ONNX Runtime too, and must see the same."""

import queue

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import tilewright as tw

MODEL = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 17], producer_name: "maker", domain: "org.example", doc_string: "Adds.",
     metadata_props: ["labels": "a,b"]>
    adder (float[n, 3] x, int64[?] i, float[3] w) => (float[n, 3] y, int64[m] j, double[3] d) <float[3] w = {1, 2, 3}> {
        y = Add(x, w)
        j = Neg(i)
        d = Cast <to = 11> (w)
    }""").SerializeToString()
FEED = {"x": np.arange(6, dtype=np.float32).reshape(2, 3), "i": np.arange(4)}


def open_session(ort, source=MODEL, fixed=None):
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for name, size in (fixed or {}).items():
        options.add_free_dimension_override_by_name(name, size)
    return ort.InferenceSession(source, sess_options=options, providers=["CPUExecutionProvider"])


@pytest.fixture(scope="module")
def sessions():
    return open_session(tw), open_session(onnxruntime)


def assert_same(ours, theirs):
    assert type(ours) is type(theirs) is list
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def description(session):
    groups = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    meta = session.get_modelmeta()
    return [
        [[(each.name, each.type, each.shape) for each in group] for group in groups],
        {name: getattr(meta, name) for name in dir(meta) if not name.startswith("_")},
        session.get_providers(),
        session.get_provider_options(),
        session.get_session_options().intra_op_num_threads,
    ]


def test_a_session_describes_its_model(sessions):
    assert description(sessions[0]) == description(sessions[1])


def test_a_file_with_a_size_fixed(tmp_path):
    (path := tmp_path / "adder.onnx").write_bytes(MODEL)
    ours, theirs = (open_session(ort, path, {"n": 2, "absent": 7}) for ort in (tw, onnxruntime))
    assert description(ours) == description(theirs)
    assert ours.kernel.specialize(*FEED.values()).target.threads == 1


@pytest.mark.parametrize(
    ("names", "changes"),
    [
        (None, {}),
        ([], {"w": None}),
        (("j", "y", "j"), {"x": [[1, 2, 0.1]], "i": []}),
        (["y"], {"w": np.float32([5, 6, 7])}),
    ],
)
def test_runs(sessions, names, changes):
    assert_same(*(session.run(names, FEED | changes) for session in sessions))


def test_bindings_and_values(sessions):
    def script(ort, session):
        x, y = FEED["x"].copy(), np.zeros((2, 3), np.float32)
        value, binding = ort.OrtValue.ortvalue_from_numpy(x), session.io_binding()
        binding.bind_ortvalue_input("x", value)
        binding.bind_cpu_input("i", FEED["i"])
        binding.bind_output("j")
        binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(y))
        value.update_inplace(2 * x)
        session.run_with_iobinding(binding)
        [j] = session.run_with_ort_values(["j"], {"x": value, "i": ort.OrtValue.ortvalue_from_numpy(FEED["i"])})
        assert (j.shape(), j.data_type(), j.device_name()) == ([4], "tensor(int64)", "cpu")
        return [*binding.copy_outputs_to_cpu(), y, j.numpy()]

    assert_same(script(tw, sessions[0]), script(onnxruntime, sessions[1]))


def test_a_run_in_another_thread(sessions):
    session, answers = sessions[0], queue.Queue()
    for feed in (FEED, {"x": FEED["x"]}):
        session.run_async(["y"], feed, lambda *answer: answers.put(answer), "mine")
        outputs, user_data, error = answers.get(timeout=60)
        assert_same(outputs, sessions[1].run(["y"], FEED) if feed is FEED else [])
        assert (user_data, "'i'" in error) == ("mine", feed is not FEED)


@pytest.mark.parametrize(
    ("names", "changes", "message"),
    [
        (["q"], {}, "no output 'q'"),
        ("y", {}, "list of names"),
        (None, {"q": FEED["x"]}, "'q'"),
        (None, {"i": None}, "'i'"),
        (None, {"x": FEED["x"].astype(np.float64)}, "dtype float32"),
        (None, {"x": [[1], [1, 2]]}, "input 'x' cannot be an array"),
        (None, {"i": [1.5]}, "int64 cannot hold"),
        (None, {"i": [2**70]}, "input 'i' cannot be an array"),
    ],
)
def test_a_bad_run_is_refused(sessions, names, changes, message):
    with pytest.raises(tw.CallError, match=message):
        sessions[0].run(names, FEED | changes)


def test_what_cannot_be_honoured_is_refused_by_name(sessions):
    for name, value in [("enable_profiling", True), ("optimized_model_filepath", "out.onnx")]:
        setattr(options := tw.SessionOptions(), name, value)
        with pytest.raises(tw.CallError, match=name):
            tw.InferenceSession(MODEL, options)
    for name, action in {
        "register_custom_ops_library": lambda: options.register_custom_ops_library("mine.so"),
        "thread_affinities": lambda: options.add_session_config_entry("session.intra_op_thread_affinities", "1"),
        "tilewright.SessionOptions": lambda: tw.InferenceSession(MODEL, onnxruntime.SessionOptions()),
        "terminate": lambda: sessions[0].run(None, FEED, tw.RunOptions(terminate=True)),
        "buffer_ptr": lambda: sessions[0].io_binding().bind_output("y", buffer_ptr=64),
        "cuda": lambda: tw.OrtValue.ortvalue_from_numpy(FEED["x"], "cuda"),
    }.items():
        with pytest.raises(tw.CallError, match=name):
            action()
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        sessions[0].set_providers([("CUDAExecutionProvider", {"device_id": 0}), *tw.get_available_providers()])


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_defaults(name):
    ours, theirs = getattr(tw, name)(), getattr(onnxruntime, name)()
    for attribute in set(ours.__slots__) - {"entries", "sizes"}:
        expected = getattr(theirs, attribute)
        assert getattr(ours, attribute) == getattr(expected, "value", expected)
