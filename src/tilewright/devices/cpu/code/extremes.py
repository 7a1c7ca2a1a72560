"""Minima and maxima of floats, which keep NaN, and the quick x86 form that only reports it."""

from tilewright.devices.cpu.code.writer import Value, Writer
from tilewright.ir import Expr, Op
from tilewright.machine import Target

# Sets the sticky "invalid" flag, bit 0 of MXCSR, and returns what it was. Writing the register is slow, but rare.
_SWAP_FLAG = """define internal i1 @tw.swap_invalid(i1 %wanted) alwaysinline nounwind {
  %slot = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  %status = load i32, ptr %slot
  %raised = trunc i32 %status to i1
  %differs = xor i1 %raised, %wanted
  br i1 %differs, label %flip, label %done
flip:
  %flipped = xor i32 %status, 1
  store i32 %flipped, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  br label %done
done:
  ret i1 %raised
}"""

_INSTRUCTIONS = {  # The instruction set, and the intrinsic.
    ("float", 4): ("sse2", "sse.{}.ps"),
    ("float", 8): ("avx", "avx.{}.ps.256"),
    ("float", 16): ("avx512f", "avx512.{}.ps.512"),
    ("double", 2): ("sse2", "sse2.{}.pd"),
    ("double", 4): ("avx", "avx.{}.pd.256"),
    ("double", 8): ("avx512f", "avx512.{}.pd.512"),
}
CURRENT_ROUNDING = Value("4", "i32")  # Which, unlike 8, leaves exceptions on.


def swap_invalid_flag(out: Writer, wanted: Value) -> Value:
    out.declarations[_SWAP_FLAG] = None
    return out.call("tw.swap_invalid", "i1", wanted)


def float_extreme(out: Writer, node: Expr, a: Value, b: Value, target: Target, hasty: bool) -> Value:
    """If `hasty`, a NaN may be lost, but only with the flag raised."""
    if target.architecture != "x86_64":
        return out.intrinsic("minimum" if node.op is Op.MIN else "maximum", a, b)
    numbers = [side.is_const and side.value == side.value for side in node.args]
    if numbers[0]:
        a, b = b, a
    bits = 32 if a.element == "float" else 64
    needed, instruction = _INSTRUCTIONS.get((a.element, a.lanes), ("", ""))
    if hasty and needed in target.instruction_sets and not any(side.is_const for side in node.args):
        # By name, since LLVM may fold a comparison into something that raises no flag.
        rounding = [CURRENT_ROUNDING] if a.lanes * bits == 512 else []
        return out.call("llvm.x86." + instruction.format(node.op.name.lower()), a.element, a, b, *rounding)
    # One instruction, which keeps a NaN in `a`. A reduction's `a` is its accumulator, so that chain stays short.
    result = out.select(out.binary("fcmp olt" if node.op is Op.MIN else "fcmp ogt", b, a), b, a)
    if any(numbers) or target.assume_no_nan:
        return result
    all_ones = out.resize(out.binary("fcmp uno", b, b), f"i{bits}")  # That pattern is a NaN.
    return out.convert("bitcast", out.binary("or", out.convert("bitcast", result, f"i{bits}"), all_ones), a.element)
