"""Every thread of a loop rounds, and treats denormals, as its caller does."""

import shutil
import subprocess

import pytest

from tilewright.devices.cpu.machine.llvm import compile_module
from tilewright.devices.cpu.runtime.native import pool_source
from tilewright.target import resolve_target

# The barrier makes the worker take part. It was started, under another mode, by the loop before.
PROGRAM = """
#include <fenv.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __x86_64__
#define FLUSH(on) __builtin_ia32_ldmxcsr((__builtin_ia32_stmxcsr() & ~0x8040) | (on) * 0x8040)
#else
#define FLUSH(on) __builtin_aarch64_set_fpcr((__builtin_aarch64_get_fpcr() & ~(1 << 24)) | (on) << 24)
#endif

typedef void body_fn(void *, int64_t, int64_t, int64_t);
struct pool { void (*parallel_for)(struct pool *, body_fn *, void *, int64_t, int64_t); };
struct pool *tw_pool_create(int64_t);

static pthread_barrier_t both;
static volatile float one = 1, tiny = 1e-20f;
static int rounds_up[2], flushes[2], is_invalid[2];

static void body(void *closure, int64_t begin, int64_t end, int64_t thread) {
    pthread_barrier_wait(&both);
    volatile float sum = one + tiny, product = tiny * tiny;
    rounds_up[thread] = sum > 1;
    flushes[thread] = product == 0;
    is_invalid[thread] = fetestexcept(FE_INVALID) != 0;
}

static void loop(struct pool *pool) {
    pool->parallel_for(pool, body, NULL, 2, 2);
    printf("%d%d %d%d %d%d,", rounds_up[0], rounds_up[1], flushes[0], flushes[1], is_invalid[0], is_invalid[1]);
}

int main(void) {
    struct pool *pool = tw_pool_create(2);
    pthread_barrier_init(&both, NULL, 2);
    loop(pool);
    fesetround(FE_UPWARD), loop(pool);
    fesetround(FE_TONEAREST), FLUSH(1), loop(pool);
    FLUSH(0), feraiseexcept(FE_INVALID), loop(pool);
}
"""


@pytest.mark.parametrize(
    ("target", "compiler", "runner"),
    [("llvm", "cc", []), ("llvm -mtriple=aarch64-linux-gnu", "aarch64-linux-gnu-gcc", ["qemu-aarch64"])],
)
def test_workers_take_the_callers_mode_and_keep_their_own_flags(tmp_path, target, compiler, runner):
    if not all(map(shutil.which, [compiler, *runner])):
        pytest.skip(f"needs {compiler} {runner}")
    machine = resolve_target(target)
    (tmp_path / "pool.o").write_bytes(compile_module(pool_source(machine), machine))
    (tmp_path / "main.c").write_text(PROGRAM)
    linking = ["-lm", "-pthread", *(["-static"] if runner else [])]
    subprocess.run([compiler, "main.c", "pool.o", *linking, "-o", "program"], cwd=tmp_path, check=True)
    loops = subprocess.check_output([*runner, tmp_path / "program"], text=True, timeout=60).split(",")
    assert loops == ["00 00 00", "11 00 00", "00 11 00", "00 00 10", ""]
