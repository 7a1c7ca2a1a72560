"""Instructions as data: what each computes, how its operands are laid out, what it needs, and its code."""

from tilewright.instructions.catalogue import declare, known, named
from tilewright.instructions.fragments import Fragment
from tilewright.instructions.instruction import Instruction

__all__ = ["Fragment", "Instruction", "declare", "known", "named"]
