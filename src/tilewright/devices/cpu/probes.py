"""Loops that multiply and read as fast as this CPU can, with all of a target's threads at work."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tilewright.devices.base import Probe
from tilewright.devices.cpu.code.instructions import call_in_lanes
from tilewright.devices.cpu.code.writer import Value, Writer, element_type
from tilewright.devices.cpu.machine.llvm import compile_module
from tilewright.devices.cpu.runtime.kernel import CpuKernel
from tilewright.forking import delaying_forks
from tilewright.instructions import Instruction, known
from tilewright.ir import dtype as dt
from tilewright.machine import Target
from tilewright.runtime import Artifact, Parameter, aligned_empty

CHAINS = 12  # independent accumulators: enough to hide the latency of two or three multiply-add units
STEPS = 1 << 18
MOST_MEMORY_BYTES = 256 << 20


def ceiling_probes(target: Target) -> tuple[Probe, ...]:
    """For float32 operations, and for bytes read from L2, from memory and from any L3; then for narrower types."""
    step_bytes = CHAINS * target.vector_bytes
    in_cache = max(target.l2_bytes // 2 // step_bytes, 1)
    in_memory = min(max(4 * target.l3_bytes, 64 << 20), MOST_MEMORY_BYTES) // target.threads // step_bytes
    passes = STEPS // in_cache + 1
    in_l3 = min(target.l3_bytes // 3 // target.threads, 8 * target.l2_bytes) // step_bytes
    l3_passes = STEPS // 4 // max(in_l3, 1) + 1
    l3 = Probe(
        in_l3 * l3_passes * target.threads * step_bytes, partial(_loop, target, in_l3, l3_passes, True), level="L3"
    )
    all_bytes = target.threads * step_bytes
    return (
        Probe(2 * STEPS * all_bytes / dt.FLOAT32.bytes, partial(_loop, target, 1, STEPS, reading=False)),
        Probe(in_cache * passes * all_bytes, partial(_loop, target, in_cache, passes, reading=True)),
        Probe(in_memory * all_bytes, partial(_loop, target, in_memory, 1, reading=True)),
        *([l3] if in_l3 > 3 * in_cache else []),
        *(
            Probe(
                2 * STEPS * CHAINS * target.threads * x.results * x.depth,
                partial(_loop, target, 1, STEPS, False, x),
                name,
            )
            for name, x in _fastest_products(target).items()
        ),
    )


def _fastest_products(target: Target) -> dict[str, Instruction]:
    """Of those that fill a vector and take any operands."""
    usable = [x for x in known() if x.is_trusted and x.runs_on(target) and x.is_lanewise and not x.limits]
    full = [each for each in usable if each.results * each.dtype.bytes == target.vector_bytes]
    return {each.arithmetic: each for each in sorted(full, key=lambda each: each.depth / each.cost)}


def _products(instruction: Instruction, target: Target, out: Writer) -> str:
    """A step of each chain. The loop's vectors are floats, and lend it their bits."""
    lanes = instruction.results
    word = out.reinterpret(Value("%half", "float", lanes), "i32", lanes)
    for chain in range(CHAINS):
        total = out.reinterpret(Value(f"%sum{chain}", "float", lanes), element_type(instruction.dtype), lanes)
        # Code that multiplies apart from its total must not be able to share that among the chains.
        own = out.reinterpret(total, "i32", lanes) if instruction.cost > 1 else word
        result = call_in_lanes(out, instruction, target, total, own, word)
        out.do(f"%next{chain} = bitcast {result} to <{lanes} x float>")
    return "\n".join(out.lines)


@delaying_forks()
def _loop(
    target: Target, steps: int, passes: int, reading: bool, instruction: Instruction | None = None
) -> Callable[[int], float]:
    """Each thread passes over `steps` rows of its own. A step adds the row to the accumulators, or scales them."""
    lanes = target.vector_bytes // 4
    vector, chains = f"<{lanes} x float>", range(CHAINS)

    def each(line: str) -> str:
        return "\n".join(line.replace("#", str(chain)) for chain in chains)

    fetch = each(f"%at# = getelementptr {vector}, ptr %row, i64 #\n%x# = load volatile {vector}, ptr %at#")
    add = fetch + "\n" + each(f"%next# = fadd {vector} %sum#, %x#")
    multiply = each(f"%p# = fmul contract {vector} %sum#, %half\n%next# = fadd contract {vector} %p#, %half")
    out = Writer({})
    multiply = _products(instruction, target, out) if instruction else multiply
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
    artifact = Artifact(
        target,
        (Parameter("data", data.shape, dt.FLOAT32, "input"),),
        compile_module("\n".join([*out.declarations, text]), target),
    )
    return CpuKernel(artifact, {}).bind([data], []).time
