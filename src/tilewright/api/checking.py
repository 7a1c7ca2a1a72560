"""`tw.check_instruction`: an instruction's formula is its test."""

import itertools
from dataclasses import replace

import numpy as np

from tilewright import te
from tilewright.api.building import build
from tilewright.errors import ScheduleError, TargetError
from tilewright.instructions import Instruction, named
from tilewright.ir import ComputeOp, Tensor, copy_operations
from tilewright.machine import Target
from tilewright.reference import reference
from tilewright.runtime import Array
from tilewright.target import resolve_target

_RANDOM_CASES = 16
_WHOLE_FLOATS = (-8, 8)  # Their sums are exact in any order.


def check_instruction(instruction: Instruction | str, target: str | Target | None = None) -> None:
    """Run an instruction's code on extreme and random operands, and raise `ScheduleError` unless it gives its formula.

    :param instruction: One from `tilewright.instructions`, or its name.
    :param target: What to compile for, which this machine must be able to run. By default it is this CPU.
    """
    instruction, target = named(instruction) if isinstance(instruction, str) else instruction, resolve_target(target, 1)
    if not instruction.runs_on(target):
        raise TargetError(f"the instruction {instruction.name!r} has no code for {target}")
    tensors, schedule = as_kernel(instruction)
    kernel = build(tensors, schedule, target=target)
    for arrays in operand_cases(instruction):
        found, wanted = kernel(*arrays), np.asarray(reference(tensors, *arrays))
        if len(wrong := np.argwhere(np.atleast_1d(found != wanted))):
            first = tuple(wrong[0].tolist())[: wanted.ndim]
            raise ScheduleError(
                f"the instruction {instruction.name!r} gives {found[first]} at {list(first)}, "
                f"where its formula gives {wanted[first]}"
            )


def as_kernel(instruction: Instruction) -> tuple[list[Tensor], te.Schedule]:
    """One use of it: from the totals and the operands to the results."""
    op = instruction.formula
    total = te.placeholder(op.output().shape, instruction.dtype, "total")
    started = replace(op, init=(total.load([axis.var for axis in op.axis]),))
    limited = {
        tensor: te.compute(tensor.shape, lambda *i, x=tensor, to=limits: te.min(te.max(x(*i), to[0]), to[1]))
        for tensor, limits in zip(op.input_tensors, instruction.limits, strict=False)
        if limits
    }
    result = copy_operations([started], limited)[started.output()]
    assert isinstance(result.op, ComputeOp)
    schedule = te.create_schedule(result)
    schedule[result].tensorize(schedule[result].leaf_iter_vars[0], instruction)
    return [total, *op.input_tensors, result], schedule


def operand_cases(instruction: Instruction) -> list[list[Array]]:
    """Each combination of the operands' extremes, and some at random."""
    random, tensors = np.random.default_rng(0), [instruction.formula.output(), *instruction.formula.input_tensors]
    given = zip(tensors, [_WHOLE_FLOATS, *instruction.ranges], strict=True)
    ranges = [_WHOLE_FLOATS if x.dtype.is_float else (max(low, x.dtype.limits[0]), high) for x, (low, high) in given]
    ends = [[(end, end) for end in each] for each in itertools.product(*ranges)]

    def drawn(tensor: Tensor, low: int, high: int) -> Array:
        wide = np.uint64 if tensor.dtype.is_unsigned else np.int64
        return np.asarray(random.integers(low, high, tensor.shape, wide, endpoint=True)).astype(tensor.dtype.numpy)

    return [
        [drawn(x, *each) for x, each in zip(tensors, case, strict=True)] for case in ends + [ranges] * _RANDOM_CASES
    ]
