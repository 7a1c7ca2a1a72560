"""An OpenMP runtime that pins the main thread takes no CPUs from us, and a real limit still holds."""

import ctypes.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import handwritten
import pytest

from tilewright.export import export_c
from tilewright.loading import load_artifact
from tilewright.machine.host import available_threads

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or available_threads() < 2 or not ctypes.util.find_library("gomp"),
    reason="needs Linux, two CPUs and GNU's OpenMP runtime",
)

SCRIPT = """
import ctypes, json, os, sys, time
os.sched_setaffinity(0, json.loads(sys.argv[1]))
ctypes.CDLL("libgomp.so.1")
import handwritten, numpy as np
from tilewright.measure.pool import LocalWorkers
from tilewright.loading import load_artifact

kernel, x = load_artifact(handwritten.subtraction((100_000,))), np.ones(100_000, np.float32)
before = set(os.listdir("/proc/self/task"))
kernel(x, x)
time.sleep(0.3)
threads = set(os.listdir("/proc/self/task")) - before
workers = LocalWorkers(1)
masks = [sorted(os.sched_getaffinity(int(task))) for task in (0, workers._workers[0]._process.pid, *threads)]
workers.close()
print(json.dumps([kernel.target.threads, *masks]))
"""

PROGRAM = """
#define _GNU_SOURCE
#include <dirent.h>
#include <omp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include "kernel.h"

static float x[1000], y[1000];

int main(void) {
    cpu_set_t mask;
    kernel_run(kernel_create(0), x, x, y);
    usleep(300000);
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));)
        if (atoi(task->d_name) && !sched_getaffinity(atoi(task->d_name), sizeof mask, &mask))
            printf("%d ", CPU_COUNT(&mask));
    return omp_in_parallel();
}
"""


def threads_and_masks(cpus, **variables):
    """The default thread count; then the masks of the main thread, a measuring process and the pool's workers."""
    search_path = os.pathsep.join([str(Path(handwritten.__file__).parent), *sys.path])
    environment = {**os.environ, **variables, "PYTHONPATH": search_path}
    return json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT, str(cpus)], env=environment, timeout=120))


def test_pinning_by_openmp_is_seen_through():
    cpus = sorted(os.sched_getaffinity(0))[:2]
    assert threads_and_masks(cpus, OMP_PROC_BIND="true") == [2, cpus[:1], cpus, cpus]


def test_places_that_leave_cpus_out_do_not_limit_us():
    cpus, count = sorted(os.sched_getaffinity(0)), available_threads()
    assert threads_and_masks(cpus, GOMP_CPU_AFFINITY=str(cpus[0])) == [count, cpus[:1], *[cpus] * count]


def test_a_real_limit_still_holds():
    cpus = sorted(os.sched_getaffinity(0))[-1:]
    assert threads_and_masks(cpus, OMP_PLACES="threads") == [1, cpus, cpus]


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_exported_code_in_an_openmp_program(tmp_path):
    files = export_c(load_artifact(handwritten.subtraction((1000,), target="llvm -num-cores=2")), tmp_path)
    (tmp_path / "main.c").write_text(PROGRAM)
    subprocess.run(["cc", "-fopenmp", "main.c", files.object, "-lm", "-o", "program"], cwd=tmp_path, check=True)
    sizes = subprocess.check_output([tmp_path / "program"], env={"OMP_PROC_BIND": "true"}, timeout=60).split()
    assert list(map(int, sizes)) == [1, len(os.sched_getaffinity(0))]
