import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from legacy.legacy_helpers import run
from onnx import TensorProto, helper, numpy_helper

import tilewright as tw
import tilewright.legacy as tvm
from tilewright.legacy import auto_scheduler, te, topi
from tilewright.legacy.auto_scheduler import _ffi_api
from tilewright.legacy.auto_scheduler.loop_state import State
from tilewright.records import Candidate
from tilewright.schedule import Schedule

X = np.random.default_rng(0).integers(-3, 4, (16, 16)).astype("float32")


def squared(n):
    x = te.placeholder((n, n), name="x")
    return [x, topi.nn.relu(topi.matmul(x, x) + 1)]


@pytest.fixture
def task():
    return auto_scheduler.SearchTask(auto_scheduler.register_workload(squared), (16,), target="llvm")


def options(trials, **named):
    return auto_scheduler.TuningOptions(
        trials, verbose=0, measure_callbacks=[auto_scheduler.RecordToFile("a/log")], **named
    )


def logged():
    return auto_scheduler.RecordReader("a/log").read_lines()[0]


def test_zero_trials_log_the_default_schedule(task):
    task.tune(options(0))
    assert len(logged()) == 1
    np.testing.assert_array_equal(run(*task.apply_best("a/log"), X), np.maximum(X @ X + 1, 0))


def test_the_registry(task):
    assert task.workload_key == '["squared", 16]'
    assert str(pickle.loads(pickle.dumps(task)).compute_dag) == str(task.compute_dag)
    with pytest.raises(RuntimeError, match="registered already"):
        auto_scheduler.register_workload(squared)
    with pytest.raises(ValueError, match="not registered"):
        auto_scheduler.make_workload_key(print, ())
    with pytest.raises(tw.Error, match="only a hash"):
        auto_scheduler.ComputeDAG(f'["{"a" * 32}", [4]]')
    Path("empty").touch()
    with pytest.raises(RuntimeError, match="Cannot find any valid schedule"):
        task.apply_best("empty")


def test_a_custom_rule_and_a_custom_model_steer_the_search(task):
    Rule = auto_scheduler.PreloadCustomSketchRule

    def meets(policy, state, stage_id):
        return Rule.APPLY_AND_SKIP_REST if state.stages[stage_id].op.tag == "matmul" else Rule.PASS

    def apply(policy, state, stage_id):
        s = State(state, policy.search_task.compute_dag)
        consumer = int(_ffi_api.SearchPolicyUtilsGetConsumers(task, s.state_object, stage_id).items()[0][0])
        assert _ffi_api.SearchPolicyUtilsIsElementwiseMatch(task, s.state_object, stage_id, consumer)
        s.split(stage_id, s[stage_id].iters[2], [7])
        s.split(stage_id, s[stage_id].iters[0], [None, None])
        outer, _ = s.follow_split(consumer, s[consumer].iters[0], len(s.transform_steps) - 1, 1)
        s.compute_at(stage_id, consumer, outer)
        return [[s.state_object, stage_id - 1]]

    class Model(auto_scheduler.cost_model.cost_model.PythonBasedModel):
        told = asked = 0

        def update(self, inputs, results):
            self.told += len(inputs)

        def predict(self, task, states):
            self.asked += len(states)
            return [len(state.transform_steps) for state in states]

    model = Model()
    task.tune(options(4), auto_scheduler.SketchPolicy(task, model, seed=0, init_search_callbacks=[Rule(meets, apply)]))
    assert model.told > 0 < model.asked
    assert [("SP", 1, 2, 16, (7,), 1) in inp.state.transform_steps for inp in logged()] == [False, True, True, True]


def test_sampling_and_ranking_states(task):
    policy = auto_scheduler.SketchPolicy(task, auto_scheduler.XGBModel(), {"sample_init_min_population": 6}, seed=1)
    population = policy.sample_initial_population()
    assert population[0] == policy.generate_sketches()[0]
    (best,) = policy.evolutionary_search(population, 1)
    naive, chosen = policy.model.predict(task, [task.compute_dag.init_state, best])
    assert chosen > naive


def test_ranking_the_states_of_a_dag_that_is_tuned_in_parts():
    @auto_scheduler.register_workload("power")
    def power():
        x = y = te.placeholder((16, 16))
        for _ in range(17):
            y = topi.nn.relu(topi.matmul(y, x))
        return [x, y]

    task, model = auto_scheduler.SearchTask("power", target="llvm"), auto_scheduler.XGBModel()
    policy = auto_scheduler.SketchPolicy(task, model, seed=0)
    (default,), (naive,) = policy.generate_sketches(), auto_scheduler.EmptyPolicy(task).generate_sketches()
    assert default.transform_steps[0][3].startswith("tilewright.program")
    states = [default, naive, task.compute_dag.init_state]  # The last is for the whole DAG.
    before = model.predict(task, states)
    assert before[0] > max(before[1:]) and min(before) > -math.inf
    assert len(policy.evolutionary_search(states, 2)) == 2

    for seconds in ([1, 9], [9, 1]):  # The formula can hardly tell these two apart, so the records decide.
        inputs = [auto_scheduler.MeasureInput(task, state) for state in states[1:]]
        results = [auto_scheduler.MeasureResult([each], 0, "", 0, 0) for each in seconds]
        (model := auto_scheduler.XGBModel()).update(inputs * 6, results * 6)
        assert np.argmax(model.predict(task, states[1:])) == np.argmin(seconds)


def test_a_failed_build_is_a_result_and_task_inputs_are_used():
    @auto_scheduler.register_workload("gather")
    def gather():
        x, at = te.placeholder((8,)), te.placeholder((4,), "int32")
        return [x, at, topi.take(x, at)]

    given = {"positions": tvm.nd.array(np.arange(4, dtype="int32"))}
    task = auto_scheduler.SearchTask("gather", target="llvm", task_inputs=given)
    assert list(task.samples) == task.compute_dag.tensors[1:2]
    states = [task.compute_dag.init_state, auto_scheduler.loop_state.StateObject((("CI", 2),))]
    inputs = [auto_scheduler.MeasureInput(task, state) for state in states]
    runner = auto_scheduler.LocalRPCMeasureContext(repeat=2).runner
    good, bad = runner.run(inputs, auto_scheduler.LocalBuilder().build(inputs))
    assert (good.error_no, len(good.costs), bad.error_no, bad.costs[0].value) == (0, 2, 1, 1e10)


def test_a_task_from_a_log_gets_its_inputs_back(task):
    given = auto_scheduler.SearchTask(squared, (16,), target="llvm", task_inputs={"x": tvm.nd.array(X)})
    inp = auto_scheduler.MeasureInput(given, given.compute_dag.init_state)
    auto_scheduler.save_records("a/log", [inp], [auto_scheduler.MeasureResult([1], 0, "", 0, 0)])
    (sample,) = auto_scheduler.measure.recover_measure_input(logged()[0]).task.samples.values()
    np.testing.assert_array_equal(sample, X)
    assert not auto_scheduler.SearchTask(squared, (16,), target="llvm").samples


def test_print_best_as_cuda(task):
    s = Schedule(task.compute_dag.tensors)
    s.stages[-1].bind(s.stages[-1].op.axis[1], "threadIdx.x")
    inp = auto_scheduler.MeasureInput(task, task.compute_dag.state_of([Candidate(s.steps)]))
    auto_scheduler.save_records("log", [inp], [auto_scheduler.MeasureResult([1], 0, "", 0, 0)])
    assert "__global__" in task.print_best("log", print_mode="cuda")


def test_a_models_tasks_are_tuned_and_its_build_honours_the_log(capsys):
    sizes, random = [96, 128, 128, 128], np.random.default_rng(0)
    weights = [random.integers(-1, 2, shape).astype("float32") for shape in zip(sizes, sizes[1:], strict=False)]
    graph = helper.make_graph(
        [helper.make_node("MatMul", [f"v{n}", f"w{n}"], [f"v{n + 1}"]) for n in range(3)],
        "layers",
        [helper.make_tensor_value_info("v0", TensorProto.FLOAT, (16, 96))],
        [helper.make_tensor_value_info("v3", TensorProto.FLOAT, (16, 128))],
        [numpy_helper.from_array(weight, f"w{n}") for n, weight in enumerate(weights)],
    )
    model = tw.load_onnx(helper.make_model(graph))
    tasks, counts = auto_scheduler.extract_tasks(model, None, "llvm")
    assert counts == [1, 2]
    auto_scheduler.TaskScheduler(tasks, counts).tune(options(5))
    assert len(logged()) == 5
    assert "EstimatedLatency" in Path("total_latency.tsv").read_text()

    state = tasks[1].compute_dag.get_init_state()
    state.split(len(state.stages) - 1, state.stages[-1].iters[0], [13])
    fastest = auto_scheduler.MeasureInput(tasks[1], state), auto_scheduler.MeasureResult([1e-12], 0, "", 0, 0)
    with auto_scheduler.ApplyHistoryBest(["a/log", fastest]):
        kernel = tw.build(model)
    assert "factor=13" in kernel.source("schedule")
    assert "factor=13" not in tw.build(model).source("schedule")
    x = random.integers(-1, 2, (16, 96)).astype("float32")
    np.testing.assert_array_equal(kernel.run({"v0": x})["v3"], x @ weights[0] @ weights[1] @ weights[2])


def test_the_task_schedulers_callbacks_see_each_round(task):
    events = []

    class Callback(auto_scheduler.task_scheduler.TaskSchedulerCallback):
        def pre_tune(self, scheduler, task_id):
            events.append(("pre", scheduler.ct, sum(scheduler.task_cts)))

        def post_tune(self, scheduler, task_id):
            events.append(("post", scheduler.ct, sum(scheduler.task_cts)))

    tasks = [task, auto_scheduler.SearchTask(squared, (24,), target="llvm")]
    scheduler = auto_scheduler.TaskScheduler(tasks, strategy="round-robin", callbacks=[Callback()])
    scheduler.tune(options(6, num_measures_per_round=4))
    assert events == [("pre", 0, 2), ("post", 4, 4), ("pre", 4, 4), ("post", 6, 6)]
    assert scheduler.task_cts == [3, 3]
    best = [auto_scheduler.load_best_record("a/log", each.workload_key)[1].costs[0] for each in tasks]
    assert scheduler.best_costs == pytest.approx(best, rel=1e-4)


def test_an_empty_policy_logs_the_plain_loops(task):
    task.tune(options(3), auto_scheduler.EmptyPolicy(task))
    assert [inp.state.transform_steps for inp in logged()] == [()]
