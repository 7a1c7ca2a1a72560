"""Calls of declared instructions. Each is one function, which has its code or else stands in for it."""

from collections.abc import Sequence
from functools import lru_cache

from tilewright.devices.cpu.code.stand_ins import stand_in
from tilewright.devices.cpu.code.writer import Value, Writer, element_type
from tilewright.devices.cpu.machine.llvm import PERMIT, why_uncompilable
from tilewright.errors import ScheduleError
from tilewright.instructions.catalogue import is_built_in
from tilewright.instructions.instruction import OPERAND_NAMES, Instruction
from tilewright.ir import Expr
from tilewright.machine import Target

# Linux faults on AMX's registers until the process has asked for them, and refuses on a CPU that has none.
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18
_PERMIT = f"""declare i64 @syscall(i64, ...)
define weak i64 @{PERMIT}() nounwind {{
  %status = call i64 (i64, ...) @syscall(i64 {_ARCH_PRCTL}, i64 {_REQUEST_PERMISSION}, i64 {_TILE_DATA})
  ret i64 %status
}}"""


def call_instruction(out: Writer, instruction: Instruction, target: Target, total: Value, *operands: Value) -> Value:
    """An operand that goes by its address is two values: that, and the bytes between its rows."""
    symbol, definitions = _function(instruction, target)
    out.declarations.update(dict.fromkeys(definitions))
    return out.call(symbol, total.element, total, *operands)


def call_in_memory(out: Writer, instruction: Instruction, target: Target, arguments: Sequence[Value]) -> None:
    symbol, definitions = _function(instruction, target)
    out.declarations.update(dict.fromkeys(definitions))
    out.do(f"call void @{symbol}({', '.join(map(str, arguments))})")


def call_in_lanes(out: Writer, instruction: Instruction, target: Target, total: Value, *words: Value) -> Value:
    """For any number of lanes. The `words` are those of its operands, for one use after another."""
    lanes, own = max(each.lanes for each in (total, *words)), instruction.results
    total, *words = (out.splat(each, lanes) for each in (total, *words))  # type: ignore[assignment]
    results = []
    for first in range(0, lanes, own):
        result, *pieces = (out.piece(each, first, own) for each in (total, *words))
        for start in range(0, len(pieces), len(instruction.operands)):
            operands = map(lambda word, load: _as_operand(out, word, load), pieces[start:], instruction.operands)
            result = call_instruction(out, instruction, target, result, *operands)
        results.append(result)
    return out.piece(out.joined(results), 0, lanes)


def _as_operand(out: Writer, words: Value, load: Expr) -> Value:
    return out.reinterpret(words, element_type(load.dtype), load.value.size)


@lru_cache(maxsize=256)
def _function(instruction: Instruction, target: Target) -> tuple[str, tuple[str, ...]]:
    out, total = Writer({}), Value("%total", element_type(instruction.dtype), instruction.results)
    in_memory, operands = instruction.works_in_memory, {}
    parameters = ["ptr %total, i64 %steps" if in_memory else str(total)]
    for name, load in zip(OPERAND_NAMES, instruction.operands, strict=False):
        operands[load] = Value(f"%{name}", element_type(load.dtype), load.value.size)
        address = f"ptr %{name}, i64 %{name}.stride" + f", i64 %{name}.step" * in_memory
        parameters.append(address if instruction.is_by_address(load) else str(operands[load]))
    if instruction.runs_on(target):
        body = f"{instruction.llvm}\n  ret {'void' if in_memory else f'{total.type} %result'}"
        if "amx-tile" in instruction.features and "linux" in target.triple:
            out.declarations[_PERMIT] = None
    else:
        body = stand_in(out, instruction, target, total, operands)
    inlining = "alwaysinline" if instruction.is_lanewise or instruction.runs_on(target) else "noinline"
    symbol, result = f"tw.instruction.{instruction.digest}", "void" if in_memory else total.type
    text = f"{result} @{symbol}({', '.join(parameters)}) {inlining} nounwind {{\n{body}\n}}"
    is_users = instruction.runs_on(target) and not is_built_in(instruction)
    if is_users and (reason := why_uncompilable(f"define {text}", target)):
        raise ScheduleError(f"the code of the instruction {instruction.name!r} does not compile for {target}: {reason}")
    return symbol, (*out.declarations, f"define internal {text}")
