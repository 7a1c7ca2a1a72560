"""LLVM's view of a target: its code generator, and modules parsed for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import llvmlite.binding as llvm

from tilewright.target.description import Target


def target_machine(target: Target) -> llvm.TargetMachine:
    """A generator of position-independent code. Threads may share it, as llvmlite locks around each call."""
    return _machine_and_layout(target.triple, target.cpu, target.features)[0]


@contextmanager
def parsed_module(text: str, target: Target, linked_with: str = "") -> Iterator[llvm.ModuleRef]:
    """`text` as a verified module. It has a context of its own, because a context never frees types or constants."""
    layout = _machine_and_layout(target.triple, target.cpu, target.features)[1]
    # The parser takes default alignments from the layout. No line break, so that errors cite the caller's lines.
    header = f'target triple = "{target.triple}" target datalayout = "{layout}" '
    with llvm.create_context() as context, llvm.parse_assembly(header + text, context) as module:
        if linked_with:
            module.link_in(llvm.parse_assembly(header + linked_with, context))
        module.verify()
        yield module


@lru_cache(maxsize=16)
def _machine_and_layout(triple: str, cpu: str, features: str) -> tuple[llvm.TargetMachine, str]:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, reloc="pic", codemodel="small")
    return machine, str(machine.target_data)
