import ctypes
import shutil
import subprocess
import sys
from pathlib import Path

import handwritten
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tilewright.errors import CallError, StorageError
from tilewright.export import export_c
from tilewright.loading import load, load_artifact

X, W, B = np.arange(3000, dtype=np.float32).reshape(3, 1000) % 13
EXAMPLE = Path(__file__).parents[2] / "examples" / "c"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

# Two kernels in one program, with several contexts, and across a fork.
PROGRAM = """
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#include "first.h"
#include "second.h"

static float x[FIRST_IN_X_SIZE], y[FIRST_OUT_Y_SIZE], z[SECOND_OUT_C_SIZE];

int main(void) {
    int status;
    for (int i = 0; i < FIRST_IN_X_SIZE; i++) x[i] = i % 13;
    first_context *first = first_create(3);
    for (int threads = -1; threads < 6; threads++) {
        second_context *second = second_create(threads);
        first_run(first, x, y);
        second_run(second, y, x, z);
        second_destroy(second);
    }
    second_destroy(NULL);
    pid_t child = FORK ? fork() : 0;
    if (!child) {
        first_run(first, z, y);
        fwrite(y, sizeof y, 1, stdout);
    }
    first_destroy(first);
    return child && (waitpid(child, &status, 0) != child || status);
}
"""


def affine(target="llvm -num-cores=4"):
    return load_artifact(handwritten.affine(1000, target), [W, B])


def build_and_run(folder, source, objects, compiler=("cc",), runner=()):
    program = folder / "program"
    subprocess.run([*compiler, *STRICT, source, *objects, "-I", folder, "-lm", "-pthread", "-o", program], check=True)
    return subprocess.check_output([*runner, program], timeout=60)


def check_two_kernels(folder, target, compiler, runner=()):
    first = export_c(affine(target), folder, "first")
    second = export_c(load_artifact(handwritten.subtraction((1000,), target=target)), folder, "second")
    (folder / "main.c").write_text(PROGRAM)
    output = build_and_run(folder, folder / "main.c", [first.object, second.object], compiler, runner)
    assert_array_equal(np.frombuffer(output, np.float32), (X * W**2 + B - X) * W**2 + B)
    return first


@needs_cc
def test_two_kernels_link_into_one_program(tmp_path):
    check_two_kernels(tmp_path, "llvm -num-cores=4", ["cc", "-DFORK=1"])


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")),
    reason="needs an AArch64 cross compiler and qemu-user",
)
def test_cross_compiled_kernels_set_themselves_up(tmp_path):
    compiler = ["aarch64-linux-gnu-gcc", "-static", "-DFORK=0"]
    check_two_kernels(tmp_path, "llvm -mtriple=aarch64-linux-gnu -num-cores=4", compiler, ["qemu-aarch64"])


@needs_cc
def test_a_saved_kernel_becomes_a_shared_library(tmp_path):
    affine().save(tmp_path / "k.twk")
    library = ctypes.CDLL(str(export_c(load(tmp_path / "k.twk"), tmp_path / "new" / "folder").library))
    library.kernel_create.restype = ctypes.c_void_p
    context, y = ctypes.c_void_p(library.kernel_create(0)), np.empty_like(X)
    library.kernel_run(context, X.ctypes, y.ctypes)
    library.kernel_destroy(context)
    assert_array_equal(y, X * W**2 + B)
    assert not hasattr(library, "tw_main") and not hasattr(library, "tw_pool_create")


def test_an_object_for_macos_uses_nothing_of_linux(tmp_path):
    code = export_c(affine("llvm -mtriple=arm64-apple-macosx13.0"), tmp_path).object.read_bytes()
    assert b"_kernel_run" in code and B.tobytes() in code
    assert b"sched_" not in code


def test_without_a_linker_there_is_still_an_object(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    files = export_c(affine(), tmp_path)
    assert files.library is None and set(tmp_path.iterdir()) == {files.header, files.object}
    assert (W**2).tobytes() in files.object.read_bytes()


@needs_cc
@pytest.mark.parametrize("names", [("*/ int /*", "名前\n??/", "\\"), ("a.b", "A/B", "a_b_2"), ("int", "", "context")])
def test_tensor_names_stay_text_in_the_header(tmp_path, names):
    header = export_c(load_artifact(handwritten.subtraction((2,), names=names)), tmp_path).header
    assert header.read_text().count("_SIZE 2\n") == 3
    subprocess.run(["cc", "-std=c89", *STRICT, "-fsyntax-only", "-x", "c", header], check=True)


@pytest.mark.parametrize("prefix", ["", "2fast", "my-kernel", "../up", "a\n", "pthread", "tw_pool"])
def test_bad_prefixes_are_refused(tmp_path, prefix):
    with pytest.raises(CallError, match="prefix"):
        export_c(affine(), tmp_path, prefix)
    assert not list(tmp_path.iterdir())


def test_the_folder_must_be_one(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="cannot make the folder"):
        export_c(affine(), tmp_path / "file")


@needs_cc
def test_the_c_example(tmp_path):
    subprocess.run([sys.executable, EXAMPLE / "export_layer.py", tmp_path], check=True)
    output = build_and_run(tmp_path, EXAMPLE / "main.c", [tmp_path / "layer.o"])
    assert output.decode() == f"{np.tanh(1 / 64):.5f} ... {np.tanh(2):.5f}\n"
