"""A scheduled computation that is called as in TVM: with every argument, outputs included, and no result."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

import tilewright as tw
from tilewright import te
from tilewright.api.specializing import Symbolic
from tilewright.errors import CallError
from tilewright.ir import Dag, Expr, PlaceholderOp, Tensor
from tilewright.ir import dtype as dt
from tilewright.ir.symbolic import Signature
from tilewright.legacy.programs import candidate_of, describe_parts, restore_program
from tilewright.legacy.runtime.ndarray import NDArray, device
from tilewright.legacy.target import Target
from tilewright.program import ProgramSchedule
from tilewright.runtime import Bound, Kernel
from tilewright.schedule import Schedule, steps_from_json, steps_to_json

KEPT_SHAPES = 64
_SHOWN_SIZE = 1024


class Function:
    """`arguments` may end in `spare` outputs that the caller does not pass. Each set of sizes gets its own code."""

    def __init__(
        self, arguments: Sequence[Tensor | Expr], spare: int, schedule: Schedule | ProgramSchedule, target: Target
    ) -> None:
        self._signature, self._schedule, self.target = Signature(list(arguments)), schedule, target
        self._passed = self._signature.arguments[: len(arguments) - spare]
        self._native_target, self._device_type = target.to_native(), device(target.kind.name).device_type
        self._kernel_at = lru_cache(KEPT_SHAPES)(self._compile)
        self._sizes: tuple[tuple[Expr, int], ...] = ()
        self.is_symbolic = self._signature.is_symbolic
        if self.is_symbolic:
            tw.lower(self._signature.arguments, schedule, target=self._native_target)  # Refuses what is illegal.
        else:
            self._kernel_at(())

    def _compile(self, sizes: tuple[tuple[Expr, int], ...]) -> Kernel:
        tensors: Sequence[Tensor | Expr] = self._signature.arguments
        schedule: Schedule | ProgramSchedule | None = self._schedule
        if isinstance(schedule, Schedule) and self.is_symbolic:
            definition, schedule = Symbolic(self._signature, {}).at(dict(sizes), schedule)
            tensors = definition.dag.arguments
        is_plain = isinstance(schedule, Schedule) and not schedule.steps  # Then equal stages can share their code.
        kernel: Kernel = tw.build(tensors, "naive" if is_plain else schedule, target=self._native_target)
        return kernel

    @property
    def kernel(self) -> Kernel:
        """The code for the sizes of the latest call, or for 1024 before the first."""
        symbols = [size for size in self._signature.dag.sizes if size.dtype == dt.INDEX]
        return self._kernel_at(self._sizes or tuple((size, _SHOWN_SIZE) for size in symbols))

    def __call__(self, *values: Any) -> None:
        kernel, inputs, outputs = self._prepare(values)
        kernel(*inputs, out=outputs)

    def bind(self, values: Sequence[Any]) -> Bound:
        kernel, inputs, outputs = self._prepare(values)
        return kernel.bind(inputs, outputs)

    def _prepare(self, values: Sequence[Any]) -> tuple[Kernel, list[Any], list[Any]]:
        if len(values) != len(self._passed):
            names = ", ".join(entry.name for entry in self._passed)
            raise CallError(f"expected {len(self._passed)} arguments ({names}), outputs included, not {len(values)}")
        given = [(entry, self._unwrapped(entry, value)) for entry, value in zip(self._passed, values, strict=True)]
        results = {entry: value for entry, value in given if _is_output(entry)}
        inputs = [value for entry, value in given if not _is_output(entry)]
        if self.is_symbolic:
            shapes: Any = {tensor: array.shape for tensor, array in results.items()}
            self._sizes = tuple(self._signature.sizes_for(inputs, shapes).items())
        kernel, outputs = self._kernel_at(self._sizes), list(results.values())
        # TVM's scripts often update in place.
        inputs = [
            array.copy() if any(np.may_share_memory(array, output) for output in outputs) else array
            for array in self._signature.arrays(inputs)
        ]
        outputs += [np.empty(spare.shape, spare.dtype.numpy) for spare in kernel.outputs[len(outputs) :]]
        return kernel, inputs, outputs

    def _unwrapped(self, entry: Tensor | Expr, value: Any) -> Any:
        if isinstance(entry, Expr):
            return value
        if not isinstance(value, NDArray):
            raise CallError(f"{entry.name!r} must be a tvm.nd.array, not {type(value).__name__}")
        if value.device.device_type != self._device_type:
            raise CallError(f"{entry.name!r} is on {value.device}, but the target is {self.target.kind.name}")
        return value.data

    def describe(self) -> dict[str, Any]:
        """The definition and the schedule, as JSON data."""
        arguments, schedule = self._signature.arguments, self._schedule
        scalars = {n: entry for n, entry in enumerate(arguments) if isinstance(entry, Expr)}
        # A DAG lists only tensors, so each scalar parameter travels as a rank-0 tensor that holds it.
        tensors: Any = [te.compute((), lambda x=x: x) if n in scalars else x for n, x in enumerate(arguments)]
        entry = {"dag": Dag(tensors).to_json(), "scalars": list(scalars), "target": str(self.target)}
        entry["spare"] = len(arguments) - len(self._passed)  # type: ignore[assignment]
        if isinstance(schedule, ProgramSchedule):
            return entry | {"parts": describe_parts(schedule.tasks, map(candidate_of, schedule.schedules))}
        outputs = [[x is op.output() for x in tensors].index(True) for op in schedule.outputs]
        return entry | {"outputs": outputs, "steps": json.loads(steps_to_json(schedule.steps))}

    @classmethod
    def described(cls, entry: dict[str, Any]) -> Function:
        tensors: Any = list(Dag.from_json(entry["dag"]).arguments)
        for position in entry["scalars"]:
            (tensors[position],) = tensors[position].op.body[0].vars
        if "parts" in entry:
            return cls(tensors, entry["spare"], restore_program(tensors, entry["parts"]), Target(entry["target"]))
        schedule = Schedule.replay([tensors[n] for n in entry["outputs"]], steps_from_json(json.dumps(entry["steps"])))
        return cls(tensors, entry["spare"], schedule, Target(entry["target"]))


def _is_output(entry: Tensor | Expr) -> bool:
    return isinstance(entry, Tensor) and not isinstance(entry.op, PlaceholderOp)
