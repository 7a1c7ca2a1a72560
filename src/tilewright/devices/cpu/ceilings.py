"""The fastest that this CPU can multiply and read: the roofs against which a kernel's speed is judged."""

import functools
from dataclasses import dataclass

import numpy as np

from tilewright.devices.cpu.code.compile import compile_module
from tilewright.ir import dtype as dt
from tilewright.loading import load_artifact
from tilewright.machine import Target
from tilewright.measure.timing import Timer, time_interleaved
from tilewright.runtime import Artifact, Parameter
from tilewright.runtime.arrays import aligned_empty

CHAINS = 12  # independent accumulators: enough to hide the latency of two or three multiply-add units
STEPS = 1 << 18
MOST_MEMORY_BYTES = 256 << 20


@dataclass(frozen=True)
class Ceilings:
    """With all of the target's threads at work: float32 operations a second, and bytes read a second."""

    flops: float
    cache_bandwidth: float  # from the second-level caches
    memory_bandwidth: float


@functools.lru_cache(maxsize=4)
def measure_ceilings(target: Target) -> Ceilings:
    """Takes about half a second. The target must be this machine's CPU."""
    step_bytes = CHAINS * target.vector_bytes
    in_cache = max(target.l2_bytes // 2 // step_bytes, 1)
    in_memory = min(max(4 * target.l3_bytes, 64 << 20), MOST_MEMORY_BYTES) // target.threads // step_bytes
    passes = STEPS // in_cache + 1
    timers = [
        _loop(target, 1, STEPS, reading=False),
        _loop(target, in_cache, passes, reading=True),
        _loop(target, in_memory, 1, reading=True),
    ]
    arithmetic, cache, memory = (min(timing.samples) for timing in time_interleaved(timers, seconds=0.3))
    step = target.threads * step_bytes
    return Ceilings(2 * STEPS * step / 4 / arithmetic, in_cache * passes * step / cache, in_memory * step / memory)


def _loop(target: Target, steps: int, passes: int, reading: bool) -> Timer:
    """Each thread passes over `steps` rows of its own. A step adds the row to the accumulators, or scales them."""
    lanes = target.vector_bytes // 4
    vector, chains = f"<{lanes} x float>", range(CHAINS)

    def each(line: str) -> str:
        return "\n".join(line.replace("#", str(chain)) for chain in chains)

    fetch = each(f"%at# = getelementptr {vector}, ptr %row, i64 #\n%x# = load volatile {vector}, ptr %at#")
    add = fetch + "\n" + each(f"%next# = fadd {vector} %sum#, %x#")
    multiply = each(f"%p# = fmul contract {vector} %sum#, %half\n%next# = fadd contract {vector} %p#, %half")
    starts = each(f"%from# = getelementptr {vector}, ptr %data, i64 #\n%start# = load {vector}, ptr %from#")
    stores = each(f"store volatile {vector} %next#, ptr %result")
    text = f"""
    define internal void @body(ptr %args, i64 %begin, i64 %end, i64 %thread) {{
    entry:
      %result = alloca {vector}
      %data = load ptr, ptr %args
      %half = load volatile {vector}, ptr %data
      {starts}
      %first = mul i64 %begin, {steps}
      %last = mul i64 %end, {steps}
      %rows = sub i64 %last, %first
      %count = mul i64 %rows, {passes}
      br label %loop
    loop:
      %done = phi i64 [0, %entry], [%done.next, %loop]
      %index = phi i64 [%first, %entry], [%index.next, %loop]
      {each(f"%sum# = phi {vector} [%start#, %entry], [%next#, %loop]")}
      %row = getelementptr [{CHAINS} x {vector}], ptr %data, i64 %index
      {add if reading else multiply}
      %after = add i64 %index, 1
      %wraps = icmp eq i64 %after, %last
      %index.next = select i1 %wraps, i64 %first, i64 %after
      %done.next = add i64 %done, 1
      %more = icmp ult i64 %done.next, %count
      br i1 %more, label %loop, label %exit
    exit:
      {stores}
      ret void
    }}
    define void @tw_main(ptr %args, ptr %workspace, ptr %pool) {{
      %parallel_for = load ptr, ptr %pool
      call void %parallel_for(ptr %pool, ptr @body, ptr %args, i64 {target.threads}, i64 {target.threads})
      ret void
    }}"""
    data = aligned_empty((target.threads * steps * CHAINS * lanes,), np.dtype(np.float32))
    data.fill(0.5)
    artifact = Artifact(target, (Parameter("data", data.shape, dt.FLOAT32, "input"),), compile_module(text, target))
    return load_artifact(artifact).bind([data], []).time
