import dataclasses
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from measure.measure_helpers import Swapping, handwritten, naive, product, split, task_of

from tilewright import te
from tilewright.errors import CallError, TuningError
from tilewright.loading import load_artifact
from tilewright.measure import LocalWorkers, Measurer, sample_inputs, time_interleaved, time_kernels
from tilewright.measure.inputs import Conditions
from tilewright.measure.pool import _Worker
from tilewright.measure.stopwatch import Stopwatch
from tilewright.measure.timing import Sampler, take_turns
from tilewright.measure.wire import success
from tilewright.records import Candidate

CRASH = "store volatile i32 0, ptr inttoptr (i64 8 to ptr)"
HANG = "br label %spin\nspin:\n store volatile i32 0, ptr %out\n br label %spin\nnever:"


@pytest.fixture(scope="module")
def pool():
    workers = LocalWorkers(2)
    yield workers
    workers.close()


@pytest.fixture
def workers(pool):
    return Swapping(pool)


def open_bench(workers, task, **options):
    return Measurer(task.target, workers).open(task, **options)


def test_trials_carry_their_samples_and_a_final_round_confirms_them(workers):
    task = task_of(product())
    bench = open_bench(workers, task)
    assert (bench.baseline.relative, bench.baseline.verified, bench.incumbent) == (1.0, True, bench.baseline)
    trials = list(bench.measure([split(task, 5), split(task, 7)]))
    assert [(trial.status, trial.choices) for trial in trials] == [("ok", {"factor": 5}), ("ok", {"factor": 7})]
    assert all(len(trial.samples) == len(trial.incumbent_samples) > 0 and not trial.confirmed for trial in trials)

    finals = bench.compare([*trials, split(task, 9)], seconds=0.02)
    assert len(finals) == 4 and len({trial.final_round for trial in finals}) == 1
    assert all(trial.verified and trial.confirmed for trial in finals)
    assert [trial.relative for trial in finals] == sorted(trial.relative for trial in finals)
    assert bench.incumbent is finals[0] and bench.baseline in finals and bench.baseline.relative == 1


def test_ratios_chain_through_the_incumbent_and_are_held_to_the_baseline(workers):
    task = task_of(product())
    bench = open_bench(workers, task)
    outcomes = iter([(0.5, None), (0.5, 0.25), (3.0, None), (0.5, 0.5)])

    def scripted(requests, context, deadline):
        for position, _ in enumerate(requests):
            ratio, anchor = next(outcomes)
            yield position, success(samples=[7 * ratio], incumbent_samples=[7], verified=True, anchor=anchor)

    workers.time = scripted
    trials = list(bench.measure([split(task, factor) for factor in (5, 7, 9)]))
    assert [trial.relative for trial in trials] == [0.5, 0.25, 0.75]
    assert bench.incumbent.steps == trials[1].steps
    [lucky] = bench.measure([split(task, 11)])
    assert lucky.relative == 0.25 and bench.incumbent.steps == lucky.steps


def test_identical_binaries_are_timed_once(workers):
    task = task_of(product())
    bench, artifact = open_bench(workers, task), naive(task_of(product()))
    twins = [workers.swap(split(task, n), dataclasses.replace(artifact, workspace_bytes=1 << 20)) for n in (2, 3, 4)]
    workers.timed.clear()
    trials = [*bench.measure(twins[:2]), *bench.measure(twins[2:])]
    assert len(workers.timed) == 1 and len({trial.samples for trial in trials}) == 1
    assert [trial.steps for trial in trials] == [twin.steps for twin in twins]


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        (CRASH, "crashed", "signal 11"),
        (HANG, "timeout", "time limit"),
        ("", "wrong", "never written"),
        ("%p = getelementptr i8, ptr %out, i64 -4\n store i32 0, ptr %p", "wrong", "memory before"),
        ("%p = getelementptr float, ptr %out, i64 480\n store i32 0, ptr %p", "wrong", "memory after"),
    ],
    ids=["crash", "hang", "idle", "underrun", "overrun"],
)
def test_a_faulty_kernel_costs_one_trial(workers, body, status, reason):
    task = task_of(product())
    bench = open_bench(workers, task)
    bad, good = bench.measure([workers.swap(split(task, 2), handwritten(task, body)), split(task, 5)])
    assert (bad.status, bad.verified, bad.relative, good.status) == (status, False, None, "ok")
    assert reason in bad.error
    assert bench.incumbent.steps != bad.steps


def test_illegal_steps_and_wrong_variants_are_reported(workers):
    task = task_of(product())
    bench = open_bench(workers, task)
    foreign_steps = split(task_of(product(finish=lambda x: x + 1)), 2)
    wrong = Candidate(variant=task_of(product(finish=lambda x: x * 1.01)).dag.to_json())
    rounded = Candidate(variant=task_of(product(finish=lambda x: x * 3 * (1 / 3))).dag.to_json())
    statuses = {trial.identity: trial.status for trial in bench.measure([foreign_steps, wrong, rounded])}
    assert [statuses[each.identity] for each in (foreign_steps, wrong, rounded)] == ["illegal", "wrong", "ok"]
    assert [trial.status for trial in bench.compare([wrong], seconds=0.01)] == ["ok", "wrong"]


def test_a_baseline_that_rounds_differently_accepts_the_plain_definition(workers):
    rounded = Candidate(variant=task_of(product(finish=lambda x: (x + 0.1) - 0.1)).dag.to_json())
    task = task_of(product())
    assert [trial.status for trial in open_bench(workers, task, baseline=rounded).measure([split(task, 5)])] == ["ok"]


def test_a_deadline_ends_a_batch_even_inside_a_hung_kernel(workers):
    task = task_of(product())
    bench = open_bench(workers, task)
    hung = workers.swap(split(task, 2), handwritten(task, HANG))
    assert list(bench.measure([hung, split(task, 5)], time.monotonic() + 0.6)) == []
    assert list(bench.measure([split(task, 5)], time.monotonic() - 1)) == []
    assert [trial.status for trial in bench.measure([split(task, 5)])] == ["ok"]


def test_a_broken_baseline_stops_the_run_with_the_real_error(workers):
    task = task_of(product())
    wrong = workers.swap(split(task, 2), naive(task_of(product(finish=lambda x: x + 1))))
    with pytest.raises(TuningError, match="disagrees with tw.reference"):
        open_bench(workers, task, baseline=wrong)


def test_workers_that_cannot_start_stop_the_run_with_the_real_error(tmp_path, monkeypatch):
    task = task_of(product())
    (tmp_path / "numpy.py").write_text("raise ImportError('libgone.so is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    with Measurer(task.target) as measurer, pytest.raises(TuningError, match="libgone.so is missing"):
        measurer.open(task)


def test_a_compile_whose_worker_is_killed_from_outside_gets_one_more_try(monkeypatch):
    task, submit, kills = task_of(product()), _Worker.submit, []

    def submit_to_the_killed(worker, request):
        if request["do"] == "compile" and kills and kills.pop():
            worker._process.kill()
        submit(worker, request)

    monkeypatch.setattr(_Worker, "submit", submit_to_the_killed)
    with Measurer(task.target, LocalWorkers(1)) as measurer:
        bench = measurer.open(task)
        kills += [True, True, True]  # the first candidate twice, and the second once
        assert [trial.status for trial in bench.measure([split(task, 5), split(task, 7)])] == ["crashed", "ok"]


def test_own_samples_and_cold_constants(workers):
    task = task_of(product(), constants=[1])
    weights = np.full((48, 20), np.nan, np.float32)
    bench = open_bench(workers, task, inputs=[np.ones((48, 24), np.float32).T], constants=[weights], cold=True)
    assert [trial.status for trial in bench.measure([split(task, 5)])] == ["ok"]
    with pytest.raises(CallError, match="'A'"):
        open_bench(workers, task, inputs=[weights])


TUNER = """
import os, sys
sys.path.insert(0, sys.argv[1])
from measure.measure_helpers import *
from tilewright.measure import LocalWorkers, Measurer
task, pool = task_of(product()), LocalWorkers(1)
workers = Swapping(pool)
bench = Measurer(task.target, workers).open(task)
if not os.fork():  # a forked child keeps the worker's line open
    sys.stdin.read(), os._exit(0)
print(pool._workers[0]._process.pid, flush=True)
sys.stdin.read()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_workers_die_with_a_killed_tuner():
    command = [sys.executable, "-c", TUNER, str(Path(__file__).parents[1])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tuner:
        worker = int(tuner.stdout.readline())
        os.kill(worker, signal.SIGINT)
        time.sleep(0.1)
        assert is_running(worker)
        tuner.kill()
        give_up = time.monotonic() + 20
        while is_running(worker) and time.monotonic() < give_up:
            time.sleep(0.05)
        assert not is_running(worker)


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_quick_things_are_repeated_and_slow_ones_run_once():
    calls = []
    quick, slow = time_interleaved([lambda n: calls.append(n) or 1e-6, lambda n: calls.append("slow") or 3.0], 0.5)
    assert (quick.samples, slow.samples) == ((1e-6,), (3.0,))
    assert calls.count("slow") == 1 and calls[-1] >= 500


def test_one_stall_does_not_cut_a_comparison_down_to_that_sample():
    seconds = iter([0.01, 5.0, 0.01, 0.01])
    stalled, _ = time_interleaved([lambda _: next(seconds), lambda _: 0.01], 0.01)
    assert stalled.median == 0.01


@pytest.mark.parametrize(("rotate", "order"), [(True, "abbaab"), (False, "ababab")])
def test_turns_rotate_or_alternate(rotate, order):
    calls = []
    samplers = [Sampler(lambda _, name=name: calls.append(name) or 0.01, estimate=0.01) for name in "ab"]
    take_turns(samplers, seconds=1.0, most_rounds=3, rotate=rotate)
    assert "".join(calls) == order


def test_a_sampler_keeps_to_its_number_of_calls_and_warms_up_even_after_a_stall():
    calls = []
    sampler = Sampler(lambda number: calls.append(number) or 5.0, estimate=1e-6, calls=20)
    assert [sampler.sample(), sampler.sample()] == [5.0, 5.0]
    assert calls == [5, 20, 5, 20]


def test_the_stopwatch_takes_loaded_kernels_and_artifacts_alike():
    task = task_of(product(), constants=[1])
    kernels = [load_artifact(naive(task), sample_inputs(task)[1]), naive(task)]
    warm, cold = Stopwatch().time_task(Conditions.of(task, cold=True), kernels, seconds=0.01)
    assert len(warm.samples) == len(cold.samples) and min(warm.samples + cold.samples) > 0


def test_loaded_kernels_are_timed_in_this_process():
    task = task_of(product(), constants=[1])
    inputs, constants = sample_inputs(task)
    first, second = time_kernels([load_artifact(naive(task), constants)] * 2, inputs, seconds=0.01)
    assert len(first.samples) == len(second.samples) >= 1 and first.median > 0


def test_a_variant_that_sums_in_one_long_row_is_rejected(workers):
    def total(fold):
        a, k = te.placeholder((100_000,)), te.reduce_axis((0, 100_000))
        return [a, te.compute((), lambda: fold(a[k], axis=k))]

    in_order = te.comm_reducer(lambda so_far, new: so_far - -new, lambda dtype: te.const(0, dtype))
    bench = open_bench(workers, task_of(total(te.sum)))
    [_, trial] = bench.compare([Candidate(variant=task_of(total(in_order)).dag.to_json())], seconds=0.01)
    assert trial.status == "wrong" and "first 9998." in trial.error
