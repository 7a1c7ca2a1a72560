"""The arithmetic on an exported kernel's sizes, as the function that gives its shapes or refuses them."""

from collections.abc import Iterator

from tilewright.devices.cpu.runtime.native import llvm_source
from tilewright.ir import Op
from tilewright.ir.sizes import MAX_SIZE
from tilewright.runtime import Artifact
from tilewright.runtime.arithmetic import LIMIT
from tilewright.runtime.c_interface import BAD_SIZE, TOO_LARGE, arrays_of, requirement_code
from tilewright.runtime.extents import Extents

_CHECKED = {
    Op.ADD: "llvm.sadd.with.overflow.i64",
    Op.SUB: "llvm.ssub.with.overflow.i64",
    Op.MUL: "llvm.smul.with.overflow.i64",
    Op.FLOORDIV: "tw_size.floordiv",
    Op.FLOORMOD: "tw_size.floormod",
}
_COMPARISONS = {Op.LT: "slt", Op.EQ: "eq", Op.NE: "ne"}


def shapes_source(artifact: Artifact, prefix: str) -> tuple[str, int]:
    """sizes.ll, filled in; and the number of int64 in the header's struct of shapes, where the workspace is first."""
    arrays = arrays_of(artifact)
    extents = Extents(artifact.sizes, arrays, artifact.requirements, artifact.workspace_bytes)
    fields = [extents.workspace]
    for parameter, shape in zip(arrays, extents.shapes, strict=True):
        fields += [extents.arithmetic.product([1, *parameter.shape]), *shape]
    lines = [*_values(extents), *_tests(extents)]
    for number, slot in enumerate(fields):
        lines += [f"%field{number} = getelementptr i64, ptr %shapes, i64 {number}"]
        lines += [f"store i64 %v{slot}, ptr %field{number}"]
    steps = "\n".join([*lines, "ret i32 0"])
    return llvm_source(__package__, ["sizes.ll"], prefix=prefix, limit=LIMIT, steps=steps), len(fields)


def _values(extents: Extents) -> Iterator[str]:
    steps = {slot: step for step, slot in extents.arithmetic.steps.items()}
    for slot, number in enumerate(extents.arithmetic.start):
        if slot < len(extents.least):
            yield f"%at{slot} = getelementptr i64, ptr %sizes, i64 {slot}\n%v{slot} = load i64, ptr %at{slot}"
        else:
            yield _step(f"%v{slot}", *steps[slot]) if slot in steps else f"%v{slot} = add i64 {number}, 0"


def _step(result: str, op: Op, left: int, right: int) -> str:
    operands = f"i64 %v{left}, i64 %v{right}"
    if op in _CHECKED:
        return (
            f"{result}.raw = call {{ i64, i1 }} @{_CHECKED[op]}({operands})\n"
            f"{result} = call i64 @tw_size.checked({{ i64, i1 }} {result}.raw, ptr %overflowed)"
        )
    if op in _COMPARISONS:
        return f"{result}.raw = icmp {_COMPARISONS[op]} i64 %v{left}, %v{right}\n{result} = zext i1 {result}.raw to i64"
    if op in (Op.MIN, Op.MAX):
        return f"{result} = call i64 @llvm.s{op.name.lower()}.i64({operands})"
    return f"{result} = {op.name.lower()} i64 %v{left}, %v{right}"


def _tests(extents: Extents) -> Iterator[str]:
    tests = [(f"icmp sge i64 %v{slot}, {least}", BAD_SIZE) for slot, least in enumerate(extents.least)]
    tests += [(f"icmp sle i64 %v{slot}, {MAX_SIZE}", TOO_LARGE) for slot in range(len(extents.least))]
    tests += [("xor i1 %has.overflowed, true", TOO_LARGE)]
    tests += [(f"icmp ne i64 %v{slot}, 0", requirement_code(n)) for n, slot in enumerate(extents.conditions)]
    tests += [(f"icmp sge i64 %v{slot}, 0", BAD_SIZE) for slot in extents.dimensions]
    yield "%has.overflowed = load i1, ptr %overflowed"
    for n, (holds, code) in enumerate(tests):
        yield f"%holds{n} = {holds}\nbr i1 %holds{n}, label %passed{n}, label %failed{n}"
        yield f"failed{n}:\nret i32 {code}\npassed{n}:"
