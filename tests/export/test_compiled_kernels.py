"""Saving and exporting what the compiler makes, with packed constants, parallel loops and vector math."""

import shutil
import subprocess

import numpy as np
import pytest

import tilewright as tw
from tilewright import te
from tilewright.export import export_c

PROGRAM = """
#include <stdio.h>
#include "kernel.h"

static float x[KERNEL_IN_X_SIZE], y[KERNEL_OUT_Y_SIZE];

int main(void) {
    kernel_context *context = kernel_create(3);
    if (fread(x, sizeof x, 1, stdin) != 1) return 1;
    kernel_run(context, x, y);
    kernel_destroy(context);
    return fwrite(y, sizeof y, 1, stdout) != 1;
}
"""
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(67, 96)).astype(np.float32)
W = RANDOM.normal(scale=0.1, size=(96, 75)).astype(np.float32)


def layer():
    x, w = te.placeholder(X.shape, name="x"), te.placeholder(W.shape, name="w")
    k = te.reduce_axis((0, 96), name="k")
    z = te.compute((67, 75), lambda i, j: te.sum(x[i, k] * w[k, j], axis=k), name="z")
    y = te.compute(z.shape, lambda i, j: te.erf(z[i, j]) + te.exp(te.sin(z[i, j])) + te.atan(z[i, j]), name="y")
    return [x, w, y]


def built(target):
    tensors = layer()
    return tw.build(tensors, constants={tensors[1]: W}, target=target, threads=4)


def test_a_loaded_kernel_gives_the_same_bits(tmp_path):
    kernel = built("llvm")
    kernel.save(tmp_path / "layer.twk")
    loaded = tw.load(tmp_path / "layer.twk")
    np.testing.assert_array_equal(loaded(X), kernel(X))
    assert loaded.source("loops") == kernel.source("loops")


@pytest.mark.parametrize(
    ("target", "compiler", "runner"),
    [
        ("llvm", ["cc"], []),
        ("llvm -mtriple=aarch64-linux-gnu", ["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"]),
    ],
)
def test_an_exported_kernel_matches_the_reference(tmp_path, target, compiler, runner):
    if missing := [tool for tool in (compiler[0], *runner) if not shutil.which(tool)]:
        pytest.skip(f"needs {' and '.join(missing)}")
    files = export_c(built(target), tmp_path)
    (tmp_path / "main.c").write_text(PROGRAM)
    subprocess.run([*compiler, "main.c", files.object, "-lm", "-pthread", "-o", "main"], cwd=tmp_path, check=True)
    output = subprocess.check_output([*runner, tmp_path / "main"], input=X.tobytes(), timeout=60)
    np.testing.assert_allclose(np.frombuffer(output, np.float32), tw.reference(layer(), X, W).ravel(), atol=2e-5)
