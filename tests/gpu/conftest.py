import os

import pytest

from tilewright.devices.gpu.machine import cuda_device, opencl_device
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
def open_target(target):
    """One that takes open sizes."""
    return "cuda -preview" if target == "cuda" else target


@pytest.fixture
def opencl():
    return _usable("opencl")


@pytest.fixture
def cuda():
    return _usable("cuda")
