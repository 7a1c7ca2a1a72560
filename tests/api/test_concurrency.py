"""One thread's compile holds up no other thread, and no child of a fork."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from llvmlite.binding import ffi

import tilewright as tw
from tilewright import te
from tilewright.caching import Recent

PATIENCE = 60


def doubling(size):
    x = te.placeholder((size,))
    return [x, te.compute((size,), lambda i: 2 * x[i])]


@contextmanager
def stalled_in_llvm(monkeypatch, work):
    """Runs `work` in a thread, which stays inside the call to LLVM's code generator until the block ends."""
    function, inside, released = ffi.lib.LLVMPY_TargetMachineEmitToMemory, threading.Event(), threading.Event()
    emit = function._cfn

    def stalling(*arguments):
        if not inside.is_set():
            inside.set()
            assert released.wait(PATIENCE), "the other thread was held up"
        return emit(*arguments)

    monkeypatch.setattr(function, "_cfn", stalling)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(work)
        assert inside.wait(PATIENCE)
        yield
        released.set()
        result.result()


def test_others_call_load_free_and_compile_meanwhile(monkeypatch, tmp_path):
    symbolic, fixed, x = tw.build(doubling(te.var("n"))), tw.build(doubling(3)), np.float32([1, 2, 3])
    symbolic(x)
    fixed.save(tmp_path / "k.twk")
    with stalled_in_llvm(monkeypatch, lambda: symbolic.specialize(np.ones(9, np.float32))):
        del fixed
        assert symbolic(x).tolist() == tw.load(tmp_path / "k.twk")(x).tolist() == [2, 4, 6]
        assert symbolic.specialize(x[:2])(x[:2]).tolist() == [2, 4]


def test_threads_compile_side_by_side():
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda n: tw.build(doubling(n))(np.ones(n, np.float32)).sum(), range(1, 17))
    assert list(totals) == list(range(2, 34, 2))


def test_a_value_that_several_threads_want_is_made_once():
    recent, made = Recent(2), []
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(lambda _: recent.get("key", lambda: (time.sleep(0.05), made.append(1))), range(4)))
    assert made == [1] and all(value is values[0] for value in values)


FORKING = """
import itertools, os, signal, threading, time
import numpy as np
import tilewright as tw

def compile_and_call(size):
    x = np.ones((size, 64), np.float32)
    assert tw.jit(lambda a: tw.ops.softmax(a) * 64)(x).sum() == x.size

def keep_compiling():
    for size in itertools.takewhile(lambda _: not done.is_set(), itertools.count(1)):
        compile_and_call(size)

done = threading.Event()
threads = [threading.Thread(target=keep_compiling) for _ in range(2)]
for thread in threads:
    thread.start()
statuses = []
for pause in PAUSES:  # The first fork comes while modules are still being imported.
    time.sleep(pause)
    if not (child := os.fork()):
        signal.alarm(50)
        compile_and_call(3)
        os._exit(0)
    statuses.append(child)
done.set()
print(*(os.waitpid(child, 0)[1] for child in statuses))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_child_of_a_fork_during_compiles_can_compile_and_call():
    script = FORKING.replace("PAUSES", "0.01, 0.05, 0.03, 0.07")
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert (result.stdout.split(), result.stderr) == (["0"] * 4, "")
