"""C exports of kernels with open sizes."""

import ctypes
import itertools
import shutil
import subprocess
from dataclasses import replace

import handwritten
import numpy as np
import pytest

import tilewright as tw
from tilewright.ir import arith, index
from tilewright.ir import dtype as dt
from tilewright.ir.expr import size_variable
from tilewright.ir.sizes import Requirement
from tilewright.loading import load_artifact
from tilewright.runtime import Parameter

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


def test_c_finds_the_shapes_and_refusals_that_python_does(tmp_path):
    n, m = size_variable("*/ int", least=-9), size_variable("int")
    choice = arith.select(arith.logical_not(index.less(n, m)) & index.less(n, 5), n + 9, 2 * n + 18)
    shape = (index.floordiv(n, m) + 20, index.floormod(n, m) + 5, choice, index.minimum(n * n, 2**63 - 1))
    parameters = [Parameter(size.name, (), dt.INT64, "input", size=size) for size in (n, m)]
    parameters += [Parameter("y", shape, dt.UINT8, "output"), Parameter("sizes", (2,), dt.INT64, "sizes")]
    artifact = replace(
        handwritten.artifact(parameters, 1, ""),
        sizes=(n, m),
        requirements=(Requirement(index.less(m, 6), "m is large */"),),
        workspace_bytes=n * n,
    )
    kernel = load_artifact(artifact)
    files = tw.export_c(kernel, tmp_path)
    subprocess.run(["cc", "-std=c89", "-Wall", "-Werror", "-pedantic", "-fsyntax-only", files.header], check=True)
    library, codes = ctypes.CDLL(str(files.library)), set()
    for sizes in itertools.product([-10, -7, 0, 3, 7, 2**40, 2**63 - 1], [-(2**63), -7, -2, -1, 0, 2, 5, 6]):
        shapes = np.zeros(6, np.int64)
        codes.add(code := library.kernel_shapes_at(np.array(sizes).ctypes, shapes.ctypes))
        if code:
            pytest.raises(tw.CallError, kernel, *sizes)
        else:
            y = kernel(*sizes)
            assert shapes.tolist() == [sizes[0] ** 2, y.size, *y.shape]
    assert codes == {0, -1, -2, -4}
