"""The products of AArch64."""

from collections.abc import Iterator

from tilewright.instructions.instruction import Instruction
from tilewright.instructions.products import lanewise, products
from tilewright.ir.dtype import BFLOAT16, INT8, INT16, UINT8

_SIGNS = {"s": (INT8, INT8), "u": (UINT8, UINT8), "us": (UINT8, INT8)}
_BYTES = "%result = call <4 x i32> @llvm.aarch64.neon.{name}.v4i32.v16i8(<4 x i32> %total, <16 x i8> %a, <16 x i8> %b)"
_HALVES = """
  %x = sext <8 x i16> %a to <8 x i32>
  %y = sext <8 x i16> %b to <8 x i32>
  %products = mul <8 x i32> %x, %y
  %even = shufflevector <8 x i32> %products, <8 x i32> poison, <4 x i32> <i32 0, i32 2, i32 4, i32 6>
  %odd = shufflevector <8 x i32> %products, <8 x i32> poison, <4 x i32> <i32 1, i32 3, i32 5, i32 7>
  %sums = add <4 x i32> %even, %odd
  %result = add <4 x i32> %sums, %total
"""
_BFLOAT16 = """
  %x = bitcast <8 x i16> %a to <8 x bfloat>
  %y = bitcast <8 x i16> %b to <8 x bfloat>
  %result = call <4 x float> @llvm.aarch64.neon.bfdot.v4f32.v8bf16(<4 x float> %total, <8 x bfloat> %x, <8 x bfloat> %y)
"""


def instructions() -> Iterator[Instruction]:
    yield Instruction("neon.smull", lanewise(INT16, INT16, 4), ("neon",), _HALVES, cost=4, is_trusted=True)
    for sign, types in _SIGNS.items():
        feature, code = "i8mm" if sign == "us" else "dotprod", _BYTES.format(name=f"{sign}dot")
        yield Instruction(f"neon.{sign}dot", lanewise(*types, 4), (feature,), code, is_trusted=True)
        formula, code = products(*types, "ik,jk->ij", i=2, j=2, k=8), _BYTES.format(name=f"{sign}mmla")
        yield Instruction(f"neon.{sign}mmla", formula, ("i8mm",), code, copies=(4, 4))
    formula = lanewise(BFLOAT16, BFLOAT16, 4)
    yield Instruction("neon.bfdot", formula, ("neon", "bf16"), _BFLOAT16, is_loose=True, is_trusted=True)
