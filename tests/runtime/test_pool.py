import ctypes
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tilewright.devices.cpu.machine.llvm import compile_module, load_object
from tilewright.devices.cpu.runtime.native import native_runtime
from tilewright.target import resolve_target

POINTER, INT = ctypes.c_void_p, ctypes.c_int64
BODY = ctypes.CFUNCTYPE(None, POINTER, INT, INT, INT)
PARALLEL_FOR = ctypes.CFUNCTYPE(None, POINTER, POINTER, POINTER, INT, INT)
PATIENCE = 60

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or sets the affinity mask")


@pytest.fixture
def pool():
    """Six threads, however many CPUs there are."""
    runtime = native_runtime()
    pool = runtime.create_pool(6)
    yield pool
    runtime.destroy_pool(pool)


def parallel_for(pool, body, count, threads):
    callback = BODY(lambda _, begin, end, thread: body(begin, end, thread))
    PARALLEL_FOR(POINTER.from_address(pool).value)(pool, callback, None, count, threads)


def ranges_of(pool, count, threads):
    calls = []
    parallel_for(pool, lambda *call: calls.append(call), count, threads)
    return sorted(calls)


def assert_covers(calls, count, threads):
    assert [0] + [end for _, end, _ in calls] == [begin for begin, _, _ in calls] + [count]
    assert all(begin < end and 0 <= thread < threads for begin, end, thread in calls)


@pytest.mark.parametrize("threads", [1, 2, 5, 64])
def test_every_iteration_runs_once(pool, threads):
    for count in (0, 1, 2, 3, 7, 64, 65, 193, 10_007, 2**62 + 1):
        assert_covers(ranges_of(pool, count, threads), count, min(threads, 6))


def test_each_thread_starts_on_its_own_share_even_from_sleep(pool):
    for _ in range(2):
        everyone, starts = threading.Barrier(4, timeout=PATIENCE), {}

        def body(begin, end, thread, everyone=everyone, starts=starts):
            if thread not in starts:
                starts[thread] = begin
                everyone.wait()

        parallel_for(pool, body, 128, 4)
        assert starts == {0: 0, 1: 32, 2: 64, 3: 96}
        time.sleep(0.02)


def test_a_stalled_worker_holds_up_only_what_it_began(pool):
    stalled, rest_done, done = threading.Event(), threading.Event(), {0: [], 1: []}

    def body(begin, end, thread):
        done[thread] += range(begin, end)
        if thread == 1:
            stalled.set()
            rest_done.wait(PATIENCE)
            time.sleep(0.01)  # the caller falls asleep, and must be woken
        else:
            stalled.wait(PATIENCE)
            if len(done[0]) + len(done[1]) == 64:
                rest_done.set()

    parallel_for(pool, body, 64, 2)
    assert done[1] == list(range(32, 48)) and len(done[0]) == 48


def test_concurrent_callers_each_get_their_whole_loop(pool):
    with ThreadPoolExecutor(4) as callers:
        for count, calls in enumerate(callers.map(lambda count: ranges_of(pool, count, 3), range(200))):
            assert_covers(calls, count, 3)


# Back-to-back loops of changing length and team. Returns how many iterations and thread numbers were wrong.
STRESS = """
@faults = internal global i64 0
@occupied = internal global [8 x i64] zeroinitializer
define internal void @body(ptr %closure, i64 %begin, i64 %end, i64 %thread) {
  %seat = getelementptr i64, ptr @occupied, i64 %thread
  %was.taken = atomicrmw xchg ptr %seat, i64 1 seq_cst
  %team.at = getelementptr i64, ptr %closure, i64 1
  %team = load i64, ptr %team.at
  %is.outsider = icmp uge i64 %thread, %team
  %outsider = zext i1 %is.outsider to i64
  %wrong = add i64 %was.taken, %outsider
  atomicrmw add ptr @faults, i64 %wrong monotonic
  %end.squared = mul i64 %end, %end
  %begin.squared = mul i64 %begin, %begin
  %part = sub i64 %end.squared, %begin.squared
  atomicrmw add ptr %closure, i64 %part monotonic
  store atomic i64 0, ptr %seat release, align 8
  ret void
}
define i64 @stress(ptr %pool, i64 %rounds) {
entry:
  %closure = alloca [2 x i64]
  %team.at = getelementptr i64, ptr %closure, i64 1
  %parallel_for = load ptr, ptr %pool
  br label %loop
loop:
  %round = phi i64 [0, %entry], [%next, %loop]
  %count = urem i64 %round, 41
  %others = urem i64 %round, 6
  %team = add i64 %others, 1
  store i64 0, ptr %closure
  store i64 %team, ptr %team.at
  call void %parallel_for(ptr %pool, ptr @body, ptr %closure, i64 %count, i64 %team)
  %total = load i64, ptr %closure
  %expected = mul i64 %count, %count
  %differs = icmp ne i64 %total, %expected
  %wrong = zext i1 %differs to i64
  atomicrmw add ptr @faults, i64 %wrong monotonic
  %next = add i64 %round, 1
  %more = icmp slt i64 %next, %rounds
  br i1 %more, label %loop, label %done
done:
  %faults = load i64, ptr @faults
  ret i64 %faults
}"""


def test_late_workers_never_disturb_a_later_loop(pool):
    host = resolve_target()
    code = load_object(compile_module(STRESS, host), ["stress"], host)
    assert ctypes.CFUNCTYPE(INT, POINTER, INT)(code["stress"])(pool, 100_000) == 0


def test_a_large_team_wakes_whole_from_sleep_and_survives_many_loops():
    runtime, host = native_runtime(), resolve_target()
    pool = runtime.create_pool(64)
    for team in (64, 22, 6, 64):
        everyone, seen = threading.Barrier(team, timeout=PATIENCE), set()
        parallel_for(pool, lambda *call: (everyone.wait(), seen.add(call[2])), team, team)  # noqa: B023
        assert seen == set(range(team))
        time.sleep(0.05)
    code = load_object(compile_module(STRESS, host), ["stress"], host)
    assert ctypes.CFUNCTYPE(INT, POINTER, INT)(code["stress"])(pool, 2_000) == 0
    runtime.destroy_pool(pool)


@linux_only
def test_idle_workers_sleep_and_end_with_the_pool():
    before = set(os.listdir("/proc/self/task"))
    runtime = native_runtime()
    pool = runtime.create_pool(3)
    ranges_of(pool, 10, 3)
    workers = [Path("/proc/self/task", task) for task in set(os.listdir("/proc/self/task")) - before]
    assert len(workers) == 2
    assert eventually(lambda: all((task / "stat").read_text().rpartition(") ")[2][0] == "S" for task in workers))
    runtime.destroy_pool(pool)
    assert eventually(lambda: not any(task.exists() for task in workers))


@linux_only
def test_a_worker_that_moves_keeps_its_affinity_mask(pool):
    masks = []
    for cpu in sorted(os.sched_getaffinity(0))[:2] * 2:
        # Wherever the worker is, one of these callers shares its CPU.
        def call_from_cpu(cpu=cpu):
            both = threading.Barrier(2, timeout=PATIENCE)
            os.sched_setaffinity(0, [cpu])
            parallel_for(pool, lambda *call: (both.wait(), call[2] and masks.append(os.sched_getaffinity(0))), 2, 2)

        ranges_of(pool, 2, 2)  # the worker starts with this thread's mask
        with ThreadPoolExecutor(1) as caller:
            caller.submit(call_from_cpu).result()
    assert masks and all(mask == os.sched_getaffinity(0) for mask in masks)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    return condition()


def run_script(before_load, after_load):
    script = f"""
import os, sys, threading
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
import handwritten, numpy as np
from tilewright.loading import load_artifact
{before_load}
kernel = load_artifact(handwritten.subtraction((100_000,), target="llvm -num-cores=16"))
x = np.arange(100_000, dtype=np.float32)
def check(): assert np.array_equal(kernel(x + x, x), x)
def threads(): return len(os.listdir("/proc/self/task"))
{after_load}"""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, result.stderr) == (0, "")


@linux_only
def test_a_kernel_made_for_more_threads_keeps_to_the_affinity_mask():
    run_script(
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", "n = threads(); check(); assert threads() == n"
    )


@linux_only
def test_fork_and_exit_while_another_thread_is_calling():
    run_script(
        "from tilewright.machine.host import available_threads",
        """
def forever():
    while True: check()
threading.Thread(target=forever, daemon=True).start()
for _ in range(10):
    check()
    if not (child := os.fork()):
        check()
        os._exit(threads() != min(16, available_threads()))
    assert os.waitpid(child, 0)[1] == 0
""",
    )
