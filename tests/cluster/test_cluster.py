"""Tuning through real Dask workers, all on 127.0.0.1."""

import json
import math
import os
import platform
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import dask
import numpy as np
import pytest
from cluster.loopback import Loopback, until
from measure.measure_helpers import Swapping, handwritten, product, split, task_of

import tilewright as tw
from tilewright import ops, te
from tilewright.devices.cpu.machine import description
from tilewright.errors import TargetError, TuningError
from tilewright.measure import Measurer
from tilewright.measure.cluster import ClusterWorkers, link, roster
from tilewright.measure.cluster import workers as cluster_workers
from tilewright.program.job import Job
from tilewright.records import Database
from tilewright.report import make_report
from tilewright.target import resolve_target

CRASH = "store volatile i32 0, ptr null"
HANG = "br label %spin\nspin:\n store volatile i32 0, ptr %out\n br label %spin\nnever:"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """One host with two Dask workers."""
    with Loopback(tmp_path_factory.mktemp("hosts")) as loopback:
        loopback.start("a"), loopback.start("a")
        loopback.settle()
        yield loopback


def tune(tensors=None, **options):
    return tw.tune(tensors or product(), progress=False, threads=1, **options)


def after_each_trial(monkeypatch, act):
    original = Job.round

    def round(*arguments):
        for trial in original(*arguments):
            act(trial)
            yield trial

    monkeypatch.setattr(Job, "round", round)


def searched(db, result):
    with Database(db) as records:
        return [trial for trial in records.trials(result.tasks[0].task) if not trial.final_round][1:]


def test_killing_one_of_two_workers_loses_no_trial(tmp_path, monkeypatch):
    with Loopback(tmp_path) as pair:
        victim, _ = pair.start("victim"), pair.start("survivor")
        pair.settle()
        finished, orphans = [], []

        def kill_mid_run(trial):
            finished.append(trial)
            if not orphans and "trial" in [action for *_, action in pair.work_on("victim")]:
                orphans.extend(pair.measuring_processes())
                victim.kill()

        after_each_trial(monkeypatch, kill_mid_run)
        result = tune(trials=32, cluster=pair.address, db=tmp_path / "records.db")
        assert victim.wait(5) == -9
        stored = {trial.identity: trial.status for trial in searched(tmp_path / "records.db", result)}
        assert result.trials == len(finished) == len(stored) == 32
        assert stored == {trial.identity: "ok" for trial in finished}
        assert "compare" in [action for *_, action in pair.work_on("survivor")]
        until(lambda: not any(each.is_running() and each.status() != "zombie" for each in orphans), 10)
    x, y = np.ones((24, 48), "f"), np.ones((48, 20), "f")
    np.testing.assert_array_equal(result.kernel(x, y), x @ y)


def test_a_worker_may_join_mid_run_and_take_over_from_a_lost_one(tmp_path):
    task = task_of(product())
    with Loopback(tmp_path) as changing:
        first = changing.start("first")
        changing.settle()
        with Measurer.start(threads=1, cluster=changing.client) as measurer:
            bench = measurer.open(task)
            second = changing.start("second")
            until(lambda: measurer.hosts == 2)
            first.kill()
            assert [trial.status for trial in bench.measure([split(task, n) for n in (2, 3, 4)])] == ["ok"] * 3

            changing.stop(second)
            assert list(bench.measure([split(task, 5)], time.monotonic() + 0.2)) == []
            with pytest.MonkeyPatch.context() as patch, pytest.raises(TuningError, match="has had no worker"):
                patch.setattr(cluster_workers, "REJOIN_SECONDS", 0.0)
                list(bench.measure([split(task, 5)]))


def test_a_host_does_one_thing_at_a_time_even_for_two_runs(cluster):
    def run(_):
        task = task_of(product())
        with Measurer.start(threads=1, cluster=cluster.client) as measurer:
            assert measurer.hosts == 1
            return [trial.status for trial in measurer.open(task).measure([split(task, n) for n in range(2, 6)])]

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(run, range(2))) == [["ok"] * 4] * 2
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(cluster.work_on("a")))
    assert cluster.measuring_processes() == []
    assert cluster.client.status == "running"


def test_bad_candidates_spare_the_dask_workers(cluster):
    task, before = task_of(product()), cluster.client.nthreads()
    with closing(ClusterWorkers(cluster.client, threads=1)) as real:
        workers = Swapping(real)
        bench = Measurer(task.target, workers).open(task)
        bad = [workers.swap(split(task, n), handwritten(task, body)) for n, body in ((2, CRASH), (3, HANG))]
        assert [trial.status for trial in bench.measure([*bad, split(task, 4)])] == ["crashed", "timeout", "ok"]
    assert cluster.client.nthreads() == before


def test_closing_ends_a_request_in_progress(cluster):
    task = task_of(product())
    with closing(ClusterWorkers(cluster.client, threads=1)) as real:
        workers = Swapping(real)
        endless = workers.swap(split(task, 2), handwritten(task, HANG))
        closer = threading.Thread(target=lambda: (until(lambda: workers.timed), time.sleep(0.5), real.close()))
        closer.start()
        with pytest.raises(TuningError):
            Measurer(task.target, workers).open(task, endless)
        closer.join()
    assert cluster.measuring_processes() == []


def test_an_abandoned_run_leaves_no_processes(cluster):
    def set_idle_seconds(seconds):
        from tilewright.measure.cluster import agent

        agent.IDLE_SECONDS = seconds

    cluster.client.run(set_idle_seconds, 1.0)
    with Measurer.start(threads=1, cluster=cluster.client) as measurer:
        bench = measurer.open(task := task_of(product()))
        until(lambda: not cluster.measuring_processes(), 20)
        cluster.client.run(set_idle_seconds, 60.0)
        assert [trial.status for trial in bench.measure([split(task, 2)])] == ["ok"]


def test_a_desk_that_cannot_run_the_code_times_nothing_itself(cluster, monkeypatch):
    hosts = resolve_target(threads=1)
    desk = "aarch64" if platform.machine() == "x86_64" else "x86_64"
    monkeypatch.setattr(
        description, "_host_cpu", lambda: (f"{desk}-unknown-linux-gnu", description.BASELINE_CPU[desk], "")
    )
    x, v, w = te.placeholder((32, 48)), te.placeholder((48, 64)), te.placeholder((64, 32))
    tensors = [x, v, w, ops.matmul(ops.matmul(x, v), w)]
    result = tune(tensors, trials=4, cluster=cluster.address, constants={v: np.ones(v.shape, "f")})
    assert (result.target, result.trials, len(result.tasks)) == (hosts, 4, 2)
    report = make_report(result, "two layers", naive=False)
    assert all(0 < timing.median < 1 for timing in (result.naive, result.best, result.tasks[0].naive))
    assert 0 < report.ceilings.flops < math.inf
    assert cluster.measuring_processes() == []
    with pytest.raises(TargetError, match="cannot run"):
        result.kernel(np.ones(x.shape, "f"), np.ones(w.shape, "f"))


def test_unlike_machines_are_not_mixed_and_the_target_picks(cluster):
    native = resolve_target()
    plain = description.BASELINE_CPU[native.architecture]
    with cluster.joined_by("plain", "plain"):
        with pytest.warns(UserWarning, match="machines differ"):
            measurer = Measurer.start(f"llvm -mcpu={plain}", 1, cluster.client)
        with measurer:
            before = cluster.work_on("a")
            measurer.open(task_of(product()))
            assert (measurer.hosts, measurer.target.cpu, cluster.work_on("a")) == (1, plain, before)
        with Measurer.start(native, None, cluster.client) as measurer:
            assert (measurer.hosts, measurer.target) == (1, native)
    with pytest.raises(TargetError, match="no worker of the cluster can serve the target.*unknown target"):
        tune(cluster=cluster.client, target="abacus")


def test_other_versions_are_refused_at_the_start_and_left_out_later(cluster):
    with (
        Measurer.start(cluster=cluster.client) as running,
        pytest.warns(UserWarning, match="left out") as caught,
        cluster.joined_by("old", "old"),
    ):
        with pytest.raises(TuningError, match=r"has Tilewright 0\.0\.1 with LLVM 9\.0\.0, but this machine has"):
            tune(cluster=cluster.client)
        until(lambda: any("left out" in str(each.message) for each in caught))
        assert running.hosts == 1


def test_an_unreachable_or_empty_cluster_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(link, "CONNECT_SECONDS", 0.5)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(TuningError, match=f"cannot reach a Dask scheduler at '{address}'"):
            tune(cluster=address, db=tmp_path / "records.db")
        monkeypatch.setattr(link, "GREETING_SECONDS", 0.5)
        reserved.listen()  # now it accepts, but says nothing
        with pytest.raises(TuningError, match="cannot reach"):
            tune(cluster=address)
    assert not (tmp_path / "records.db").exists()
    monkeypatch.setattr(roster, "FIRST_WORKER_SECONDS", 0.0)
    with Loopback(tmp_path) as empty, pytest.raises(TuningError, match="no worker of the cluster"):
        tune(cluster=empty.client)
    with pytest.raises(TuningError, match="client is closed"):
        tune(cluster=empty.client)


def test_an_address_of_another_machine_means_tls_unless_it_says_otherwise():
    assert link.with_protocol("head:8786") == "tls://head:8786"
    assert link.with_protocol("localhost.example:8786") == "tls://localhost.example:8786"
    assert all(link.with_protocol(each) == each for each in ("tcp://head:8786", "127.0.0.1:8786", "[::1]:8786"))


def test_without_dask_the_extra_is_named(cluster, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(TuningError, match="cluster extra"):
        tune(cluster=cluster.address)


@pytest.mark.skipif(not shutil.which("openssl"), reason="makes its certificate with openssl")
def test_the_command_line_over_tls(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/how-to/cluster.md").read_text()
    set_up = manual.split("```sh\n")[1].partition("```")[0]
    subprocess.run(["sh", "-ec", set_up], env={**os.environ, "HOME": str(tmp_path)}, check=True, capture_output=True)
    folder = tmp_path / ".config/dask"
    assert (folder / "key.pem").stat().st_mode & 0o077 == 0
    comm = dask.config.collect([str(folder)], env={})["distributed"]["comm"]
    monkeypatch.setenv("DASK_CONFIG", str(folder))
    (tmp_path / "kernel.py").write_text(
        "from tilewright import ops, te\n"
        "def square():\n"
        "    a = te.placeholder((64, 64))\n"
        "    return [a, ops.matmul(a, a)]\n"
    )
    with dask.config.set({"distributed.comm.tls": dask.config.get("distributed.comm.tls") | comm["tls"]}):
        secure = Loopback(tmp_path, "tls")
    with secure, secure.joined_by("a"):
        command = ["tune", f"{tmp_path}/kernel.py:square", "--trials=2", "--no-naive", "--json"]
        output = subprocess.check_output([sys.executable, "-m", "tilewright", *command, "--cluster", secure.address])
        assert json.loads(output)["trials"] == 2
        assert {"compare", "ceilings"} <= {action for *_, action in secure.work_on("a")}
        with pytest.raises(TuningError, match="TLS needs a certificate"):
            tune(cluster=secure.address)
