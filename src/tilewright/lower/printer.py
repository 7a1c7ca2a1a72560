"""Loop IR as Python-like text."""

from collections.abc import Iterator
from typing import Any

from tilewright.ir import Expr, UniqueNames
from tilewright.ir.printer import format_expr, label
from tilewright.lower.loops import (
    Allocate,
    Block,
    Buffer,
    Combine,
    Control,
    For,
    Function,
    If,
    Invoke,
    Prefetch,
    Routine,
    Store,
    find_each,
)


def format_function(function: Function) -> str:
    printer = _Printer()
    lines = [f"{role} {printer.declaration(buffer)}" for buffer, role in function.parameters]
    if function.setup:
        lines += ["once:", *printer.block(function.setup, "  ")]
    lines += printer.block(function.body, "")
    invoked = (stmt.routine for stmt in find_each(function.setup + function.body, Invoke))
    for routine in dict.fromkeys(invoked):
        printer = _Printer()
        lines += ["", f"def {label(routine.name)}({', '.join(map(printer.declaration, routine.parameters))}):"]
        lines += printer.block(routine.body, "  ")
    return "\n".join(lines)


def format_without_names(routine: Routine) -> str:
    """Text that is equal for routines that do the same."""
    printer = _Printer(keeps_names=False)
    return "\n".join([*map(printer.declaration, routine.parameters), *printer.block(routine.body, "")])


class _Printer:
    def __init__(self, keeps_names: bool = True) -> None:
        self._keeps_names = keeps_names
        self._buffers: UniqueNames[Buffer] = UniqueNames()
        self._loops: dict[Expr, str] = {}

    def _name(self, named: Any) -> str:
        if isinstance(named, Buffer):
            return label(self._buffers(named, named.name if self._keeps_names else "buffer"))
        return label(self._loops.get(named, named.name))

    def _text(self, value: Any) -> str:
        return format_expr(value, self._name) if isinstance(value, Expr) else str(value)

    def declaration(self, buffer: Buffer) -> str:
        scope = "" if buffer.scope == "global" else f" in {buffer.scope}"
        return f"{self._name(buffer)}: {buffer.dtype}[{', '.join(map(self._text, buffer.shape))}]{scope}"

    def block(self, block: Block, indent: str) -> Iterator[str]:
        for stmt in block:
            if isinstance(stmt, Store):
                targets = ", ".join(f"{self._name(write.buffer)}[{self._text(write.offset)}]" for write in stmt.writes)
                yield f"{indent}{targets} = {', '.join(self._text(write.value) for write in stmt.writes)}"
            elif isinstance(stmt, Allocate):
                yield f"{indent}allocate {self.declaration(stmt.buffer)}"
            elif isinstance(stmt, If):
                yield f"{indent}if {self._text(stmt.condition)}:"
                yield from self.block(stmt.body, indent + "  ") if stmt.body else [f"{indent}  pass"]
                if stmt.otherwise:
                    yield f"{indent}else:"
                    yield from self.block(stmt.otherwise, indent + "  ")
            elif isinstance(stmt, For):
                wanted = stmt.var.name if self._keeps_names else "i"
                self._loops[stmt.var] = UniqueNames[Expr](self._loops.values())(stmt.var, wanted)
                kind = "range" if stmt.kind == "serial" else stmt.kind
                yield f"{indent}for {self._name(stmt.var)} in {kind}({self._text(stmt.extent)}):"
                yield from self.block(stmt.body, indent + "  ")
                del self._loops[stmt.var]
            elif isinstance(stmt, Combine):
                yield f"{indent}combine {', '.join(map(self._name, stmt.buffers))} across {', '.join(stmt.tags)}"
            elif isinstance(stmt, Prefetch):
                yield f"{indent}prefetch {self._name(stmt.buffer)}[{self._text(stmt.offset)}]"
            elif isinstance(stmt, Invoke):
                sizes = (f"{self._name(own)}={self._name(size)}" for own, size in stmt.sizes.items())
                yield f"{indent}{label(stmt.routine.name)}({', '.join([*map(self._name, stmt.arguments), *sizes])})"
            elif isinstance(stmt, Control):
                operands = [*map(self._name, stmt.buffers), *map(self._text, stmt.values)]
                yield f"{indent}{stmt.action} {', '.join(operands)}".rstrip()
            else:
                yield f"{indent}barrier"
