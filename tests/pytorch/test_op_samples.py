"""A few of PyTorch's own samples of an operator of each kind. `op_samples.py` runs them all."""

import subprocess
import sys

import pytest

FORWARD = "addmm argmax cat clamp cumsum div index_put nn.functional.pad scatter_add slice_scatter var_mean"
BACKWARD = "avg_pool2d conv_transpose2d embedding group_norm max_pool2d"


@pytest.mark.parametrize(
    "arguments",
    [
        ["--dtypes", "float32", "int64", "--", *FORWARD.split()],
        ["--gradients", *(f"nn.functional.{name}" for name in BACKWARD.split())],
    ],
)
def test_samples_agree_with_eager_mode(arguments, pytestconfig):
    """In a process of its own, since importing the samples changes PyTorch's settings."""
    command = [sys.executable, "-m", "pytorch.op_samples", "--samples", "3", *arguments]
    found = subprocess.run(command, cwd=pytestconfig.rootpath / "tests", capture_output=True, text=True)
    assert found.returncode == 0, found.stdout + found.stderr
    assert int(found.stdout.split()[0]) >= 12
