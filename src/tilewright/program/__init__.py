"""A DAG cut into tasks, which are tuned one by one and linked into one function."""

from tilewright.program.link import compile_program
from tilewright.program.program import Part, Program
from tilewright.program.schedule import ProgramSchedule

__all__ = ["Part", "Program", "ProgramSchedule", "compile_program"]
