"""The products of NVIDIA's tensor cores, each as one warp sees it. None has run on a device, so none is trusted."""

from collections.abc import Iterator

from tilewright.instructions.fragments import Fragment
from tilewright.instructions.instruction import SHARED_DEPTH, Instruction
from tilewright.instructions.products import SHORT_NAMES, products
from tilewright.ir import DType
from tilewright.ir.dtype import BFLOAT16, FLOAT16, FLOAT32

_ROWS = 16
_HALVES = {"f16": FLOAT16, "bf16": BFLOAT16}


def instructions() -> Iterator[Instruction]:
    for name, dtype in _HALVES.items():
        yield _of_warp(name, dtype, dtype, f"f32.{name}.{name}.f32")
        yield from (_of_group(name, dtype, columns) for columns in (64, 128, 256))
    for a, first in SHORT_NAMES.items():
        yield from (_of_warp(f"{a}8{b}8", first, second, f"s32.{a}8.{b}8.s32") for b, second in SHORT_NAMES.items())
    yield _of_warp("tf32", FLOAT32, FLOAT32, "f32.tf32.tf32.f32")


def _results(columns: int) -> Fragment:
    return Fragment((2, columns), ((2, 1), (2, 8 * columns), (columns // 8, 8)))


def _left(parts: int, depth: int) -> Fragment:
    """A register has so many `parts`, and four registers make a step."""
    return Fragment((parts, depth), ((parts, 1), (2, 8 * depth), (depth // (4 * parts), 4 * parts)))


def _of_warp(name: str, first: DType, second: DType, types: str) -> Instruction:
    """Two of `mma.sync` side by side, so that each operand is the four registers which `ldmatrix` fills."""
    parts = 32 // first.bits
    depth = 8 * parts
    right = Fragment((parts, depth), ((parts, 1), (2, 4 * parts), (2, 8 * depth)))
    lines, operands = [], ["{a}, {b:0:2}", "{a}, {b:2:4}"]
    if first == FLOAT32:  # The instruction would drop the low bits, which biases a sum.
        lines = [".reg .b32 a<4>, b<4>;", *(f"cvt.rna.tf32.f32 {x}{n}, {{{x}:{n}}};" for x in "ab" for n in range(4))]
        operands = ["{{a0, a1, a2, a3}}, {{b0, b1}}", "{{a0, a1, a2, a3}}, {{b2, b3}}"]
    for totals, pair in zip(("{total:0:4}", "{total:4:8}"), operands, strict=True):
        lines.append(f"mma.sync.aligned.m16n8k{depth}.row.col.{types} {totals}, {pair}, {totals};")
    return Instruction(
        f"mma.{name}",
        products(first, second, "ik,jk->ij", i=_ROWS, j=16, k=depth),
        ("sm_80",),
        cost=16,
        is_loose=first.is_float,
        ptx="\n".join(lines),
        fragments=(_results(16), _left(parts, depth), right),
    )


def _of_group(name: str, dtype: DType, columns: int) -> Instruction:
    """Each of four warps brings 16 rows of its own, and they read the columns from shared memory together."""
    lines = [".reg .pred adds;", ".reg .b64 matrix;", "setp.eq.u32 adds, 0, 0;", "wgmma.fence.sync.aligned;"]
    for step in range(SHARED_DEPTH // 16):
        lines.append("add.s64 matrix, matrix, {b.step};" if step else "mov.b64 matrix, {b};")
        operands = f"{{total}}, {{a:{4 * step}:{4 * step + 4}}}, matrix, adds, 1, 1, {{b.turned}}"
        lines.append(f"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{name}.{name} {operands};")
    return Instruction(
        f"wgmma.{name}.n{columns}",
        products(dtype, dtype, "ik,jk->ij", i=_ROWS, j=columns, k=SHARED_DEPTH),
        ("sm_90a",),
        cost=2.5 * columns,
        is_loose=True,
        ptx="\n".join([*lines, "wgmma.commit_group.sync.aligned;", "wgmma.wait_group.sync.aligned 0;"]),
        fragments=(_results(columns), _left(2, SHARED_DEPTH), None),
        warps=4,
    )
