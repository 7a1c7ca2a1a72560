import os
import shutil
from contextlib import ExitStack

import pytest

from tilewright.devices.gpu.machine import cuda_device, opencl_device, present_cuda_device
from tilewright.errors import TargetError

# PoCL's optimiser takes seconds over each unrolled kernel, and the tests' kernels run for microseconds.
os.environ.setdefault("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")


def _usable(kind):
    try:
        (cuda_device if kind == "cuda" else opencl_device)()
    except TargetError as error:
        pytest.skip(str(error))
    return kind


@pytest.fixture(params=["opencl", "cuda"])
def target(request):
    return _usable(request.param)


@pytest.fixture
def on_cuda():
    """A function that gives the target of an architecture: this machine's GPU if it has one, or else the simulator."""

    def target_of(arch):
        if present := present_cuda_device():
            if int(present.arch.removeprefix("sm_")) < int(arch.removeprefix("sm_")):
                pytest.skip(f"the GPU is older than {arch}")
        else:
            stack.enter_context(_simulating(arch))
        return f"cuda -arch={arch} -preview"

    with ExitStack() as stack:
        yield target_of


@pytest.fixture
def simulator():
    """Its driver."""
    with _simulating("sm_90") as driver:
        yield driver


def _simulating(arch):
    pytest.importorskip("cuda.bindings")
    if present_cuda_device() or not shutil.which("g++"):
        pytest.skip("the simulator needs g++, and a machine with no GPU")
    from gpu.simulator.driver import simulating

    return simulating(arch)


@pytest.fixture(params=["opencl", "cuda"])
def open_target(request, on_cuda):
    """One that takes open sizes."""
    return on_cuda("sm_80") if request.param == "cuda" else _usable("opencl")


@pytest.fixture
def opencl():
    return _usable("opencl")


@pytest.fixture
def cuda():
    return _usable("cuda")
