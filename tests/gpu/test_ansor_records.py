"""The CUDA schedules that Ansor sampled, replayed against their answers.

A CUDA device runs all of them. PoCL and NVRTC take a sample, unless TILEWRIGHT_ALL_RECORDS is set.
"""

import json
import os

import pytest
from legacy.legacy_helpers import REPLAYS, check_record, needs_replays, reference_workloads

import tilewright as tw
from tilewright.devices.gpu.runtime.nvrtc import compile_cuda
from tilewright.legacy import auto_scheduler

RECORDS = 130
SAMPLE = range(RECORDS) if os.environ.get("TILEWRIGHT_ALL_RECORDS") else range(0, RECORDS - 10, 11)

pytestmark = needs_replays


@pytest.fixture(scope="module")
def records():
    found = [inp for inp, _ in auto_scheduler.load_records(REPLAYS / "sampled-cuda.json")]
    assert len(found) == RECORDS
    return found


@pytest.mark.parametrize("number", SAMPLE)
def test_record_on_opencl(opencl, records, number):
    check_record(records[number], opencl)


@pytest.mark.parametrize("number", SAMPLE)
def test_record_compiles_for_sm_90(records, number):
    pytest.importorskip("cuda.core")
    name, *sizes = json.loads(records[number].task.workload_key)
    dag = auto_scheduler.ComputeDAG(reference_workloads()[0][name](*sizes))
    schedule, tensors = dag.apply_steps_from_state(records[number].state)
    assert compile_cuda(tw.build(tensors, schedule, target="cuda -arch=sm_90").source(), "sm_90")


@pytest.mark.parametrize("first", range(0, RECORDS, 10))
def test_every_record_on_cuda(cuda, records, first):
    for record in records[first : first + 10]:
        check_record(record, cuda)
