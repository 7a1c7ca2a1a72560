"""The products of x86-64."""

from collections.abc import Iterator

from tilewright.instructions.instruction import Instruction
from tilewright.instructions.products import SHORT_NAMES, lanewise, products
from tilewright.ir.dtype import BFLOAT16, INT8, INT16, UINT8

_PAIRS = {  # By lanes: the feature, and the intrinsics for words and for bytes.
    4: ("ssse3", "sse2.pmadd.wd", "ssse3.pmadd.ub.sw.128"),
    8: ("avx2", "avx2.pmadd.wd", "avx2.pmadd.ub.sw"),
    16: ("avx512bw", "avx512.pmaddw.d.512", "avx512.pmaddubs.w.512"),
}
# A pair of byte products saturates at 16 bits, unless one of the operands has only seven.
_SEVEN_BITS = {"u8s7": (None, (-64, 64)), "u7s8": ((0, 128), None)}
_LOAD = "call x86_amx @llvm.x86.tileloadd64.internal(i16 16, i16 64, ptr {}, i64 {})"
_TILE_OPERANDS = "i16 16, i16 64, i16 64, x86_amx %old{i}{j}, x86_amx %x{i}, x86_amx %y{j}"
_BFLOAT16 = """
  %x = bitcast <32 x i16> %a to <32 x bfloat>
  %y = bitcast <32 x i16> %b to <32 x bfloat>
  %result = call <16 x float> @llvm.x86.avx512bf16.dpbf16ps.512(<16 x float> %total, <32 x bfloat> %x, <32 x bfloat> %y)
"""


def instructions() -> Iterator[Instruction]:
    for lanes in _PAIRS:
        yield from _pairwise(lanes)
    for feature, lanes in (("avxvnni", 8), ("avx512vnni", 16)):
        for name, first, second in (("dpbusd", UINT8, INT8), ("dpwssd", INT16, INT16)):
            totals, operand = f"<{lanes} x i32>", f"<{lanes * 32 // first.bits} x i{first.bits}>"
            code = f"%result = call {totals} @llvm.x86.avx512.vp{name}.{32 * lanes}"
            code += f"({totals} %total, {operand} %a, {operand} %b)"
            yield Instruction(f"{feature}.{name}", lanewise(first, second, lanes), (feature,), code, is_trusted=True)
    formula = lanewise(BFLOAT16, BFLOAT16, 16)
    yield Instruction("avx512bf16.dpbf16ps", formula, ("avx512bf16",), _BFLOAT16, is_loose=True, is_trusted=True)
    yield from _tiles()


def _pairwise(lanes: int) -> Iterator[Instruction]:
    feature, of_words, of_bytes = _PAIRS[lanes]
    totals, halves, quarters = (f"<{lanes * 32 // bits} x i{bits}>" for bits in (32, 16, 8))

    def adding(a: str, b: str) -> str:
        sums = f"%sums = call {totals} @llvm.x86.{of_words}({halves} {a}, {halves} {b})"
        return f"{sums}\n%result = add {totals} %sums, %total"

    basic = "sse2" if feature == "ssse3" else feature
    yield Instruction(
        f"{basic}.maddwd", lanewise(INT16, INT16, lanes), (basic,), adding("%a", "%b"), 2, is_trusted=True
    )
    code = f"%pairs = call {halves} @llvm.x86.{of_bytes}({quarters} %a, {quarters} %b)\n"
    code += adding("%pairs", "splat (i16 1)")
    for name, limits in _SEVEN_BITS.items():
        formula = lanewise(UINT8, INT8, lanes)
        yield Instruction(f"{feature}.maddubs.{name}", formula, (feature,), code, 3, limits, is_trusted=True)


def _tiles() -> Iterator[Instruction]:
    """Two by two of AMX's tiles, which with their operands fill its registers."""
    kinds = [(f"tdpb{a}{b}d", SHORT_NAMES[a], SHORT_NAMES[b]) for a in "us" for b in "su"]
    for name, first, second in [*kinds, ("tdpbf16ps", BFLOAT16, BFLOAT16)]:
        formula = products(first, second, "iwk,wjk->ij", i=32, j=32, w=16, k=32 // first.bits)
        features = "amx-tile", "amx-bf16" if first.is_float else "amx-int8"
        yield Instruction(
            f"amx.{name}", formula, features, _tile_loop(name), 128, copies=(1, 1), is_loose=first.is_float
        )


def _tile_loop(name: str) -> str:
    """The accumulators never leave this code: LLVM would store them in each step of a loop around it."""

    def each(line: str) -> str:
        return "\n".join(line.format(i=i, j=j, at=2048 * i + 64 * j) for i in (0, 1) for j in (0, 1))

    return f"""
  %down = mul i64 %a.stride, 16
{each("%total{i}{j} = getelementptr i8, ptr %total, i64 {at}")}
{each("%first{i}{j} = " + _LOAD.format("%total{i}{j}", 128))}
  br label %start
start:
  br label %step
step:
  %done = phi i64 [0, %start], [%done.next, %step]
  %a0 = phi ptr [%a, %start], [%a.next, %step]
  %b0 = phi ptr [%b, %start], [%b.next, %step]
{each("%old{i}{j} = phi x86_amx [%first{i}{j}, %start], [%new{i}{j}, %step]")}
  %a1 = getelementptr i8, ptr %a0, i64 %down
  %b1 = getelementptr i8, ptr %b0, i64 64
  %x0 = {_LOAD.format("%a0", "%a.stride")}
  %y0 = {_LOAD.format("%b0", "%b.stride")}
  %y1 = {_LOAD.format("%b1", "%b.stride")}
  %x1 = {_LOAD.format("%a1", "%a.stride")}
{each("%new{i}{j} = call x86_amx @llvm.x86." + name + ".internal(" + _TILE_OPERANDS + ")")}
  %a.next = getelementptr i8, ptr %a0, i64 %a.step
  %b.next = getelementptr i8, ptr %b0, i64 %b.step
  %done.next = add i64 %done, 1
  %more = icmp ult i64 %done.next, %steps
  br i1 %more, label %step, label %end
end:
{each("call void @llvm.x86.tilestored64.internal(i16 16, i16 64, ptr %total{i}{j}, i64 128, x86_amx %new{i}{j})")}
"""
